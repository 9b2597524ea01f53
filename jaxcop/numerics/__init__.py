"""Special functions, roots, quadrature and the solver, with no knowledge of copula families."""
