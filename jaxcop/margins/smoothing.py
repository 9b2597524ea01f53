"""The estimator behind the kernel margins. It runs on the host, in the data's own precision.

Values are binned on several warped axes. On each, a ladder of reflecting Gaussian smooths, plain and with
their leading bias removed, is mixed with the weights that maximise the leave-one-out likelihood. The best
axis wins.
"""

import functools
from typing import Any

import numpy as np
import scipy

from jaxcop.margins.kernel import Kernel, KernelPareto

_BINS = 510
_LADDER = 2 ** (np.arange(15) / 2)  # Bandwidths, in bins.
_EM_STEPS, _LEANING = 25, 2
# The choice of the range, the axis and the weights gains about this much log-likelihood from noise, which
# leaving one value out does not see. It was measured on samples of 30 to 1,000 from five distributions.
_SEARCH_COST = 5.5
# Past the extreme values nothing is known, so the tails are heavier than most data's.
_TAIL_SHAPE, _OUTER_VALUES = 0.1, 6
FEWEST_FOR_TAILS = 100

Bounds = tuple[float, float]


def untied(values: np.ndarray, counts: np.ndarray, widths: Any) -> np.ndarray:
    """Spread the copies of each of the sorted `values` evenly over its width."""
    place = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
    spread = np.repeat(widths / counts, counts) * (place - np.repeat(counts - 1, counts) / 2)
    return np.repeat(values, counts) + spread


@functools.cache
def _filters() -> tuple[np.ndarray, np.ndarray]:
    """For each bandwidth: the gain at each frequency, and what a point adds to its own bin."""
    gains = np.exp(-(np.outer(_LADDER, np.pi * np.arange(_BINS) / _BINS) ** 2) / 2)
    return gains, gains @ np.asarray(scipy.fft.dct(np.eye(_BINS), norm="ortho", axis=0)) ** 2


def _components(plain: np.ndarray) -> np.ndarray:
    sharp = plain[:, :-1] ** 2 / (plain[:, 1:] + 1e-9)
    return np.concatenate([sharp, plain[:, 1::2]], axis=1)


