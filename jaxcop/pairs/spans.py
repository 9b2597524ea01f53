"""Pair copulas on discrete data, where a value is the span of scores from F(x-) to F(x).

Differences of cdfs cancel. Instead, h-functions are averaged over the span that is given, which adds positive
terms only; and the probability between two of them is measured from their nearer tail.
"""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcop.base.runtime import float_type
from jaxcop.numerics import normal
from jaxcop.numerics.binning import read
from jaxcop.numerics.elementary import log, magnitude, once
from jaxcop.numerics.normal import Score, Span
from jaxcop.numerics.quadrature import legendre_rule

if TYPE_CHECKING:
    from jaxcop.pairs.base import PairCopula

_MOST_NODES = 32
# These leave a mean error near 1e-5 in a conditional probability, which no sample of a practical size shows.
SAMPLING_NODES = 10


class Rule(NamedTuple):
    """A fit's quadrature: so many nodes, placed as for a Gaussian copula with this correlation.

    Both may be traced, so one program serves all edges. It has no reverse-mode gradient.
    """

    nodes: Any
    rho: Any


def full_nodes() -> int:
    """Enough to average over any span to the working precision's usual accuracy."""
    return _MOST_NODES if float_type() == np.float64 else _MOST_NODES // 2


@functools.cache
def _rules() -> np.ndarray:
    """[count, i] holds node i and its weight."""
    rules = np.zeros((_MOST_NODES + 1, _MOST_NODES, 2))
    for count in range(1, _MOST_NODES + 1):
        rules[count, :count] = np.transpose(legendre_rule(count))
    return rules


class _Sum(NamedTuple):
    """value * exp(shift), so that no term underflows."""

    value: Array
    shift: Array

    def add(self, factor: Array, exponent: Array) -> "_Sum":
        exponent = once(exponent)
        shift = lax.stop_gradient(jnp.maximum(self.shift, exponent))
        return _Sum(self.value * jnp.exp(self.shift - shift) + factor * jnp.exp(exponent - shift), shift)

    @property
    def log(self) -> Array:
        return self.shift + log(self.value)


def diagonal_ridge(pair: "PairCopula", b: Score) -> tuple[Array, Array]:
    """A `_ridge` from the density on the two diagonals. It is exact for a Gaussian copula."""
    log_prob, h = pair._conditional(Score.of(jnp.stack([b.z, -b.z])), b)
    rising = once(log_prob[0] - log_prob[1]) > 0
    log_prob, h = (jnp.where(rising, *both) for both in (log_prob, h))
    spread = jnp.exp(-jnp.clip(log_prob + (h - b.z) * (h + b.z) / 2, 0, 8))
    return jnp.where(rising, 1, -1) * (b.z - h * spread), spread


def _arcsinh(x: Array) -> Array:
    return jnp.where(x < 0, -1, 1) * log(magnitude(x) + jnp.sqrt(1 + x * x))


def _stretch(a: Span, centre: Array, spread: Array, nodes: Any) -> Callable[[Array], tuple[Array, Array]]:
    """A map of (0, 1) onto the part of the span that matters, dense near the ridge; and its log-weight."""
    middle, bulk = (lax.stop_gradient(jnp.clip(x, a.low, a.high)) for x in (centre, 0))
    knee = lax.stop_gradient(3 * spread / (1 + jnp.abs(centre - middle) / (3 * spread)))
    reach = (2.0 * jnp.asarray(nodes, middle.dtype) ** 0.36) ** 2
    low = jnp.maximum(
        a.low, -jnp.sqrt(jnp.minimum(jnp.minimum(middle, bulk), 0) ** 2 + reach) - 1e-6 * abs(middle)
    )
    high = jnp.minimum(
        a.high, jnp.sqrt(jnp.maximum(jnp.maximum(middle, bulk), 0) ** 2 + reach) + 1e-6 * abs(middle)
    )
    start, end = (once(_arcsinh((x - middle) / knee)) for x in (low, high))

    def at(y: Array) -> tuple[Array, Array]:
        growth = jnp.exp(start + (end - start) * y)
        return once(middle + knee * (growth - 1 / growth) / 2), growth + 1 / growth

    return at


def averaged(pair: "PairCopula", a: Span, b: Score, nodes: Any) -> tuple[Array, Array]:
    """`_conditional` given that the first score is in the span `a`, by Gauss's rule on so many `nodes`.

    `nodes` is a `Rule` or a number. One node is exact for spans that are points.
    """
    if isinstance(nodes, Rule):
        nodes, ridge = nodes.nodes, (nodes.rho * b.z, jnp.sqrt(1 - nodes.rho**2))
    elif nodes > 1:
        ridge = lax.stop_gradient(pair)._ridge(lax.stop_gradient(b))
    else:
        return pair._conditional(Score.of(a.high), b)
    at, blank = _stretch(a, *ridge, nodes), jnp.zeros_like(b.z)
    rule = jnp.asarray(_rules(), blank.dtype)[nodes]

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def add(i: Array, sums: tuple[_Sum, ...]) -> tuple[_Sum, ...]:
        node, weight = read(rule, i)
        z, slope = at(node)
        log_prob, h = pair._conditional(Score.of(z), b)
        h, weight, level = once(normal.saturate(h)), weight * slope, (a_near - z) * (a_near + z) / 2
        small = once(normal.scaled_tail(h))
        large, fall = 1 - small * jnp.exp(-h * h / 2), level - h * h / 2
        return (
            sums[0].add(weight, level + log_prob),
            sums[1].add(weight * jnp.where(h < 0, small, large), jnp.where(h < 0, fall, level)),
            sums[2].add(weight * jnp.where(h < 0, large, small), jnp.where(h < 0, level, fall)),
        )

    a_near, empty = lax.stop_gradient(jnp.clip(0, a.low, a.high)), _Sum(blank, blank - normal.far() ** 3)
    density, below, above = (part.log for part in lax.fori_loop(0, nodes, add, (empty,) * 3))
    return density - normal.log_total(below, above), normal.from_tails(below, above)


def between(conditional: Callable[[Array], tuple[Array, Array]], b: Span) -> tuple[Array, Span]:
    """The log of the conditional probability of the span `b` over its width, and its conditional span.

    `conditional` gives the log-density and the conditional score at points.
    """
    far, eps = normal.far(), np.finfo(b.low.dtype).eps
    open_low, open_high = (b.low <= -far) & (b.low < b.high), (b.high >= far) & (b.low < b.high)
    log_prob, h = conditional(
        once(jnp.stack([jnp.where(open_low, 0, b.low), jnp.where(open_high, 0, b.high)]))
    )
    low, high = jnp.where(open_low, -far, once(h[0])), jnp.where(open_high, far, once(h[1]))
    given = Span(jnp.where(low > high, high, low), high)
    # The density is all but constant across a narrow span, and there a difference would be all rounding.
    gaps = b.high - b.low, given.high - given.low
    lost = (gaps[0] <= 32 * eps * (1 + jnp.abs(b.high))) | (gaps[1] <= 32 * eps * (1 + jnp.abs(high)))
    narrow = (lost & ~open_low & ~open_high) | (jnp.maximum(*gaps) < eps ** (1 / 3))
    after, before = (
        normal.log_mass(Span(jnp.where(narrow, 0, span.low), jnp.where(narrow, 1, span.high)))
        for span in (given, b)
    )
    return jnp.where(narrow, (log_prob[0] + log_prob[1]) / 2, after - before), given
