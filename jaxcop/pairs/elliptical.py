"""The Gaussian and Student t copulas."""

from typing import Any, Self

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxcop.core import xp
from jaxcop.core.module import Leaf
from jaxcop.core.parameters import FISHER, Interval, Link, at_least, parameter
from jaxcop.core.primitives import stop_gradient
from jaxcop.numerics import normal, student
from jaxcop.numerics.normal import Conditioned, Score
from jaxcop.pairs.base import PairCopula

# The closest to 1 at which float32 still resolves 1 - rho to a few percent.
_RHO_BOUNDS = (-0.999999, 0.999999)


def _spread(rho: Array) -> Array:
    return xp.sqrt((1 - rho) * (1 + rho))


def _tau(rho: Array) -> Array:
    return 2 / np.pi * xp.arcsin(rho)


def _shrunk(rho: Any, share: np.ndarray) -> np.ndarray:
    return np.tanh(share * np.arctanh(rho))


class Gaussian(PairCopula):
    """Gaussian copula with correlation `rho`. It has no tail dependence."""

    rho: Leaf = parameter(Interval(-1, 1), _RHO_BOUNDS, FISHER, 161)
    _strength = "rho"

    def _conditional(self, a: Score, b: Score) -> Conditioned:
        h = (b.z - self.rho * a.z) * (1 / _spread(self.rho))
        return Conditioned.lazily(h, lambda: (b.z - h) * (b.z + h) / 2 - xp.log(_spread(self.rho)), h)

    def _inverse(self, a: Score, p: Score) -> Array:
        return self.rho * a.z + _spread(self.rho) * p.z

    def _shrunk(self, share: np.ndarray) -> Self:
        return self._replace(rho=_shrunk(self.rho, share))

    def _tau(self) -> Array:
        return _tau(self.rho)

    def _spearman(self) -> Array:
        return 6 / np.pi * xp.arcsin(self.rho / 2)


class Student(PairCopula):
    """Student t copula with correlation `rho` and `df` degrees of freedom, dependent in all four corners."""

    rho: Leaf = parameter(Interval(-1, 1), _RHO_BOUNDS, FISHER, 121)
    df: Leaf = parameter(at_least(1), (2, 50), Link(lambda df: -4 / df, lambda t: -4 / t), 7)
    _strength = "rho"

    # A t variable x is held as the signed root of q = log(1 + x² / df), so that nothing overflows.
    # Given x1, (x2 - rho x1) / sqrt((df + x1²)(1 - rho²) / (df + 1)) is t with df + 1 degrees of freedom.

    def _conditional(self, a: Score, b: Score) -> Conditioned:
        (q1, sine1), (q2, sine2) = student.polar(a.z, self.df), student.polar(b.z, self.df)
        shift = stop_gradient(xp.maximum(q2 - q1, 0))
        residual = sine2 * xp.exp((q2 - q1 - shift) / 2) - self.rho * sine1 * xp.exp(-shift / 2)
        root = student.signed_root(residual / _spread(self.rho), shift)
        constant = -2 * student.log_constant(1 / self.df) - xp.log(_spread(self.rho))
        log_prob = constant + ((self.df + 1) * q2 - q1 - (self.df + 2) * root**2) / 2
        return Conditioned.lazily(root, log_prob, lambda: student.score(root, self.df + 1))

    def _inverse(self, a: Score, p: Score) -> Array:
        (q1, sine1), (q, sine) = student.polar(a.z, self.df), student.polar(p.z, self.df + 1)
        scaled = self.rho * sine1 * xp.exp(-q / 2) + _spread(self.rho) * sine
        return student.score(student.signed_root(scaled, q1 + q), self.df)

    def _shrunk(self, share: np.ndarray) -> Self:
        most = self._parameters()["df"].bounds[1]
        return self._replace(rho=_shrunk(self.rho, share), df=self.df / np.maximum(share, self.df / most))

    def _tau(self) -> Array:
        return _tau(self.rho)

    def _tails(self) -> tuple[Array, Array]:
        both = 2 * normal.cdf(-student.score(xp.sqrt(-xp.log((1 + self.rho) / 2)), self.df + 1))
        return both, both

    @classmethod
    def from_tau(cls, tau: ArrayLike, df: ArrayLike = 4.0, **others: Any) -> Self:
        return super().from_tau(tau, df=df, **others)

    @classmethod
    def from_spearman(cls, r: ArrayLike, df: ArrayLike = 4.0, **others: Any) -> Self:
        return super().from_spearman(r, df=df, **others)
