"""The interface of pair copulas, and what a family must supply."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxcop.base.family import Family
from jaxcop.base.inputs import Scale, as_key, is_normal
from jaxcop.base.runtime import cast, in_chunks, is_eager, is_traced
from jaxcop.numerics import normal
from jaxcop.numerics.normal import Score, Span
from jaxcop.numerics.roots import solve_increasing
from jaxcop.numerics.sampling import random_scores
from jaxcop.pairs import measures, spans
from jaxcop.pairs.oriented import Oriented, orientation


class PairCopula(Family):
    """A copula of two variables.

    Methods take `u` of shape `(..., 2)`, whose rows broadcast against the parameters' `batch_shape`.
    With `scale="normal"` they take normal scores, and h-functions, inverses and samples give them too.

    A family declares its parameters and defines `_conditional`; the other private methods have defaults
    that it may replace with closed forms. All of them describe the unrotated family.
    """

    dim: ClassVar[int] = 2
    # The parameter that `from_tau` and `from_spearman` solve for.
    _strength: ClassVar[str | None] = None
    # The rotations that a fit tries.
    _rotations: ClassVar[tuple[int, ...]] = (0,)

    def _conditional(self, a: Score, b: Score) -> tuple[Array, Array]:
        """The log-density, and the normal score of `b` given `a`."""
        raise NotImplementedError

    def _inverse(self, a: Score, p: Score) -> Array:
        """The b whose score given `a` is `p`."""
        shape = jnp.broadcast_shapes(a.z.shape, p.z.shape, self.batch_shape)
        return invert(lambda b: self._conditional(a, b), p.z, jnp.broadcast_to(a.z, shape))

    def _averaged(self, a: Span, b: Score, nodes: Any) -> tuple[Array, Array]:
        """`_conditional`, given that the first score is in a span."""
        return spans.averaged(self, a, b, nodes)

    def _ridge(self, b: Score) -> tuple[Array, Array]:
        """About where the first score lies given `b`, and how widely. Quadrature puts its nodes there."""
        return spans.diagonal_ridge(self, b)

    def _averaged_inverse(self, a: Span, p: Score, nodes: int) -> Array:
        return invert(lambda b: self._averaged(a, b, nodes), p.z, p.z)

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

    @classmethod
    def _example(cls) -> Self:
        """A stack of one member, for its shapes."""
        return cls._unchecked(**dict.fromkeys(cls._parameters(), np.ones(1)))._rotated(0)

    def _member(self, index: int) -> Self:
        """One pair of a stack, whose last batch axis runs over its edges."""
        leaves = {name: getattr(self, name) for name in self._children}
        at = {name: (..., index, *[slice(None)] * self._own_axes.get(name, 0)) for name in leaves}
        if is_traced(leaves):
            return self._replace(**{name: leaf[at[name]] for name, leaf in leaves.items()})
        return self._replace(**{n: jax.device_put(np.asarray(leaf)[at[n]]) for n, leaf in leaves.items()})

    def _rotated(self, rotation: int) -> Self:
        return self

    @property
    def _rotation(self) -> int:
        return getattr(self, "rotation", 0)

    def log_prob(self, u: ArrayLike, lower: ArrayLike | None = None, *, scale: Scale = "uniform") -> Array:
        """The log-density. With left limits `lower`, the log of the probability over the atoms' widths."""
        if lower is None:
            return self._evaluate("log_prob", u, scale)
        rows = normal.checked_spans(u, lower, 2, scale)
        return self._on_spans(rows, reverse=_are_points(rows, 1))[0]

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
        return _sample(self._oriented(), as_key(key), self._draws(n), is_normal(scale))

    def transpose(self) -> Self:
        """The copula of (U2, U1)."""
        return self._transposed()._rotated(-self._rotation % 360)

    def tau(self) -> Array:
        """Kendall's tau."""
        return self._sign * _measure("_tau", self._rotated(0))

    def spearman(self) -> Array:
        """Spearman's rank correlation."""
        return self._sign * _measure("_spearman", self._rotated(0))

    def tail_dependence(self) -> tuple[Array, Array]:
        """The coefficients in the lower-left and the upper-right corner."""
        lower, upper = _measure("_tails", self._rotated(0))
        return {0: (lower, upper), 180: (upper, lower)}.get(self._rotation, (0 * lower, 0 * upper))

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
        return Oriented(self._rotated(0), *orientation(np.array(self._rotation), np.array(reverse)))

    def _evaluate(self, method: str, u: ArrayLike, scale: Scale, reverse: bool = False) -> Array:
        rows, are_scores = normal.checked_rows(u, 2, scale)
        shape = self._broadcast_rows(rows.shape[:-1])
        function = functools.partial(
            _evaluate, method, are_scores, is_normal(scale), self._oriented(reverse), reverse
        )
        if not is_eager() or self.batch_shape:
            return function(rows)
        return jax.device_put(in_chunks(function, rows.reshape(-1, 2)).reshape(shape))

    def _hfunc(self, u: ArrayLike, lower: ArrayLike | None, scale: Scale, reverse: bool) -> Array:
        if lower is None:
            return self._evaluate("forward", u, scale, reverse)
        z = self._on_spans(normal.checked_spans(u, lower, 2, scale), reverse)[1].high
        return z if is_normal(scale) else normal.cdf(z)

    def _on_spans(self, rows: Span, reverse: bool) -> tuple[Array, Span]:
        self._broadcast_rows(rows.high.shape[:-1])
        rows = Span(*(ends[..., ::-1] for ends in rows)) if reverse else rows
        return _evaluate_spans(
            1 if _are_points(rows, 0) else spans.full_nodes(), self._oriented(reverse), rows
        )

    def _describe(self) -> list[str]:
        return super()._describe() + ([f"rotation={self._rotation}"] if self._rotation else [])


