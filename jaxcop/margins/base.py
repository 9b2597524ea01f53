"""The interface of margins, and what a family must supply."""

import math
import typing
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxcop.base.family import Family
from jaxcop.base.inputs import Scale, as_key, as_numbers, is_normal
from jaxcop.base.parameters import LINEAR, Interval, above, parameter
from jaxcop.base.runtime import cast, float_type, in_chunks, is_eager, narrowed
from jaxcop.numerics import normal
from jaxcop.numerics.sampling import draw_scores

F = typing.TypeVar("F", bound=Callable[..., Any])

POSITIVE = Interval(0)
UNIT = Interval(0, 1)


def compiled(method: F) -> F:
    """`jax.jit` on a method that subclasses may replace with a plain one."""
    return typing.cast(F, jax.jit(method))


def location() -> Any:
    """Declare a parameter that may be any number. Optimisers see it in units of the margin's `_unit`."""
    return parameter(Interval(), (-math.inf, math.inf), LINEAR)


def positive(low: float = 1e-35, high: float = 1e35) -> Any:
    """Declare a positive parameter, which fits keep between `low` and `high`."""
    return parameter(POSITIVE, (low, high), above(0))


class Sample(NamedTuple):
    """Columns to fit to, on the host: sorted values of shape `(columns, m)`, and their shares of the rows."""

    x: np.ndarray
    share: np.ndarray

    def mean(self, values: np.ndarray | None = None) -> np.ndarray:
        return np.einsum("cm,cm->c", self.share, self.x if values is None else values)

    def deviation(self) -> np.ndarray:
        return np.sqrt(self.mean((self.x - self.mean()[:, None]) ** 2))

    def quantile(self, p: float) -> np.ndarray:
        place = np.sum(self.share.cumsum(axis=1) < p - 1e-12, axis=1, keepdims=True)
        return np.take_along_axis(self.x, place, axis=1)[:, 0]

    def of(self, values: np.ndarray) -> "Sample":
        return Sample(values, self.share)


class Reading(NamedTuple):
    """What a joint model needs of a value: its log-density, and the scores of F(x-) and F(x)."""

    log_prob: Any
    lower: Any
    upper: Any


