"""Both the plain formulas, which NumPy takes on moderate numbers, and the careful ones."""

import jax.numpy as jnp
import mpmath
import numpy as np
import pytest

from jaxcop.numerics import logspace
from jaxcop.numerics.logspace import WithLog

LOGS = np.array([-900, -700, -360, -350, -30, -2, -0.4, 0, 1.5, 5.8, 5.9, 6.5, 6.7, 20])
# Functions of log(x), each with the true logarithm of its result.
CASES = {
    "softplus": (lambda t: logspace.softplus(t).log, lambda x: mpmath.log(mpmath.log1p(x))),
    "log1p_over": (
        lambda t: logspace.log1p_over(t, 0 * t + 3).log,
        lambda x: mpmath.log(mpmath.log1p(3 * x) / 3),
    ),
    "log1p_over at 0": (lambda t: logspace.log1p_over(t, 0 * t).log, mpmath.log),
    "log_expm1": (lambda t: logspace.log_expm1(WithLog.from_log(t)), lambda x: mpmath.log(mpmath.expm1(x))),
    "log1mexp": (lambda t: logspace.log1mexp(WithLog.from_log(t)), lambda x: mpmath.log(-mpmath.expm1(-x))),
    "complement": (
        lambda t: logspace.complement(WithLog.from_log(t)).log,
        lambda x: mpmath.log(mpmath.log1p(1 / mpmath.expm1(x))),
    ),
    "total": (
        lambda t: logspace.log_sum([(2.0, WithLog.from_log(t)), (0.5, 2 * t), (0.0, -t)]),
        lambda x: mpmath.log(2 * x + x**2 / 2),
    ),
}


@pytest.mark.parametrize("library", [np, jnp], ids=["numpy", "jax"])
@pytest.mark.parametrize("name", CASES)
def test_against_mpmath_alone_and_beside_extreme_numbers(name, library):
    function, truth = CASES[name]
    with mpmath.workdps(40):
        wanted = [float(truth(mpmath.exp(t))) for t in LOGS]
    with np.errstate(all="ignore"):
        together = function(library.asarray(LOGS))
        alone = [function(library.asarray(t)) for t in LOGS]
    np.testing.assert_allclose(together, wanted, rtol=1e-13, atol=1e-14)
    np.testing.assert_allclose(alone, wanted, rtol=1e-13, atol=1e-14)
