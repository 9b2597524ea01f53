"""Arithmetic on positive numbers that may be too small or too large for a float."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Self, cast

import numpy as np
from jax import Array

from jaxcop.core import xp
from jaxcop.core.module import Deferred
from jaxcop.core.primitives import fused, fusion_barrier, stop_gradient
from jaxcop.core.xp import Function
from jaxcop.numerics.elementary import LOG_2, exprel, log1prel, magnitude

# A term of a sum: a weight of 0 or more, and what it multiplies, as a `WithLog` or as its logarithm.
type Term = tuple[Any, Any]


class WithLog(Deferred):
    """A positive number with its logarithm, which stays exact where the value underflows."""

    value: Array
    log: Array

    @classmethod
    def of(cls, value: Any) -> Self:
        return cls.lazily(value, value, lambda: xp.log(value))

    @classmethod
    def from_log(cls, log: Array) -> Self:
        return cls.lazily(log, lambda: xp.exp(log), log)

    def scaled(self, factor: Array) -> "WithLog":
        return self.mapped(lambda: self.value * factor, lambda: self.log + xp.log(factor))

    def mapped(self, value: Callable[[], Array], log: Callable[[], Array]) -> "WithLog":
        """Another number that derives from this one, and is as lazy."""
        return WithLog.lazily(None, value, log) if self.is_lazy else WithLog(value(), log())


def unless_extreme[F: Function](plain: Function, gives_log: bool = False) -> Callable[[F], F]:
    """Let NumPy take a positive number from its `plain` formula, wherever that is far from 0 and infinity.

    The decorated formula holds everywhere, at twice the exponentials and logarithms. It gives the number as a
    `WithLog`, or it `gives_log` alone. XLA cannot branch on values, and always takes it.
    """

    def decorate(careful: F) -> F:
        def on_numpy(*arguments: Any) -> Any:
            with np.errstate(all="ignore"):
                value = np.asarray(plain(*arguments))
                least = np.finfo(value.dtype).tiny ** 0.5
                if least < value.min(initial=1) and value.max(initial=1) < np.inf:
                    return np.log(value) if gives_log else WithLog.of(value)
                is_moderate = (least < value) & (value < np.inf)
                moderate = WithLog.of(np.where(is_moderate, value, 1))
            if gives_log:
                return np.where(is_moderate, moderate.log, careful(*arguments))
            return select(is_moderate, moderate, careful(*arguments))

        return cast(F, functools.wraps(careful)(xp.either(on_numpy, careful)))

    return decorate


@unless_extreme(lambda x: np.log1p(np.exp(x)))
@fused
def softplus(x: Array) -> WithLog:
    """log(1 + exp(x))."""
    x = fusion_barrier(x)
    small = xp.exp(-magnitude(x))
    ratio = log1prel(small)
    value = xp.where(x < 0, 0, x) + small * ratio
    return WithLog.lazily(x, value, lambda: xp.where(x < 0, x, 0) + xp.log(xp.where(x < 0, ratio, value)))


def _plain_log1p_over(log_w: Array, theta: Array) -> Array:
    w = xp.exp(log_w)
    return w * log1prel(theta * w)


@unless_extreme(_plain_log1p_over)
@fused
def log1p_over(log_w: Array, theta: Array) -> WithLog:
    """log(1 + theta w) / theta for theta >= 0, smooth at 0, where it is w."""
    below = fusion_barrier(log_w + xp.log(stop_gradient(theta))) < 0
    divisor = xp.where(theta > 0, theta, 1)
    w = xp.exp(xp.where(below, log_w, -log_w))
    small = xp.where(below, w * theta, w / divisor)
    ratio = log1prel(small)
    value = xp.where(below, w * ratio, (log_w + xp.log(divisor) + small * ratio) / divisor)
    return WithLog.lazily(
        value, value, lambda: xp.where(below, log_w, 0) + xp.log(xp.where(below, ratio, value))
    )


@unless_extreme(exprel, gives_log=True)
@fused
def log_exprel(x: Array) -> Array:
    """log((exp(x) - 1) / x), for any x."""
    return xp.where(x < 0, 0, x) + xp.log(exprel(-magnitude(x)))


@unless_extreme(lambda x: np.expm1(x.value), gives_log=True)
def log_expm1(x: WithLog) -> Array:
    """log(exp(x) - 1)."""
    return x.log + log_exprel(x.value)


@unless_extreme(lambda x: -np.expm1(-x.value), gives_log=True)
def log1mexp(x: WithLog) -> Array:
    """log(1 - exp(-x)), to a small absolute error."""
    return x.log + xp.log(exprel(-x.value))


@unless_extreme(lambda p: -np.log1p(-p.value))
@fused
def neg_log1m(p: WithLog) -> WithLog:
    """-log(1 - p), for p up to 1/2 only."""
    value = xp.exp(p.log)
    ratio = log1prel(-value)
    return WithLog.lazily(value, value * ratio, lambda: p.log + xp.log(ratio))


def select(condition: Array, chosen: WithLog, other: WithLog) -> WithLog:
    return WithLog.lazily(
        condition,
        lambda: xp.where(condition, chosen.value, other.value),
        lambda: xp.where(condition, chosen.log, other.log),
    )


@unless_extreme(lambda x: np.log1p(1 / np.expm1(x.value)))
@fused
def complement(x: WithLog) -> WithLog:
    """-log(1 - p), given x = -log(p). It is its own inverse."""
    far = x.value > LOG_2
    p = xp.exp(-xp.where(far, x.value, 1))
    ratio = log1prel(-p)
    value = xp.where(far, p * ratio, -log1mexp(x))
    return WithLog.lazily(p, value, lambda: xp.where(far, -x.value, 0) + xp.log(xp.where(far, ratio, value)))


def _plain_total(terms: Sequence[Term]) -> Array:
    return functools.reduce(
        np.add, (weight * (x.value if isinstance(x, WithLog) else np.exp(x)) for weight, x in terms)
    )


@unless_extreme(_plain_total)
def total(terms: Sequence[Term]) -> WithLog:
    """The sum of the terms. A weight may be 0, and still has its gradient.

    Terms that share their logarithm are merged, which saves an exponential each.
    """
    terms = [(weight, x.log if isinstance(x, WithLog) else x) for weight, x in terms]
    weights: dict[int, Any] = {}
    for weight, x in terms:
        weights[id(x)] = weights.get(id(x), 0) + weight
    terms = list({id(x): (weights[id(x)], x) for _, x in terms}.values())
    if len(terms) == 1:
        return WithLog.from_log(terms[0][1] + xp.log(terms[0][0]))
    shift = functools.reduce(xp.maximum, (stop_gradient(x + xp.log(weight)) for weight, x in terms))
    # Only a term of weight 0 can reach this cap, which keeps its second derivatives finite.
    cap = 0.4 * math.log(np.finfo(shift.dtype).max)
    shares = (weight * xp.exp(xp.minimum(x - shift, cap)) for weight, x in terms)
    return WithLog.from_log(shift + xp.log(functools.reduce(xp.add, shares)))


def log_sum(terms: Sequence[Term]) -> Array:
    return total(terms).log
