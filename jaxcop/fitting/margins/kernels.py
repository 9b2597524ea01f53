"""The kernel margins: a smooth for each cluster of values, tails, and the sample's own moments."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from jaxcop.fitting.margins.smoothing import smoothed
from jaxcop.fitting.margins.tails import outer_spread, pareto_fit, peaks
from jaxcop.fitting.margins.tallies import Bounds, Tally
from jaxcop.margins.kernel import Kernel, KernelPareto

_KNOTS = 512
# Choosing the range, axis, weights and tilt gains about this much log-likelihood from noise, which
# leaving one value out does not see. It was measured on samples of 30 to 1,000 from five distributions.
_SEARCH_COST = 6.5
# Past the extreme values nothing is known, so the tails are heavier than most data's.
_TAIL_SHAPE = 0.1
# A gap parts two clusters if it is so many times the span of the next few values on either side.
_GAP_FACTOR = 30
_VALUES_BY_A_GAP = 5
_MOST_CLUSTERS = 8
# A cluster fades into a gap exponentially. The knots there lie at these multiples of its scale.
_FADE = np.array([0.5, 1, 2, 3.5, 6, 10, 16, 24])
# The sample's mean and variance are matched to within about this share of their standard errors.
_SLACK = 0.05
# So is the probability past each outer quantile, if so many rows lie there. The step that counts it rises
# over this share of the quantile's distance from the median.
_ROWS_PAST_A_QUANTILE = 5
_STEP_WIDTH = 0.02
_NEWTON_STEPS = 40
_TOLERANCE = 1e-12
# No part of the density loses all its probability or gains much, and no tail gets half of the whole.
_LOG_FACTORS = (-10, 2)
_MOST_TAIL_MASS = 0.4


def _clusters(column: Tally) -> list[Tally]:
    x, reach = column.values, _VALUES_BY_A_GAP - 1
    before = np.arange(reach, len(x) - reach - 1)
    gaps = x[before + 1] - x[before]
    spans = np.maximum(x[before] - x[before - reach], x[before + 1 + reach] - x[before + 1])
    found = np.flatnonzero(gaps > _GAP_FACTOR * spans)
    cuts = np.sort(before[found[np.argsort(-gaps[found])[: _MOST_CLUSTERS - 1]]]) + 1
    return [column.only(np.s_[start:stop]) for start, stop in itertools.pairwise([0, *cuts, len(x)])]


def _with_tails(cluster: Tally, bounds: Bounds, knots: int) -> Kernel:
    """In float64. Each tail holds one more row's mass, or less if a bound comes first."""
    density, one_row = smoothed(cluster, knots), 1 / (max(cluster.size, 2) + 1)
    # The density at the last value is too noisy to set a scale alone, so the outer values' spread is a floor.
    free = np.maximum(
        one_row / density.heights[[0, -1]], [outer_spread(cluster.mirrored()), outer_spread(cluster)]
    )
    room = np.abs(np.array(bounds) - density.knots[[0, -1]])
    scale = np.minimum(free, room)
    return Kernel._unchecked(
        knots=density.knots,
        heights=density.heights,
        tail_mass=one_row * scale / free,
        tail_scale=np.where(room > 0, scale, 1),
        tail_shape=np.where(np.isfinite(room), np.where(room > 0, -scale / room, -1), _TAIL_SHAPE),
        bounds=np.array(bounds, float),
        dof=np.array(density.optimism + _SEARCH_COST),
    )


def _joined(parts: list[Kernel], shares: np.ndarray) -> Kernel:
    """The mixture of the clusters' kernels, whose inner tails fade into the gaps."""
    knots, heights = [], []
    for k, part in enumerate(parts):
        if k:
            start, end = parts[k - 1].knots[-1], part.knots[0]
            scales = np.minimum(
                [parts[k - 1].tail_scale[1], part.tail_scale[0]], (end - start) / (2 * _FADE[-1])
            )
            masses = shares[k - 1 : k + 1] * [parts[k - 1].tail_mass[1], part.tail_mass[0]]
            fades = np.outer(masses / scales, np.exp(-_FADE))
            # The last knot is so low that even the whole gap holds next to nothing.
            fades[:, -1] *= scales / (end - start)
            knots += [start + scales[0] * _FADE, end - scales[1] * _FADE[::-1]]
            heights += [fades[0], fades[1, ::-1]]
        knots.append(part.knots)
        heights.append(shares[k] * part._body()[0])
    outer = {
        name: np.array([getattr(parts[side], name)[side] for side in (0, -1)])
        for name in ("tail_mass", "tail_scale", "tail_shape", "bounds")
    }
    outer["tail_mass"] *= shares[[0, -1]]
    return Kernel._unchecked(
        knots=np.concatenate(knots),
        heights=np.concatenate(heights),
        dof=sum(part.dof for part in parts),
        **outer,
    )


