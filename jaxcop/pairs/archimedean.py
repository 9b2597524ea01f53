"""Archimedean copulas with rotations: Clayton, Gumbel and Joe."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

from jax import Array

from jaxcop.core import xp
from jaxcop.core.module import Leaf
from jaxcop.core.parameters import around, at_least, parameter
from jaxcop.core.primitives import with_slope
from jaxcop.numerics import normal
from jaxcop.numerics.logspace import (
    Term,
    WithLog,
    log1p_over,
    log_expm1,
    log_exprel,
    log_sum,
    softplus,
    total,
)
from jaxcop.numerics.normal import Conditioned, Score
from jaxcop.numerics.quadrature import normal_rule, weighted_sum
from jaxcop.numerics.roots import solve_increasing
from jaxcop.pairs.generators import Generated, exponential, joe, logarithm, power
from jaxcop.pairs.rotatable import Rotatable, unrotated


class Archimedean(Rotatable):
    """C(u, v) = ψ(φ(u) + φ(v)), where ψ is the inverse of the generator φ."""

    _strength = "theta"

    @abstractmethod
    def _generator(self, u: Score) -> Generated:
        """φ at u, composed of the links in `generators`."""

    def _conditional(self, a: Score, b: Score) -> Conditioned:
        second = self._generator(b)
        growth = self._generator(a).grow(second.value)
        neg_log_h = total(growth.neg_log_h)
        return Conditioned.from_tail(
            neg_log_h.value,
            lambda: second.log_slope + growth.log_psi_ratio() - neg_log_h.value,
            lambda: normal.tail_from_neg_log(neg_log_h),
        )

    def _log_deficit(self, a: Score, b: Score) -> Array:
        return self._generator(a).grow(self._generator(b).value).log_deficit()

    def _tau(self) -> Array:
        """1 + 4 E[φ(U) / φ'(U)], less the same for independence, so that small values keep their digits."""

        def integrand(z: Array) -> Array:
            u = Score.of(z)
            generated = self._generator(u)
            return 4 * (u.u * u.below.value - xp.exp(generated.value.log - generated.log_slope))

        return weighted_sum(integrand, *normal_rule(0.04, 6.5), like=self._validity())


def _solve_neg_log_h(neg_log_h: Callable[[WithLog], list[Term]], p: Score, log_guess: Array) -> WithLog:
    """The positive number whose terms `neg_log_h` sum to -log p: far cheaper than the general inverse."""
    residual = with_slope(lambda t: log_sum(neg_log_h(WithLog.from_log(t))) - p.below.log)
    return WithLog.from_log(solve_increasing(residual, log_guess))


def lower_tail(theta: Array) -> Array:
    """2^(-1 / theta), and 0 at theta = 0."""
    return xp.exp2(-1 / xp.maximum(theta, 1e-4))


def upper_tail(theta: Array) -> Array:
    return 2 - xp.exp2(1 / theta)


class Clayton(Archimedean):
    """Clayton copula, φ(u) = (u^-theta - 1) / theta, with lower tail dependence."""

    theta: Leaf = parameter(at_least(0), (1e-6, 28), around(0, 0.7), 56)
    rotation: int = unrotated()

    def _generator(self, u: Score) -> Generated:
        return exponential(logarithm(u), self.theta)

    def _inverse(self, a: Score, p: Score) -> Array:
        deficit = p.below.scaled(1 / (1 + self.theta))
        log_generator = deficit.log + log_exprel(self.theta * deficit.value) + self.theta * a.below.value
        return normal.from_log_neg_log(log1p_over(log_generator, self.theta).log)

    def _tau(self) -> Array:
        return self.theta / (self.theta + 2)

    def _tails(self) -> tuple[Any, Any]:
        return lower_tail(self.theta), 0.0


class Gumbel(Archimedean):
    """Gumbel copula, φ(u) = (-log u)^theta, with upper tail dependence."""

    theta: Leaf = parameter(at_least(1), (1, 50), around(1, 0.3), 64)
    rotation: int = unrotated()

    def _generator(self, u: Score) -> Generated:
        return power(logarithm(u), self.theta)

    def _inverse(self, a: Score, p: Score) -> Array:
        """With x = -log u and d = log(-log C / x), solve -log p = x (exp(d) - 1) + (theta - 1) d."""
        x, bend = a.below, self.theta - 1
        linear = p.below.log - log_sum([(1.0, x), (bend, 0.0)])
        d = _solve_neg_log_h(
            lambda d: [(1.0, x.log + log_expm1(d)), (bend, d)],
            p,
            xp.minimum(linear, softplus(p.below.log - x.log).log),
        )
        return normal.from_log_neg_log(x.log + log_expm1(d.scaled(self.theta)) / self.theta)

    def _tau(self) -> Array:
        return (self.theta - 1) / self.theta

    def _tails(self) -> tuple[Any, Any]:
        return 0.0, upper_tail(self.theta)


class Joe(Archimedean):
    """Joe copula, φ(u) = -log(1 - (1 - u)^theta), with upper tail dependence."""

    theta: Leaf = parameter(at_least(1), (1, 30), around(1, 0.4), 56)
    rotation: int = unrotated()

    def _generator(self, u: Score) -> Generated:
        return joe(u.below, u.above, self.theta)

    def _inverse(self, a: Score, p: Score) -> Array:
        """With k = (1 - u)^theta, m the odds of (1 - v)^theta and s = log(1 + m / k), solve for s in
        -log p = (1 - 1 / theta) s + log(1 + m) / theta.
        """
        share, log_k = 1 / self.theta, -self.theta * a.above.value
        linear = p.below.log - log_sum([(1 - share, 0.0), (share, log_k)])
        s = _solve_neg_log_h(
            lambda s: [(1 - share, s), (share, softplus(log_k + log_expm1(s)))],
            p,
            xp.minimum(linear, log_sum([(1.0, p.below), (1.0, a.above)])),
        )
        return -normal.from_log_neg_log(softplus(-log_k - log_expm1(s)).scaled(share).log)

    def _tails(self) -> tuple[Any, Any]:
        return 0.0, upper_tail(self.theta)
