"""The empirical copula, smoothed so that it has a density."""

import math
from typing import Any, ClassVar, Self

import jax
import numpy as np
from jax import Array
from scipy import special

from jaxcop.copulas.base import Copula, Next
from jaxcop.core import xp
from jaxcop.core.family import total
from jaxcop.core.inputs import Scale, as_choice, as_key, is_normal, violated
from jaxcop.core.module import Leaf
from jaxcop.core.parameters import Interval, at_least
from jaxcop.execution.choice import execution, xla
from jaxcop.execution.executor import Formula
from jaxcop.execution.maps import run
from jaxcop.execution.memory import sample_shape
from jaxcop.execution.noise import SamplingMethod
from jaxcop.numerics import normal
from jaxcop.numerics.normal import Conditioned, Score, ScoreInterval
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
        if violated(lambda ranks: np.diff(np.sort(ranks, axis=0), axis=0, prepend=0) != 1, self.ranks):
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
        return xp.log_softmax(ways - k * u.below.value - (trials - k) * u.above.value)

    def _by_rank(self, z: Array) -> tuple[Array, Array, Array]:
        """For each rank's beta distribution: the log-density at z, and the probabilities below and above."""
        n = len(self.ranks)
        p = xp.exp(self._binomial(z, n))
        below, above = xp.cumsum_from_end(p)[..., 1:], xp.cumsum(p, -1)[..., :-1]
        return self._binomial(z, n - 1) + math.log(n), below, above

    def _by_row(self, table: Array) -> Array:
        """Sum a table (..., dim, n) over the variables, at each row's ranks."""
        return table[..., np.arange(self.dim)[:, None], self.ranks.T.astype(np.int32) - 1].sum(axis=-2)

    def _log_rows(self, z: Array) -> Array:
        return self._by_row(self._by_rank(z)[0])

    def _log_prob(self, z: Array) -> Array:
        return xp.logsumexp(self._log_rows(z)) - math.log(len(self.ranks))

    def _log_mean(self, box: ScoreInterval, points: int) -> Array:
        (start, *before), (end, *after) = (self._by_rank(z) for z in box)
        mass = xp.where(after[0] < before[1], after[0] - before[0], before[1] - after[1])
        # Across an interval this much narrower than a beta distribution, the density barely bends.
        narrow = (box.high - box.low) * math.sqrt(len(self.ranks)) < np.finfo(mass.dtype).eps ** (1 / 3) * 10
        wide = xp.log(xp.maximum(mass, np.finfo(mass.dtype).tiny)) - normal.log_mass(box)[..., None]
        table = xp.where(narrow[..., None], (start + end) / 2, wide)
        return xp.logsumexp(self._by_row(table)) - math.log(len(self.ranks))

    def _cdf(self, z: Array) -> Array:
        return xp.mean(xp.exp(self._by_row(xp.log(self._by_rank(z)[1] + np.finfo(z.dtype).tiny))), axis=-1)

    def _column(self, z: Array, j: Any) -> list[Array]:
        return [table[..., self.ranks[:, j].astype(np.int32) - 1] for table in self._by_rank(z)]

    def _start(self, z: Array) -> Any:
        return xp.log_softmax(self._column(z, 0)[0])

    def _next(self, state: Any, known: Array) -> Next:
        def conditional(z: Array) -> Conditioned:
            log_density, *sides = self._column(z, known)
            below, above = (
                xp.log(xp.sum(xp.exp(state) * side, -1) + np.finfo(z.dtype).tiny) for side in sides
            )
            return Conditioned(xp.logsumexp(state + log_density), normal.from_tails(below, above))

        return Next(
            conditional,
            lambda p: invert(lambda u: conditional(u.z), p, p),
            lambda z: xp.log_softmax(state + self._column(z, known)[0]),
        )

    def sample(
        self, key: Array, n: int, *, method: SamplingMethod = "random", scale: Scale = "uniform"
    ) -> Array:
        """Draws of shape `(n, dim)`."""
        if as_choice(method, "method", ("random", "sobol")) == "sobol":
            return super().sample(key, n, method=method, scale=scale)
        (count,) = sample_shape(n, (), self.dim)
        # A key's gamma variables are those of JAX's own sampler.
        with execution(xla()):
            return run(Formula(_resample, count, is_normal(scale)), self, as_key(key))

    def _describe(self) -> list[str]:
        return self._shown("ranks", "dof")


def _resample(n: int, gives_scores: bool, copula: Empirical, key: Array) -> Array:
    """A row at random, and then a ratio of gamma variables for each of its ranks."""
    ranks = copula.ranks
    first, second = jax.random.split(key)
    chosen = ranks[jax.random.randint(first, (n,), 0, len(ranks))]
    z = normal.from_tails(*jax.random.loggamma(second, xp.stack([chosen, len(ranks) + 1 - chosen])))
    return z if gives_scores else normal.to_unit(z)
