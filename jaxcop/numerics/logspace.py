"""Arithmetic on positive numbers that may be too small or too large for a float."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcop.numerics.elementary import LOG_2, exprel, log, log1prel, magnitude, once

# A term of a sum: a weight of 0 or more, and the logarithm of what it multiplies.
Term = tuple[Any, Any]


class Positive(NamedTuple):
    """A positive number with its logarithm, which stays exact where the value underflows.

    Compilation drops whichever of the two nobody reads.
    """

    value: Array
    log: Array

    @classmethod
    def from_log(cls, log: Array) -> "Positive":
        return cls(jnp.exp(log), log)

    def scaled(self, factor: Array) -> "Positive":
        return Positive(self.value * factor, self.log + jnp.log(factor))


@jax.jit
def softplus(x: Array) -> Positive:
    """log(1 + exp(x))."""
    x = once(x)
    small = jnp.exp(-magnitude(x))
    ratio = log1prel(small)
    value = jnp.where(x < 0, 0, x) + small * ratio
    return Positive(value, jnp.where(x < 0, x, 0) + log(jnp.where(x < 0, ratio, value)))


@jax.jit
def log1p_over(log_w: Array, theta: Array) -> Positive:
    """log(1 + theta w) / theta for theta >= 0, smooth at 0, where it is w."""
    below = once(log_w + jnp.log(lax.stop_gradient(theta))) < 0
    divisor = jnp.where(theta > 0, theta, 1)
    w = jnp.exp(jnp.where(below, log_w, -log_w))
    small = jnp.where(below, w * theta, w / divisor)
    ratio = log1prel(small)
    value = jnp.where(below, w * ratio, (log_w + jnp.log(divisor) + small * ratio) / divisor)
    return Positive(value, jnp.where(below, log_w, 0) + log(jnp.where(below, ratio, value)))


@jax.jit
def log_exprel(x: Array) -> Array:
    """log((exp(x) - 1) / x), for any x."""
    return jnp.where(x < 0, 0, x) + log(exprel(-magnitude(x)))


def log_expm1(x: Positive) -> Array:
    """log(exp(x) - 1)."""
    return x.log + log_exprel(x.value)


def log1mexp(x: Positive) -> Array:
    """log(1 - exp(-x)), to a small absolute error."""
    return x.log + log(exprel(-x.value))


@jax.jit
def neg_log1m(log_p: Array) -> Positive:
    """-log(1 - p), for p up to 1/2 only."""
    p = jnp.exp(log_p)
    ratio = log1prel(-p)
    return Positive(p * ratio, log_p + log(ratio))


def select(condition: Array, chosen: Positive, other: Positive) -> Positive:
    return Positive(*(jnp.where(condition, a, b) for a, b in zip(chosen, other, strict=True)))


@jax.jit
def complement(x: Positive) -> Positive:
    """-log(1 - p), given x = -log(p). It is its own inverse."""
    far = x.value > LOG_2
    p = jnp.exp(-jnp.where(far, x.value, 1))
    ratio = log1prel(-p)
    value = jnp.where(far, p * ratio, -log1mexp(x))
    return Positive(value, jnp.where(far, -x.value, 0) + log(jnp.where(far, ratio, value)))


def log_sum(terms: Sequence[Term]) -> Array:
    """log(sum of weight * exp(x)). A weight may be 0, and still has its gradient.

    Terms that share their x are merged, which saves an exponential each.
    """
    weights: dict[int, Any] = {}
    for weight, x in terms:
        weights[id(x)] = weights.get(id(x), 0) + weight
    terms = list({id(x): (weights[id(x)], x) for _, x in terms}.values())
    if len(terms) == 1:
        return terms[0][1] + jnp.log(terms[0][0])
    shift = functools.reduce(jnp.maximum, (lax.stop_gradient(x + jnp.log(weight)) for weight, x in terms))
    # Only a term of weight 0 can reach this cap, which keeps its second derivatives finite.
    cap = 0.4 * jnp.log(jnp.finfo(shift.dtype).max)
    return shift + log(
        functools.reduce(jnp.add, (w * jnp.exp(jnp.minimum(x - shift, cap)) for w, x in terms))
    )
