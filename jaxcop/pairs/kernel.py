"""The kernel copula."""

from typing import Self

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxcop.core import xp
from jaxcop.core.arrays import is_traced, to_device, to_host
from jaxcop.core.inputs import Scale, check_table, names_of
from jaxcop.core.parameters import Interval
from jaxcop.execution.executor import Formula
from jaxcop.execution.maps import run
from jaxcop.numerics import normal
from jaxcop.numerics.scale import checked_rows
from jaxcop.pairs import smoothing
from jaxcop.pairs.grid import GridCopula


class Kernel(GridCopula):
    """A nonparametric copula. Build it with `from_data` or `jaxcop.fit_pair(u, "kernel")`.

    It is an exact copula, and what it costs to evaluate does not depend on the rows that it was fitted to.
    """

    _reach = smoothing.REACH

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
    def from_data(cls, u: ArrayLike, bandwidth: ArrayLike | None = None, *, scale: Scale = "uniform") -> Self:
        """Estimate the copula of the rows of `u`, of shape `(n, 2)`. Rows with a NaN are left out.

        By default the smoothing is tuned by leave-one-out likelihood. With a `bandwidth` (in standard
        deviations of the normal scores; n^(-1/6) is a fair start) the estimate is jittable, and
        differentiable in `u` and in the bandwidth.
        """
        rows, are_scores = checked_rows(u, 2, scale)
        check_table(rows)
        if not is_traced(rows):
            check_table(rows[~np.isnan(rows).any(axis=1)])
        if bandwidth is not None:
            width = Interval(0).check(bandwidth, "bandwidth")
            if width.ndim:
                raise ValueError(f"bandwidth must be one number, but has shape {width.shape}.")
            fitted = run(Formula(_with_bandwidth, cls, are_scores), rows, width, load=len(rows))
            return to_device(fitted)._replace(names=names_of(u))
        if is_traced(rows):
            raise TypeError(
                "Under jit, vmap or grad, Kernel.from_data needs a bandwidth, such as n ** (-1 / 6)."
            )
        rho, count = to_host(run(Formula(_describe, are_scores), rows, load=len(rows)))
        tuned = Formula(
            _tuned, cls, are_scores, smoothing.bins_for(float(count)), int(smoothing.grid_size(rho))
        )
        return to_device(run(tuned, rows, load=len(rows)))._replace(names=names_of(u))


def _observed(are_scores: bool, rows: Array) -> tuple[Array, Array, Array]:
    missing = xp.isnan(rows)
    scores = normal.as_scores(xp.where(missing, 0.5, rows), are_scores)
    # An invalid value is not a missing one: it must spoil the fit.
    weights = xp.where(missing.any(axis=1), 0, 1 + 0 * scores.sum(axis=1))
    return scores[:, 0], scores[:, 1], weights


def _describe(are_scores: bool, rows: Array) -> tuple[Array, Array]:
    """The correlation of the scores, and the number of complete rows."""
    z1, z2, weights = _observed(are_scores, rows)
    return smoothing.correlation(z1, z2, weights), weights.sum()


def _with_bandwidth[K: Kernel](cls: type[K], are_scores: bool, rows: Array, bandwidth: Array) -> K:
    bandwidth = xp.where(bandwidth > 0, bandwidth, np.nan)
    return cls._of(
        *smoothing.with_bandwidth(*_observed(are_scores, rows), bandwidth),
        smoothing.axis_for(smoothing.GRID_SIZE),
    )


def _tuned[K: Kernel](cls: type[K], are_scores: bool, bins: int, size: int, rows: Array) -> K:
    estimate, _, dof = smoothing.cross_validated(bins, *_observed(are_scores, rows))
    return cls._of(estimate, dof, smoothing.axis_for(size))
