"""Exchangeable Archimedean copulas of any dimension: C(u) = ψ(φ(u1) + ... + φ(ud)).

Densities and conditional distributions need |ψ|'s derivatives. The m-th is a sum of m positive terms, whose
coefficients follow from those of the one before, so nothing cancels in any dimension.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcop import pairs
from jaxcop.base.inputs import as_count
from jaxcop.base.module import Leaf, static
from jaxcop.base.parameters import Interval, around, at_least, parameter
from jaxcop.copulas.base import Copula, Next
from jaxcop.numerics import normal
from jaxcop.numerics.elementary import exprel, log
from jaxcop.numerics.logspace import (
    Positive,
    complement,
    log1mexp,
    log1p_over,
    log_expm1,
    log_exprel,
    softplus,
)
from jaxcop.numerics.normal import Score
from jaxcop.pairs.base import invert


class _Terms(NamedTuple):
    """The terms of the m-th derivative: their numbers k, and the logs of their coefficients."""

    m: Array
    k: Array
    log_coefficients: Array


def _plus(a: Positive, b: Positive) -> Positive:
    return Positive.from_log(jnp.logaddexp(a.log, b.log))


def _log(weight: Array) -> Array:
    return log(jnp.maximum(weight, np.finfo(weight.dtype).tiny ** 0.5))


class Archimedean(Copula):
    """A state holds the sum t of the known variables' generators, and the terms of as many derivatives."""

    theta: Leaf
    dim: int = static()  # pyright: ignore[reportIncompatibleMethodOverride]

    def __post_init__(self) -> None:
        self.__dict__["dim"] = as_count(self.dim, "dim", 1)
        super().__post_init__()

    @classmethod
    def _advice(cls, name: str) -> str:
        return " These copulas have positive dependence only. For negative dependence, use a vine."

    def _generator(self, u: Score) -> tuple[Positive, Array]:
        """φ(u) and log |φ'(u)|. The pair copula of the same name has them."""
        generated = getattr(pairs, type(self).__name__)._unchecked(theta=self.theta)._generator(u)
        return generated.value, generated.log_slope

    def _psi(self, t: Positive) -> Array:
        raise NotImplementedError

    def _log_terms(self, t: Positive, m: Array, k: Array) -> Array:
        """The terms without their coefficients."""
        raise NotImplementedError

    def _falls(self, t: Positive, dt: Positive, m: Array, k: Array) -> Array:
        """By how much `_log_terms` fall from t to t + dt."""
        raise NotImplementedError

    def _recursion(self, m: Array, k: Array) -> tuple[Array, Array]:
        """The weights with which terms k and k - 1 of derivative m make term k of the next."""
        raise NotImplementedError

    def _first(self) -> _Terms:
        k = jnp.arange(1, self.dim + 1, dtype=self.theta.dtype)
        return _Terms(k[0], k, jnp.where(k == 1, -jnp.log(self.theta), -normal.far()))

    def _derived(self, terms: _Terms) -> _Terms:
        (m, k, logs), (same, lower) = terms, self._recursion(terms.m, terms.k)
        return _Terms(
            m + 1, k, jnp.logaddexp(logs + _log(same), jnp.r_[-normal.far(), logs[:-1]] + _log(lower))
        )

    def _logs(self, t: Positive, terms: _Terms) -> Array:
        """Along a last axis. Terms past the m-th do not exist."""
        logs = terms.log_coefficients + self._log_terms(_column(t), terms.m, terms.k)
        return jnp.where(terms.k <= terms.m, logs, -(normal.far() ** 3))

    def _total(self, z: Array) -> tuple[Positive, Array]:
        value, log_slope = self._generator(Score.of(z))
        return Positive.from_log(jax.nn.logsumexp(value.log)), log_slope.sum()

    def _log_prob(self, z: Array) -> Array:
        t, log_slopes = self._total(z)
        terms = lax.fori_loop(1, self.dim, lambda _, terms: self._derived(terms), self._first())
        return jax.nn.logsumexp(self._logs(t, terms)) + log_slopes

    def _cdf(self, z: Array) -> Array:
        return self._psi(self._total(z)[0])

    def _start(self, z: Array) -> Any:
        return self._generator(Score.of(z))[0], self._first()

    def _next(self, state: Any, known: Array) -> Next:
        (t, terms), following = state, self._derived(state[1])
        log_total = jax.nn.logsumexp(logs := self._logs(t, terms))
        log_shares = jax.nn.log_softmax(logs)

        def conditional(u: Score) -> tuple[Array, Array]:
            dt, log_slope = self._generator(u)
            falls = jnp.clip(self._falls(t, _column(dt), terms.m, terms.k), 0, normal.far() ** 2)
            below = jax.nn.logsumexp(log_shares - falls, axis=-1)
            above = jnp.sum(jnp.exp(log_shares) * falls * exprel(-falls), axis=-1)
            log_prob = jax.nn.logsumexp(self._logs(_plus(t, dt), following), axis=-1) + log_slope - log_total
            return log_prob, normal.from_tails(below, log(above + np.finfo(above.dtype).tiny))

        return Next(
            lambda z: conditional(Score.of(z)),
            lambda p: invert(
                conditional, p, normal.from_log(jnp.log(self._psi(t.scaled(1 / terms.m)) + 1e-30))
            ),
            lambda z: (_plus(t, self._generator(Score.of(z))[0]), following),
        )

    def _describe(self) -> list[str]:
        return [*super()._describe(), f"dim={self.dim}"]


