"""The kernel copula."""

import functools
from typing import Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxcop.base.inputs import Scale, check_table
from jaxcop.base.parameters import Interval
from jaxcop.base.runtime import is_eager, is_traced
from jaxcop.numerics import normal
from jaxcop.pairs import smoothing
from jaxcop.pairs.grid import GridCopula

K = TypeVar("K", bound="Kernel")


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
        return cls._unchecked(grid=np.ones((1, smoothing.GRID_SIZE, smoothing.GRID_SIZE)), dof=np.ones(1))

    @classmethod
    def from_data(cls, u: ArrayLike, bandwidth: ArrayLike | None = None, *, scale: Scale = "uniform") -> Self:
        """Estimate the copula of the rows of `u`, of shape `(n, 2)`. Rows with a NaN are left out.

        By default the smoothing is tuned by leave-one-out likelihood. With a `bandwidth` (in standard
        deviations of the normal scores; n^(-1/6) is a fair start) the estimate is jittable, and
        differentiable in `u` and in the bandwidth.
        """
        rows, are_scores = normal.checked_rows(u, 2, scale)
        check_table(rows)
        if not is_traced(rows):
            check_table(rows[~np.isnan(rows).any(axis=1)])
        if bandwidth is not None:
            width = Interval(0).check(bandwidth, "bandwidth")
            if width.ndim:
                raise ValueError(f"bandwidth must be one number, but has shape {width.shape}.")
            return _with_bandwidth(cls, are_scores, rows, width)
        if not is_eager():
            raise TypeError(
                "Under jit, vmap or grad, Kernel.from_data needs a bandwidth, such as n ** (-1 / 6)."
            )
        z1, z2, weights = _observed(rows, are_scores)
        size = int(smoothing.grid_size(np.asarray(smoothing.correlation(z1, z2, weights))))
        return _tuned(cls, smoothing.bins_for(float(weights.sum())), size, z1, z2, weights)


@functools.partial(jax.jit, static_argnums=1)
def _observed(rows: Array, are_scores: bool) -> tuple[Array, Array, Array]:
    missing = jnp.isnan(rows)
    scores = normal.as_scores(jnp.where(missing, 0.5, rows), are_scores)
    # An invalid value is not a missing one: it must spoil the fit.
    weights = jnp.where(missing.any(axis=1), 0, 1 + 0 * scores.sum(axis=1))
    return scores[:, 0], scores[:, 1], weights


@functools.partial(jax.jit, static_argnums=(0, 1))
def _with_bandwidth(cls: type[K], are_scores: bool, rows: Array, bandwidth: Array) -> K:
    bandwidth = jnp.where(bandwidth > 0, bandwidth, jnp.nan)
    z1, z2, weights = _observed(rows, are_scores)
    return cls._of(*smoothing.with_bandwidth(z1, z2, weights, bandwidth), smoothing.GRID_SIZE)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _tuned(cls: type[K], bins: int, size: int, z1: Array, z2: Array, weights: Array) -> K:
    estimate, _, dof = smoothing.cross_validated(bins, z1, z2, weights)
    return cls._of(estimate, dof, size)