def _density(x: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Knots from the least of the sorted x to the greatest, the density there, and the fit's optimism."""
    n, span = len(x), x[-1] - x[0]
    low, first, median, third, high = x[(np.array([0.05, 0.25, 0.5, 0.75, 0.95]) * n).astype(int)]
    # Even; even in the middle and logarithmic in both tails; and logarithmic from one end or the other.
    centre = np.array([median, median, x[0], x[0], x[-1]])[:, None]
    knee = np.array([10 * span, (third - first) / 2, low - x[0], median - x[0], x[-1] - high])[:, None]
    knee = np.maximum(knee, 1e-12 * span)
    start, end = np.arcsinh((x[0] - centre) / knee), np.arcsinh((x[-1] - centre) / knee)
    warped = start + (end - start) * np.arange(2 * _BINS + 1) / (2 * _BINS)
    points = centre + knee * np.sinh(warped)
    widths = knee * np.cosh(warped) * (end - start) / _BINS
    # Equal values are left out together, or each would vouch for a spike at its copies.
    _, which, copies = np.unique(x, return_inverse=True, return_counts=True)
    ends = np.pad(np.searchsorted(x, points[:, 2:-1:2]), [(0, 0), (1, 1)], constant_values=(0, n))
    counts, squares = np.diff(ends).astype(float), np.diff(np.r_[0, copies[which].cumsum()][ends])

    gains, own = _filters()
    smooth = np.maximum(np.asarray(scipy.fft.idct(np.asarray(scipy.fft.dct(counts))[:, None] * gains)), 0)
    left_out = own * (squares / np.maximum(counts, 1))[:, None]
    fitted, held_out = _components(smooth), _components(np.maximum(smooth - left_out, 0))
    sums = fitted.sum(axis=-1, keepdims=True)
    fitted, held_out = fitted / sums, held_out / sums * (n / (n - 1))
    # The narrow kernels start with little weight, and few rows cannot give them much.
    start = np.r_[_LADDER[:-1], _LADDER[1::2]] ** _LEANING
    shares = np.tile(start / start.sum(), (len(counts), 1, 1))
    for _ in range(_EM_STEPS):
        pull = (counts[:, None] / (shares @ held_out + 1e-300)) @ held_out.mT / n
        shares *= n * pull * np.clip(pull, 0.7, 1.4) ** 2
        shares[..., -1] += 0.2  # The widest kernel keeps a fifth of a row, so that no gap is left empty.
        shares /= shares.sum(axis=-1, keepdims=True)
    inside, outside = ((shares @ each)[:, 0] + 1e-12 / n for each in (fitted, held_out))
    best = np.argmax(np.sum(counts * np.log(outside / widths[:, 1::2]), axis=1))
    at = np.r_[0, 1 : 2 * _BINS : 2, 2 * _BINS]
    knots = np.r_[x[0], np.clip(points[best, at[1:-1]], x[0], x[-1]), x[-1]]
    optimism = max(float(counts[best] @ np.log(inside[best] / outside[best])), 0) * n / np.sum(copies**2)
    return knots, np.pad(inside[best], 1, "edge") / widths[best, at], optimism


def _fields(x: np.ndarray, bounds: Bounds) -> dict[str, Any]:
    """Each tail holds one more row's mass, or less if a bound comes first."""
    knots, heights, optimism = _density(x)
    room, outer = np.abs(np.array(bounds) - knots[[0, -1]]), max(min(_OUTER_VALUES, len(x) // 3), 1)
    # The density at the last value is too noisy to set the scale alone, so the outer values' spread is a
    # floor.
    spread = np.array([np.mean(x[outer] - x[:outer]), np.mean(x[-outer:] - x[-1 - outer])])
    free = np.maximum(1 / (len(x) + 1) / heights[[0, -1]], spread)
    scale = np.minimum(free, room)
    mass, scale = scale / free / (len(x) + 1), np.where(room > 0, scale, 1)
    shape = np.where(np.isfinite(room), -scale / np.where(room > 0, room, 1), _TAIL_SHAPE)
    tails = {"tail_mass": mass, "tail_scale": scale, "tail_shape": shape}
    return {"knots": knots, "heights": heights, **tails, "bounds": bounds, "dof": optimism + _SEARCH_COST}


def _pareto(excess: np.ndarray) -> tuple[float, float]:
    """The maximum-likelihood scale and shape. A negative shape would rule out new extremes, so 0 is least."""

    def profile(log_ratio: float) -> tuple[float, float]:
        shape = float(np.mean(np.log1p(np.exp(log_ratio) * excess / excess.mean())))
        return shape * excess.mean() / np.exp(log_ratio), shape

    def loss(log_ratio: float) -> float:
        scale, shape = profile(log_ratio)
        return np.log(scale) + shape

    found: Any = scipy.optimize.minimize_scalar(loss, bounds=(-12, 12), method="bounded")
    return profile(found.x)


def kernels(x: np.ndarray, bounds: Bounds) -> tuple[Kernel, KernelPareto | None]:
    """The two estimates from sorted values. The second needs enough, and a side with no bound."""
    fields, n = _fields(x, bounds), len(x)
    count = int(min(n / 10, n ** (2 / 3)))
    sides = [(0, x[count], x[count] - x[:count]), (1, x[-1 - count], x[n - count :] - x[-1 - count])]
    sides = [side for side in sides if np.isinf(bounds[side[0]]) and side[2].any()]
    if n < FEWEST_FOR_TAILS or not sides:
        return Kernel(**fields), None
    tailed, ends = {name: np.array(value) for name, value in fields.items()}, fields["knots"][[0, -1]]
    for side, start, excess in sides:
        ends[side], tailed["tail_mass"][side] = start, (count + 1) / (n + 1)
        tailed["tail_scale"][side], tailed["tail_shape"][side] = _pareto(excess)
    tailed["knots"] = np.clip(fields["knots"], *ends)
    tailed["heights"] = np.interp(tailed["knots"], fields["knots"], fields["heights"])
    tailed["dof"] += 2 * len(sides)
    return Kernel(**fields), KernelPareto(**tailed)
