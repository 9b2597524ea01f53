"""The interface of pair copulas, and what a family must supply."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, ClassVar, Self

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxcop.core import xp
from jaxcop.core.arrays import is_traced, to_device, to_host
from jaxcop.core.family import Family
from jaxcop.core.inputs import Names, Scale, as_key, is_normal
from jaxcop.core.module import static
from jaxcop.execution import costs
from jaxcop.execution.executor import Formula
from jaxcop.execution.maps import map_rows, map_values, run
from jaxcop.execution.memory import sample_shape
from jaxcop.execution.noise import random_noise
from jaxcop.numerics import normal
from jaxcop.numerics.normal import Conditioned, Score, ScoreInterval
from jaxcop.numerics.roots import solve_increasing
from jaxcop.numerics.scale import checked_intervals, checked_rows
from jaxcop.pairs import measures
from jaxcop.pairs.intervals import Rule, averaged, between, diagonal_ridge, full_nodes
from jaxcop.pairs.oriented import Oriented, orientation


class PairCopula(Family):
    """A copula of two variables.

    Methods take `u` of shape `(..., 2)`, whose rows broadcast against the parameters' `batch_shape`.
    With `scale="normal"` they take normal scores, and h-functions, inverses and samples give them too.

    A family declares its parameters and defines `_conditional`; the other private methods have defaults
    that it may replace with closed forms. All of them describe the unrotated family.
    """

    _: KW_ONLY
    names: Names | None = static(default=None)
    dim: ClassVar[int] = 2
    # The parameter that `from_tau` and `from_spearman` solve for.
    _strength: ClassVar[str | None] = None
    # The rotations that a fit tries.
    _rotations: ClassVar[tuple[int, ...]] = (0,)

    @abstractmethod
    def _conditional(self, a: Score, b: Score) -> Conditioned:
        """The log-density, and the normal score of `b` given `a`. A tuple of the two will do."""

    def _inverse(self, a: Score, p: Score) -> Array:
        """The b whose score given `a` is `p`."""
        shape = np.broadcast_shapes(a.z.shape, p.z.shape, self.batch_shape)
        return invert(lambda b: self._conditional(a, b), p.z, xp.broadcast_to(a.z, shape))

    def _averaged(self, a: ScoreInterval, b: Score, rule: Rule) -> Conditioned:
        """`_conditional`, given that the first score is in an interval."""
        return averaged(self, a, b, rule)

    def _between(
        self, oriented: Oriented, a: ScoreInterval, b: ScoreInterval, rule: Rule
    ) -> tuple[Array, ScoreInterval]:
        return between(lambda z: oriented.averaged(a, z, rule), b)

    def _ridge(self, b: Score) -> tuple[Array, Array]:
        """About where the first score lies given `b`, and how widely. Quadrature puts its nodes there."""
        return diagonal_ridge(self, b)

    def _averaged_inverse(self, a: ScoreInterval, p: Score, rule: Rule) -> Array:
        return invert(lambda b: self._averaged(a, b, rule), p.z, p.z)

    def _cdf(self, oriented: Oriented, z1: Array, z2: Array) -> Array:
        return oriented.integrated_cdf(z1, z2)

    def _transposed(self) -> Self:
        return self

    def _search_cost(self) -> Any:
        """Log-likelihood that a fit can gain from noise, beyond the usual allowance for each parameter."""
        return 0.0

    def _shrunk(self, share: np.ndarray) -> Self:
        """A host stack with this `share` of its dependence. Unbounded parameters start at independence."""
        changes = {}
        for name, (domain, bounds, *_) in self._parameters().items():
            if domain.high == np.inf:
                neutral = max(domain.low, 0)
                changes[name] = np.clip(neutral + share * (getattr(self, name) - neutral), *bounds)
        return self._replace(**changes)

    def _tau(self) -> Array:
        raise NotImplementedError

    def _spearman(self) -> Array:
        return measures.spearman(self)

    def _tails(self) -> tuple[Any, Any]:
        return 0.0, 0.0

    def _member(self, index: int) -> Self:
        """One pair of a stack, whose last batch axis runs over its edges."""

        def entry(name: str) -> Array:
            return to_host(getattr(self, name))[(..., index, *[slice(None)] * self._own_axes.get(name, 0))]

        return self._replace(**to_device({name: entry(name) for name in self._children}))

    def _rotated(self, rotation: int) -> Self:
        return self

    @property
    def _rotation(self) -> int:
        return getattr(self, "rotation", 0)

    def log_prob(self, u: ArrayLike, lower: ArrayLike | None = None, *, scale: Scale = "uniform") -> Array:
        """The log-density. With left limits `lower`, the log of the probability over the atoms' widths."""
        if lower is None:
            return self._evaluate("log_prob", u, scale)
        rows = checked_intervals(u, lower, self.names or 2, scale)
        return to_device(self._on_intervals(rows, reverse=_are_points(rows, 1))[0])

    def cdf(self, u: ArrayLike, *, scale: Scale = "uniform") -> Array:
        """P(U1 <= u1, U2 <= u2)."""
        return self._evaluate("cdf", u, scale)

    def hfunc1(self, u: ArrayLike, lower: ArrayLike | None = None, *, scale: Scale = "uniform") -> Array:
        """P(U2 <= u2 | U1 = u1) or, with left limits, P(U2 <= u2 | lower1 < U1 <= u1)."""
        return self._hfunc(u, lower, scale, reverse=False)

    def hfunc2(self, u: ArrayLike, lower: ArrayLike | None = None, *, scale: Scale = "uniform") -> Array:
        """P(U1 <= u1 | U2 = u2) or, with left limits, P(U1 <= u1 | lower2 < U2 <= u2)."""
        return self._hfunc(u, lower, scale, reverse=True)

    def hinv1(self, u: ArrayLike, *, scale: Scale = "uniform") -> Array:
        """From rows `(u1, p)`, the u2 at which `hfunc1` is p."""
        return self._evaluate("inverse", u, scale)

    def hinv2(self, u: ArrayLike, *, scale: Scale = "uniform") -> Array:
        """From rows `(p, u2)`, the u1 at which `hfunc2` is p."""
        return self._evaluate("inverse", u, scale, reverse=True)

    def sample(self, key: Array, n: int, *, scale: Scale = "uniform") -> Array:
        """Draws of shape `(n, *batch_shape, 2)`, differentiable in the parameters."""
        shape = sample_shape(n, self.batch_shape)
        noise = tuple(random_noise(as_key(key), (2, *shape)))
        return to_device(map_rows(Formula(_sample, is_normal(scale)), self._oriented(), noise, shape))

    def transpose(self) -> Self:
        """The copula of (U2, U1)."""
        transposed = to_device(to_host(self)._transposed())._rotated(-self._rotation % 360)
        return transposed._replace(names=self.names and self.names[::-1])

    def tau(self) -> Array:
        """Kendall's tau."""
        return self._measured("_tau", self._sign)

    def spearman(self) -> Array:
        """Spearman's rank correlation."""
        return self._measured("_spearman", self._sign)

    def tail_dependence(self) -> tuple[Array, Array]:
        """The coefficients in the lower-left and the upper-right corner."""
        lower, upper = self._measured("_tails", 1 if self._sign > 0 else 0)
        return (upper, lower) if self._rotation == 180 else (lower, upper)

    @classmethod
    def from_tau(cls, tau: ArrayLike, **others: Any) -> Self:
        """The member with this Kendall's tau. Give the family's other parameters by name.

        A negative value selects rotation 90 where the family needs one, unless `rotation=270` is given.
        """
        return measures.calibrate(cls, "tau", tau, others)

    @classmethod
    def from_spearman(cls, r: ArrayLike, **others: Any) -> Self:
        """The member with this Spearman correlation; otherwise as `from_tau`."""
        return measures.calibrate(cls, "spearman", r, others)

    @property
    def _sign(self) -> int:
        return -1 if self._rotation % 180 else 1

    def _oriented(self, reverse: bool = False) -> Oriented:
        return Oriented(
            self._rotated(0)._replace(names=None), *orientation(np.array(self._rotation), np.array(reverse))
        )

    def _measured(self, method: str, factor: int) -> Any:
        load = math.prod(self.batch_shape) * costs.CALIBRATION / 8
        return to_device(run(Formula(_measure, method), self._rotated(0), float(factor), load=load))

    def _evaluate(self, method: str, u: ArrayLike, scale: Scale, reverse: bool = False) -> Array:
        rows, are_scores = checked_rows(u, self.names or 2, scale)
        self._broadcast_rows(rows.shape[:-1])
        formula = Formula(_evaluate, method, are_scores, is_normal(scale))
        ordered = rows[..., ::-1] if reverse else rows
        return to_device(map_rows(formula, self._oriented(reverse), ordered, rows.shape[:-1]))

    def _hfunc(self, u: ArrayLike, lower: ArrayLike | None, scale: Scale, reverse: bool) -> Array:
        if lower is None:
            return self._evaluate("forward", u, scale, reverse)
        z = self._on_intervals(checked_intervals(u, lower, self.names or 2, scale), reverse)[1].high
        return to_device(z if is_normal(scale) else map_values(normal.cdf, z))

    def _on_intervals(self, rows: ScoreInterval, reverse: bool) -> tuple[Array, ScoreInterval]:
        shape = rows.high.shape[:-1]
        self._broadcast_rows(shape)
        if reverse:
            rows = ScoreInterval(*(ends[..., ::-1] for ends in rows))
        nodes = 1 if _are_points(rows, 0) else full_nodes()
        return map_rows(Formula(_evaluate_intervals, nodes), self._oriented(reverse), rows, shape, 2 * nodes)

    def _describe(self) -> list[str]:
        return super()._describe() + ([f"rotation={self._rotation}"] if self._rotation else [])


