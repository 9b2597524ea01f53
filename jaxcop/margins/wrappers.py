"""Margins that are built on another: rounded, guarded against -inf, or moved by a large offset."""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from jax import Array

from jaxcop.core import xp
from jaxcop.core.arrays import is_traced, to_device
from jaxcop.core.module import Leaf, static
from jaxcop.core.parameters import Interval
from jaxcop.core.precision import float_type
from jaxcop.margins.base import MOMENTS, POSITIVE, Margin, Reading
from jaxcop.margins.moments import Moments, rounded_moments
from jaxcop.numerics import normal, student

# The least probability that a guard spreads around.
LEAST_STRAY = 1e-12
# The score that a copula sees for a value which its margin all but rules out.
STRAY_SCORE = 4.5


class Wrapper(Margin):
    """It has the `family` and the parameters of its `base`, and behaves like it unless it says otherwise."""

    base: Margin

    def __post_init__(self) -> None:
        if not isinstance(self.base, Margin):
            raise TypeError(f"{type(self).__name__}'s base must be a margin, but is {self.base!r}.")
        if isinstance(self.base, Shifted):
            raise ValueError(f"Shifted must be outermost: write Shifted({type(self).__name__}(...), offset).")
        super().__post_init__()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or "base" not in self.__dict__:
            raise AttributeError(name)
        return getattr(self.base, name)

    @property
    def family(self) -> str:
        return self.base.family

    @property
    def discrete(self) -> bool:
        return self._lattice or self.base.discrete

    @property
    def _lattice(self) -> bool:
        return self.base._lattice

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(super().batch_shape, self.base.batch_shape)

    @property
    def num_params(self) -> float:
        return self.base.num_params

    def _density(self, x: Array) -> Array:
        return self.base._density(x)

    def _scores(self, x: Array) -> tuple[Array, Array]:
        return self.base._scores(x)

    def _values(self, z: Array) -> Array:
        return self.base._values(z)

    def _moments(self) -> Moments:
        return MOMENTS(self.base)

    def _free(self, grids: bool) -> dict[str, Any]:
        return {"base": self.base._free(grids)}

    def _from_free(self, free: dict[str, Any]) -> Self:
        return self._replace(base=self.base._from_free(free["base"]))

    def _describe(self) -> list[str]:
        return [repr(self.base)]


class Rounded(Wrapper):
    """A continuous margin, rounded to whole numbers. Values are read as the nearest whole number."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.base.discrete:
            raise ValueError(f"Rounded needs a continuous margin, but {self.base!r} has atoms.")

    @property
    def _lattice(self) -> bool:
        return True

    def _density(self, x: Array) -> Array:
        return self._read(x).log_prob

    def _read(self, x: Array) -> Reading:
        k = _nearest(x)
        lower, upper = (self.base._scores(k + side)[1] for side in (-0.5, 0.5))
        return Reading(_cell(lower, upper, self.base._density(k)), lower, upper)

    def _scores(self, x: Array) -> tuple[Array, Array]:
        lower, upper = (self.base._scores(end)[1] for end in (xp.ceil(x) - 0.5, xp.floor(x) + 0.5))
        return lower, upper

    def _values(self, z: Array) -> Array:
        return _nearest(self.base._values(z))

    def _moments(self) -> Moments:
        median = self.base._values(xp.zeros_like(self.base._validity()))
        return rounded_moments(super()._moments(), lambda x: self.base._scores(x)[1], median)


def _nearest(x: Array) -> Array:
    return xp.floor(x + 0.5)


def _cell(lower: Array, upper: Array, log_density: Array) -> Array:
    """Where the difference of the cdf would cancel, the density in the middle is as good."""
    narrow = upper - lower < np.finfo(lower.dtype).eps ** (1 / 3)
    ends = (xp.where(narrow | xp.isnan(z), end, z) for end, z in enumerate((lower, upper)))
    return xp.where(narrow, log_density, normal.log_mass(normal.ScoreInterval(*ends))) + 0 * lower


class Guarded(Wrapper):
    """A margin whose log-density is never below that of `stray` times a Cauchy(`centre`, `spread`).

    A new value past a bound, or between the levels, is then very unlikely but not impossible. The cdf, the
    quantiles and the samples are those of the base.
    """

    centre: Leaf
    spread: Leaf
    stray: Leaf = LEAST_STRAY

    @classmethod
    def _domains(cls) -> dict[str, Interval]:
        return {"centre": Interval(), "spread": POSITIVE, "stray": Interval(0, 1)}

    def _log_cauchy(self, x: Array) -> Array:
        most = np.finfo(x.dtype).max
        t = xp.clip((xp.where(xp.isnan(x), 0, x) - self.centre) / self.spread, -most, most)
        return -math.log(math.pi) - xp.log(self.spread) - student.root_of(t, xp.ones_like(t, shape=())) ** 2

    def _density(self, x: Array) -> Array:
        return xp.maximum(self.base._density(x), xp.log(self.stray) + self._log_cauchy(x))

    def _read(self, x: Array) -> Reading:
        log_prob, lower, upper = self.base._read(x)
        log_cauchy = self._log_cauchy(x)
        is_ruled_out = log_prob < math.log(LEAST_STRAY) + log_cauchy
        point = xp.clip(upper, -STRAY_SCORE, STRAY_SCORE)
        return Reading(
            xp.maximum(log_prob, xp.log(self.stray) + log_cauchy),
            xp.where(is_ruled_out, point, lower),
            xp.where(is_ruled_out, point, upper),
        )


class Placement(NamedTuple):
    """A user's value is `offset` + `unit` x, where x is a margin's own."""

    offset: Any = 0.0
    unit: Any = 1.0

    def to_users(self, x: Any) -> Any:
        return self.offset + self.unit * x

    def to_own(self, x: Any) -> Any:
        return (x - self.offset) / self.unit


def placement_of(margin: Margin) -> Placement:
    return Placement(margin.offset, margin.unit) if isinstance(margin, Shifted) else Placement()


def in_users_unit(reading: Reading, log_unit: Any) -> Reading:
    """A density depends on the unit, and an atom's probability does not."""
    return reading._replace(log_prob=reading.log_prob - xp.where(reading.lower < reading.upper, 0, log_unit))


