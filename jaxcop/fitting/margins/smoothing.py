"""A kernel density between a column's least and greatest value. It runs on the host, in float64.

Values are binned on several warped axes. On each, a ladder of reflecting Gaussian smooths, plain and with
their leading bias removed, is mixed with the weights that maximise the leave-one-out likelihood. The best
axis wins.
"""

import functools
from typing import NamedTuple

import numpy as np
import scipy

from jaxcop.fitting.margins.tallies import Tally

# The bandwidths are a factor √2 apart, from one bin up to this share of all the bins.
_WIDEST = 0.26
# Steps toward the best mixing weights. Stopping early shrinks them, so more rows get more steps.
_FEWEST_STEPS = 25
_MOST_STEPS = 400
# The mixing weights start in proportion to this power of the bandwidth.
_LEANING = 2
# The widest kernel keeps this much of a row, so that no gap is left empty.
_KEPT_ROWS = 0.2
_VALUES_BY_AN_END = 4


class Density(NamedTuple):
    """The density at its knots, and the log-likelihood that the values owe to their own kernels."""

    knots: np.ndarray
    heights: np.ndarray
    optimism: float


@functools.cache
def _filters(bins: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The bandwidths in bins, and for each: the gain at each frequency, and what a point adds to its bin."""
    ladder = 2 ** (np.arange(1 + int(2 * np.log2(_WIDEST * bins))) / 2)
    gains = np.exp(-(np.outer(ladder, np.pi * np.arange(bins) / bins) ** 2) / 2)
    return ladder, gains, gains @ np.asarray(scipy.fft.dct(np.eye(bins), norm="ortho", axis=0)) ** 2


def _components(plain: np.ndarray) -> np.ndarray:
    sharp = plain[:, :-1] ** 2 / (plain[:, 1:] + 1e-9)
    return np.concatenate([sharp, plain[:, 1::2]], axis=1)


def _axes(column: Tally, bins: int) -> tuple[np.ndarray, np.ndarray]:
    """For each axis: the edges and the middles of its bins, in turn, and a bin's width at each."""
    least, greatest = column.values[[0, -1]]
    span = greatest - least
    low, first, median, third, high = map(column.quantile, (0.05, 0.25, 0.5, 0.75, 0.95))
    # An axis that is logarithmic from an end must not magnify the one value that lies there.
    inward = min(_VALUES_BY_AN_END, len(column.values) - 1)
    low, high = max(low, column.values[inward]), min(high, column.values[-1 - inward])
    # Even; even in the middle and logarithmic in both tails; and logarithmic from one end or the other.
    centre = np.array([median, median, least, least, greatest])[:, None]
    knee = np.array(
        [10 * span, (third - first) / 2 or span, low - least, max(median, low) - least, greatest - high]
    )[:, None]
    knee = np.maximum(knee, 1e-12 * span)
    start, end = np.arcsinh((least - centre) / knee), np.arcsinh((greatest - centre) / knee)
    warped = start + (end - start) * np.arange(2 * bins + 1) / (2 * bins)
    return centre + knee * np.sinh(warped), knee * np.cosh(warped) * (end - start) / bins


def smoothed(column: Tally, knots: int) -> Density:
    """On so many knots. The column needs two values or more."""
    x, n, bins = column.values, column.size, knots - 2
    points, widths = _axes(column, bins)
    ends = np.pad(np.searchsorted(x, points[:, 2:-1:2]), [(0, 0), (1, 1)], constant_values=(0, len(x)))
    # Equal values are left out together, or each would vouch for a spike at its copies.
    counts, squares = (np.diff(np.r_[0, each.cumsum()][ends]) for each in (column.mass, column.mass**2))

    ladder, gains, own = _filters(bins)
    smooth = np.maximum(np.asarray(scipy.fft.idct(np.asarray(scipy.fft.dct(counts))[:, None] * gains)), 0)
    left_out = own * (squares / (counts + 1e-30))[:, None]
    fitted, held_out = _components(smooth), _components(np.maximum(smooth - left_out, 0))
    sums = fitted.sum(axis=-1, keepdims=True)
    own_rows = column.mass @ column.mass / n
    fitted, held_out = fitted / sums, held_out / sums * (n / max(n - min(own_rows, 1), n / 2))
    # The narrow kernels start with little weight, and few rows cannot give them much.
    start = np.r_[ladder[:-1], ladder[1::2]] ** _LEANING
    shares = np.tile(start / start.sum(), (len(counts), 1, 1))
    for _ in range(int(np.clip(np.sqrt(n), _FEWEST_STEPS, _MOST_STEPS))):
        pull = (counts[:, None] / (shares @ held_out + 1e-300)) @ held_out.mT / n
        shares *= n * pull * np.clip(pull, 0.7, 1.4) ** 2
        shares[..., -1] += _KEPT_ROWS
        shares /= shares.sum(axis=-1, keepdims=True)
    inside, outside = ((shares @ each)[:, 0] + 1e-12 / n for each in (fitted, held_out))
    best = np.argmax(np.sum(counts * np.log(outside / widths[:, 1::2]), axis=1))
    at = np.r_[0, 1 : 2 * bins : 2, 2 * bins]
    return Density(
        np.r_[x[0], np.clip(points[best, at[1:-1]], x[0], x[-1]), x[-1]],
        np.pad(inside[best], 1, "edge") / widths[best, at],
        max(float(counts[best] @ np.log(inside[best] / outside[best])), 0) / max(own_rows, 1),
    )
