"""Arithmetic on positive numbers that may be too small or too large for a float."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from jax import Array

from jaxcop.core import xp
from jaxcop.core.module import Deferred
from jaxcop.core.primitives import fused, fusion_barrier, stop_gradient
from jaxcop.numerics.elementary import LOG_2, exprel, log1prel, magnitude

# A term of a sum: a weight of 0 or more, and the logarithm of what it multiplies.
type Term = tuple[Any, Any]


class WithLog(Deferred):
    """A positive number with its logarithm, which stays exact where the value underflows."""

    value: Array
    log: Array

    @classmethod
    def from_log(cls, log: Array) -> Self:
        return cls.lazily(log, lambda: xp.exp(log), log)

    def scaled(self, factor: Array) -> "WithLog":
        return self.mapped(lambda: self.value * factor, lambda: self.log + xp.log(factor))

    def mapped(self, value: Callable[[], Array], log: Callable[[], Array]) -> "WithLog":
        """Another number that derives from this one, and is as lazy."""
        return WithLog.lazily(None, value, log) if self.is_lazy else WithLog(value(), log())


@fused
def softplus(x: Array) -> WithLog:
    """log(1 + exp(x))."""
    x = fusion_barrier(x)
    small = xp.exp(-magnitude(x))
    ratio = log1prel(small)
    value = xp.where(x < 0, 0, x) + small * ratio
    return WithLog.lazily(x, value, lambda: xp.where(x < 0, x, 0) + xp.log(xp.where(x < 0, ratio, value)))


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


@fused
def log_exprel(x: Array) -> Array:
    """log((exp(x) - 1) / x), for any x."""
    return xp.where(x < 0, 0, x) + xp.log(exprel(-magnitude(x)))


def log_expm1(x: WithLog) -> Array:
    """log(exp(x) - 1)."""
    return x.log + log_exprel(x.value)


def log1mexp(x: WithLog) -> Array:
    """log(1 - exp(-x)), to a small absolute error."""
    return x.log + xp.log(exprel(-x.value))


@fused
def neg_log1m(log_p: Array) -> WithLog:
    """-log(1 - p), for p up to 1/2 only."""
    p = xp.exp(log_p)
    ratio = log1prel(-p)
    return WithLog.lazily(p, p * ratio, lambda: log_p + xp.log(ratio))


def select(condition: Array, chosen: WithLog, other: WithLog) -> WithLog:
    return WithLog.lazily(
        condition,
        lambda: xp.where(condition, chosen.value, other.value),
        lambda: xp.where(condition, chosen.log, other.log),
    )


@fused
def complement(x: WithLog) -> WithLog:
    """-log(1 - p), given x = -log(p). It is its own inverse."""
    far = x.value > LOG_2
    p = xp.exp(-xp.where(far, x.value, 1))
    ratio = log1prel(-p)
    value = xp.where(far, p * ratio, -log1mexp(x))
    return WithLog.lazily(p, value, lambda: xp.where(far, -x.value, 0) + xp.log(xp.where(far, ratio, value)))


def log_sum(terms: Sequence[Term]) -> Array:
    """log(sum of weight * exp(x)). A weight may be 0, and still has its gradient.

    Terms that share their x are merged, which saves an exponential each.
    """
    weights: dict[int, Any] = {}
    for weight, x in terms:
        weights[id(x)] = weights.get(id(x), 0) + weight
    terms = list({id(x): (weights[id(x)], x) for _, x in terms}.values())
    if len(terms) == 1:
        return terms[0][1] + xp.log(terms[0][0])
    shift = functools.reduce(xp.maximum, (stop_gradient(x + xp.log(weight)) for weight, x in terms))
    # Only a term of weight 0 can reach this cap, which keeps its second derivatives finite.
    cap = 0.4 * math.log(np.finfo(shift.dtype).max)
    return shift + xp.log(
        functools.reduce(xp.add, (w * xp.exp(xp.minimum(x - shift, cap)) for w, x in terms))
    )
