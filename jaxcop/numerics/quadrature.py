"""Fixed rules. The trapezoidal ones converge geometrically on integrands that vanish at both ends."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax import Array, lax

from jaxcop.core import xp
from jaxcop.core.primitives import NUMBERS_AT_ONCE, fori_loop, fusion_barrier, read, recomputed, stop_gradient
from jaxcop.numerics import normal

# The most nodes of a rule whose count may be traced.
MOST_NODES = 32


def _node_groups(nodes: np.ndarray, weights: np.ndarray, like: Array) -> list[tuple[Any, Any]]:
    """Some nodes and weights at a time, along a new first axis that broadcasts against `like`."""
    step = max(NUMBERS_AT_ONCE // max(like.size, 1), 1)
    column = (-1, *[1] * like.ndim)
    nodes = nodes.reshape(column)
    weights = weights.reshape(column)
    return [(nodes[i : i + step], weights[i : i + step]) for i in range(0, len(nodes), step)]


def weighted_sum(
    function: Callable[[Array], Array], nodes: np.ndarray, weights: np.ndarray, like: Array
) -> Array:
    """Σ weight · function(node), in memory that does not grow with the nodes.

    `like` is an array of the integrand's, with as many axes as its result.
    """
    if not xp.on_jax(like):
        terms = (
            xp.sum(weight * function(node), axis=0) for node, weight in _node_groups(nodes, weights, like)
        )
        return functools.reduce(xp.add, terms)
    rule = np.stack([nodes, weights], axis=1).astype(like.dtype)
    function = jax.jit(function)  # Traced once for its shape and its value.
    shape = jax.eval_shape(function, rule[0, 0]).shape

    @jax.checkpoint
    def add(total: Array, at: Array) -> tuple[Array, None]:
        return total + at[1] * function(at[0]), None

    return lax.scan(add, xp.zeros_like(like, shape=shape), rule)[0]


class _ScaledSum(NamedTuple):
    """value · exp(shift), so that no term underflows."""

    value: Array
    shift: Array

    def plus(self, factor: Array, exponent: Array) -> "_ScaledSum":
        exponent = fusion_barrier(exponent)
        shift = stop_gradient(xp.maximum(self.shift, exponent))
        return _ScaledSum(self.value * xp.exp(self.shift - shift) + factor * xp.exp(exponent - shift), shift)

    @classmethod
    def of_rows(cls, factors: Array, exponents: Array) -> Self:
        """The sum along the first axis."""
        if len(exponents) == 1:
            return cls(factors[0], xp.maximum(exponents[0], -(normal.max_score() ** 3)))
        shift = xp.maximum(exponents.max(axis=0), -(normal.max_score() ** 3))
        return cls((factors * xp.exp(exponents - shift)).sum(axis=0), shift)

    @property
    def log(self) -> Array:
        return self.shift + xp.log(self.value)


def log_integrals(
    terms: Callable[[Array], Sequence[tuple[Array, Array]]], count: Any, like: Array
) -> list[Array]:
    """The logarithms of several integrals over (0, 1), by Gauss's rule on `count` nodes, which may be traced.

    `terms(node)` gives each integrand as a factor and an exponent. `like` has the shape of the results.
    """
    if not xp.on_jax(like):
        sums: list[_ScaledSum] = []
        for node, weight in _node_groups(*legendre_rule(int(count)), like):
            parts = [_ScaledSum.of_rows(weight * factor, exponent) for factor, exponent in terms(node)]
            sums = [old.plus(*new) for old, new in zip(sums, parts, strict=True)] if sums else parts
        return [total.log for total in sums]
    rule = read(_legendre_rules().astype(like.dtype), count)
    zero = xp.zeros_like(like)
    terms = jax.jit(terms)  # Traced once for their number and their values.

    @recomputed
    def add(i: Array, sums: list[_ScaledSum]) -> list[_ScaledSum]:
        node, weight = read(rule, i)
        return [old.plus(weight * new[0], new[1]) for old, new in zip(sums, terms(node), strict=True)]

    empty = [_ScaledSum(zero, zero - normal.max_score() ** 3)] * len(jax.eval_shape(terms, rule[0, 0]))
    return [total.log for total in fori_loop(0, count, add, empty)]


@functools.cache
def legendre_rule(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss's nodes and weights for the mean over (0, 1)."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2


@functools.cache
def _legendre_rules() -> np.ndarray:
    """[count, i] holds node i and its weight."""
    rules = np.zeros((MOST_NODES + 1, MOST_NODES, 2))
    for count in range(1, MOST_NODES + 1):
        rules[count, :count] = np.transpose(legendre_rule(count))
    return rules


def normal_rule(step: float, reach: float) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights for the mean over a standard normal."""
    nodes = step * np.arange(-round(reach / step), round(reach / step) + 1)
    return nodes, step * np.exp(-(nodes**2) / 2 - normal.LOG_SQRT_2PI)


def integrate_below(function: Callable[[Array], Array], end: Array) -> Array:
    """The integral up to `end` of a function with a normal tail and no sharp feature away from `end`.

    Nodes are geometric in their distance from the end, from 10 down to 1e-5, and then thin out.
    """
    step = 1 / 6 if end.dtype == np.float64 else 1 / 4
    t = np.arange(-14.2, 2.4, step)
    distance = np.exp(t - np.exp(-11 - t))
    weights = step * distance * (1 + np.exp(-11 - t))
    return weighted_sum(lambda s: function(end - s), distance, weights, like=end)
