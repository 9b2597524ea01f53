"""Rows of values with gaps, all at once, whichever their gaps are.

A sampler must be planned for each pattern of gaps, and a wide table has a pattern for each row. This needs
only the density of whole rows. Each gap's distribution is found by quadrature, along the line on which a
normal approximation expects the other gaps to lie, as in Rue, Martino and Chopin's nested Laplace
approximation. A Gaussian copula joins them into a proposal.
"""

from typing import Any

import numpy as np

from jaxcop.execution.memory import blocks
from jaxcop.inference.evidence import Conditionable, Output
from jaxcop.inference.lines import REACH, Effort
from jaxcop.inference.mixture import squares
from jaxcop.inference.transport import carried, quantile_tables
from jaxcop.inference.weighting import Weighting
from jaxcop.numerics import normal
from jaxcop.numerics.normal import ScoreInterval

# A scan starts at these distances from the approximation's mean, in its standard deviations, and at two far
# ends. Each node costs a whole density, so there are few, but a ridge between them still shows in a residual.
_DISTANCES = np.array([-3.6, -2.3, -1.1, 0, 1.1, 2.3, 3.6])
_FAR = 6.0
_EFFORT = Effort(tolerance=0.3, jump=1.8, splits=2, parts=3, passes=16)


def row_blocks(count: int, gaps: int, dim: int, points: int) -> list[slice]:
    """Which of so many rows to take together, with so many `gaps` in `dim` variables."""
    return blocks(count, max(2 * len(_DISTANCES) * gaps, points) * (dim + 8))


def _in_scores(model: Conditionable, box: ScoreInterval, gaps: np.ndarray) -> Weighting:
    """The noise is the gaps' own scores, and the weight is the copula's density."""

    def evaluate(data: Any, z: np.ndarray, gives: Output) -> tuple[np.ndarray, Any]:
        box, gaps = data
        is_gap = np.zeros((len(gaps), 1, box.high.shape[1]), bool)
        np.put_along_axis(is_gap, gaps[:, None], True, axis=-1)

        def filled(end: np.ndarray) -> np.ndarray:
            rows = np.repeat(end[:, None], z.shape[1], axis=1)
            np.put_along_axis(rows, gaps[:, None], z, axis=-1)
            return rows

        high = filled(box.high)
        if gives == "scores":
            return np.zeros(z.shape[:2]), high
        low = filled(box.low) if (box.low < box.high).any() else high
        return model._completed(ScoreInterval(low, high), is_gap, gives)

    return Weighting(evaluate, (box, gaps), gaps.shape[1], 0, box.high.shape[1])


def by_scans(model: Conditionable, precision: np.ndarray, box: ScoreInterval, free: np.ndarray) -> Weighting:
    """For rows that have equally many `free` variables."""
    gaps = np.nonzero(free)[1].reshape(len(free), -1)
    count, dim = gaps.shape
    box = ScoreInterval(*(np.where(free, 0, end) for end in box))
    plain = _in_scores(model, box, gaps)
    with np.errstate(all="ignore"):
        middles = normal.within(ScoreInterval(*(end.astype(float) for end in box)), np.zeros(()))
    covariance = np.linalg.inv(precision[gaps[:, :, None], gaps[:, None]])
    means = -np.matvec(covariance, np.take_along_axis(middles @ precision, gaps, 1))
    variances = np.diagonal(covariance, 0, 1, 2)
    slopes = covariance / variances[..., None]

    def scan(which: np.ndarray, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        row, gap = np.divmod(which, dim)
        z = means[row, None] + (nodes - means[row, gap, None])[..., None] * slopes[row, gap, None]
        log_density, residuals = plain.only(row)(z, "residuals")
        return log_density - squares(z) / 2, residuals

    centre = means.reshape(-1, 1)
    spread = np.sqrt(variances).reshape(-1, 1)
    low = np.minimum(centre - _FAR * spread, -REACH)
    high = np.maximum(centre + _FAR * spread, REACH)
    tables = quantile_tables(scan, np.c_[low, centre + spread * _DISTANCES, high], _EFFORT).reshape(count, -1)
    roots = np.linalg.cholesky(covariance) / np.sqrt(variances)[..., None]

    def evaluate(data: Any, x: np.ndarray, gives: Output) -> tuple[np.ndarray, Any]:
        inner, tables, roots = data
        z, slope = carried(tables, np.arange(len(x) * dim).reshape(-1, 1, dim), x @ roots.mT)
        log_jacobian = np.log(slope).sum(axis=-1) + np.log(np.diagonal(roots, 0, 1, 2)).sum(axis=-1)[:, None]
        log_density, output = plain.evaluate(inner, z, gives)
        return log_density + log_jacobian + (squares(x) - squares(z)) / 2, output

    return plain._replace(evaluate=evaluate, data=(plain.data, tables, roots))
