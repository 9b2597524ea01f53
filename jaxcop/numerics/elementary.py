"""Polynomials, and the elementary functions that XLA lacks or does not vectorise on a CPU.

Approximations are interpolated from SciPy or NumPy on first use, to the working precision.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.polynomial import chebyshev
from scipy import special

from jaxcop.core import xp
from jaxcop.core.primitives import fused_with

LOG_2 = float(np.log(2))


def horner(coefficients: Any, x: Array) -> Array:
    """The polynomial with `coefficients` in rising order.

    Odd and even terms form two chains, which a processor overlaps.
    """
    square = x * x

    def chain(part: Any) -> Any:
        if len(part) < 2:
            return sum(part)
        total = part[-1] * square + part[-2]
        for coefficient in part[-3::-1]:
            # On NumPy these work in place, which halves their time.
            total *= square
            total += coefficient
        return total

    return chain(coefficients[::2]) + x * chain(coefficients[1::2])


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
@functools.partial(jax.jit, static_argnums=0)
def _polynomial(coefficients: tuple[float, ...], x: Array) -> Array:
    """A polynomial with constant coefficients. Its derivative is one more, with no terms stored."""
    return horner(coefficients, x)


@_polynomial.defjvp
def _polynomial_jvp(coefficients: tuple[float, ...], primals: Any, tangents: Any) -> tuple[Array, Array]:
    slopes = tuple(power * coefficient for power, coefficient in enumerate(coefficients))[1:]
    return _polynomial(coefficients, *primals), _polynomial(slopes, *primals) * tangents[0]


polynomial = xp.either(horner, _polynomial)


def to_powers(series: np.ndarray) -> np.ndarray:
    """Chebyshev coefficients along the first axis as those of the powers, by Clenshaw's recurrence.

    NumPy's `cheb2poly` takes one series at a time, and a millisecond for each.
    """

    def times_x(coefficients: np.ndarray) -> np.ndarray:
        return np.roll(coefficients, 1, axis=0)

    later = last = np.zeros_like(series)
    for coefficient in series[:0:-1]:
        later, last = 2 * times_x(later) - last, later
        later[0] += coefficient
    powers = times_x(later) - last
    powers[0] += series[0]
    return powers


def approximation(
    function: Callable[[np.ndarray], np.ndarray], low: float, high: float, degrees: tuple[int, int]
) -> Callable[[Array], Array]:
    """The Chebyshev interpolant of `function` on [low, high], with `degrees` for float32 and float64."""

    @functools.cache
    def coefficients(degree: int) -> tuple[float, ...]:
        # Fitting many points averages out the rounding errors of `function`.
        nodes = np.cos(np.pi * (np.arange(512) + 0.5) / 512)
        values = function((low + high + nodes * (high - low)) / 2)
        series = chebyshev.chebfit(nodes, values, degree)
        series += chebyshev.chebfit(nodes, values - chebyshev.chebval(nodes, series), degree)
        return tuple(to_powers(series).tolist())

    def evaluate(x: Array) -> Array:
        unit = x if (low, high) == (-1, 1) else x * (2 / (high - low)) - (low + high) / (high - low)
        return polynomial(coefficients(degrees[unit.dtype == np.float64]), unit)

    return evaluate


_atanh_ratio = approximation(lambda y: 2 * np.arctanh(np.sqrt(y)) / np.sqrt(y), 0, 1 / 9, (4, 9))


def _over_x(function: np.ufunc) -> Callable[[np.ndarray], np.ndarray]:
    """function(x) / x on NumPy, for a function that is about x near 0."""

    def ratio(x: np.ndarray) -> np.ndarray:
        # This moves 0 off 0, and no number by enough to change its ratio.
        x = x + np.pi * np.finfo(x.dtype).tiny
        return function(x) / x

    return ratio


exprel_near_zero = xp.either(_over_x(np.expm1), approximation(special.exprel, -1, 1, (7, 13)))


@fused_with(on_numpy=_over_x(np.log1p))
def log1prel(x: Array) -> Array:
    """log(1 + x) / x. On XLA, for x in [-1/2, 1] only."""
    return _atanh_ratio((x / (2 + x)) ** 2) / (2 + x)


@fused_with(on_numpy=log1prel)
def wide_log1prel(x: Array) -> Array:
    """log(1 + x) / x, for any x from -1/2 up."""
    return xp.where(x < 1, log1prel(xp.where(x < 1, x, 1)), xp.log(1 + x) / xp.where(x < 1, 1, x))


@fused_with(on_numpy=_over_x(np.expm1))
def exprel(x: Array) -> Array:
    """(exp(x) - 1) / x, smooth through 0."""
    near = xp.abs(x) < 1
    return xp.where(near, exprel_near_zero(xp.where(near, x, 0)), xp.exp(x) - 1) / xp.where(near, 1, x)


@fused_with(on_numpy=np.abs)
def magnitude(x: Array) -> Array:
    """|x| with slope 1 at 0, so that the branch `x >= 0` of a smooth function has the right derivatives."""
    return xp.where(x < 0, -x, x)
