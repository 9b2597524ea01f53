"""The independence copula."""

from typing import Any, Self

from jax import Array
from jax.typing import ArrayLike

from jaxcop.core import xp
from jaxcop.core.parameters import Interval
from jaxcop.numerics import normal
from jaxcop.numerics.normal import Conditioned, Score, ScoreInterval
from jaxcop.pairs.base import PairCopula
from jaxcop.pairs.intervals import Rule
from jaxcop.pairs.oriented import Oriented


class Independence(PairCopula):
    """C(u, v) = uv."""

    def _conditional(self, a: Score, b: Score) -> Conditioned:
        return Conditioned(xp.zeros_like(b.z), b.z)

    def _inverse(self, a: Score, p: Score) -> Array:
        return p.z

    def _averaged(self, a: ScoreInterval, b: Score, rule: Rule) -> Conditioned:
        return self._conditional(b, b)

    def _cdf(self, oriented: Oriented, z1: Array, z2: Array) -> Array:
        return normal.cdf(z1) * normal.cdf(z2)

    def _tau(self) -> Array:
        return self._validity() * 0

    def _spearman(self) -> Array:
        return self._validity() * 0

    @classmethod
    def from_tau(cls, tau: ArrayLike, **others: Any) -> Self:
        Interval(0, 0, "[]").check(tau, "Independence's rank correlation", " Use another family.")
        return cls(**others)

    @classmethod
    def from_spearman(cls, r: ArrayLike, **others: Any) -> Self:
        return cls.from_tau(r, **others)
