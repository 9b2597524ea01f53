"""The interface of margins, and what a family must supply."""

import math
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxcop.core import xp
from jaxcop.core.arrays import to_device
from jaxcop.core.family import Family
from jaxcop.core.inputs import Scale, as_key, as_numbers, is_normal
from jaxcop.core.parameters import LINEAR, Interval, above, parameter
from jaxcop.core.precision import float_type, to_working_dtype
from jaxcop.core.primitives import fusion_barrier, stop_gradient
from jaxcop.execution.executor import Formula
from jaxcop.execution.maps import map_rows, run
from jaxcop.execution.memory import sample_shape
from jaxcop.execution.noise import random_noise
from jaxcop.margins.moments import Moments, integrated_moments
from jaxcop.numerics import normal
from jaxcop.numerics.scale import checked_rows

POSITIVE = Interval(0)
UNIT = Interval(0, 1)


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

    def _moments(self) -> Moments:
        """A family that has closed forms replaces this quadrature."""
        return integrated_moments(self._values, self._validity())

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
        return inside, xp.where(inside, x, low + 0.5 if math.isfinite(low) else 0)

    def _nan_if_invalid(self, result: Array, given: Array) -> Array:
        return xp.where(xp.isnan(given), np.nan, result) * self._validity()

    # The next four take any values. A margin that is built on another replaces them, and calls the other's.

    def _density(self, x: Array) -> Array:
        inside, safe = self._inside(x)
        return self._nan_if_invalid(xp.where(inside, self._log_prob(safe), -np.inf), x)

    def _scores(self, x: Array) -> tuple[Array, Array]:
        inside, safe = self._inside(x)
        z = xp.where(inside, normal.saturate(self._score(safe)), xp.sign(x - safe) * normal.max_score())
        z = fusion_barrier(self._nan_if_invalid(z, x))
        return z, z

    def _values(self, z: Array) -> Array:
        x = self._quantile(xp.where(xp.isnan(z), 0, z))
        # Rounding must not carry a draw onto an open end of the support.
        ends = self._support.to_working_dtype(np.array([self._support.low, self._support.high]))
        return self._nan_if_invalid(xp.clip(x, *ends), z)

    def _read(self, x: Array) -> Reading:
        return Reading(self._density(x), *self._scores(x))

    def _to_working(self, x: Any) -> Any:
        """Users' values as the private methods take them."""
        return to_working_dtype(x)

    def _encode(self, data: Any) -> Any:
        return self._to_working(as_numbers(data, "x"))

    def _to_users(self, x: Any) -> Any:
        """The reverse of `_to_working`."""
        return x

    def _unit(self) -> Any:
        """A typical distance between values of a `location`."""
        return getattr(self, "scale", 1)

    def _units(self) -> dict[str, Any]:
        unit = stop_gradient(self._unit())
        return {name: unit if spec.link is LINEAR else 1 for name, spec in self._parameters().items()}

    def _free(self, grids: bool) -> dict[str, Any]:
        return self._linked()

    def _from_free(self, free: dict[str, Any]) -> Self:
        return self._from_linked(free)

    def _off_bounds(self) -> Self:
        return self

    def _apply(self, formula: Formula, values: Any) -> Any:
        """`formula(self, values)`, elementwise, on values in the working precision."""
        self._broadcast_rows(values.shape)
        return map_rows(formula, self, values, values.shape)

    def _on(self, formula: Formula, x: ArrayLike) -> Array:
        return to_device(self._apply(formula, self._encode(x)))

    def log_prob(self, x: ArrayLike) -> Array:
        """The log-density, or the log-probability of a value that has one. NaN stays NaN."""
        return self._on(DENSITY, x)

    def cdf(self, x: ArrayLike, *, scale: Scale = "uniform") -> Array:
        """P(X <= x) or, with `scale="normal"`, its normal score, which holds both tails."""
        return self._on(Formula(_cdf, 1, is_normal(scale)), x)

    def left_limit(self, x: ArrayLike, *, scale: Scale = "uniform") -> Array:
        """P(X < x): what copulas take as `lower`."""
        return self._on(Formula(_cdf, 0, is_normal(scale)), x)

    def sf(self, x: ArrayLike) -> Array:
        """P(X > x), accurate where it is small."""
        return self._on(Formula(_survival), x)

    def icdf(self, p: ArrayLike, *, scale: Scale = "uniform") -> Any:
        """The least x at which `cdf(x, scale=scale)` reaches p."""
        return self._quantiles(p, scale, 1)

    def isf(self, p: ArrayLike) -> Any:
        """The least x at which `sf(x)` has fallen to p, accurate where p is small."""
        return self._quantiles(p, "uniform", -1)

    def _quantiles(self, p: ArrayLike, scale: Scale, sign: int) -> Any:
        p = as_numbers(p, "p")
        if not is_normal(scale) and isinstance(p, np.ndarray):
            Interval(0, 1, "[]").check(p[~np.isnan(p)], "p")
        rows, are_scores = checked_rows(np.reshape(p, (*np.shape(p), 1)), 1, scale)
        values = self._apply(Formula(_quantiles, are_scores, is_normal(scale), sign), rows[..., 0])
        return self._to_users(to_device(values))

    def mean(self) -> Any:
        """E[X], of shape `batch_shape`. It is infinite where it does not exist."""
        return self._to_users(to_device(run(MOMENTS, self).mean))

    def var(self) -> Any:
        """The variance, of shape `batch_shape`. It is infinite where it does not exist."""
        return to_device(run(MOMENTS, self).variance)

    def sample(self, key: Array, n: int) -> Any:
        """Draws of shape `(n, *batch_shape)`, differentiable in the parameters where they are continuous."""
        z = random_noise(as_key(key), sample_shape(n, self.batch_shape))
        return self._to_users(to_device(self._apply(VALUES, z)))


def _call(method: str, margin: Margin, values: Array) -> Any:
    return getattr(margin, method)(values)


def _valid_moments(margin: Margin) -> Moments:
    validity = margin._validity()
    return Moments(*(validity * moment for moment in margin._moments()))


MOMENTS = Formula(_valid_moments)
DENSITY = Formula(_call, "_density")
SCORES = Formula(_call, "_scores")
VALUES = Formula(_call, "_values")
READING = Formula(_call, "_read")


def _cdf(side: int, gives_scores: bool, margin: Margin, x: Array) -> Array:
    z = margin._scores(x)[side]
    if not gives_scores:
        return normal.cdf(z)
    return xp.where(xp.abs(z) >= normal.max_score(), xp.sign(stop_gradient(z)) * np.inf, z)


def _survival(margin: Margin, x: Array) -> Array:
    return normal.cdf(-margin._scores(x)[1])


def _quantiles(are_scores: bool, on_normal_scale: bool, sign: int, margin: Margin, p: Array) -> Array:
    """With a `sign` of -1, p is the probability above."""
    z = sign * normal.as_scores(p, are_scores)
    if not margin.discrete:
        return margin._values(z)
    # A rounding error in cdf(k) must not give the next value, so p is lowered a little.
    eps = float(np.finfo(float_type()).eps)
    if on_normal_scale:
        return margin._values(z - 4 * eps * (1 + xp.abs(z)))
    slack = 1 + xp.abs(z) + xp.exp(xp.clip(sign * z, 0, 9) ** 2 / 2) / 8
    return margin._values(z - xp.minimum(eps**0.8 * slack, 0.1))
