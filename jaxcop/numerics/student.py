"""Student's t distribution for real df >= 1, differentiable in df and free of iteration.

A t variable x is held as w = sign(x) sqrt(df log(1 + x² / df)), which never overflows and is close to its
normal score z. With q = z² / df and L = log(1 + q / knee), the gap (w² - z²) / L is a smooth, bounded
function of L and 1 / df, and likewise with w and z exchanged. Two Chebyshev tables hold these functions.
For one df they collapse to a polynomial, so a row costs a few nanoseconds, where `betainc` costs 140.
"""

import functools
import math
from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.polynomial import chebyshev, legendre
from numpy.polynomial.polynomial import polyder
from scipy import special

from jaxcop.core import xp
from jaxcop.core.primitives import fused, fused_with, fusion_barrier, stop_gradient
from jaxcop.numerics.elementary import approximation, exprel, horner, log1prel, to_powers, wide_log1prel
from jaxcop.numerics.normal import host_mills

_Q_KNEE, _L_KNEE = 16.0, 1.4
# Past this L the gap is lost in the rounding of z².
_L_MAX = 25.0
# Terms in L and in 1 / df, for float32 and float64.
_TERMS = ((16, 9), (32, 18))


def _host_log_constant(inverse_df: np.ndarray) -> np.ndarray:
    """log of Γ((df + 1) / 2) / (Γ(df / 2) sqrt(df / 2)), from an integral that does not cancel."""
    t = np.exp(np.arange(-40, 4, 0.125))
    return -np.sum(np.exp(-t) * np.tanh(np.multiply.outer(inverse_df, t) / 2), axis=-1) * 0.125 / 2


log_constant = approximation(_host_log_constant, 0, 1, (9, 26))


@functools.cache
def _gauss_rule() -> tuple[np.ndarray, np.ndarray]:
    return legendre.leggauss(64)


def _host_t_mills(w: np.ndarray, inverse_df: np.ndarray) -> np.ndarray:
    """P(W > w) exp(w² / 2). The density of W is constant * φ(w) / sqrt(exprel(-w² / df))."""
    nodes, weights = _gauss_rule()
    length = 80 / (w + np.sqrt(w**2 + 80))  # The integrand falls by exp(-40) over this distance.
    step = np.multiply.outer(length, (nodes + 1) / 2)
    square = (w[..., None] + step) ** 2 * inverse_df[..., None]
    integrand = np.exp(-step * (w[..., None] + step / 2)) / np.sqrt(special.exprel(-square))
    return np.exp(_host_log_constant(inverse_df)) * (integrand @ weights) * length / np.sqrt(8 * np.pi)


@functools.cache
def _table(from_normal: bool, terms: tuple[int, int]) -> np.ndarray:
    """The gap's coefficients: powers of L's variable down the rows, and of 2 / df - 1 across."""
    nodes = [chebyshev.chebpts1(count) for count in terms]
    level = (_L_KNEE / (2 * (1 + _L_KNEE / _L_MAX) / (nodes[0] + 1) - 1))[:, None]
    inverse_df = (nodes[1] + 1) / 2
    known = np.sqrt(_Q_KNEE * np.expm1(level) / inverse_df)
    # Equal tails mean w² - z² = 2 log(ratio of the scaled tails). Solve by Newton's method.
    gap = np.zeros_like(known)
    for _ in range(8):
        other = np.sqrt(known**2 + (gap if from_normal else -gap))
        z, w = (known, other) if from_normal else (other, known)
        scaled = _host_t_mills(w, inverse_df), host_mills(z)
        density = np.exp(_host_log_constant(inverse_df)) / np.sqrt(special.exprel(-(w**2) * inverse_df))
        slope = density / scaled[0] if from_normal else 1 / scaled[1]
        gap -= (gap - 2 * np.log(scaled[0] / scaled[1])) * other * np.sqrt(2 * np.pi) / slope
    by_level, by_df = (np.linalg.inv(chebyshev.chebvander(x, len(x) - 1)) for x in nodes)
    series = by_level @ (gap / level) @ by_df.T
    return to_powers(to_powers(series).T).T


def _evaluate_table(from_normal: bool, x_order: int, y_order: int, x: Array, y: Array) -> Array:
    """The table's polynomial in x and y, differentiated so many times in each."""
    table = _table(from_normal, _TERMS[x.dtype == np.float64])
    if x_order or y_order:
        table = polyder(polyder(table, x_order, axis=0), y_order, axis=1)
    powers = y[..., None] ** np.arange(table.shape[1], dtype=x.dtype)
    coefficients = xp.matmul(powers, table.T.astype(x.dtype))
    return fusion_barrier(horner(xp.unstack(coefficients, axis=-1), x))


_traced_surface = jax.custom_jvp(
    jax.jit(_evaluate_table, static_argnums=(0, 1, 2)), nondiff_argnums=(0, 1, 2)
)
_surface = xp.either(_evaluate_table, _traced_surface)


@_traced_surface.defjvp
def _surface_jvp(from_normal: bool, i: int, j: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    along_x, along_y = _surface(from_normal, i + 1, j, *primals), _surface(from_normal, i, j + 1, *primals)
    return _surface(from_normal, i, j, *primals), along_x * tangents[0] + along_y * tangents[1]


@fused_with(static=(2,))
def _relative_gap(known: Array, df: Array, from_normal: bool) -> Array:
    """(w² - z²) / known², where `known` is z or w."""
    x = known**2 / (df * _Q_KNEE)
    ratio = wide_log1prel(x)
    level = xp.minimum(x * ratio, _L_MAX)
    variable = 2 * (1 + _L_KNEE / _L_MAX) * level / (level + _L_KNEE) - 1
    return _surface(from_normal, 0, 0, variable, 2 / df - 1) * ratio / (df * _Q_KNEE)


def from_normal(z: Array, df: Array) -> Array:
    """The w with the same cdf as the normal score `z`."""
    return z * xp.sqrt(1 + _relative_gap(z, df, True))


@fused
def signed_root(m: Array, k: Array) -> Array:
    """sign(m) sqrt(log(1 + m² exp(k))), smooth through m = 0."""
    cap = 0.4 * math.log(np.finfo(m.dtype).max)
    r = m * xp.exp(xp.minimum(k, cap) / 2)
    near = r * r < 1
    square = xp.where(near, log1prel(xp.where(near, r * r, 0)), xp.log(1 + r * r) + xp.maximum(k - cap, 0))
    return xp.where(near, r, xp.sign(r)) * xp.sqrt(square)


@fused
def polar(z: Array, df: Array) -> tuple[Array, Array]:
    """q = log(1 + x² / df), and x / sqrt(df + x²), for the t quantile x of a score."""
    root = from_normal(z, df) * xp.rsqrt(df)
    return root**2, root * xp.sqrt(exprel(-(root**2)))


def root_of(x: Array, df: Array) -> Array:
    """The signed root of q, for any finite x."""
    size = stop_gradient(xp.maximum(xp.abs(x), 1))
    return signed_root(x / size * xp.rsqrt(df), 2 * xp.log(size))


def score(root: Array, df: Array) -> Array:
    """The normal score at a signed root of q."""
    return to_normal(root * xp.sqrt(df), df)


def quantile(z: Array, df: Array) -> Array:
    q, sine = polar(z, df)
    return sine * xp.sqrt(df) * xp.exp(q / 2)


def to_normal(w: Array, df: Array) -> Array:
    """The normal score with the same cdf as `w`."""
    return w * xp.sqrt(1 - _relative_gap(w, df, False))
