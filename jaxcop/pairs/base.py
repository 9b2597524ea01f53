"""The interface of pair copulas, and what a family must supply."""

import dataclasses
import functools
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxcop.base.inputs import Scale, as_count, as_key, is_normal
from jaxcop.base.model import Model
from jaxcop.base.parameters import Interval, Parameter
from jaxcop.base.runtime import float_type, is_traced
from jaxcop.base.unconstrained import from_free, to_free
from jaxcop.numerics import normal
from jaxcop.numerics.normal import Score
from jaxcop.numerics.roots import solve_increasing
from jaxcop.numerics.sampling import random_scores
from jaxcop.pairs import measures
from jaxcop.pairs.oriented import Oriented, orientation


class PairCopula(Model):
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
    # The fields that are arrays even for one copula, and their numbers of axes.
    _own_axes: ClassVar[dict[str, int]] = {}

    def _conditional(self, a: Score, b: Score) -> tuple[Array, Array]:
        """The log-density, and the normal score of `b` given `a`."""
        raise NotImplementedError

    def _inverse(self, a: Score, p: Score) -> Array:
        """The b whose score given `a` is `p`."""

        def residual(z: Array) -> tuple[Array, Array]:
            log_prob, h = self._conditional(a, Score.of(z))
            return h - p.z, jnp.exp(log_prob + (h - z) * (h + z) / 2)

        shape = jnp.broadcast_shapes(a.z.shape, p.z.shape, self.batch_shape)
        return solve_increasing(residual, jnp.broadcast_to(a.z, shape))

    def _cdf(self, oriented: Oriented, z1: Array, z2: Array) -> Array:
        return oriented.integrated_cdf(z1, z2)

    def _transposed(self) -> Self:
        return self

    def _search_cost(self) -> Any:
        """Log-likelihood that a fit can gain from noise, beyond the usual allowance for each parameter."""
        return 0.0

    def _tau(self) -> Array:
        raise NotImplementedError

    def _spearman(self) -> Array:
        return measures.spearman(self)

    def _tails(self) -> tuple[Any, Any]:
        return 0.0, 0.0

    def __post_init__(self) -> None:
        self.__dict__.update(self._checked(self.__dict__))
        self._check_shapes()

    @classmethod
    def _checked(cls, values: dict[str, Any]) -> dict[str, Array]:
        domains = cls._domains().items()
        return {
            name: domain.check(values[name], f"{cls.__name__}'s {name}", cls._advice(name))
            for name, domain in domains
        }

    @classmethod
    def _domains(cls) -> dict[str, Interval]:
        return {name: spec.domain for name, spec in cls._parameters().items()}

    def _check_shapes(self) -> None:
        shapes = {name: getattr(self, name).shape for name in self._parameters()}
        try:
            np.broadcast_shapes(*shapes.values())
        except ValueError:
            raise ValueError(f"The parameters' shapes must broadcast together, but are {shapes}.") from None

    @classmethod
    def _advice(cls, name: str) -> str:
        """What to add to the error for an invalid parameter."""
        return ""

    @classmethod
    @functools.cache
    def _parameters(cls) -> dict[str, Parameter]:
        fields = dataclasses.fields(cls)
        return {field.name: field.metadata["parameter"] for field in fields if "parameter" in field.metadata}

    @classmethod
    def _example(cls) -> Self:
        """A stack of one member, for its shapes."""
        return cls._unchecked(**dict.fromkeys(cls._parameters(), np.ones(1)))._rotated(0)

    def _valid(self) -> Array:
        """Whether the parameters are valid, over the batch. Traced ones escape the constructor's check."""
        checks = (spec.domain.contains(getattr(self, name)) for name, spec in self._parameters().items())
        return functools.reduce(jnp.logical_and, checks, jnp.array(True))

    def _free(self, grids: bool) -> dict[str, Array]:
        return {name: to_free(spec, getattr(self, name)) for name, spec in self._parameters().items()}

    def _from_free(self, free: dict[str, Array]) -> Self:
        specs = self._parameters()
        return self._replace(
            **{name: from_free(specs[name], getattr(self, name), free[name]) for name in free}
        )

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

    @property
    def family(self) -> str:
        """The family's lower-case name."""
        return type(self).__name__.lower()

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The shape to which the parameters broadcast; `()` for one copula."""
        shapes = {name: np.shape(getattr(self, name)) for name in self._domains()}
        return np.broadcast_shapes(*(s[: len(s) - self._own_axes.get(name, 0)] for name, s in shapes.items()))

    @property
    def num_params(self) -> float:
        return sum(np.size(getattr(self, name)) for name in self._parameters())

    def log_prob(self, u: ArrayLike, *, scale: Scale = "uniform") -> Array:
        """The log-density."""
        return self._evaluate("log_prob", u, scale)

    def cdf(self, u: ArrayLike, *, scale: Scale = "uniform") -> Array:
        """P(U1 <= u1, U2 <= u2)."""
        return self._evaluate("cdf", u, scale)

    def hfunc1(self, u: ArrayLike, *, scale: Scale = "uniform") -> Array:
        """P(U2 <= u2 | U1 = u1)."""
        return self._evaluate("forward", u, scale)

    def hfunc2(self, u: ArrayLike, *, scale: Scale = "uniform") -> Array:
        """P(U1 <= u1 | U2 = u2)."""
        return self._evaluate("forward", u, scale, reverse=True)

    def hinv1(self, u: ArrayLike, *, scale: Scale = "uniform") -> Array:
        """From rows `(u1, p)`, the u2 at which `hfunc1` is p."""
        return self._evaluate("inverse", u, scale)

    def hinv2(self, u: ArrayLike, *, scale: Scale = "uniform") -> Array:
        """From rows `(p, u2)`, the u1 at which `hfunc2` is p."""
        return self._evaluate("inverse", u, scale, reverse=True)

    def sample(self, key: Array, n: int, *, scale: Scale = "uniform") -> Array:
        """Draws of shape `(n, *batch_shape, 2)`, differentiable in the parameters."""
        return _sample(self._oriented(), as_key(key), (as_count(n, "n"), *self.batch_shape), is_normal(scale))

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
        self._broadcast_rows(rows.shape[:-1])
        return _evaluate(method, are_scores, is_normal(scale), self._oriented(reverse), rows, reverse)

    def _describe(self) -> list[str]:
        return self._shown(*self._parameters())

    def _shown(self, *names: str) -> list[str]:
        return [f"{name}={_show(getattr(self, name))}" for name in names]

    def __repr__(self) -> str:
        rotation = [f"rotation={self._rotation}"] if self._rotation else []
        return f"{type(self).__name__}({', '.join(self._describe() + rotation)})"


def _show(value: Any) -> str:
    if is_traced(value) or not hasattr(value, "shape"):
        return repr(value)
    return f"<array of shape {value.shape}>" if value.shape else f"{float(value):.6g}"


def _cast(tree: Any) -> Any:
    """A model may have been built under another precision than it is used in."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, float_type()), tree)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _evaluate(
    method: str, are_scores: bool, gives_scores: bool, oriented: Oriented, rows: Array, reverse: Array
) -> Array:
    first, second = jnp.unstack(rows, axis=-1)
    ordered = (jnp.where(reverse, *both) for both in ((second, first), (first, second)))
    scores = [normal.as_scores(column, are_scores) for column in ordered]
    # Missing values are replaced before any arithmetic, or they would reach the parameters' gradient.
    missing = jnp.isnan(scores[0] + scores[1])
    result = getattr(_cast(oriented), method)(*(jnp.where(missing, 0, z) for z in scores))
    if not gives_scores and method in ("forward", "inverse"):
        result = normal.cdf(result) if method == "forward" else normal.to_unit(result)
    return jnp.where(missing, jnp.nan, result) * oriented.validity()


@functools.partial(jax.jit, static_argnums=(2, 3))
def _sample(oriented: Oriented, key: Array, shape: tuple[int, ...], gives_scores: bool) -> Array:
    first, noise = random_scores(key, (2, *shape))
    draws = jnp.stack([first, _cast(oriented).inverse(first, noise)], axis=-1)
    return (draws if gives_scores else normal.to_unit(draws)) * oriented.validity()[..., None]


@functools.partial(jax.jit, static_argnums=0)
def _measure(method: str, pair: PairCopula) -> Any:
    validity = jnp.where(pair._valid(), 1.0, jnp.nan).astype(float_type())
    return jax.tree.map(lambda value: value * validity, getattr(_cast(pair), method)())
