"""Correct a smooth estimate so that its corners hold as many rows as the data's do.

Smoothing moves mass out of a sharp corner, at so little cost in likelihood that tuning does not see it. An
odds ratio does not depend on the margins, so the correction survives their scaling.
"""

from typing import Any

import numpy as np
from jax import Array
from scipy import special

from jaxcop.core import xp

# The tails start at these scores, and their indicators rise over about this width.
_STARTS = np.array([1.4, 2.2])
_WIDTH = 0.1
# The rows added to each cell of a 2 x 2 table, so that a corner with few is hardly moved.
_PRIOR_ROWS = 4
# A tail with so many rows gets half of its correction, and one with many more gets all.
_ROWS_FOR_HALF = 30
# A smooth indicator changes an odds ratio by less than its factor, which this power makes up for.
_POWER = 1.3


def _indicators(z: Any) -> Any:
    """(starts, 2, scores): of the lower and the upper tail."""
    return xp.sigmoid((xp.stack([-z, z]) - _STARTS[:, None, None].astype(z.dtype)) / _WIDTH)


def _strengths(n: Array) -> Array:
    """For each start, the share of its correction that so many rows get."""
    return 1 / (1 + (_ROWS_FOR_HALF / (n * special.ndtr(-_STARTS).astype(n.dtype))) ** 2)


def optimism(n: Array) -> Array:
    """About the log-likelihood that the corrections gain from noise."""
    return _strengths(n).sum()


def corner_factors(z1: Array, z2: Array, observed: Array, expected: Array) -> Array:
    """(starts, 2, 2): each corner's observed odds ratio over its expected one, from counts at some scores."""
    first, second = _indicators(z1), _indicators(z2)

    def odds_ratios(counts: Array) -> Array:
        both = xp.matmul(first * counts, second.mT)
        only_first = xp.matmul(first, counts)[:, :, None] - both
        only_second = xp.matmul(second, counts)[:, None] - both
        neither = counts.sum() - both - only_first - only_second
        cells = [cell + _PRIOR_ROWS for cell in (both, neither, only_first, only_second)]
        return cells[0] * cells[1] / (cells[2] * cells[3])

    powers = _POWER * _strengths(observed.sum())[:, None, None]
    return (odds_ratios(observed) / odds_ratios(expected)) ** powers


def on_grid(factors: Array, z: np.ndarray) -> Array:
    """What to multiply the density by at each pair of the scores z."""
    steps = _indicators(z)
    first, second = 1 + xp.matmul(xp.matmul(steps.mT, factors - 1), steps)
    return first * second


def unchanged(like: Array) -> Array:
    return xp.ones_like(like, shape=(len(_STARTS), 2, 2))
