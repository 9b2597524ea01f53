"""Joe's two-parameter Archimedean copulas BB1, BB6, BB7 and BB8."""

from typing import Any

from jax import Array

from jaxcop.core import xp
from jaxcop.core.module import Leaf
from jaxcop.core.parameters import Interval, around, at_least, parameter
from jaxcop.numerics.logspace import complement, log1mexp, log_sum, softplus
from jaxcop.numerics.normal import Score
from jaxcop.pairs.archimedean import Archimedean, lower_tail, upper_tail
from jaxcop.pairs.generators import Generated, exponential, joe, logarithm, power
from jaxcop.pairs.rotatable import unrotated


class BB1(Archimedean):
    """Clayton-Gumbel copula, φ(u) = (u^-theta - 1)^delta, dependent in both tails."""

    theta: Leaf = parameter(at_least(0), (1e-6, 7), around(0, 0.3), 13)
    delta: Leaf = parameter(at_least(1), (1, 7), around(1, 0.2), 16)
    rotation: int = unrotated()

    def _generator(self, u: Score) -> Generated:
        return power(exponential(logarithm(u), self.theta), self.delta)

    def _tau(self) -> Array:
        return (self.delta * self.theta + 2 * (self.delta - 1)) / (self.delta * (self.theta + 2))

    def _tails(self) -> tuple[Any, Any]:
        return lower_tail(self.theta * self.delta), upper_tail(self.delta)


class BB6(Archimedean):
    """Joe-Gumbel copula, φ(u) = (-log(1 - (1 - u)^theta))^delta, with upper tail dependence."""

    theta: Leaf = parameter(at_least(1), (1, 6), around(1, 0.3), 10)
    delta: Leaf = parameter(at_least(1), (1, 8), around(1, 0.2), 14)
    rotation: int = unrotated()

    def _generator(self, u: Score) -> Generated:
        return power(joe(u.below, u.above, self.theta), self.delta)

    def _tails(self) -> tuple[Any, Any]:
        return 0.0, upper_tail(self.theta * self.delta)


class BB7(Archimedean):
    """Joe-Clayton copula, φ(u) = (1 - (1 - u)^theta)^-delta - 1, dependent in both tails."""

    theta: Leaf = parameter(at_least(1), (1, 6), around(1, 0.2), 13)
    delta: Leaf = parameter(at_least(0), (0.01, 25), around(0, 0.3), 16)
    rotation: int = unrotated()

    def _generator(self, u: Score) -> Generated:
        return exponential(joe(u.below, u.above, self.theta), self.delta)

    def _tails(self) -> tuple[Any, Any]:
        return lower_tail(self.delta), upper_tail(self.theta)


class BB8(Archimedean):
    """Joe-Frank copula: φ(u) is Joe's generator at delta u, less its value at delta."""

    theta: Leaf = parameter(at_least(1), (1, 8), around(1, 0.3), 16)
    delta: Leaf = parameter(Interval(0, 1, "(]"), (1e-4, 1), around(1, 0.1), 14)
    rotation: int = unrotated()

    def _generator(self, u: Score) -> Generated:
        shrink = -xp.log(self.delta)
        below = u.below.mapped(
            lambda: u.below.value + shrink, lambda: log_sum([(1.0, u.below), (shrink, 0.0)])
        )
        above = complement(below)
        inner = joe(below, above, self.theta)
        # The difference is log(1 + (1 - delta u)^theta (1 - r^theta) / exp(-inner)), where
        # r = (1 - delta) / (1 - delta u) is 0 at delta = 1.
        gap = xp.where(self.delta < 1, 1 - self.delta, 1)
        neg_log_r = softplus(-shrink - xp.log(gap) - u.above.value)
        log_rest = xp.where(self.delta < 1, log1mexp(neg_log_r.scaled(self.theta)), 0)
        value = softplus(inner.value.value - self.theta * above.value + log_rest)
        return Generated(value, inner.log_slope - shrink, inner.grow)

    def _tails(self) -> tuple[Any, Any]:
        return 0.0, xp.where(self.delta < 1, 0, upper_tail(self.theta))
