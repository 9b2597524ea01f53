"""Exchangeable Archimedean copulas of any dimension: C(u) = ψ(φ(u1) + ... + φ(ud)).

Densities and conditional distributions need |ψ|'s derivatives. The m-th is a sum of m positive terms, whose
coefficients follow from those of the one before, so nothing cancels in any dimension.
"""

from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from jax import Array

from jaxcop import pairs
from jaxcop.copulas.base import Copula, Next
from jaxcop.core import xp
from jaxcop.core.inputs import as_count
from jaxcop.core.module import Leaf, static
from jaxcop.core.parameters import Interval, Parameter, around, at_least, parameter
from jaxcop.core.primitives import fori_loop
from jaxcop.core.unconstrained import from_free, to_free
from jaxcop.numerics import normal
from jaxcop.numerics.elementary import exprel
from jaxcop.numerics.logspace import (
    WithLog,
    complement,
    log1mexp,
    log1p_over,
    log_expm1,
    log_exprel,
    softplus,
)
from jaxcop.numerics.normal import Conditioned, Score
from jaxcop.pairs.base import invert


class _Terms(NamedTuple):
    """The terms of the m-th derivative: their numbers k, and the logs of their coefficients."""

    m: Any
    k: Any
    log_coefficients: Array


def _plus(a: WithLog, b: WithLog) -> WithLog:
    return WithLog.from_log(xp.logaddexp(a.log, b.log))


def _log(weight: Array) -> Array:
    return xp.log(xp.maximum(weight, np.finfo(weight.dtype).tiny ** 0.5))


class Archimedean(Copula):
    """A state holds the sum t of the known variables' generators, and the terms of as many derivatives."""

    theta: Leaf
    dim: int = static()  # pyright: ignore[reportIncompatibleMethodOverride]
    # What a fit keeps theta above, past two variables, if the bounds do not.
    _least_theta: ClassVar[float] = 0.0

    def __post_init__(self) -> None:
        self._assign(dim=as_count(self.dim, "dim", 1))
        super().__post_init__()

    @classmethod
    def _advice(cls, name: str) -> str:
        return " These copulas have positive dependence only. For negative dependence, use a vine."

    def _generator(self, u: Score) -> tuple[WithLog, Array]:
        """φ(u) and log |φ'(u)|. The pair copula of the same name has them."""
        generated = getattr(pairs, type(self).__name__)._unchecked(theta=self.theta)._generator(u)
        return generated.value, generated.log_slope

    @abstractmethod
    def _psi(self, t: WithLog) -> Array:
        """ψ(t)."""

    @abstractmethod
    def _log_terms(self, t: WithLog, m: Array, k: Array) -> Array:
        """The terms without their coefficients."""

    @abstractmethod
    def _falls(self, t: WithLog, dt: WithLog, m: Array, k: Array) -> Array:
        """By how much `_log_terms` fall from t to t + dt."""

    def _recursion(self, m: Array, k: Array) -> tuple[Array, Array]:
        """The weights with which terms k and k - 1 of derivative m make term k of the next."""
        raise NotImplementedError

    @property
    def _across(self) -> Self:
        """The copula with an axis for the terms, or the variables, after those of its parameter."""
        return self._replace(theta=self.theta[..., None])

    def _first(self) -> _Terms:
        k = np.arange(1, self.dim + 1, dtype=self.theta.dtype)
        return _Terms(k[0], k, xp.where(k == 1, -xp.log(self._across.theta), -normal.max_score()))

    def _derived(self, terms: _Terms) -> _Terms:
        m, k, logs = terms
        same, lower = self._across._recursion(m, k)
        shifted = xp.concatenate([xp.full_like(logs[..., :1], -normal.max_score()), logs[..., :-1]], axis=-1)
        return _Terms(m + 1, k, xp.logaddexp(logs + _log(same), shifted + _log(lower)))

    def _logs(self, t: WithLog, terms: _Terms) -> Array:
        """Along a last axis. Terms past the m-th do not exist."""
        logs = terms.log_coefficients + self._across._log_terms(_column(t), terms.m, terms.k)
        return xp.where(terms.k <= terms.m, logs, -(normal.max_score() ** 3))

    def _total(self, z: Array) -> tuple[WithLog, Array]:
        value, log_slope = self._across._generator(Score.of(z))
        return WithLog.from_log(xp.logsumexp(value.log)), log_slope.sum(axis=-1)

    def _log_prob(self, z: Array) -> Array:
        t, log_slopes = self._total(z)
        terms = fori_loop(1, self.dim, lambda _, terms: self._derived(terms), self._first())
        return xp.logsumexp(self._logs(t, terms)) + log_slopes

    def _cdf(self, z: Array) -> Array:
        return self._psi(self._total(z)[0])

    def _start(self, z: Array) -> Any:
        return self._generator(Score.of(z))[0], self._first()

    def _next(self, state: Any, known: Array) -> Next:
        (t, terms), following = state, self._derived(state[1])
        log_total = xp.logsumexp(logs := self._logs(t, terms))
        log_shares = xp.log_softmax(logs)

        def conditional(u: Score) -> Conditioned:
            dt, log_slope = self._generator(u)
            falls = xp.clip(
                self._across._falls(_column(t), _column(dt), terms.m, terms.k), 0, normal.max_score() ** 2
            )
            below = xp.logsumexp(log_shares - falls, axis=-1)
            above = xp.sum(xp.exp(log_shares) * falls * exprel(-falls), axis=-1)
            log_prob = xp.logsumexp(self._logs(_plus(t, dt), following), axis=-1) + log_slope - log_total
            return Conditioned(log_prob, normal.from_tails(below, xp.log(above + np.finfo(above.dtype).tiny)))

        return Next(
            lambda z: conditional(Score.of(z)),
            lambda p: invert(
                conditional, p, normal.from_log(xp.log(self._psi(t.scaled(1 / terms.m)) + 1e-30))
            ),
            lambda z: (_plus(t, self._generator(Score.of(z))[0]), following),
        )

    def _describe(self) -> list[str]:
        return [*super()._describe(), f"dim={self.dim}"]