def _are_points(rows: ScoreInterval, column: int) -> bool:
    return not is_traced(rows) and not (rows.low[..., column] < rows.high[..., column]).any()


def invert(conditional: Callable[[Score], Conditioned], p: Array, guess: Array) -> Array:
    """The score whose conditional score is p."""

    def residual(z: Array) -> tuple[Array, Array]:
        log_prob, h = conditional(Score.of(z))
        return h - p, xp.exp(log_prob + (h - z) * (h + z) / 2)

    return solve_increasing(residual, guess)


def _evaluate_intervals(nodes: int, oriented: Oriented, rows: ScoreInterval) -> tuple[Array, ScoreInterval]:
    missing = xp.isnan(rows.high).any(axis=-1)
    a, b = (ScoreInterval(*(xp.where(missing, 0, ends[..., side]) for ends in rows)) for side in (0, 1))
    log_prob, given = oriented.between(a, b, Rule(nodes))
    validity = xp.where(missing, np.nan, oriented.validity())
    return log_prob * validity, ScoreInterval(given.low * validity, given.high * validity)


def _evaluate(method: str, are_scores: bool, gives_scores: bool, oriented: Oriented, rows: Array) -> Array:
    scores = [normal.as_scores(column, are_scores) for column in xp.unstack(rows, axis=-1)]
    # Missing values are replaced before any arithmetic, or they would reach the parameters' gradient.
    missing = xp.isnan(scores[0] + scores[1])
    result = getattr(oriented, method)(*(xp.where(missing, 0, z) for z in scores))
    if not gives_scores and method in ("forward", "inverse"):
        result = normal.cdf(result) if method == "forward" else normal.to_unit(result)
    return xp.where(missing, np.nan, result) * oriented.validity()


def _sample(gives_scores: bool, oriented: Oriented, noise: tuple[Array, Array]) -> Array:
    draws = xp.stack([noise[0], oriented.inverse(*noise)], axis=-1)
    return (draws if gives_scores else normal.to_unit(draws)) * oriented.validity()[..., None]


def _measure(method: str, pair: PairCopula, factor: Array) -> Any:
    return jax.tree.map(lambda value: factor * value * pair._validity(), getattr(pair, method)())