def _are_points(rows: Span, column: int) -> bool:
    return not is_traced(rows) and not (rows.low[..., column] < rows.high[..., column]).any()


def invert(conditional: Callable[[Score], tuple[Array, Array]], p: Array, guess: Array) -> Array:
    """The score whose conditional score is p."""

    def residual(z: Array) -> tuple[Array, Array]:
        log_prob, h = conditional(Score.of(z))
        return h - p, jnp.exp(log_prob + (h - z) * (h + z) / 2)

    return solve_increasing(residual, guess)


@functools.partial(jax.jit, static_argnums=0)
def _evaluate_spans(nodes: int, oriented: Oriented, rows: Span) -> tuple[Array, Span]:
    missing = jnp.isnan(rows.high).any(axis=-1)
    a, b = (Span(*(jnp.where(missing, 0, ends[..., side]) for ends in rows)) for side in (0, 1))
    log_prob, given = cast(oriented).between(a, b, nodes)
    spoiled = jnp.where(missing, jnp.nan, oriented.validity())
    return log_prob * spoiled, Span(given.low * spoiled, given.high * spoiled)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _evaluate(
    method: str, are_scores: bool, gives_scores: bool, oriented: Oriented, reverse: Any, rows: Array
) -> Array:
    first, second = jnp.unstack(rows, axis=-1)
    ordered = (jnp.where(reverse, *both) for both in ((second, first), (first, second)))
    scores = [normal.as_scores(column, are_scores) for column in ordered]
    # Missing values are replaced before any arithmetic, or they would reach the parameters' gradient.
    missing = jnp.isnan(scores[0] + scores[1])
    result = getattr(cast(oriented), method)(*(jnp.where(missing, 0, z) for z in scores))
    if not gives_scores and method in ("forward", "inverse"):
        result = normal.cdf(result) if method == "forward" else normal.to_unit(result)
    return jnp.where(missing, jnp.nan, result) * oriented.validity()


@functools.partial(jax.jit, static_argnums=(2, 3))
def _sample(oriented: Oriented, key: Array, shape: tuple[int, ...], gives_scores: bool) -> Array:
    first, noise = random_scores(key, (2, *shape))
    draws = jnp.stack([first, cast(oriented).inverse(first, noise)], axis=-1)
    return (draws if gives_scores else normal.to_unit(draws)) * oriented.validity()[..., None]


@functools.partial(jax.jit, static_argnums=0)
def _measure(method: str, pair: PairCopula) -> Any:
    return jax.tree.map(lambda value: value * pair._validity(), getattr(cast(pair), method)())