def _column(x: WithLog) -> WithLog:
    return x.mapped(lambda: x.value[..., None], lambda: x.log[..., None])


class Clayton(Archimedean):
    """Clayton copula, ψ(t) = (1 + theta t)^(-1 / theta). Each derivative is a single term."""

    theta: Leaf = parameter(at_least(0), (1e-6, 28), around(0, 0.7))

    def _psi(self, t: WithLog) -> Array:
        return xp.exp(-log1p_over(t.log, self.theta).value)

    def _log_terms(self, t: WithLog, m: Array, k: Array) -> Array:
        return -(1 + m * self.theta) * log1p_over(t.log, self.theta).value

    def _falls(self, t: WithLog, dt: WithLog, m: Array, k: Array) -> Array:
        relative = dt.log - self.theta * log1p_over(t.log, self.theta).value
        return (1 + m * self.theta) * log1p_over(relative, self.theta).value

    def _first(self) -> _Terms:
        one = np.ones(1, self.theta.dtype)
        return _Terms(one[0], one, 0 * self._across.theta)

    def _derived(self, terms: _Terms) -> _Terms:
        return _Terms(terms.m + 1, terms.k, terms.log_coefficients + xp.log1p(terms.m * self._across.theta))


class Gumbel(Archimedean):
    """Gumbel copula, ψ(t) = exp(-t^(1 / theta)). Term k of derivative m is ψ(t) t^(k / theta - m)."""

    theta: Leaf = parameter(at_least(1), (1, 50), around(1, 0.3))

    def _psi(self, t: WithLog) -> Array:
        return xp.exp(-xp.exp(t.log / self.theta))

    def _log_terms(self, t: WithLog, m: Array, k: Array) -> Array:
        return (k / self.theta - m) * t.log - xp.exp(t.log / self.theta)

    def _falls(self, t: WithLog, dt: WithLog, m: Array, k: Array) -> Array:
        stretch = softplus(dt.log - t.log)
        rise = xp.exp(t.log / self.theta + log_expm1(stretch.scaled(1 / self.theta)))
        return rise + (m - k / self.theta) * stretch.value

    def _recursion(self, m: Array, k: Array) -> tuple[Array, Array]:
        return m - k / self.theta, 1 / self.theta


def _log_odds(t: WithLog) -> Array:
    """Of exp(-t)."""
    return -t.value - log1mexp(t)


