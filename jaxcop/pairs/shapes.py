"""Parametric copulas with a given correlation of normal scores, from which a kernel estimate takes its tails.

Each is tabulated once, for a ladder of correlations, as its log-density less the Gaussian copula's. On
whitened scores that is smooth, and changes slowly with the correlation.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array

from jaxcop.core import xp
from jaxcop.core.primitives import read
from jaxcop.numerics.normal import Score
from jaxcop.pairs.archimedean import Clayton, Gumbel
from jaxcop.pairs.base import PairCopula
from jaxcop.pairs.elliptical import Gaussian, Student
from jaxcop.pairs.frank import Frank

# Bins are even in x / sqrt(1 + (x / knee)²): fine in the middle, and reaching out to 9 standard deviations.
_KNEE = 4.0
SPAN = 3.65
# The table's bins, and its correlations.
BINS = 33
_CORRELATIONS = np.linspace(0, 0.99, 10)
_DEGREES_OF_FREEDOM = np.array(3.0)
# Where a density is this much under the Gaussian's, on the log scale, it is as good as 0.
_LEAST_LOG_RATIO = -30
# Gaussian, Student and Frank; and Gumbel and Clayton, each with its tail in either corner.
COUNT = 7


@functools.cache
def centres(bins: int, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """The bins' centres and widths."""
    even = np.linspace(-SPAN, SPAN, bins)
    points = (even / np.sqrt(1 - (even / _KNEE) ** 2)).astype(dtype)
    return points, np.gradient(points)


def warp(x: Array) -> Array:
    return x / xp.sqrt(1 + (x / _KNEE) ** 2)


def whiten(z1: Any, z2: Any, rho: Array) -> tuple[Array, Array]:
    return (z1 + z2) * xp.rsqrt(2 + 2 * rho), (z1 - z2) * xp.rsqrt(2 - 2 * rho)


def unwhiten(s: Any, t: Any, rho: Any) -> tuple[Array, Array]:
    along, across = s * xp.sqrt((1 + rho) / 2), t * xp.sqrt((1 - rho) / 2)
    return along + across, along - across


def _matched(member: Callable[[Any], PairCopula]) -> PairCopula:
    """Of the members with each strength from 0 up, those whose scores have the `_CORRELATIONS`."""
    strengths = np.geomspace(1e-3, 300, 24)
    nodes, weights = np.polynomial.hermite_e.hermegauss(7)
    first: Any
    noise: Any
    first, noise = np.broadcast_arrays(nodes[:, None], nodes, strengths[:, None, None])[:2]
    second = member(strengths[:, None, None])._inverse(Score.of(first), Score.of(noise))
    squares = (first - np.asarray(second)) ** 2 @ weights @ weights / weights.sum() ** 2
    found = np.log(np.arctanh(np.clip(1 - squares / 2, 1e-9, 1 - 1e-9)))
    wanted = np.log(np.arctanh(_CORRELATIONS + 1e-9))
    return member(np.exp(np.interp(wanted, found, np.log(strengths)))[:, None, None])


@functools.cache
@np.errstate(all="ignore")
def _table(dtype: np.dtype) -> np.ndarray:
    """(correlations, shapes, bins, bins)."""
    rho, points = _CORRELATIONS[:, None, None], centres(BINS, np.dtype(float))[0]
    # Every shape is exchangeable, so half of the second axis will do.
    scores = [Score.of(z) for z in unwhiten(points[:, None], points[BINS // 2 :], rho)]
    members = [
        Gaussian._unchecked(rho=rho),
        _matched(lambda strength: Student._unchecked(rho=strength / (1 + strength), df=_DEGREES_OF_FREEDOM)),
        _matched(lambda strength: Frank._unchecked(theta=strength)),
        _matched(lambda strength: Gumbel._unchecked(theta=1 + strength)),
        _matched(lambda strength: Clayton._unchecked(theta=strength)),
    ]
    logs = np.stack([member._conditional(*scores).log_prob for member in members], axis=1)
    logs = np.concatenate([logs, logs[:, -2:, ::-1]], axis=1) - logs[:, :1]
    return np.maximum(np.concatenate([logs[..., :0:-1], logs], axis=-1), _LEAST_LOG_RATIO).astype(dtype)


def log_ratios(rho: Array) -> Array:
    """(shapes, bins, bins). A negative correlation flips one score, which exchanges the whitened axes."""
    place = xp.minimum(xp.abs(rho) / _CORRELATIONS[1].item(), len(_CORRELATIONS) - 1.001)
    level = xp.nan_to_num(place).astype(np.int32)
    below, above = (read(_table(rho.dtype), level + step) for step in (0, 1))
    found = below + (place - level) * (above - below)
    return xp.where(rho < 0, found.mT, found)


@functools.cache
def _spreading(bins: int, dtype: np.dtype) -> np.ndarray:
    """Linear interpolation from the table's bins to so many."""
    places = np.linspace(0, BINS - 1, bins)
    return np.maximum(1 - np.abs(places[:, None] - np.arange(BINS)), 0).astype(dtype)


def densities(logs: Array, bins: int) -> Array:
    """From `log_ratios`: the densities of the whitened scores at so many bins, flat. Each sums to 1."""
    points, widths = centres(bins, logs.dtype)
    if bins != BINS:
        spreading = _spreading(bins, logs.dtype)
        logs = xp.matmul(xp.matmul(spreading, logs), spreading.T)
    values = xp.exp(logs - (points[:, None] ** 2 + points**2) / 2).reshape(COUNT, -1)
    return values / xp.matmul(values, np.outer(widths, widths).ravel())[:, None]
