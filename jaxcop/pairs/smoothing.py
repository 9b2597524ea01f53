"""The estimator behind `Kernel`.

The normal scores are whitened by their correlation, binned, and smoothed by the kernel N(a x, 1 - a²), which
leaves a standard normal as it is. Two bandwidths a factor √2 apart combine into one estimate without
their leading bias. A ladder of such estimates is mixed with the Gaussian and the
independence copula, with the weights that maximise the leave-one-out likelihood.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxcop.core import xp
from jaxcop.core.primitives import fori_loop, fusion_barrier, stop_gradient
from jaxcop.numerics.binning import Position, bin_counts, interpolate, nearest_counts
from jaxcop.pairs.grid import Knots

GRID_SIZE = 64
# For a sharp relation that is curved: the sizes of finer grids, and the bins of the estimates that they hold.
SHARP_BINS = {2 * GRID_SIZE: 95, 5 * GRID_SIZE: 255}

# Bins are even in x / sqrt(1 + (x / knee)²): fine in the middle, and reaching out to 9 standard deviations.
_KNEE, _SPAN = 4.0, 3.65
_FLOOR = 1e-12
# A bin with more points than this is crowded.
_CROWD = 2.5
# The ladder of bandwidths runs from this many bin widths up to this many standard deviations.
_NARROWEST, _WIDEST = 0.85, 1.3
# Steps toward the best mixing weights, by the number of bins. Stopping early shrinks them, as few rows need.
_EM_STEPS = {33: 14, 47: 30, 63: 60, 95: 30, 255: 30}


def bins_for(n: float) -> int:
    """Odd, so that the diagonal z1 = z2, where ranks often lie exactly, is the middle of a bin."""
    return 33 if n <= 3000 else 47 if n <= 8000 else 63


def grid_size(rho: np.ndarray) -> np.ndarray:
    """Past a correlation of 0.98, the density's ridge is narrower than two cells of the usual grid."""
    return np.where(np.abs(rho) > 0.98, 3 * GRID_SIZE, GRID_SIZE)


def correlation(z1: Array, z2: Array, weights: Array) -> Array:
    rho = 2 * xp.sum(weights * z1 * z2) / (xp.sum(weights * (z1**2 + z2**2)) + 1e-30)
    return xp.clip(rho, -0.9999, 0.9999)


