"""Polynomials, and the elementary functions that XLA lacks or does not vectorise on a CPU.

Approximations are interpolated from SciPy or NumPy on first use, to the working precision.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.polynomial import Chebyshev, Polynomial
from scipy import special

from jaxcop.base.runtime import on_cpu

LOG_2 = float(np.log(2))


@jax.custom_jvp
def once(x: Array) -> Array:
    """`x`, computed once however many readers it has.

    On a CPU, XLA repeats a chain of cheap operations in every kernel that reads it, which tripled the
    work of a density. It never repeats a division, and cannot see that this one is by 1.

    The repeats may also round differently. A value that picks a branch and is often at the very point
    of change, as on the diagonal u = v, must pass through here, or a gradient could mix both branches.
    """
    return x / jnp.where(jnp.isnan(x), x, 1) if on_cpu() else x


@once.defjvp
def _once_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    x, tangent = *primals, *tangents
    return once(x), tangent / lax.stop_gradient(jnp.where(jnp.isnan(x), x, 1)) if on_cpu() else tangent


def horner(coefficients: Any, x: Array) -> Array:
    """The polynomial with `coefficients` in rising order.

    Odd and even terms form two chains, which a processor overlaps.
    """
    square = x * x
    even, odd = (
        functools.reduce(lambda total, next_: total * square + next_, part[::-1]) if len(part) else 0.0
        for part in (coefficients[::2], coefficients[1::2])
    )
    return even + x * odd


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
@functools.partial(jax.jit, static_argnums=0)
def polynomial(coefficients: tuple[float, ...], x: Array) -> Array:
    """A polynomial with constant coefficients. Its derivative is one more, with no terms stored."""
    return horner(coefficients, x)


@polynomial.defjvp
def _polynomial_jvp(coefficients: tuple[float, ...], primals: Any, tangents: Any) -> tuple[Array, Array]:
    slopes = tuple(power * coefficient for power, coefficient in enumerate(coefficients))[1:]
    return polynomial(coefficients, *primals), polynomial(slopes, *primals) * tangents[0]


def approximation(
    function: Callable[[np.ndarray], np.ndarray], low: float, high: float, degrees: tuple[int, int]
) -> Callable[[Array], Array]:
    """The Chebyshev interpolant of `function` on [low, high], with `degrees` for float32 and float64."""

    @functools.cache
    def coefficients(degree: int) -> tuple[float, ...]:
        # Fitting many points averages out the rounding errors of `function`.
        nodes = np.cos(np.pi * (np.arange(512) + 0.5) / 512)
        values = function((low + high + nodes * (high - low)) / 2)
        series = Chebyshev.fit(nodes, values, degree, domain=(-1, 1))
        series += Chebyshev.fit(nodes, values - series(nodes), degree, domain=(-1, 1))
        return tuple(series.convert(kind=Polynomial).coef.tolist())

    def evaluate(x: Array) -> Array:
        unit = x if (low, high) == (-1, 1) else x * (2 / (high - low)) - (low + high) / (high - low)
        return polynomial(coefficients(degrees[unit.dtype == np.float64]), unit)

    return evaluate


_atanh_ratio = approximation(lambda y: 2 * np.arctanh(np.sqrt(y)) / np.sqrt(y), 0, 1 / 9, (4, 9))
exprel_near_zero = approximation(special.exprel, -1, 1, (7, 13))


@jax.jit
def log1prel(x: Array) -> Array:
    """log(1 + x) / x, for x in [-1/2, 1] only."""
    return _atanh_ratio((x / (2 + x)) ** 2) / (2 + x)


@jax.jit
def exprel(x: Array) -> Array:
    """(exp(x) - 1) / x, smooth through 0."""
    near = jnp.abs(x) < 1
    return jnp.where(near, exprel_near_zero(jnp.where(near, x, 0)), jnp.exp(x) - 1) / jnp.where(near, 1, x)


@jax.custom_jvp
@jax.jit
def _log_from_bits(x: Array) -> Array:
    bits = lax.bitcast_convert_type(x, np.int64)
    # Split x into 2^exponent * mantissa, with the mantissa in [0.75, 1.5).
    exponent = (bits - np.float64(0.75).view(np.int64)) >> 52
    excess = lax.bitcast_convert_type(bits - (exponent << 52), np.float64) - 1
    s = excess / (2 + excess)
    value = exponent.astype(np.int32).astype(np.float64) * LOG_2 + s * _atanh_ratio(s * s)
    return once(jnp.where(x >= 0, value, jnp.nan))


_log_from_bits.defjvps(lambda tangent, _, x: tangent / x)


def log(x: Array) -> Array:
    """The logarithm of a finite x > 0. On a CPU, JAX 0.10 calls a scalar float64 one, 4 times slower."""
    slow = jnp.result_type(x) == np.float64 and jax.__version_info__ < (0, 12)
    return _log_from_bits(x) if slow else jnp.log(x)


def magnitude(x: Array) -> Array:
    """|x| with slope 1 at 0, so that the branch `x >= 0` of a smooth function has the right derivatives."""
    return jnp.where(x < 0, -x, x)
