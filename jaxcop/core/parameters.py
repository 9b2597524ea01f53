"""Parameter declarations: what is valid, and where fits search."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxcop.core import xp
from jaxcop.core.arrays import is_traced, to_device
from jaxcop.core.inputs import as_numbers
from jaxcop.core.precision import float_type


@dataclasses.dataclass(frozen=True)
class Interval:
    """The finite numbers between `low` and `high`. `ends` says which belong: "[]", "(]", "[)" or "()"."""

    low: float = -math.inf
    high: float = math.inf
    ends: str = "()"

    def contains(self, value: Any) -> Any:
        above = value >= self.low if self.ends[0] == "[" else value > self.low
        below = value <= self.high if self.ends[1] == "]" else value < self.high
        return above & below

    def check(self, value: Any, name: str, advice: str = "") -> Array:
        """`value` as a JAX array. Raises if it is concrete and outside."""
        value = as_numbers(value, name)
        if is_traced(value):
            return value.astype(float_type())
        inside = self.contains(value)
        if not inside.all():
            where = f" at index {np.argwhere(~inside)[0].tolist()}" if value.ndim else ""
            raise ValueError(f"{name} must lie in {self}, but is {value[~inside][0]:g}{where}.{advice}")
        rounded: Any = self.to_working_dtype(value)
        return to_device(rounded)

    def to_working_dtype(self, value: np.ndarray) -> np.ndarray:
        """Round to the working precision without landing on an open end."""
        info = np.finfo(float_type())
        low = self.low if self.ends[0] == "[" else self.low + info.tiny
        rounded = np.clip(value, max(low, float(info.min)), float(info.max)).astype(info.dtype)
        if self.contains(rounded).all():
            return rounded
        inward = np.nextafter(rounded, np.where(rounded > self.low, -info.max, info.max))
        return np.where(self.contains(rounded), rounded, inward)

    def __str__(self) -> str:
        return f"{self.ends[0]}{self.low:g}, {self.high:g}{self.ends[1]}"


def at_least(low: float) -> Interval:
    return Interval(low, ends="[)")


class Link(NamedTuple):
    """A map to coordinates in which the likelihood is about equally curved everywhere, and back."""

    forward: Callable[[Any], Array]
    back: Callable[[Any], Array]


FISHER = Link(xp.arctanh, xp.tanh)
LINEAR = Link(lambda x: x, lambda t: t)
LOGIT = Link(lambda p: xp.log(p) - xp.log1p(-p), xp.sigmoid)


def above(low: float) -> Link:
    """The logarithm of the distance from `low`, which itself maps to a finite number."""
    return Link(lambda x: xp.log(xp.maximum(x - low, np.finfo(x.dtype).tiny)), lambda t: low + xp.exp(t))


def around(anchor: float, scale: float) -> Link:
    """Linear within `scale` of `anchor`, and logarithmic beyond."""
    return Link(lambda x: xp.arcsinh((x - anchor) / scale), lambda t: anchor + scale * xp.sinh(t))


class Parameter(NamedTuple):
    """A parameter is valid in `domain`. Fits keep to `bounds`, and screen `steps` values even on `link`."""

    domain: Interval
    bounds: tuple[float, float]
    link: Link
    steps: int


def parameter(domain: Interval, bounds: tuple[float, float], link: Link, steps: int = 0) -> Any:
    """Declare a field as a parameter of a family.

    Args:
        domain: The valid values.
        bounds: The least and the greatest value that a fit may give.
        link: The coordinate in which a fit searches.
        steps: For a pair copula, how many values a fit screens.
    """
    return dataclasses.field(metadata={"parameter": Parameter(domain, bounds, link, steps)})
