"""The estimator behind `Kernel`.

The normal scores are whitened by their correlation, and binned. A mixture of parametric copulas is fitted to
the bins: the start. The bins are then smoothed by a ladder of kernels N(a x, 1 - a²), which leave a standard
normal as it is. Each smooth gives two estimates without its leading bias: over the next wider smooth, and as
a correction of the start (Hjort and Glad, 1995). All these are mixed, with the start and with independence,
by the weights that maximise the leave-one-out likelihood. Past the data, the start carries the estimate on.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxcop.core import xp
from jaxcop.core.primitives import fusion_barrier, read, stop_gradient
from jaxcop.numerics.binning import Position, bin_counts, interpolate, nearest_counts
from jaxcop.numerics.mixing import mixing_weights
from jaxcop.pairs import corners, shapes
from jaxcop.pairs.grid import Axis, knots
from jaxcop.pairs.shapes import SPAN, unwhiten, warp, whiten

# The evenly spaced knots of the usual grid, and the score of the last.
GRID_SIZE = 64
REACH = 3.75
# For a sharp relation that is curved: the sizes of finer grids, and the bins of the estimates that they hold.
SHARP_BINS = {2 * GRID_SIZE: 95, 5 * GRID_SIZE: 255}

_FLOOR = 1e-12
# The rows that each part of a mixture has before any data. Independence has some so that no region is empty.
_INDEPENDENT_ROWS = 0.2
_GAUSSIAN_ROWS = 1.0
_SHAPE_ROWS = 0.05
_START_ROWS = 1.0
_SMOOTH_ROWS = 0.1
# Choosing those weights gains about this much log-likelihood from noise.
_WEIGHTS_COST = 0.75
# The start is corrected only where it expects more than this much of a row in a unit of area.
_EMPTY = 1e-4
# A bin with more points than this is crowded.
_CROWD = 2.5
# The ladder of bandwidths runs from this many bin widths up to this many standard deviations.
_NARROWEST, _WIDEST = 0.85, 1.3


def bins_for(n: float) -> int:
    """Odd, so that the diagonal z1 = z2, where ranks often lie exactly, is the middle of a bin."""
    return 33 if n <= 3000 else 47 if n <= 8000 else 63


def grid_size(rho: np.ndarray) -> np.ndarray:
    """Past a correlation of 0.98, the density's ridge is narrower than two cells of the usual grid."""
    return np.where(np.abs(rho) > 0.98, 3 * GRID_SIZE, GRID_SIZE)


