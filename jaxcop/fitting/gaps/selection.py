"""Which columns have selective gaps, and how their missing values compare with those that are seen.

Given its propensity to be seen, a value is independent of whether it is (Rosenbaum and Rubin, 1983). So a
regression on the columns that predict the gaps, with a spline in that propensity, says where the missing
values lie (Little and An, 2004). It runs on normal scores of the ranks among the values that are seen.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from jaxcop.fitting.margins.tallies import Tally
from jaxcop.numerics import normal
from jaxcop.numerics.normal import ScoreInterval

# How often gaps that are completely at random may be taken for selective, in a whole table.
_FALSE_ALARMS = 0.01
# A shift of a feature's mean, in its standard deviations, that is too small to matter.
_LEAST_SHIFT = 0.02
_MOST_PREDICTORS = 8
_FEWEST_SEEN = 30
# The knots of the natural spline, as quantiles of the propensity.
_KNOTS = (0.1, 0.5, 0.9)
# A curve or a changing spread must have a t statistic of this size, since it is extrapolated.
_LEAST_T = 2.5
# Tied values are drawn inside their intervals so many times, with the regression refitted in between.
_SWEEPS = 20
_GOLDEN = (np.sqrt(5) - 1) / 2


class Selective(NamedTuple):
    """One column, on the scale of the scores of its ranks among the rows that have it."""

    ranks: ScoreInterval  # A tied group has an interval, and a gap NaN.
    scores: np.ndarray  # For every row, a point in that interval or, in a gap, where the value might be.
    shift: float  # How far the rows that have it differ from all rows, in standard deviations of a feature.


def rank_intervals(x: np.ndarray, weights: np.ndarray) -> tuple[ScoreInterval, np.ndarray]:
    """The scores of the ranks among the values that are seen: the intervals of ties, and the mid-ranks."""
    seen = ~np.isnan(x)
    values, counts, mass = Tally.of(x[seen], weights[seen])
    running = np.r_[0, mass.cumsum()] / mass.sum()
    place = np.minimum(np.searchsorted(values, x), len(values) - 1)
    middle = np.where(
        seen, special.ndtri(np.clip(running[place] + running[place + 1], 1e-9, 2 - 1e-9) / 2), np.nan
    )
    ends = (np.clip(special.ndtri(running[place + side].clip(0, 1)), -8, 8) for side in (0, 1))
    return ScoreInterval(*(np.where(seen & (counts[place] > 1), end, middle) for end in ends)), middle


def _even(count: int) -> np.ndarray:
    """Levels in (0, 1) of which every stretch is evenly spread."""
    return (0.5 + _GOLDEN * np.arange(count)) % 1


def _least_squares(design: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, float]:
    """The coefficients, and the t statistic of the last."""
    inverse = np.linalg.pinv((design.T * weights) @ design, rcond=1e-10, hermitian=True)
    influence = inverse @ (design.T * weights)
    coefficients = influence @ y
    error = np.linalg.norm(influence[-1] * (y - design @ coefficients))
    return coefficients, coefficients[-1] / (error + 1e-30)


def _with_term(
    design: np.ndarray, term: np.ndarray, seen: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """The fitted values in all rows, from those that are `seen`. The `term` stays if it is clearly needed."""
    wider = np.c_[design, term]
    coefficients, t = _least_squares(wider[seen], y, weights)
    return wider @ coefficients if abs(t) > _LEAST_T else design @ _least_squares(design[seen], y, weights)[0]


def _located(
    ranks: ScoreInterval, middle: np.ndarray, features: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    seen = ~np.isnan(middle)
    design = np.c_[np.ones(len(seen)), features]
    propensity = design @ _least_squares(design, seen.astype(float), weights)[0]
    first, second, last = np.quantile(propensity[seen], _KNOTS)
    bends = [
        (np.maximum(propensity - knot, 0) ** 3 - np.maximum(propensity - last, 0) ** 3) / (last - knot + 1e-9)
        for knot in (first, second)
    ]
    curve = (bends[0] - bends[1]) / (last - first + 1e-9) ** 2 * (first < second < last)
    z, own = middle[seen], weights[seen]
    low, high = ranks.low[seen], ranks.high[seen]
    noise = special.ndtri(np.random.default_rng(0).permutation((np.arange(len(z)) + 0.5) / len(z)))
    for _ in range(_SWEEPS if (low < high).any() else 0):
        mean = design[seen] @ _least_squares(design[seen], z, own)[0]
        spread = np.sqrt(np.average((z - mean) ** 2, weights=own)) + 1e-3
        z = mean + spread * normal.within(ScoreInterval((low - mean) / spread, (high - mean) / spread), noise)
    mean = _with_term(design, curve, seen, z, own)
    sizes = np.abs(z - mean[seen]) + 1e-9
    spread = _with_term(
        design[:, :1], np.clip(propensity, *np.quantile(propensity[seen], [0.02, 0.98])), seen, sizes, own
    )
    spread = np.maximum(spread, sizes.mean() / 4)
    residuals = Tally.of((z - mean[seen]) / spread[seen], own)
    gaps = np.flatnonzero(~seen)[np.argsort(mean[~seen], stable=True)]
    drawn = np.searchsorted(residuals.mass.cumsum(), _even(len(gaps)) * residuals.size * (1 - 1e-9))
    scores = np.empty(len(seen))
    scores[seen] = z
    scores[gaps] = mean[gaps] + spread[gaps] * residuals.values[drawn]
    return scores


@np.errstate(all="ignore")
def selective_columns(columns: list[np.ndarray], weights: np.ndarray) -> dict[int, Selective]:
    """Those whose gaps depend on the level or the extremeness of other columns. The weights are effective."""
    seen = ~np.isnan(np.array(columns))
    holed = np.flatnonzero(~seen.all(axis=1) & (seen @ weights >= _FEWEST_SEEN))
    if not len(holed) or len(columns) < 2:
        return {}
    ranked = [
        rank_intervals(x, weights) if weights @ own else None for x, own in zip(columns, seen, strict=True)
    ]
    z = np.nan_to_num([np.zeros(len(weights)) if each is None else each[1] for each in ranked])
    present = np.tile(seen, (2, 1)) * weights
    totals = present.sum(axis=1, keepdims=True) + 1e-30
    features = np.r_[z, np.minimum(np.abs(z), 3)]
    features = (features - np.sum(present * features, axis=1, keepdims=True) / totals) * (present > 0)
    features /= np.sqrt(np.sum(present * features**2, axis=1, keepdims=True) / totals + 1e-12)

    # For each feature and each column with gaps: a two-sample statistic, on the rows that have the feature.
    indicators = seen[holed].T.astype(float)
    sums, kept = (present * features) @ indicators, present @ indicators
    statistics = np.nan_to_num(np.abs(sums) / np.sqrt(kept * (1 - kept / totals) + 1))
    shifts = np.abs(sums) / (kept + 1)
    bar = -special.ndtri(_FALSE_ALARMS / (2 * statistics.size))
    found = {}
    for place, j in enumerate(holed.tolist()):
        passed = np.flatnonzero((statistics[:, place] > bar) & (shifts[:, place] > _LEAST_SHIFT))
        best = passed[np.argsort(-statistics[passed, place])[:_MOST_PREDICTORS]]
        if len(best) and (own := ranked[j]) is not None:
            predictors = features[np.union1d(best, best % len(columns))].T
            found[j] = Selective(
                own[0], _located(*own, predictors, weights), float(shifts[best, place].max())
            )
    return found
