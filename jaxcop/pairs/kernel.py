"""The kernel copula."""

from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcop.base.runtime import is_traced
from jaxcop.pairs.grid import GridCopula, with_uniform_margins


class Kernel(GridCopula):
    """A nonparametric copula. Build it with `from_data` or `jaxcop.fit_pair(u, "kernel")`.

    It is an exact copula, and what it costs to evaluate does not depend on the rows that it was fitted to.
    """

    _reach = 3.75

    def __post_init__(self) -> None:
        super().__post_init__()
        if not is_traced(self.grid):
            grid, masses = np.asarray(self.grid), self._knots.masses
            if (worst := np.abs(np.r_[grid @ masses, masses @ grid] - 1).max()) > 1e-4:
                raise ValueError(
                    f"Kernel's grid must have uniform margins, but one is off by {worst:.3g}. To estimate a "
                    "grid, use Kernel.from_data(u)."
                )

    @classmethod
    def _example(cls) -> Self:
        return cls._unchecked(grid=np.ones((1, 64, 64)), dof=np.ones(1))

    def _free(self, grids: bool) -> dict[str, Array]:
        return {"grid": jnp.log(self.grid + np.finfo(self.grid.dtype).tiny)} if grids else {}

    def _from_free(self, free: dict[str, Array]) -> Self:
        if not free:
            return self
        values = jnp.exp(jnp.clip(free["grid"], -40, 30))
        return self._replace(grid=with_uniform_margins(values, self._knots.masses))