def _rise(t: WithLog, dt: WithLog) -> Array:
    """The growth of log(1 - exp(-t))."""
    return softplus(_log_odds(t) + log1mexp(dt)).value


class Joe(Archimedean):
    """Joe copula, ψ(t) = 1 - (1 - exp(-t))^(1 / theta). Term k is (1 - ψ(t)) / (exp(t) - 1)^k."""

    theta: Leaf = parameter(at_least(1), (1, 30), around(1, 0.4))

    def _psi(self, t: WithLog) -> Array:
        return xp.exp(log1mexp(complement(t).scaled(1 / self.theta)))

    def _log_terms(self, t: WithLog, m: Array, k: Array) -> Array:
        return log1mexp(t) / self.theta + k * _log_odds(t)

    def _falls(self, t: WithLog, dt: WithLog, m: Array, k: Array) -> Array:
        return k * dt.value + (k - 1 / self.theta) * _rise(t, dt)

    def _recursion(self, m: Array, k: Array) -> tuple[Array, Array]:
        return k, k - 1 - 1 / self.theta


_POSITIVE_THETA = Parameter(Interval(0), (1e-4, 35), around(0, 4), 0)


class Frank(Archimedean):
    """Frank copula, ψ(t) = -log(1 - x) / theta, x = (1 - exp(-theta)) exp(-t). Term k is (x / (1 - x))^k.

    With two variables it is the pair copula, whose theta may be negative.
    """

    theta: Leaf = parameter(Interval(), (-35, 35), around(0, 4))
    _least_theta = _POSITIVE_THETA.bounds[0]

    def _check_shapes(self) -> None:
        if self.dim != 2:
            _POSITIVE_THETA.domain.check(
                self.theta, "Past two variables, Frank's theta", self._advice("theta")
            )

    def _valid(self) -> Array:
        return super()._valid() & ((self.theta > 0) | (self.dim == 2))

    def _free(self, grids: bool) -> dict[str, Any]:
        return super()._free(grids) if self.dim == 2 else {"theta": to_free(_POSITIVE_THETA, self.theta)}

    def _from_free(self, free: dict[str, Any]) -> Self:
        if self.dim == 2:
            return super()._from_free(free)
        return self._replace(theta=from_free(_POSITIVE_THETA, self.theta, free["theta"]))

    def _off_bounds(self) -> Self:
        return super()._off_bounds() if self.dim == 2 else self

    @property
    def _pair(self) -> pairs.Frank:
        return pairs.Frank._unchecked(theta=self.theta)

    def _log_prob(self, z: Array) -> Array:
        if self.dim != 2:
            return super()._log_prob(z)
        return self._pair._conditional(Score.of(z[..., 0]), Score.of(z[..., 1])).log_prob

    def _cdf(self, z: Array) -> Array:
        return self._pair._oriented().cdf(z[..., 0], z[..., 1]) if self.dim == 2 else super()._cdf(z)

    def _start(self, z: Array) -> Any:
        return z if self.dim == 2 else super()._start(z)

    def _next(self, state: Any, known: Array) -> Next:
        if self.dim != 2:
            return super()._next(state, known)
        pair = self._pair._oriented()
        return Next(lambda z: pair.conditional(state, z), lambda p: pair.inverse(state, p), lambda _: state)

    def _generator(self, u: Score) -> tuple[WithLog, Array]:
        """exp(-φ(u)) and its complement are in the ratio of these two."""
        kept = log_exprel(-self.theta * u.u) - u.below.value
        lost = log_exprel(-self.theta * (1 - u.u)) - u.above.value - self.theta * u.u
        return softplus(lost - kept), u.below.value - log_exprel(self.theta * u.u)

    def _moved(self, t: WithLog) -> WithLog:
        """-log(x)."""
        return _plus(t, complement(WithLog(self.theta, xp.log(self.theta))))

    def _psi(self, t: WithLog) -> Array:
        return complement(self._moved(t)).value / self.theta

    def _log_terms(self, t: WithLog, m: Array, k: Array) -> Array:
        return k * _log_odds(self._moved(t))

    def _falls(self, t: WithLog, dt: WithLog, m: Array, k: Array) -> Array:
        return k * (dt.value + _rise(self._moved(t), dt))

    def _recursion(self, m: Array, k: Array) -> tuple[Array, Array]:
        return k, k - 1