class Shifted(Wrapper):
    """`offset` plus `unit` times a margin. Both are taken off and put back on the host, in float64, so values
    such as 1.7e9 ± 3, or 2e30, keep their digits under float32. Draws and quantiles are then NumPy arrays.

    Traced values are refused if the working precision cannot tell them apart to `resolution`.
    """

    offset: float = static()
    resolution: float = static(default=0.0)
    unit: float = static(default=1.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._assign(offset=float(self.offset), resolution=float(self.resolution), unit=float(self.unit))
        if not math.isfinite(self.offset + self.resolution):
            raise ValueError(f"Shifted's offset must be finite, but is {self.offset}.")
        if not 0 < self.unit < math.inf:
            raise ValueError(f"Shifted's unit must be positive and finite, but is {self.unit}.")

    def _check_traceable(self, what: str = "This margin") -> None:
        is_too_fine = np.finfo(float_type()).eps * abs(self.offset) > self.resolution
        if (is_too_fine or self.unit != 1) and float_type() != np.float64:
            raise TypeError(
                f"{what} has values near {self.offset or self.unit:.6g} whose differences float32 cannot "
                "hold, so they cannot pass through jit, vmap or grad. Call the method outside, subtract the "
                "offset or rescale before fitting, or set jax_enable_x64."
            )

    def _to_working(self, x: Any) -> Any:
        if is_traced(x):
            self._check_traceable()
        return super()._to_working(placement_of(self).to_own(x if is_traced(x) else np.asarray(x, float)))

    def _to_users(self, x: Any) -> Any:
        return self._placed(x, placement_of(self))

    def _placed(self, x: Any, placement: Placement) -> Any:
        if is_traced(x):
            self._check_traceable()
            return placement.to_users(x)
        wide = placement.to_users(np.asarray(x, float))
        return to_device(wide) if x.dtype == np.float64 else wide

    def var(self) -> Any:
        return self._placed(super().var(), Placement(0.0, self.unit * self.unit))

    def _density(self, x: Array) -> Array:
        return self.base._density(x) if self.unit == 1 else self._read(x).log_prob

    def _read(self, x: Array) -> Reading:
        return in_users_unit(self.base._read(x), math.log(self.unit))

    def _describe(self) -> list[str]:
        return [repr(self.base), f"offset={self.offset!r}", *[f"unit={self.unit!r}"] * (self.unit != 1)]
