"""Gamma and beta distributions, on the logarithmic scales on which they are log-concave with mode 0.

JAX's incomplete gamma and beta functions underflow in the tails, and lack derivatives in their shapes. One
fixed quadrature gives either tail of any such density, for any shape, with derivatives of every order.
"""

import math
from collections.abc import Callable

import numpy as np
from jax import Array

from jaxcop.core import xp
from jaxcop.core.primitives import fori_loop, fused, stop_gradient
from jaxcop.numerics import normal
from jaxcop.numerics.elementary import approximation, exprel, horner
from jaxcop.numerics.quadrature import legendre_rule, weighted_sum
from jaxcop.numerics.roots import solve_increasing

LogDensity = Callable[[Array], Array]

_excess_ratio = approximation(
    lambda s: np.polyval(1 / np.cumprod(np.arange(2.0, 22))[::-1], s), -1, 1, (7, 13)
)
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)


@fused
def excess(s: Array) -> Array:
    """exp(s) - 1 - s, which stops growing before it overflows."""
    near, capped = xp.abs(s) < 1, xp.minimum(s, 2 * math.log(normal.max_score()))
    small = xp.where(near, s, 0)
    return xp.where(near, small * small * _excess_ratio(small), xp.exp(capped) - 1 - capped)


@fused
def _log_peak(a: Array) -> Array:
    """a log(a) - a - log Γ(a), by Stirling's series where these terms would cancel."""
    small, large = xp.where(a < 10, a, 1), xp.where(a < 10, 10, a)
    series = xp.log(large) / 2 - normal.LOG_SQRT_2PI - horner(_STIRLING, 1 / large**2) / large
    return xp.where(a < 10, small * (xp.log(small) - 1) - xp.lgamma(small), series)


def gamma_density(a: Array) -> LogDensity:
    """Of s = log(G / a), where G is gamma with shape a."""
    peak = _log_peak(a)
    return lambda s: peak - a * excess(s)


def beta_density(a: Array, b: Array) -> LogDensity:
    """Of s = logit(B) - log(a / b), where B is beta."""
    peak = _log_peak(a) + _log_peak(b) - _log_peak(a + b)
    p, q = a / (a + b), b / (a + b)

    def log_density(s: Array) -> Array:
        # B / p = 1 / (p + q exp(-s)), and (1 - B) / q is that times exp(-s). Start from the larger.
        depth, own, other = xp.where(s < 0, -s, s), xp.where(s < 0, q, p), xp.where(s < 0, p, q)
        lost = other * depth * exprel(-depth)
        larger = -xp.where(lost < 0.5, xp.log1p(-xp.minimum(lost, 0.5)), xp.log(own + other * xp.exp(-depth)))
        return peak - (a + b) * (own * excess(larger) + other * excess(larger - depth))

    return log_density


def score(log_density: LogDensity, s: Array) -> Array:
    """The normal score of s, from the tail that leads away from the mode."""
    here, outward = log_density(s), xp.where(s < 0, -1, 1)
    drop, count = (37, 40) if here.dtype == np.float64 else (18, 20)

    def halve(step: Array, log_length: Array) -> Array:
        within = log_density(s + outward * xp.exp(log_length)) > here - drop
        return stop_gradient(log_length + xp.where(within, 16, -16) * 0.5 ** step.astype(here.dtype))

    # The integrand falls by exp(-drop) over this length. Nodes thin out geometrically past the knee.
    length = xp.exp(fori_loop(0, 10, halve, xp.full_like(here, -12)) + 0.04)
    knee = xp.minimum(length / 4, 2)
    span = xp.log1p(length / knee)

    def integrand(y: Array) -> Array:
        growth = xp.exp(span * y)
        return growth * xp.exp(xp.minimum(log_density(s + outward * knee * (growth - 1)) - here, 0))

    ratio = knee * span * weighted_sum(integrand, *legendre_rule(count), like=span)
    return -outward * normal.from_log(here + xp.log(ratio + np.finfo(here.dtype).tiny))


def quantile(log_density: LogDensity, z: Array) -> Array:
    """The s whose score is z."""
    # One over the density at the mode is about the spread. Newton's method runs in that unit.
    spread = stop_gradient(xp.exp(-log_density(xp.zeros_like(z, shape=())) - normal.LOG_SQRT_2PI))

    def residual(t: Array) -> tuple[Array, Array]:
        found = score(log_density, spread * t)
        return found - z, spread * xp.exp(log_density(spread * t) + found**2 / 2 + normal.LOG_SQRT_2PI)

    return spread * solve_increasing(residual, xp.clip(z, -3, 1) + 0 * spread)
