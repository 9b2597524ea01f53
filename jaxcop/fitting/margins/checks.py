"""What a likelihood does not show: whether a fitted margin is right in what users take from it.

The automatic choice passes over a family that fails one of these checks.
"""

import numpy as np
from scipy import special

from jaxcop.execution.on_numpy import NUMPY, widened
from jaxcop.fitting.margins.profiles import Profile
from jaxcop.fitting.margins.tails import outer_spread
from jaxcop.fitting.margins.tallies import Bounds, Tally
from jaxcop.margins import Categorical, Kernel, Margin
from jaxcop.margins.base import DENSITY, MOMENTS, VALUES

# The most probability that a family may put past a column's bounds.
_LEAK = 1e-5
# New extremes are tried at these multiples of their expected excess: the thirds of an exponential tail.
_NEW_EXTREMES = np.array([0.2, 0.7, 2.1])
# That excess is at least so many quartile ranges, over the root of the number of rows.
_LEAST_EXCESS = 2
# Their mean log-density may fall short of that tail's by this times the log of the number of rows.
_CLIFF = 0.7
# A mean may differ from the sample's by so many of its standard errors, or by this share of the deviation.
_MEAN_ERRORS = 1
_MEAN_SHARE = 0.01
# So may the outer quantiles, by so many standard errors of the count past them, or by this share of their
# distance from the median.
_COUNT_ERRORS = 1.5
_QUANTILE_SHARE = 0.1
# A value is an outlier if it lies so many times further from the median than the third furthest does, and
# moves the mean by this share of the quartile range.
_OUTLIER_FACTOR = 20
_OUTLIER_PULL = 0.25


def leak(margin: Margin, bounds: Bounds) -> str:
    """Why the margin does not keep to the bounds, or nothing."""
    support = margin._support
    if isinstance(margin, Kernel | Categorical) or bounds[0] <= support.low < support.high <= bounds[1]:
        return ""
    low, high = np.asarray(margin.cdf(np.array(bounds), scale="normal"), float)
    outside = special.ndtr(low) * (not margin.discrete or bounds[0] > 0) + special.ndtr(-high)
    return f"support: it puts {outside:.2g} of its probability past the column's bounds" * int(
        outside > _LEAK
    )


def cliff(margin: Margin, column: Profile) -> str:
    """Why an ordinary new value just past the data would be all but impossible, or nothing."""
    rest, n = column.rest, column.rest.size
    for sign, side, bound in ((-1, rest.mirrored(), -column.bounds[0]), (1, rest, column.bounds[1])):
        room = bound - side.values[-1]
        excess = min(max(outer_spread(side), _LEAST_EXCESS * column.spread / np.sqrt(n)), room / 3)
        if excess > 0:
            log_probs = NUMPY.run(DENSITY, margin, sign * (side.values[-1] + excess * _NEW_EXTREMES))
            if not log_probs.mean() > -np.log((n + 1) * excess) - _NEW_EXTREMES.mean() - _CLIFF * np.log(
                n + 1
            ):
                return f"its density falls off a cliff {'above' if sign > 0 else 'below'} the data"
    return ""


def is_wild(margin: Margin) -> bool:
    """Whether the variance is infinite."""
    with np.errstate(all="ignore"):
        return bool(np.isinf(MOMENTS(widened(margin)).variance))


def misfit(margin: Margin, column: Profile) -> str:
    """How the margin's mean or an outer quantile misses the sample's, or nothing."""
    rest, n = column.rest, column.rest.size
    mean, variance = rest.moments()
    error = (NUMPY.run(MOMENTS, margin).mean - mean) / np.sqrt(variance)
    if abs(error) > max(_MEAN_ERRORS / np.sqrt(n), _MEAN_SHARE):
        return f"its mean is {abs(error):.2g} standard deviations off the sample's"
    for observed in column.outer_quantiles:
        # Atoms hold some of the rows, so among the rest that quantile has another level.
        below = (rest.mass[rest.values < observed].sum() + rest.mass[rest.values <= observed].sum()) / 2
        if not 0 < below < n:
            continue
        own = float(NUMPY.run(VALUES, margin, special.ndtri(np.array(below / n))))
        surplus = rest.mass[rest.values <= own].sum() - below
        distance = max(abs(observed - column.whole.quantile(0.5)), column.spread)
        is_far = abs(own - observed) > _QUANTILE_SHARE * distance
        if is_far and abs(surplus) > _COUNT_ERRORS * np.sqrt(min(below, n - below)) + 1:
            return "an outer quantile is far from the sample's"
    return ""


def outlier(column: Profile) -> str:
    """Words for a value that is far enough out to move every mean, or nothing."""
    rest: Tally = column.rest
    if len(rest.values) < 10:
        return ""
    distances = np.abs(rest.values - rest.quantile(0.5))
    third, _, furthest = np.argsort(distances)[-3:]
    pull = distances[furthest] * rest.mass[furthest] / rest.size
    if distances[furthest] < _OUTLIER_FACTOR * distances[third] or pull < _OUTLIER_PULL * column.spread:
        return ""
    return f"the outlier {column.placement.to_users(rest.values[furthest]):.6g} sways means and predictions"
