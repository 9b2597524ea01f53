"""Rows of values with gaps, all at once, whichever their gaps are.

A sampler must be planned for each pattern of gaps, and a wide table has a pattern for each row. This needs
only the density of whole rows. Each gap's distribution is found by quadrature, along the line on which a
normal approximation expects the other gaps to lie, as in Rue, Martino and Chopin's nested Laplace
approximation. A Gaussian copula joins them into a proposal.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxcop.core import xp
from jaxcop.execution.memory import blocks
from jaxcop.inference.evidence import Conditionable, Output
from jaxcop.inference.lines import REACH, Effort
from jaxcop.inference.mixture import squares
from jaxcop.inference.transport import KNOTS, carried, quantile_tables
from jaxcop.inference.weighting import Weighting
from jaxcop.numerics import normal
from jaxcop.numerics.normal import ScoreInterval

# Rows with more gaps than this are left to a sampler.
_MOST_GAPS = 128
# A scan starts at these distances from the approximation's mean, in its standard deviations, and at two far
# ends. Each node costs a whole density, so there are few, but a ridge between them still shows in a residual.
_DISTANCES = np.array([-3.6, -2.3, -1.1, 0, 1.1, 2.3, 3.6])
_FAR = 6.0
_EFFORT = Effort(tolerance=0.3, jump=1.8, splits=2, parts=3, passes=5)


def row_blocks(free: np.ndarray, points: int) -> Iterator[np.ndarray]:
    """Which rows to take together. Those of a block have like numbers of `free` variables."""
    counts = free.sum(axis=1)
    rows = np.argsort(-counts, stable=True)
    rows = rows[(counts[rows] > 0) & (counts[rows] <= _MOST_GAPS)]
    while len(rows):
        numbers = max((len(_DISTANCES) + 2) * counts[rows[0]], points) * (free.shape[1] + 8)
        block = rows[blocks(len(rows), numbers)[0]]
        yield block
        rows = rows[len(block) :]


def _in_scores(model: Conditionable, box: ScoreInterval, gaps: np.ndarray, free: np.ndarray) -> Weighting:
    """The noise is the scores of those `gaps` that are `free`, and the weight is the density."""

    def evaluate(data: Any, z: np.ndarray, gives: Output) -> tuple[np.ndarray, Any]:
        box, gaps, free = data
        drawn = np.empty((*z.shape[:2], free.shape[1]), box.high.dtype)
        np.put_along_axis(drawn, gaps[:, None], z, axis=-1)
        high = np.where(free[:, None], drawn, box.high[:, None])
        if gives == "scores":
            return np.zeros(z.shape[:2]), high
        low = np.where(free[:, None], drawn, box.low[:, None]) if (box.low < box.high).any() else high
        return model._completed(ScoreInterval(low, high), free[:, None], gives)

    return Weighting(evaluate, (box, gaps, free), gaps.shape[1], 0, free.shape[1])


def by_scans(model: Conditionable, precision: np.ndarray, box: ScoreInterval, free: np.ndarray) -> Weighting:
    """All rows get as many columns of noise as the one with most `free` variables. Extra ones are idle."""
    gaps = np.argsort(~free, axis=1, stable=True)[:, : free.sum(axis=1).max()]
    is_gap = np.take_along_axis(free, gaps, 1)
    count, dim = gaps.shape
    box = ScoreInterval(*(np.where(free, 0, end) for end in box))
    plain = _in_scores(model, box, gaps, free)
    middles: Any = normal.within(ScoreInterval(*(end.astype(float) for end in box)), xp.zeros_like(box.high))
    both_gaps = is_gap[:, :, None] & is_gap[:, None]
    covariance = np.linalg.inv(np.where(both_gaps, precision[gaps[:, :, None], gaps[:, None]], np.eye(dim)))
    pull = np.where(is_gap, -np.take_along_axis(middles @ precision, gaps, 1), 0.0)
    means = np.matvec(covariance, pull)
    variances = np.diagonal(covariance, 0, 1, 2)
    slopes = covariance / variances[..., None]

    def scan(which: np.ndarray, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        row, gap = np.argwhere(is_gap)[which].T
        z = means[row, None] + (nodes - means[row, gap, None])[..., None] * slopes[row, gap, None]
        log_density, residuals = plain.only(row)(z, "residuals")
        return log_density - squares(z) / 2, residuals

    centre = means[is_gap, None]
    spread = np.sqrt(variances[is_gap, None])
    low = np.minimum(centre - _FAR * spread, -REACH)
    high = np.maximum(centre + _FAR * spread, REACH)
    tables = np.tile(KNOTS, (count, dim, 1))
    tables[is_gap] = quantile_tables(scan, np.c_[low, centre + spread * _DISTANCES, high], _EFFORT)
    roots = np.linalg.cholesky(covariance) / np.sqrt(variances)[..., None]

    def evaluate(data: Any, x: np.ndarray, gives: Output) -> tuple[np.ndarray, Any]:
        inner, tables, roots = data
        z, slope = carried(tables, np.arange(len(x) * dim).reshape(-1, 1, dim), x @ roots.mT)
        log_jacobian = np.log(slope).sum(axis=-1) + np.log(np.diagonal(roots, 0, 1, 2)).sum(axis=-1)[:, None]
        log_density, output = plain.evaluate(inner, z, gives)
        return log_density + log_jacobian + (squares(x) - squares(z)) / 2, output

    return plain._replace(evaluate=evaluate, data=(plain.data, tables, roots))
