"""The Frank copula."""

import numpy as np
from jax import Array

from jaxcop.core import xp
from jaxcop.core.module import Leaf
from jaxcop.core.parameters import Interval, around, parameter
from jaxcop.core.primitives import fusion_barrier
from jaxcop.numerics import normal
from jaxcop.numerics.elementary import LOG_2, exprel, log1prel, magnitude
from jaxcop.numerics.logspace import log1p_over, log_exprel, softplus
from jaxcop.numerics.normal import Conditioned, Score, Tail
from jaxcop.numerics.quadrature import legendre_rule, weighted_sum
from jaxcop.pairs.base import PairCopula
from jaxcop.pairs.oriented import Oriented


class Frank(PairCopula):
    """Frank copula: radially symmetric, with no tail dependence. `theta` has the sign of the dependence."""

    theta: Leaf = parameter(Interval(), (-35, 35), around(0, 4), 81)
    _strength = "theta"

    # The formulas are written with exprel(x) = (exp(x) - 1) / x, so they hold at theta = 0 too.

    def _reflected(self, a: Score) -> tuple[Array, Array]:
        """|theta| and the first argument to go with it: negating theta flips that argument."""
        return magnitude(self.theta), xp.where(self.theta < 0, 1 - a.u, a.u)

    def _conditional(self, a: Score, b: Score) -> Conditioned:
        theta, u = self._reflected(a)
        # The conditional probabilities below and above b, up to a common factor.
        tilt = theta * (b.u - u) / 2
        below = xp.log(exprel(-theta * b.u)) - b.below.value + tilt
        above = xp.log(exprel(-theta * (1 - b.u))) - b.above.value - tilt
        logit = fusion_barrier(below - above)
        excess = softplus(-magnitude(logit)).value
        log_prob = log_exprel(-theta) - 2 * (xp.where(logit < 0, above, below) + excess)
        return Conditioned.from_tail(logit, log_prob, lambda: Tail(logit < 0, -magnitude(logit) - excess))

    def _inverse(self, a: Score, p: Score) -> Array:
        theta, u = self._reflected(a)
        logit = p.above.value - p.below.value
        # Solve for the smaller of v and 1 - v; radial symmetry gives the formula for the latter.
        lower = fusion_barrier(logit - theta * (0.5 - u)) < 0
        odds = xp.where(lower, logit - theta * (1 - u), -logit - theta * u)
        return normal.signed(lower, log1p_over(log_exprel(theta) - softplus(-odds).value, theta).log)

    def _cdf(self, oriented: Oriented, z1: Array, z2: Array) -> Array:
        """-log(1 - theta k) / theta, where 1 - theta k follows from the density once it is far from 1."""
        theta, (a, b) = self.theta, oriented.scores(z1, z2)
        log_k = sum(log_exprel(-theta * x.u) - x.below.value for x in (a, b)) - log_exprel(-theta)
        near = log_k + xp.log(xp.abs(theta)) < -LOG_2
        k = xp.exp(xp.where(near, log_k, -np.inf))
        far = self._conditional(a, b)[0] + log_exprel(-theta) + theta * (a.u + b.u)
        return xp.where(near, k * log1prel(-theta * k), far / xp.where(near, 1, 2 * theta))

    def _tau(self) -> Array:
        """4 / theta² times the integral up to theta of t / (exp(t) - 1) - 1 + t / 2."""
        theta = magnitude(self.theta)
        end = xp.minimum(theta, 40)  # Past this the first term is lost in rounding.

        def integrand(x: Array) -> Array:
            t = xp.maximum(end * x, 0.1)
            square = (end * x) ** 2
            series = 1 / 12 - square / 720 + square**2 / 30240 - square**3 / 1209600
            return x**2 * xp.where(end * x <= 0.1, series, (1 / exprel(t) - 1 + t / 2) / t**2)

        within = 4 * self.theta * weighted_sum(integrand, *legendre_rule(48), like=end)
        far = xp.maximum(theta, 40)
        return xp.where(theta <= 40, within, xp.sign(self.theta) * (1 - 4 / far + 2 * np.pi**2 / 3 / far**2))