class Margin(Family):
    """The distribution of one variable. Values broadcast against the parameters' `batch_shape`.

    A continuous family declares its parameters and its `_support`, and defines `_log_prob`, `_score` and
    `_quantile` there. To be fitted it also needs `_guess`.
    """

    _support: ClassVar[Interval] = Interval()
    # Whether `_guess` is already the maximum-likelihood estimate.
    _solved: ClassVar[bool] = False

    def _log_prob(self, x: Array) -> Array:
        raise NotImplementedError

    def _score(self, x: Array) -> Array:
        """The normal score of the cdf."""
        raise NotImplementedError

    def _quantile(self, z: Array) -> Array:
        raise NotImplementedError

    @classmethod
    def _guess(cls, sample: Sample) -> tuple[Any, ...]:
        """Where to start a fit: the parameters in their order, each with a value for every column."""
        raise NotImplementedError

    @property
    def discrete(self) -> bool:
        """Whether some values have a probability of their own."""
        return self._lattice

    @property
    def _lattice(self) -> bool:
        """Whether all do."""
        return False

    def _inside(self, x: Array) -> tuple[Array, Array]:
        """Where x is in the support; and x, with a value inside in place of the others."""
        inside, low = self._support.contains(x), self._support.low
        return inside, jnp.where(inside, x, low + 0.5 if math.isfinite(low) else 0)

    def _spoiled(self, result: Array, given: Array) -> Array:
        return jnp.where(jnp.isnan(given), jnp.nan, result) * self._validity()

    # The next four take any values. A margin that is built on another replaces them, and calls the other's,
    # so that outside `jit` each family is compiled once, however it is wrapped.

    @compiled
    def _density(self, x: Array) -> Array:
        self = cast(self)
        inside, safe = self._inside(x)
        return self._spoiled(jnp.where(inside, self._log_prob(safe), -jnp.inf), x)

    @compiled
    def _scores(self, x: Array) -> tuple[Array, Array]:
        self = cast(self)
        inside, safe = self._inside(x)
        z = jnp.where(inside, normal.saturate(self._score(safe)), jnp.sign(x - safe) * normal.far())
        z = self._spoiled(z, x)
        return z, z

    @compiled
    def _values(self, z: Array) -> Array:
        self = cast(self)
        x, most = self._quantile(jnp.where(jnp.isnan(z), 0, z)), np.finfo(z.dtype).max
        # Rounding must not carry a draw onto an open end of the support.
        ends = self._support.narrow(np.array([max(self._support.low, -most), min(self._support.high, most)]))
        return self._spoiled(jnp.clip(x, *ends), z)

    def _read(self, x: Array) -> Reading:
        return Reading(self._density(x), *self._scores(x))

    def _narrow(self, x: Any) -> Any:
        """Users' values as the private methods take them."""
        return narrowed(x)

    def _encode(self, data: Any) -> Any:
        return self._narrow(as_numbers(data, "x"))

    def _widen(self, x: Any) -> Any:
        """The reverse of `_narrow`."""
        return x

    def _unit(self) -> Any:
        """A typical distance between values of a `location`."""
        return getattr(self, "scale", 1)

    def _units(self) -> dict[str, Any]:
        """Of the free coordinates, so that they are all about equally curved."""
        unit = lax.stop_gradient(self._unit())
        return {name: unit if spec.warp is LINEAR else 1 for name, spec in self._parameters().items()}

    def _free(self, grids: bool) -> dict[str, Any]:
        specs, units = self._parameters(), self._units()
        return {name: spec.warp.forward(getattr(self, name)) / units[name] for name, spec in specs.items()}

    def _from_free(self, free: dict[str, Any]) -> Self:
        specs, units = self._parameters(), self._units()
        return self._replace(**{name: specs[name].warp.back(free[name] * units[name]) for name in free})

    def _loosened(self) -> Self:
        return self

    def _apply(self, function: Callable[[Any], Any], values: Any) -> Any:
        """An elementwise function. Outside a transformation it runs in pieces, and the result is NumPy's."""
        self._broadcast_rows(values.shape)
        if not is_eager() or self.batch_shape:
            return function(jnp.asarray(values))
        flat = in_chunks(function, np.asarray(values).ravel())
        return jax.tree.map(lambda leaf: leaf.reshape(values.shape), flat)

    def _on(self, function: Callable[[Any], Any], x: ArrayLike) -> Array:
        return jnp.asarray(self._apply(function, self._encode(x)))

    def log_prob(self, x: ArrayLike) -> Array:
        """The log-density, or the log-probability of a value that has one. NaN stays NaN."""
        return self._on(self._density, x)

    def cdf(self, x: ArrayLike, *, scale: Scale = "uniform") -> Array:
        """P(X <= x) or, with `scale="normal"`, its normal score, which holds both tails."""
        finish = _unsaturated if is_normal(scale) else normal.cdf
        return self._on(lambda x: finish(self._scores(x)[1]), x)

    def left_limit(self, x: ArrayLike, *, scale: Scale = "uniform") -> Array:
        """P(X < x): what copulas take as `lower`."""
        finish = _unsaturated if is_normal(scale) else normal.cdf
        return self._on(lambda x: finish(self._scores(x)[0]), x)

    def sf(self, x: ArrayLike) -> Array:
        """P(X > x), accurate where it is small."""
        return self._on(lambda x: normal.cdf(-self._scores(x)[1]), x)

    def icdf(self, p: ArrayLike, *, scale: Scale = "uniform") -> Any:
        """The least x at which `cdf(x, scale=scale)` reaches p."""
        p = as_numbers(p, "p")
        if not is_normal(scale) and isinstance(p, np.ndarray):
            Interval(0, 1, "[]").check(p[~np.isnan(p)], "p")
        rows, are_scores = normal.checked_rows(np.reshape(p, (*np.shape(p), 1)), 1, scale)
        convert = _scores_of[are_scores, self.discrete and not is_normal(scale)]
        return self._widen(jnp.asarray(self._apply(lambda p: self._values(convert(p)), rows[..., 0])))

    def sample(self, key: Array, n: int) -> Any:
        """Draws of shape `(n, *batch_shape)`, differentiable in the parameters where they are continuous."""
        z = draw_scores(as_key(key), self._draws(n), "random")
        return self._widen(jnp.asarray(self._apply(self._values, z)))


@jax.jit
def _unsaturated(z: Array) -> Array:
    return jnp.where(jnp.abs(z) >= normal.far(), jnp.sign(lax.stop_gradient(z)) * jnp.inf, z)


def _converter(are_scores: bool, lowered: bool) -> Callable[[Array], Array]:
    """A rounding error in cdf(k) must not make `icdf` give the next value, so p is `lowered` a little."""

    def convert(p: Array) -> Array:
        z = normal.as_scores(p, are_scores)
        slack = 1 + jnp.abs(z) + jnp.exp(jnp.clip(z, 0, 9) ** 2 / 2) / 8
        return z - jnp.minimum(float(np.finfo(float_type()).eps) ** 0.8 * slack, 0.1) if lowered else z

    return jax.jit(convert)


_scores_of = {(a, b): _converter(a, b) for a in (False, True) for b in (False, True)}
