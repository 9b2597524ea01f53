"""Tawn's asymmetric extreme-value copula."""

from typing import Any, Self

import numpy as np
from jax import Array

from jaxcop.core import xp
from jaxcop.core.module import Leaf
from jaxcop.core.parameters import Interval, around, at_least, parameter
from jaxcop.core.primitives import stop_gradient
from jaxcop.numerics import normal
from jaxcop.numerics.elementary import exprel, log1prel
from jaxcop.numerics.logspace import Term, WithLog, log_expm1, log_sum, softplus, total
from jaxcop.numerics.normal import Conditioned, Score, Tail
from jaxcop.numerics.quadrature import weighted_sum
from jaxcop.pairs.rotatable import Rotatable, unrotated


class Tawn(Rotatable):
    """With x = -log u and y = -log v, -log C = (1 - psi1) x + (1 - psi2) y + A.

    Here A = ((psi1 x)^theta + (psi2 y)^theta)^(1 / theta). It has upper tail dependence, and is not
    exchangeable unless psi1 = psi2.
    """

    psi1: Leaf = parameter(Interval(0, 1, "[]"), (1e-3, 1), around(0, 0.2), 7)
    psi2: Leaf = parameter(Interval(0, 1, "[]"), (1e-3, 1), around(0, 0.2), 7)
    theta: Leaf = parameter(at_least(1), (1, 60), around(1, 0.3), 14)
    rotation: int = unrotated()
    _strength = "theta"

    def _weights(self) -> tuple[Array, Array]:
        """psi1 and psi2, lifted off 0 where the formulas hold only as a limit. Gradients pass."""
        least = float(np.finfo(self.theta.dtype).tiny) ** 0.25
        first, second = (x + stop_gradient(xp.maximum(least - x, 0)) for x in (self.psi1, self.psi2))
        return first, second

    def _norm(self, a: Score, b: Score) -> tuple[Array, WithLog, Array, list[Term]]:
        """log A, log(A / psi1 x), log(A / psi2 y), and the terms of -log(C / u)."""
        psi1, psi2 = self._weights()
        log_x, log_y = a.below.log + xp.log(psi1), b.below.log + xp.log(psi2)
        over_x = softplus(self.theta * (log_y - log_x)).scaled(1 / self.theta)
        deficit = [(1 - psi2, b.below), (1.0, log_x + log_expm1(over_x))]
        return log_x + over_x.value, over_x, log_x - log_y + over_x.value, deficit

    def _conditional(self, a: Score, b: Score) -> Conditioned:
        psi1, psi2 = self._weights()
        bend = self.theta - 1
        log_norm, over_x, over_y, deficit_terms = self._norm(a, b)
        # The derivatives of -log C in x and y, and minus the mixed one.
        fall = bend * over_x.value
        slope_x = total([(1 - psi1, 0.0), (psi1, -fall)])
        deficit = total(deficit_terms)

        def log_prob() -> Array:
            slope_y = log_sum([(1 - psi2, 0.0), (psi2, -bend * over_y)])
            mixed = (psi1 * psi2 * bend, -fall - bend * over_y - log_norm)
            return b.below.value - deficit.value + log_sum([(1.0, slope_x.log + slope_y), mixed])

        def h() -> Tail:
            # -log h = deficit - slope_x. Write the latter as psi1 * fall * ratio, which holds as fall -> 0.
            kept = exprel(-fall)
            lost = psi1 * fall * kept
            near = lost < 0.5
            ratio = xp.where(
                near,
                kept * log1prel(-xp.where(near, lost, 0)),
                -slope_x.log / xp.where(near, 1, psi1 * fall),
            )
            return normal.tail_from_neg_log(total([(1.0, deficit), (psi1 * bend, over_x.scaled(ratio))]))

        return Conditioned.from_tail(fall, log_prob, h)

    def _log_deficit(self, a: Score, b: Score) -> Array:
        return log_sum(self._norm(a, b)[-1])

    def _ridge(self, b: Score) -> tuple[Array, Array]:
        """It lies where psi1 x = psi2 y."""
        psi1, psi2 = self._weights()
        centre = normal.from_log_neg_log(b.below.log + xp.log(psi2 / psi1))
        # A broad ridge, or one far from the rest of the mass, needs no nodes of its own.
        share = xp.clip(self.theta - 1, 0, 1) * (xp.abs(centre) < xp.abs(b.z) + 4)
        return share * centre, 1 / (1 + share * self.theta / 1.5)

    def _transposed(self) -> Self:
        return self._replace(psi1=self.psi2, psi2=self.psi1)

    def _search_cost(self) -> Any:
        # With a small psi and a large theta the density is a thin ridge, which can be laid over any few
        # points that happen to line up. The number of such ridges grows as a power of theta.
        return 3 * np.log(self.theta) * (1 - np.minimum(self.psi1, self.psi2))

    def _tau(self) -> Array:
        """Gumbel's tau times the mean of A / -log C, over a logistic w = theta log(psi1 x / psi2 y)."""
        psi1, psi2 = self._weights()

        def share(w: Array) -> Array:
            x, y = (xp.exp(-xp.logaddexp(0.0, -side) / self.theta) for side in (w, -w))
            return 1 / (1 + (1 - psi1) / psi1 * x + (1 - psi2) / psi2 * y)

        nodes = np.arange(-40, 40.5, 0.5)
        mean = weighted_sum(share, nodes, 0.125 / np.cosh(nodes / 2) ** 2, like=self._validity())
        return (self.theta - 1) / self.theta * mean

    def _tails(self) -> tuple[Any, Any]:
        psi1, psi2 = self._weights()
        log_norm = xp.logaddexp(self.theta * xp.log(psi1), self.theta * xp.log(psi2)) / self.theta
        return 0.0, xp.maximum(psi1 + psi2 - xp.exp(log_norm), 0)