@functools.cache
def _centres(bins: int, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """The bins' centres and widths."""
    even = np.linspace(-_SPAN, _SPAN, bins)
    centres = (even / np.sqrt(1 - (even / _KNEE) ** 2)).astype(dtype)
    return centres, np.gradient(centres)


def _whiten(z1: Any, z2: Any, rho: Array) -> tuple[Array, Array]:
    return (z1 + z2) * xp.rsqrt(2 + 2 * rho), (z1 - z2) * xp.rsqrt(2 - 2 * rho)


def _warp(x: Array) -> Array:
    return x / xp.sqrt(1 + (x / _KNEE) ** 2)


def _normal(x: Any, y: Any) -> Array:
    return xp.exp(-(x * x + y * y) / 2) / (2 * np.pi)


def _kernels(bandwidths: Any, bins: int) -> Any:
    """[k, i, j] is the density at bin i of kernel k around bin j. The bandwidth is sqrt(1 - a²) / a."""
    (centres, widths), b = _centres(bins, bandwidths.dtype), bandwidths[:, None, None]
    values = xp.exp(-(((centres[:, None] * xp.sqrt(1 + b * b) - centres) / b) ** 2) / 2)
    return values / (xp.sum(values * widths[:, None], axis=1, keepdims=True) + 1e-30)


@functools.cache
def _ladder(bins: int, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """The kernels of the ladder of bandwidths, and what a point adds to its own bin under each."""
    narrowest = _NARROWEST * _SPAN / (bins // 2)
    rungs = np.arange(1 + int(np.ceil(2 * np.log2(_WIDEST / narrowest))))
    kernels = _kernels((narrowest * 2 ** (rungs / 2)).astype(dtype), bins)
    peaks = np.diagonal(kernels, 0, 1, 2)
    return kernels, (peaks[:, :, None] * peaks[:, None]).reshape(len(kernels), -1)


class Estimate(NamedTuple):
    """A density of whitened scores: one given at the bins, plus shares of two copulas."""

    rho: Array
    binned: Array
    gaussian: Any
    independence: Any

    def on(self, axis: Knots) -> Array:
        """The copula density at the knots. Its margins are only nearly uniform."""
        z1, z2, bins = axis.scores[:, None], axis.scores, len(self.binned)
        s, t = _whiten(z1, z2, self.rho)
        x, y = fusion_barrier(_warp(s)), fusion_barrier(_warp(t))
        # Beyond the outer bins, fade out over the width of one.
        inside = xp.clip(1 + (_SPAN - xp.maximum(xp.abs(x), xp.abs(y))) * (bins / 2 / _SPAN), 0, 1)
        smooth = interpolate(self.binned, Position.of(x, _SPAN, bins), Position.of(y, _SPAN, bins))
        density = (inside * smooth + self.gaussian * _normal(s, t)) * xp.rsqrt(1 - self.rho**2)
        return density * (2 * np.pi * np.exp((z1**2 + z2**2) / 2)) + self.independence


def with_bandwidth(z1: Array, z2: Array, weights: Array, bandwidth: Array) -> tuple[Estimate, Array]:
    """The plain estimate, differentiable in the scores, and its effective number of parameters."""
    rho, n, bins = correlation(z1, z2, weights), weights.sum(), 63
    row, column = (Position.of(_warp(x), _SPAN, bins) for x in _whiten(z1, z2, rho))
    counts = bin_counts(row, column, weights, bins)
    kernel = _kernels(bandwidth[None], bins)[0]
    smooth = xp.matmul(xp.matmul(kernel, counts), kernel.T)
    dof = xp.sum(counts * xp.outer(xp.diag(kernel), xp.diag(kernel)) / (smooth + _FLOOR))
    return Estimate(rho, smooth / (n + 1), 0.0, 1 / (n + 1)), dof


def cross_validated(bins: int, z1: Array, z2: Array, weights: Array) -> tuple[Estimate, Array, Array]:
    """The tuned estimate, its leave-one-out log-likelihood, and its effective number of parameters."""
    rho, n = correlation(z1, z2, weights), weights.sum()
    centres, widths = _centres(bins, n.dtype)
    x, y = _whiten(z1, z2, rho)
    counts, own_weight = nearest_counts(_warp(x), _warp(y), weights, _SPAN, bins)

    kernels, own_density = _ladder(bins, n.dtype)
    smooth = xp.matmul(xp.matmul(kernels, counts.reshape(bins, bins)), kernels.mT).reshape(len(kernels), -1)
    others = xp.maximum(smooth - own_weight * own_density, 0)

    def sharpen(plain: Array) -> Array:
        return plain[:-1] ** 2 / (plain[1:] + _FLOOR)

    masses = xp.matmul(sharpen(smooth / n), np.outer(widths, widths).ravel())[:, None]
    s, t = centres[:, None], centres
    gaussian = _normal(s, t).ravel()
    independence = _normal(s * xp.sqrt(1 + rho), t * xp.sqrt(1 - rho)).ravel() * xp.sqrt(1 - rho**2)

    def components(plain: Array) -> Array:
        return xp.concatenate([sharpen(plain) / masses, plain[1::2], gaussian[None], independence[None]])

    held_out, fitted = components(others / (n - own_weight + 1e-6)), components(smooth / n)

    # A lone point's leave-one-out density is all but 0, where slopes mean nothing. So the mixing weights take
    # their gradient from the bins that hold several points.
    is_crowded = counts > _CROWD * own_weight
    held_out, counts = (xp.where(is_crowded, x, stop_gradient(x)) for x in (held_out, counts))
    kept = np.r_[np.zeros(len(fitted) - 1), 0.2]

    def improve(_: Any, shares: Array) -> Array:
        """One over-relaxed EM step. Independence keeps a fifth of a row, so no region is left empty."""
        pull = xp.matmul(held_out, counts / (xp.matmul(shares, held_out) + 1e-30)) / n
        shares = shares * (n * pull * xp.clip(pull, 0.7, 1.4) ** 3) + kept
        return shares / shares.sum()

    start = np.r_[np.ones(len(fitted) - 2), 5, 1]  # Leaning toward the Gaussian copula.
    shares = fori_loop(0, _EM_STEPS[bins], improve, start / start.sum() * xp.ones_like(n))
    log_held_out, log_fitted = (xp.log(xp.matmul(shares, x) + 1e-30) for x in (held_out, fitted))
    baseline = xp.sum(weights * (z1**2 + z2**2)) / 2 + n * xp.log(2 * np.pi / xp.sqrt(1 - rho**2))
    binned = xp.matmul(shares[:-2], fitted[:-2]).reshape(bins, bins)
    optimism = xp.maximum(xp.matmul(counts, log_fitted - log_held_out), 0)
    # A smoother with m parameters an axis has (m + 1)² - 1 in all. Uniform margins leave m², and rho.
    dof = 1 + (xp.sqrt(stop_gradient(optimism) + 1) - 1) ** 2
    return Estimate(rho, binned, shares[-2], shares[-1]), xp.matmul(counts, log_held_out) + baseline, dof
