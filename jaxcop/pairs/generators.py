"""Archimedean generators, composed of links that are each exact in log space.

With C(u, v) = ψ(φ(u) + φ(v)), everything follows from how ψ changes when its argument grows from φ(u) by
dt = φ(v). Each link turns the growth of its output into that of its input, without ever subtracting two
nearby values, so h and 1 - h both keep their relative accuracy.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from jax import Array

from jaxcop.core import xp
from jaxcop.numerics.elementary import LOG_2
from jaxcop.numerics.logspace import (
    Term,
    WithLog,
    complement,
    log1mexp,
    log1p_over,
    log_expm1,
    log_exprel,
    log_sum,
    neg_log1m,
    softplus,
)
from jaxcop.numerics.normal import Score


class Growth(NamedTuple):
    """What follows when ψ's argument grows from φ(u) to φ(u) + dt."""

    neg_log_h: list[Term]  # They sum to -log h = log ψ'(φ(u)) / ψ'(φ(u) + dt).
    log_psi_ratio: Callable[[], Any]  # log(-ψ'' / ψ') at φ(u) + dt; only the density pays for it.
    log_deficit: Callable[[], Array]  # log(-log(C / u)); only the cdf pays for it.


class Generated(NamedTuple):
    """A generator at a point u."""

    value: WithLog  # φ(u)
    log_slope: Array  # log |φ'(u)|
    grow: Callable[[WithLog], Growth]


def logarithm(u: Score) -> Generated:
    """φ(u) = -log(u), which generates independence."""
    return Generated(u.below, u.below.value, lambda dt: Growth([(1.0, dt)], lambda: 0.0, lambda: dt.log))


def power(inner: Generated, delta: Array) -> Generated:
    """φ^delta."""
    s = inner.value

    def grow(dt: WithLog) -> Growth:
        stretch = softplus(dt.log - delta * s.log).scaled(1 / delta)  # log((s + ds) / s)
        growth = inner.grow(WithLog.from_log(s.log + log_expm1(stretch)))
        log_end = s.log + stretch.value

        def log_psi_ratio() -> Array:
            both = log_sum([(1.0, growth.log_psi_ratio()), (delta - 1, -log_end)])
            return both - xp.log(delta) - (delta - 1) * log_end

        return Growth([*growth.neg_log_h, (delta - 1, stretch)], log_psi_ratio, growth.log_deficit)

    log_slope = inner.log_slope + xp.log(delta) + (delta - 1) * s.log
    return Generated(WithLog.from_log(delta * s.log), log_slope, grow)


def exponential(inner: Generated, theta: Array) -> Generated:
    """(exp(theta φ) - 1) / theta."""
    s = inner.value

    def grow(dt: WithLog) -> Growth:
        ds = log1p_over(dt.log - theta * s.value, theta)
        growth = inner.grow(ds)

        def log_psi_ratio() -> Array:
            return log_sum([(1.0, growth.log_psi_ratio()), (theta, 0.0)]) - theta * (s.value + ds.value)

        return Growth([*growth.neg_log_h, (theta, ds)], log_psi_ratio, growth.log_deficit)

    @functools.cache
    def log_value() -> Array:
        return s.log + log_exprel(theta * s.value)

    value = s.mapped(lambda: xp.exp(log_value()), log_value)
    return Generated(value, inner.log_slope + theta * s.value, grow)


def joe(below: WithLog, above: WithLog, theta: Array) -> Generated:
    """φ(u) = -log(1 - (1 - u)^theta), from -log(u) and -log(1 - u)."""
    powered = above.scaled(theta)
    t = complement(powered)

    def grow(dt: WithLog) -> Growth:
        # The growth of log(1 - exp(-t)), which starts from theta log(1 - u).
        rise = softplus(powered.value - t.value + log1mexp(dt))

        def log_psi_ratio() -> Array:
            return log_sum([(1 - 1 / theta, powered.value - rise.value), (1 / theta, 0.0)])

        def log_deficit() -> Array:
            log_lost = below.value - above.value + log_expm1(rise.scaled(1 / theta))  # log(1 - C / u)
            near = log_lost < -LOG_2
            end = WithLog(t.value + dt.value, xp.logaddexp(t.log, dt.log))
            far = complement(complement(end).scaled(1 / theta)).value - below.value
            lost = WithLog.from_log(xp.where(near, log_lost, -1))
            return xp.where(near, neg_log1m(lost).log, xp.log(xp.where(near, 1, far)))

        return Growth([(1.0, dt), (1 - 1 / theta, rise)], log_psi_ratio, log_deficit)

    return Generated(t, xp.log(theta) - (theta - 1) * above.value + t.value, grow)
