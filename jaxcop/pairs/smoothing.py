"""The kernel estimator."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcop.base.runtime import float_type
from jaxcop.numerics.binning import Position, bin_counts, interpolate, read
from jaxcop.numerics.elementary import log
from jaxcop.pairs.grid import knots, with_uniform_margins

GRID_SIZE, REACH = 64, 3.75
_BINS, _KNEE, _SPAN = 64, 4.0, 3.7
import os
LADDER = eval(os.environ.get("LAD", "0.25 * 2 ** (np.arange(7) / 2)"))


def grid_size(strength: np.ndarray) -> np.ndarray:
    return np.where(strength > 0.98, 3 * GRID_SIZE, GRID_SIZE)


def correlation(z1: Array, z2: Array, weights: Array) -> Array:
    rho = 2 * jnp.sum(weights * z1 * z2) / (jnp.sum(weights * (z1**2 + z2**2)) + 1e-30)
    return jnp.clip(rho, -0.9999, 0.9999)


def _whiten(z1, z2, rho):
    return (z1 + z2) * jax.lax.rsqrt(2 + 2 * rho), (z1 - z2) * jax.lax.rsqrt(2 - 2 * rho)


def _position(x):
    return Position.of(x * jax.lax.rsqrt(1 + (x / _KNEE) ** 2), _SPAN, _BINS)


_even = np.linspace(-_SPAN, _SPAN, _BINS)
_AXIS = _even / np.sqrt(1 - (_even / _KNEE) ** 2)
_WIDTH = np.gradient(_AXIS)


def _kernels(bandwidths):
    axis = _AXIS.astype(float_type())
    b = bandwidths[:, None, None]
    values = jnp.exp(-(axis[:, None] - axis * jax.lax.rsqrt(1 + b * b)) ** 2 * (1 + b * b) / (2 * b * b))
    return values / jnp.sum(values * _WIDTH.astype(axis.dtype)[:, None], axis=1, keepdims=True)


class Estimate(NamedTuple):
    rho: Array
    density: Array
    gaussian: Array
    independent: Array
    gain: Array
    dof: Array

    def grid(self, size):
        axis = knots(size, REACH, float_type())
        z1, z2 = axis.scores[:, None], axis.scores
        s, t = _whiten(z1, z2, self.rho)
        smooth = interpolate(self.density[..., None], _position(s), _position(t))[..., 0] * (jnp.maximum(abs(s), abs(t)) < _AXIS[-1])
        white = smooth + self.gaussian * jnp.exp(-(s * s + t * t) / 2) / (2 * np.pi)
        values = white * 2 * np.pi * np.exp((z1**2 + z2**2) / 2) * jax.lax.rsqrt(1 - self.rho**2) + self.independent
        return with_uniform_margins(values, axis.masses)


def estimate(z1, z2, weights):
    n = weights.sum()
    rho = correlation(z1, z2, weights)
    s, t = _whiten(z1, z2, rho)
    ps, pt = _position(s), _position(t)
    counts = bin_counts(ps, pt, weights, _BINS)
    K = _kernels(LADDER.astype(n.dtype) * n ** (-1 / 6))
    smooth = jnp.moveaxis(K @ counts @ K.mT, 0, -1)
    d0 = jnp.diagonal(K, 0, 1, 2).T
    cross = (jnp.diagonal(K, 1, 1, 2) + jnp.diagonal(K, -1, 1, 2)).T

    def own(p):
        a = p.share[:, None]
        return (1 - a) ** 2 * read(d0, p.cell) + a * (1 - a) * read(cross, p.cell) + a * a * read(d0, p.cell + 1)

    at = interpolate(smooth, ps, pt)
    loo = jnp.maximum(at - weights[:, None] * own(ps) * own(pt), 0) / (n - weights)[:, None]
    f = smooth / n
    sharp = f[..., :-1] ** 2 / (f[..., 1:] + 1e-12)
    Z = jnp.einsum("ijk,i,j->k", sharp, _WIDTH.astype(n.dtype), _WIDTH.astype(n.dtype))
    gauss = jnp.exp(-(s * s + t * t) / 2) / (2 * np.pi)
    indep = jnp.exp(-(z1 * z1 + z2 * z2) / 2) / (2 * np.pi) * jnp.sqrt(1 - rho**2)

    def comps(x):
        return jnp.concatenate([x, x[:, :-1] ** 2 / (x[:, 1:] + 1e-12) / Z, gauss[:, None], indep[:, None]], 1)

    L = comps(loo) + 1e-30

    def em(_, w):
        w = w * ((weights / (L @ w)) @ L) + jnp.zeros_like(w).at[-1].set(0.2)
        return w / w.sum()

    w = jax.lax.fori_loop(0, 30, em, jnp.full(L.shape[1], 1 / L.shape[1], n.dtype))
    held = weights @ log((L @ w) / (indep + 1e-30))
    inside = weights @ log((comps(at / n) @ w + 1e-30) / (indep + 1e-30))
    density = jnp.concatenate([f, sharp / Z], -1) @ w[:-2]
    return Estimate(rho, density, w[-2], w[-1], held - float(os.environ.get("KP", 2)), inside - held + 1)
