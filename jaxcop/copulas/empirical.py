"""The empirical copula, smoothed so that it has a density."""

import math
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from scipy import special

from jaxcop.base.family import total
from jaxcop.base.inputs import Scale, as_choice, as_key, is_normal
from jaxcop.base.module import Leaf
from jaxcop.base.parameters import Interval, at_least
from jaxcop.base.runtime import cast, is_traced
from jaxcop.copulas.base import Copula, Next
from jaxcop.numerics import normal
from jaxcop.numerics.elementary import log
from jaxcop.numerics.normal import Score, Span
from jaxcop.pairs.base import invert


class Empirical(Copula):
    """The empirical beta copula of Segers, Sibuya and Tsukahara. Build it with `jaxcop.fit_copula`.

    Each column of `ranks` is a permutation of 1, ..., n. Row i spreads its mass 1 / n as independent
    beta(r, n + 1 - r) variables. `dof` is the effective number of parameters.
    """

    ranks: Leaf
    dof: Leaf
    _own_axes: ClassVar[dict[str, int]] = {"ranks": 2}

    @classmethod
    def _domains(cls) -> dict[str, Interval]:
        return {"ranks": at_least(1), "dof": at_least(0)}

    def _check_shapes(self) -> None:
        if self.ranks.ndim != 2 or not self.ranks.size or self.dof.ndim:
            raise ValueError(
                f"Empirical's ranks must have shape (n, d), not {self.ranks.shape}; dof is a number."
            )
        if not is_traced(self.ranks) and not np.all(
            np.diff(np.sort(self.ranks, axis=0), axis=0, prepend=0) == 1
        ):
            raise ValueError("Each column of Empirical's ranks must hold 1, ..., n once. Use fit_copula.")

    @property
    def dim(self) -> int:
        return self.ranks.shape[-1]

    @property
    def num_params(self) -> float:
        return total(self.dof)

    def _row_size(self) -> int:
        return self.ranks.size

    def _permuted(self, order: Array) -> Self:
        return self._replace(ranks=self.ranks[:, order])

    def _binomial(self, z: Array, trials: int) -> Array:
        """Log-probabilities of 0, ..., `trials` successes, along a new last axis."""
        k, u = np.arange(trials + 1), Score.of(z[..., None])
        ways = special.gammaln(trials + 1) - special.gammaln(k + 1) - special.gammaln(trials - k + 1)
        k, ways = k.astype(z.dtype), ways.astype(z.dtype)
        return jax.nn.log_softmax(ways - k * u.below.value - (trials - k) * u.above.value)

    def _by_rank(self, z: Array) -> tuple[Array, Array, Array]:
        """For each rank's beta distribution: the log-density at z, and the probabilities below and above."""
        n = len(self.ranks)
        p = jnp.exp(self._binomial(z, n))
        below, above = lax.cumsum(p, p.ndim - 1, reverse=True)[..., 1:], jnp.cumsum(p, -1)[..., :-1]
        return self._binomial(z, n - 1) + math.log(n), below, above

    def _by_row(self, table: Array) -> Array:
        """Sum a (dim, n) table over the variables, at each row's ranks."""
        return jnp.take_along_axis(table, self.ranks.T.astype(np.int32) - 1, axis=1).sum(axis=0)

    def _log_rows(self, z: Array) -> Array:
        return self._by_row(self._by_rank(z)[0])

    def _log_prob(self, z: Array) -> Array:
        return jax.nn.logsumexp(self._log_rows(z)) - math.log(len(self.ranks))

    def _log_mean(self, box: Span, points: int) -> Array:
        (start, *before), (end, *after) = (self._by_rank(z) for z in box)
        mass = jnp.where(after[0] < before[1], after[0] - before[0], before[1] - after[1])
        # Across a span this much narrower than a beta distribution, the density barely bends.
        narrow = (box.high - box.low) * math.sqrt(len(self.ranks)) < np.finfo(mass.dtype).eps ** (1 / 3) * 10
        wide = log(jnp.maximum(mass, np.finfo(mass.dtype).tiny)) - normal.log_mass(box)[:, None]
        table = jnp.where(narrow[:, None], (start + end) / 2, wide)
        return jax.nn.logsumexp(self._by_row(table)) - math.log(len(self.ranks))

    def _cdf(self, z: Array) -> Array:
        return jnp.mean(jnp.exp(self._by_row(jnp.log(self._by_rank(z)[1] + np.finfo(z.dtype).tiny))))

    def _column(self, z: Array, j: Any) -> list[Array]:
        return [table[..., self.ranks[:, j].astype(np.int32) - 1] for table in self._by_rank(z)]

    def _start(self, z: Array) -> Any:
        return jax.nn.log_softmax(self._column(z, 0)[0])

    def _next(self, state: Any, known: Array) -> Next:
        def conditional(z: Array) -> tuple[Array, Array]:
            log_density, *sides = self._column(z, known)
            below, above = (
                log(jnp.sum(jnp.exp(state) * side, -1) + np.finfo(z.dtype).tiny) for side in sides
            )
            return jax.nn.logsumexp(state + log_density, axis=-1), normal.from_tails(below, above)

        return Next(
            conditional,
            lambda p: invert(lambda u: conditional(u.z), p, p),
            lambda z: jax.nn.log_softmax(state + self._column(z, known)[0]),
        )

    def sample(self, key: Array, n: int, *, method: Any = "random", scale: Scale = "uniform") -> Array:
        """Draws of shape `(n, dim)`."""
        if as_choice(method, "method", ("random", "sobol")) == "sobol":
            return super().sample(key, n, method=method, scale=scale)
        return _resample(self, as_key(key), self._draws(n)[0], is_normal(scale))

    def cdf(self, u: ArrayLike, *, scale: Scale = "uniform") -> Array:
        """P(U <= u)."""
        return self._over(type(self)._cdf, 1, *normal.checked_rows(u, self.dim, scale))

    def _describe(self) -> list[str]:
        return self._shown("ranks", "dof")


@jax.jit(static_argnums=(2, 3))
def _resample(copula: Empirical, key: Array, n: int, gives_scores: bool) -> Array:
    """A row at random, and then a ratio of gamma variables for each of its ranks."""
    ranks, (first, second) = cast(copula.ranks), jax.random.split(key)
    chosen = ranks[jax.random.randint(first, (n,), 0, len(ranks))]
    z = normal.from_tails(*jax.random.loggamma(second, jnp.stack([chosen, len(ranks) + 1 - chosen])))
    return z if gives_scores else normal.to_unit(z)
