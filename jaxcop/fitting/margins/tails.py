"""What the outermost values say of a tail. Each reads the upper one: mirror a column for the other."""

from typing import Any, NamedTuple

import numpy as np
import scipy

from jaxcop.fitting.margins.tallies import Tally

FEWEST_FOR_TAILS = 100
# A new extreme is expected to pass the old one by the mean excess of so many of the outermost values.
_OUTER_VALUES = 6
# Below this shape the likelihood is not regular (Smith, 1985).
_LEAST_SHAPE = -0.5
# From this shape on the variance is infinite.
_WILD_SHAPE = 0.5
# The log-likelihood ratio that rejects a finite variance at the 1% level.
_CLEAR_EVIDENCE = 2.7


def outer_spread(column: Tally) -> float:
    """About how far past the greatest value a greater one would fall."""
    outer = max(min(_OUTER_VALUES, len(column.values) // 3), 1)
    return float(np.mean(column.values[-outer:] - column.values[-1 - outer]))


class Peaks(NamedTuple):
    """The excesses of the greatest values over a threshold, and their weights."""

    threshold: float
    excess: np.ndarray
    mass: np.ndarray


def peaks(column: Tally) -> Peaks | None:
    """Of the outer min(n / 10, n^⅔) rows; None if the column is too short, or they are all one value."""
    n = int(column.counts.sum())
    if n < FEWEST_FOR_TAILS:
        return None
    start = np.searchsorted(column.counts.cumsum(), n - int(min(n / 10, n ** (2 / 3))))
    outer = column.only(np.s_[start + 1 :])
    threshold = float(column.values[start])
    return Peaks(threshold, outer.values - threshold, outer.mass) if len(outer.values) else None


def _log_likelihood(tail: Peaks, scale: float, shape: float) -> float:
    return float(-tail.mass @ (np.log(scale) + (1 + 1 / shape) * np.log1p(shape * tail.excess / scale)))


def _best(log_likelihood: Any, low: float, high: float) -> float:
    found: Any = scipy.optimize.minimize_scalar(
        lambda t: -log_likelihood(t), bounds=(low, high), method="bounded"
    )
    return found.x


def pareto_fit(tail: Peaks) -> tuple[float, float]:
    """The maximum-likelihood scale and shape of a generalised Pareto distribution.

    Given the ratio r = shape / scale, the best shape is the mean of log(1 + r x) (Grimshaw, 1993).
    """

    def member(log_growth: float) -> tuple[float, float]:
        """At which the scale grows by this factor from the threshold to the greatest value."""
        ratio = (np.expm1(log_growth) or 1e-12) / tail.excess[-1]
        shape = max(float(np.average(np.log1p(ratio * tail.excess), weights=tail.mass)), _LEAST_SHAPE)
        return shape / ratio, shape

    return member(_best(lambda t: _log_likelihood(tail, *member(t)), -3, 30))


def is_clearly_wild(column: Tally) -> bool:
    """Whether the tail rejects every shape that has a finite variance."""
    if (tail := peaks(column)) is None:
        return False
    scale, shape = pareto_fit(tail)
    if shape <= _WILD_SHAPE:
        return False

    def tame(log_factor: float) -> float:
        return _log_likelihood(tail, scale * np.exp(log_factor), _WILD_SHAPE)

    return _log_likelihood(tail, scale, shape) - tame(_best(tame, -1, 15)) > _CLEAR_EVIDENCE