def _column(x: Positive) -> Positive:
    return Positive(x.value[..., None], x.log[..., None])


class Clayton(Archimedean):
    """Clayton copula, ψ(t) = (1 + theta t)^(-1 / theta). Each derivative is a single term."""

    theta: Leaf = parameter(at_least(0), (1e-6, 28), around(0, 0.7))

    def _psi(self, t: Positive) -> Array:
        return jnp.exp(-log1p_over(t.log, self.theta).value)

    def _log_terms(self, t: Positive, m: Array, k: Array) -> Array:
        return -(1 + m * self.theta) * log1p_over(t.log, self.theta).value

    def _falls(self, t: Positive, dt: Positive, m: Array, k: Array) -> Array:
        relative = dt.log - self.theta * log1p_over(t.log, self.theta).value
        return (1 + m * self.theta) * log1p_over(relative, self.theta).value

    def _first(self) -> _Terms:
        one = jnp.ones(1, self.theta.dtype)
        return _Terms(one[0], one, 0 * one * self.theta)

    def _derived(self, terms: _Terms) -> _Terms:
        return _Terms(terms.m + 1, terms.k, terms.log_coefficients + jnp.log1p(terms.m * self.theta))


class Gumbel(Archimedean):
    """Gumbel copula, ψ(t) = exp(-t^(1 / theta)). Term k of derivative m is ψ(t) t^(k / theta - m)."""

    theta: Leaf = parameter(at_least(1), (1, 50), around(1, 0.3))

    def _psi(self, t: Positive) -> Array:
        return jnp.exp(-jnp.exp(t.log / self.theta))

    def _log_terms(self, t: Positive, m: Array, k: Array) -> Array:
        return (k / self.theta - m) * t.log - jnp.exp(t.log / self.theta)

    def _falls(self, t: Positive, dt: Positive, m: Array, k: Array) -> Array:
        stretch = softplus(dt.log - t.log)
        rise = jnp.exp(t.log / self.theta + log_expm1(stretch.scaled(1 / self.theta)))
        return rise + (m - k / self.theta) * stretch.value

    def _recursion(self, m: Array, k: Array) -> tuple[Array, Array]:
        return m - k / self.theta, 1 / self.theta


def _log_odds(t: Positive) -> Array:
    """Of exp(-t)."""
    return -t.value - log1mexp(t)


def _rise(t: Positive, dt: Positive) -> Array:
    """The growth of log(1 - exp(-t))."""
    return softplus(_log_odds(t) + log1mexp(dt)).value


class Joe(Archimedean):
    """Joe copula, ψ(t) = 1 - (1 - exp(-t))^(1 / theta). Term k is (1 - ψ(t)) / (exp(t) - 1)^k."""

    theta: Leaf = parameter(at_least(1), (1, 30), around(1, 0.4))

    def _psi(self, t: Positive) -> Array:
        return jnp.exp(log1mexp(complement(t).scaled(1 / self.theta)))

    def _log_terms(self, t: Positive, m: Array, k: Array) -> Array:
        return log1mexp(t) / self.theta + k * _log_odds(t)

    def _falls(self, t: Positive, dt: Positive, m: Array, k: Array) -> Array:
        return k * dt.value + (k - 1 / self.theta) * _rise(t, dt)

    def _recursion(self, m: Array, k: Array) -> tuple[Array, Array]:
        return k, k - 1 - 1 / self.theta


class Frank(Archimedean):
    """Frank copula, ψ(t) = -log(1 - x) / theta, x = (1 - exp(-theta)) exp(-t). Term k is (x / (1 - x))^k."""

    theta: Leaf = parameter(Interval(0), (1e-4, 35), around(0, 4))

    def _generator(self, u: Score) -> tuple[Positive, Array]:
        """exp(-φ(u)) and its complement are in the ratio of these two."""
        kept = log_exprel(-self.theta * u.u) - u.below.value
        lost = log_exprel(-self.theta * (1 - u.u)) - u.above.value - self.theta * u.u
        return softplus(lost - kept), u.below.value - log_exprel(self.theta * u.u)

    def _moved(self, t: Positive) -> Positive:
        """-log(x)."""
        return _plus(t, complement(Positive(self.theta, jnp.log(self.theta))))

    def _psi(self, t: Positive) -> Array:
        return complement(self._moved(t)).value / self.theta

    def _log_terms(self, t: Positive, m: Array, k: Array) -> Array:
        return k * _log_odds(self._moved(t))

    def _falls(self, t: Positive, dt: Positive, m: Array, k: Array) -> Array:
        return k * (dt.value + _rise(self._moved(t), dt))

    def _recursion(self, m: Array, k: Array) -> tuple[Array, Array]:
        return k, k - 1
