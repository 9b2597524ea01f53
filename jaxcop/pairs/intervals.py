"""Pair copulas on discrete data, where a value is the interval of scores from F(x-) to F(x).

Differences of cdfs cancel. Instead, h-functions are averaged over the interval that is given, which adds
positive terms only; and the probability between two of them is measured from their nearer tail.
"""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jax import Array

from jaxcop.core import xp
from jaxcop.core.precision import float_type
from jaxcop.core.primitives import certainly, fused_with, fusion_barrier, stop_gradient
from jaxcop.numerics import normal
from jaxcop.numerics.elementary import magnitude
from jaxcop.numerics.normal import Conditioned, Score, ScoreInterval, tail_of_h
from jaxcop.numerics.quadrature import MOST_NODES, log_integrals

if TYPE_CHECKING:
    from jaxcop.pairs.base import PairCopula

# These leave a mean error near 1e-5 in a conditional probability, which no sample of a practical size shows.
SAMPLING_NODES = 10


class Rule(NamedTuple):
    """A quadrature across an interval. One node is exact for intervals that are points.

    The nodes gather on the family's own ridge or, in a fit, on that of a Gaussian copula with correlation
    `rho`. A fit's count may be traced, so that one program serves all edges; it has no reverse-mode gradient.
    """

    nodes: Any
    rho: Any = None


def full_nodes() -> int:
    """Enough to average over any interval to the working precision's usual accuracy."""
    return MOST_NODES if float_type() == np.float64 else MOST_NODES // 2


def diagonal_ridge(pair: "PairCopula", b: Score) -> tuple[Array, Array]:
    """A `_ridge` from the density on the two diagonals. It is exact for a Gaussian copula."""
    z = b.z * xp.ones_like(pair._validity())
    log_prob, h = pair._conditional(Score.of(xp.stack([z, -z])), b)
    rising = fusion_barrier(log_prob[0] - log_prob[1]) > 0
    log_prob, h = (xp.where(rising, *both) for both in (log_prob, h))
    spread = xp.exp(-xp.clip(log_prob + (h - b.z) * (h + b.z) / 2, 0, 8))
    return xp.where(rising, 1, -1) * (b.z - h * spread), spread


@fused_with(on_numpy=np.arcsinh)
def _arcsinh(x: Array) -> Array:
    return xp.where(x < 0, -1, 1) * xp.log(magnitude(x) + xp.sqrt(1 + x * x))


def _stretch(
    a: ScoreInterval, centre: Array, spread: Array, nodes: Any
) -> Callable[[Array], tuple[Array, Array]]:
    """A map of (0, 1) onto the part of the interval that matters, dense near the ridge; and its slope."""
    middle, bulk = (stop_gradient(xp.clip(x, a.low, a.high)) for x in (centre, 0))
    knee = stop_gradient(3 * spread / (1 + xp.abs(centre - middle) / (3 * spread)))
    reach = (2.0 * (1.0 * nodes) ** 0.36) ** 2
    low = xp.maximum(
        a.low, -xp.sqrt(xp.minimum(xp.minimum(middle, bulk), 0) ** 2 + reach) - 1e-6 * abs(middle)
    )
    high = xp.minimum(
        a.high, xp.sqrt(xp.maximum(xp.maximum(middle, bulk), 0) ** 2 + reach) + 1e-6 * abs(middle)
    )
    start, end = (fusion_barrier(_arcsinh((x - middle) / knee)) for x in (low, high))

    def at(y: Array) -> tuple[Array, Array]:
        growth = xp.exp(start + (end - start) * y)
        return fusion_barrier(middle + knee * (growth - 1 / growth) / 2), growth + 1 / growth

    return at


def averaged(pair: "PairCopula", a: ScoreInterval, b: Score, rule: Rule) -> Conditioned:
    """`_conditional`, given that the first score is in the interval `a`."""
    if certainly(rule.nodes == 1):
        return pair._conditional(Score.of(a.high), b)
    if rule.rho is None:
        ridge = stop_gradient(pair)._ridge(stop_gradient(b))
    else:
        ridge = rule.rho * b.z, xp.sqrt(1 - rule.rho**2)
    place = _stretch(a, *ridge, rule.nodes)
    # The normal density is taken relative to its peak in the interval, so that it cannot underflow.
    peak = stop_gradient(xp.clip(0.0, a.low, a.high))

    def terms(with_density: bool, node: Array) -> list[tuple[Array, Array]]:
        """The integrands of the probabilities below and above b, and then of the density."""
        z, slope = place(node)
        found = pair._conditional(Score.of(z), b)
        lower, log_tail = tail_of_h(found)
        level = (peak - z) * (peak + z) / 2
        log_tail = fusion_barrier(log_tail)
        rest = slope * (1 - xp.exp(log_tail))
        tails = [
            (xp.where(lower, slope, rest), level + xp.where(lower, log_tail, 0)),
            (xp.where(lower, rest, slope), level + xp.where(lower, 0, log_tail)),
        ]
        return [*tails, (slope, level + found[0])] if with_density else tails

    like = xp.broadcast_to(b.z, np.broadcast_shapes(a.low.shape, b.z.shape, pair.batch_shape))
    integrals: list[Array] = []

    def log_prob() -> Array:
        integrals[:] = log_integrals(functools.partial(terms, True), rule.nodes, like)
        below, above, density = integrals
        return density - normal.log_total(below, above)

    def score() -> Array:
        """It comes free with the density, and costs less without."""
        below, above, *_ = integrals or log_integrals(functools.partial(terms, False), rule.nodes, like)
        return normal.from_tails(below, above)

    return Conditioned.lazily(like, log_prob, score)


def between(conditional: Callable[[Array], Conditioned], b: ScoreInterval) -> tuple[Array, ScoreInterval]:
    """The log of the conditional probability of `b` over its width, and its conditional interval.

    `conditional` gives the log-density and the conditional score at points.
    """
    if certainly(b.low == b.high):
        log_prob, h = conditional(b.high)
        return log_prob, ScoreInterval(h, h)
    far = normal.max_score()
    eps = np.finfo(b.low.dtype).eps
    open_low, open_high = (b.low <= -far) & (b.low < b.high), (b.high >= far) & (b.low < b.high)
    # An open end needs no evaluation, so it repeats the other one.
    low = xp.where(open_low, xp.where(open_high, 0, b.high), b.low)
    found = conditional(fusion_barrier(xp.stack([low, xp.where(open_high, low, b.high)])))
    # Only points and narrow intervals need the density. Where it is read first, the scores come with it.
    log_prob = None if certainly(b.low != b.high) else found[0]
    h = found[1]
    low, high = xp.where(open_low, -far, fusion_barrier(h[0])), xp.where(open_high, far, fusion_barrier(h[1]))
    given = ScoreInterval(xp.where(low > high, high, low), high)
    # The density is all but constant across a narrow interval, and there a difference would be all rounding.
    gaps = b.high - b.low, given.high - given.low
    lost = (gaps[0] <= 32 * eps * (1 + xp.abs(b.high))) | (gaps[1] <= 32 * eps * (1 + xp.abs(high)))
    narrow = (lost & ~open_low & ~open_high) | (xp.maximum(*gaps) < eps ** (1 / 3))
    after, before = (
        normal.log_mass(ScoreInterval(xp.where(narrow, 0, interval.low), xp.where(narrow, 1, interval.high)))
        for interval in (given, b)
    )
    if certainly(~narrow):
        return after - before, given
    log_prob = found[0] if log_prob is None else log_prob
    return xp.where(narrow, (log_prob[0] + log_prob[1]) / 2, after - before), given
