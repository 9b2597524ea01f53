"""The sorted values that one column takes in the scenarios."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from jaxcop.core.inputs import as_numbers
from jaxcop.margins import Custom, Margin
from jaxcop.margins.custom import is_distribution
from jaxcop.numerics.quadrature import legendre_rule
from jaxcop.scenarios.moments import Moments, correct

METHODS = ("quantiles", "means", "sample", "moments")
_REACH = 8.0


def _quantile_function(margin: Any) -> Callable[[np.ndarray], np.ndarray]:
    """Of normal scores."""
    if isinstance(margin, np.ndarray):
        return lambda z: margin[
            np.clip(np.ceil(special.ndtr(z) * len(margin) - 1e-9).astype(int) - 1, 0, len(margin) - 1)
        ]
    if isinstance(margin, Margin):
        return lambda z: np.asarray(margin.icdf(z, scale="normal"), float)
    return special.ndtr


def _slices(margin: Any, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Values and weights that integrate over each of n slices of equal probability."""
    ends, (nodes, weights) = np.clip(special.ndtri(np.arange(n + 1) / n), -_REACH, _REACH), legendre_rule(32)
    z = ends[:-1, None] + np.diff(ends)[:, None] * nodes
    weights = weights * np.exp(-z * z / 2)
    return _quantile_function(margin)(z), weights / weights.sum(axis=1, keepdims=True)


def _slice_means(margin: Any, n: int) -> np.ndarray:
    if not isinstance(margin, np.ndarray):
        return np.sum(np.prod(_slices(margin, n), axis=0), axis=1)
    running = np.r_[0, np.cumsum(margin - margin[0])] / len(margin)
    return margin[0] + n * np.diff(
        np.interp(np.linspace(0, len(margin), n + 1), np.arange(len(running)), running)
    )


def moments_of(margin: Any) -> Moments:
    if isinstance(margin, np.ndarray):
        return Moments.of(margin)
    x, weights = (part.ravel() for part in _slices(margin, 64))
    mean = np.average(x, weights=weights)
    second, third, fourth = (np.average((x - mean) ** order, weights=weights) for order in (2, 3, 4))
    return Moments(mean, np.sqrt(second), third / (second**1.5 + 1e-300), fourth / (second**2 + 1e-300))


def as_source(margin: Any, label: str) -> Any:
    """A `Margin`, four `Moments`, or sorted data."""
    if isinstance(margin, Margin | Moments):
        return margin
    if is_distribution(margin):
        return Custom(margin)
    values = np.sort(as_numbers(margin, f"The margin of {label}").astype(float))
    if values.ndim != 1 or not len(values) or not np.isfinite(values).all():
        raise ValueError(f"The margin of {label} must be a margin, Moments, or a list of finite numbers.")
    return values


def values_of(rng: Any, margin: Any, n: int, method: str, name: Any, discrete: bool) -> np.ndarray:
    """A discrete column keeps to its own values, so it takes quantiles in place of means or moments."""
    middles = special.ndtri((np.arange(n) + 0.5) / n)
    if isinstance(margin, Moments):
        return np.sort(correct(middles[:, None], margin, names=[name])[:, 0])
    if method == "sample":
        return np.sort(_quantile_function(margin)(rng.standard_normal(n)))
    fixed = _quantile_function(margin)(middles)
    if method == "quantiles" or discrete or fixed[0] == fixed[-1]:
        return fixed
    means = _slice_means(margin, n)
    return (
        means
        if method == "means"
        else np.sort(correct(means[:, None], moments_of(margin), names=[name])[:, 0])
    )