def axis_for(size: int) -> Axis:
    """With so many evenly spaced knots."""
    return Axis(size + 2 * (size // 6), REACH, size // 6)


def correlation(z1: Array, z2: Array, weights: Array) -> Array:
    rho = 2 * xp.sum(weights * z1 * z2) / (xp.sum(weights * (z1**2 + z2**2)) + 1e-30)
    return xp.clip(rho, -0.9999, 0.9999)


def _normal(x: Any, y: Any) -> Array:
    return xp.exp(-(x * x + y * y) / 2) / (2 * np.pi)


def _kernels(bandwidths: Any, bins: int) -> Any:
    """[k, i, j] is the density at bin i of kernel k around bin j. The bandwidth is sqrt(1 - a²) / a."""
    (centres, widths), b = shapes.centres(bins, bandwidths.dtype), bandwidths[:, None, None]
    values = xp.exp(-(((centres[:, None] * xp.sqrt(1 + b * b) - centres) / b) ** 2) / 2)
    return values / (xp.sum(values * widths[:, None], axis=1, keepdims=True) + 1e-30)


@functools.cache
def _ladder(bins: int, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """The kernels of the ladder of bandwidths, and what a point adds to its own bin under each."""
    narrowest = _NARROWEST * SPAN / (bins // 2)
    rungs = np.arange(1 + int(np.ceil(2 * np.log2(_WIDEST / narrowest))))
    kernels = _kernels((narrowest * 2 ** (rungs / 2)).astype(dtype), bins)
    peaks = np.diagonal(kernels, 0, 1, 2)
    return kernels, (peaks[:, :, None] * peaks[:, None]).reshape(len(kernels), -1)


class Estimate(NamedTuple):
    """A density of whitened scores: one given at the bins, plus shares of the start and of independence."""

    rho: Array
    binned: Array
    parametric: Any
    independence: Any
    log_ratio: Array  # The start, as in `shapes.log_ratios`.
    edge: Array  # The size of the outermost score.
    corner_factors: Array

    def _parametric_copula(self, z: np.ndarray) -> Array:
        s, t = whiten(z[:, None], z, self.rho)
        row, column = (Position.of(fusion_barrier(warp(x)), SPAN, shapes.BINS) for x in (s, t))
        gaussian = (z[:, None] ** 2 + z**2 - s * s - t * t - xp.log1p(-(self.rho**2))) / 2
        return xp.exp(xp.clip(gaussian + interpolate(self.log_ratio, row, column), -60, 40))

    def _binned_copula(self, z: np.ndarray) -> Array:
        bins = len(self.binned)
        x, y = (fusion_barrier(warp(each)) for each in whiten(z[:, None], z, self.rho))
        # Beyond the outer bins, fade out over the width of one.
        inside = xp.clip(1 + (SPAN - xp.maximum(xp.abs(x), xp.abs(y))) * (bins / 2 / SPAN), 0, 1)
        smooth = interpolate(self.binned, Position.of(x, SPAN, bins), Position.of(y, SPAN, bins))
        scale = 2 * np.pi * np.exp((z[:, None] ** 2 + z**2) / 2)
        return inside * smooth * xp.rsqrt(1 - self.rho**2) * scale

    def on(self, axis: Axis) -> Array:
        """The copula density at the knots. Its margins are only nearly uniform.

        Past the data it is the parametric copula, times their ratio at the nearest knot that the data reach.
        """
        z = knots(axis, self.binned.dtype).scores
        # The outermost cells are flat, so that probabilities in them can be scaled.
        z = np.clip(z, z[1], z[-2]) if axis.tail_knots else z
        even = slice(axis.tail_knots, axis.size - axis.tail_knots)
        parametric = fusion_barrier(self._parametric_copula(z))
        inner = self._binned_copula(z[even]) + self.parametric * parametric[even, even] + self.independence
        inner = inner * corners.on_grid(self.corner_factors, z[even])
        floor = _FLOOR + self.independence
        ratio = fusion_barrier(inner / (parametric[even, even] + floor))
        first = xp.maximum((axis.reach - xp.nan_to_num(self.edge)) / axis.step, 0).astype(np.int32)
        nearest = xp.clip(np.arange(axis.size, dtype=np.int32) - even.start, first, len(ratio) - 1 - first)
        return read(read(ratio, nearest).T, nearest).T * (parametric + floor)


def _edge(z1: Array, z2: Array, weights: Array) -> Array:
    return stop_gradient(xp.where(weights > 0, xp.maximum(xp.abs(z1), xp.abs(z2)), 0).max())


def with_bandwidth(z1: Array, z2: Array, weights: Array, bandwidth: Array) -> tuple[Estimate, Array]:
    """The plain estimate, differentiable in the scores, and its effective number of parameters."""
    rho, n, bins = correlation(z1, z2, weights), weights.sum(), 63
    row, column = (Position.of(warp(x), SPAN, bins) for x in whiten(z1, z2, rho))
    counts = bin_counts(row, column, weights, bins)
    kernel = _kernels(bandwidth[None], bins)[0]
    smooth = xp.matmul(xp.matmul(kernel, counts), kernel.T)
    dof = xp.sum(counts * xp.outer(xp.diag(kernel), xp.diag(kernel)) / (smooth + _FLOOR))
    gaussian = xp.zeros_like(smooth, shape=(shapes.BINS, shapes.BINS))
    return Estimate(
        rho, smooth / (n + 1), 0.0, 1 / (n + 1), gaussian, _edge(z1, z2, weights), corners.unchanged(n)
    ), dof


def _smooths(kernels: np.ndarray, counts: Array) -> Array:
    """Of flat counts, under each of the kernels."""
    square = counts.reshape(kernels.shape[1:])
    return xp.matmul(xp.matmul(kernels, square), kernels.mT).reshape(len(kernels), -1)


def _start(rho: Array, counts: Array, independence: Array, bins: int) -> tuple[Array, Array]:
    """The best mixture of the parametric shapes: its density at the bins, and its `shapes.log_ratios`."""
    log_ratios = shapes.log_ratios(rho)
    densities = shapes.densities(log_ratios, bins)
    prior = np.r_[_GAUSSIAN_ROWS, [_SHAPE_ROWS] * (shapes.COUNT - 1), _INDEPENDENT_ROWS]
    shares = mixing_weights(xp.concatenate([densities, independence[None]]), counts, prior)[:-1]
    shares = shares / shares.sum()
    return xp.matmul(shares, densities), xp.logsumexp(xp.log(shares)[:, None, None] + log_ratios, 0)


def cross_validated(bins: int, z1: Array, z2: Array, weights: Array) -> tuple[Estimate, Array, Array]:
    """The tuned estimate, its leave-one-out log-likelihood, and its effective number of parameters."""
    rho, n = correlation(z1, z2, weights), weights.sum()
    centres, widths = shapes.centres(bins, n.dtype)
    areas = np.outer(widths, widths).ravel()
    x, y = whiten(z1, z2, rho)
    counts, own_weight = nearest_counts(warp(x), warp(y), weights, SPAN, bins)
    first, second = (z.ravel() for z in unwhiten(centres[:, None], centres, rho))
    independence = _normal(first, second) * xp.sqrt(1 - rho**2)
    start, log_ratio = _start(rho, counts, independence, bins)

    kernels, own_density = _ladder(bins, n.dtype)
    smooth = _smooths(kernels, counts)
    others = xp.maximum(smooth - own_weight * own_density, 0)
    start_over_its_smooths = start / (_smooths(kernels[1:], start * areas) + _EMPTY / n)

    def unbiased(plain: Array) -> Array:
        return xp.concatenate([plain[:-1] ** 2 / (plain[1:] + _FLOOR), plain[1:] * start_over_its_smooths])

    masses = xp.matmul(unbiased(smooth / n), areas)[:, None]

    def components(plain: Array) -> Array:
        return xp.concatenate([unbiased(plain) / masses, plain[1::2], start[None], independence[None]])

    held_out, fitted = components(others / (n - own_weight + 1e-6)), components(smooth / n)

    # A lone point's leave-one-out density is all but 0, where slopes mean nothing. So the mixing weights take
    # their gradient from the bins that hold several points.
    is_crowded = counts > _CROWD * own_weight
    held_out, counts = (xp.where(is_crowded, x, stop_gradient(x)) for x in (held_out, counts))
    prior = np.r_[[_SMOOTH_ROWS] * (len(fitted) - 2), _START_ROWS, _INDEPENDENT_ROWS]
    shares = mixing_weights(held_out, counts, prior)
    density = xp.matmul(shares, fitted)
    log_held_out = xp.log(xp.matmul(shares, held_out) + 1e-30)
    optimism = stop_gradient(xp.maximum(xp.matmul(counts, xp.log(density + 1e-30) - log_held_out), 0))
    # A smoother with m parameters an axis has (m + 1)² - 1 in all. Uniform margins leave m², and rho.
    dof = 1 + (xp.sqrt(optimism + 1) - 1) ** 2 + _WEIGHTS_COST + corners.optimism(stop_gradient(n))
    estimate = Estimate(
        rho,
        xp.matmul(shares[:-2], fitted[:-2]).reshape(bins, bins),
        shares[-2],
        shares[-1],
        log_ratio,
        _edge(z1, z2, weights),
        corners.corner_factors(first, second, counts, n * areas * density),
    )
    baseline = xp.sum(weights * (z1**2 + z2**2)) / 2 + n * xp.log(2 * np.pi / xp.sqrt(1 - rho**2))
    return estimate, xp.matmul(counts, log_held_out) + baseline, dof