def _features(
    column: Tally, quantiles: Sequence[float], x: np.ndarray, variances: np.ndarray | float
) -> np.ndarray:
    """The means of what a tilt keeps, in narrow distributions at x: t, t², and steps at outer quantiles."""
    mean, variance = column.moments()
    t = (x - mean) / np.sqrt(variance)
    features = [t, t**2 + variances / variance]
    median = column.quantile(0.5)
    for quantile in quantiles:
        distance = quantile - median
        if (
            distance
            and column.mass[(column.values - quantile) / distance >= 0].sum() >= _ROWS_PAST_A_QUANTILE
        ):
            features.append(special.expit(((x - median) / distance - 1) / _STEP_WIDTH))
    return np.array(features)


def _tilt(shares: np.ndarray, features: np.ndarray, ridge: np.ndarray) -> np.ndarray:
    """By Newton's method, the b that minimises log Σ share · exp(b · feature) + Σ ridge · b² / 2."""

    def loss(b: np.ndarray) -> float:
        return np.log(shares @ np.exp(b @ features)) + ridge @ b**2 / 2

    b = np.zeros(len(features))
    for _ in range(_NEWTON_STEPS):
        weights = shares * np.exp(b @ features)
        weights /= weights.sum()
        means = features @ weights
        covariance = (features * weights) @ features.T - np.outer(means, means)
        gradient = means + ridge * b
        step = -np.linalg.solve(covariance + np.diag(ridge), gradient)
        if -step @ gradient < _TOLERANCE:
            break
        trials = (b + step / 2**halving for halving in range(_NEWTON_STEPS))
        b = next((trial for trial in trials if loss(trial) < loss(b)), b)
    return b


def _calibrated(kernel: Kernel, column: Tally, quantiles: Sequence[float]) -> Kernel:
    """The nearest density, by relative entropy, with the column's mean, variance and outer quantiles.

    Smoothing moves them all, and on skewed data by far. The answer is an exponential tilt (Efron and
    Tibshirani, 1996).
    """
    n, observed = column.size, _features(column, quantiles, column.values, 0)
    targets = observed @ column.mass / n
    shares, parts = kernel._components()
    features = _features(column, quantiles, *parts)
    # A new value lies further from the sample's mean than the sample's own do, so it may vary more.
    targets[1] = np.clip(features[1] @ shares, 1, (n + 1) / max(n - 1, 1))
    features -= targets[:, None]
    ridge = _SLACK**2 * (observed**2 @ column.mass) / n**2
    factors = np.exp(np.clip(_tilt(np.asarray(shares), features, ridge) @ features, *_LOG_FACTORS))
    factors /= shares @ factors
    tail_mass = np.minimum(kernel.tail_mass * factors[-2:], _MOST_TAIL_MASS)
    return kernel._replace(heights=kernel.heights * factors[:-2], tail_mass=tail_mass)


def _with_pareto_tails(kernel: Kernel, column: Tally) -> KernelPareto | None:
    fields: dict[str, Any] = {name: np.array(getattr(kernel, name)) for name in kernel._children}
    knots, ends = fields["knots"], fields["knots"][[0, -1]]
    for side, sign in enumerate((-1, 1)):
        if np.isinf(fields["bounds"][side]) and (tail := peaks(column if side else column.mirrored())):
            ends[side] = sign * tail.threshold
            fields["tail_mass"][side] = min((tail.mass.sum() + 1) / (column.size + 1), _MOST_TAIL_MASS)
            fields["tail_scale"][side], fields["tail_shape"][side] = pareto_fit(tail)
            fields["dof"] += 2
    if fields["dof"] == kernel.dof or ends[0] >= ends[1]:
        return None
    fields["knots"] = np.clip(knots, ends[0], ends[1])
    fields["heights"] = np.interp(fields["knots"], knots, fields["heights"])
    return KernelPareto(**fields)


# A trial step of the tilt may overflow, and is then refused.
@np.errstate(all="ignore")
def kernels(column: Tally, bounds: Bounds, quantiles: Sequence[float]) -> tuple[Kernel, KernelPareto | None]:
    """Both estimates, held to the `quantiles`. The second needs enough values and an open side."""
    clusters = _clusters(column)
    spare = _KNOTS - 2 * len(_FADE) * (len(clusters) - 1)
    counts = np.diff(spare * np.arange(len(clusters) + 1) // len(clusters)).tolist()
    parts = [
        _calibrated(_with_tails(each, bounds, count), each, quantiles)
        for each, count in zip(clusters, counts, strict=True)
    ]
    kernel = _joined(parts, np.array([each.size for each in clusters]) / column.size)
    return Kernel(*kernel._fields()), _with_pareto_tails(kernel, column)
