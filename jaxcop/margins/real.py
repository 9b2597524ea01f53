"""Families with a location and a scale."""

import math
from typing import Any

import numpy as np
from jax import Array

from jaxcop.core import xp
from jaxcop.core.inputs import violated
from jaxcop.core.module import Leaf
from jaxcop.core.parameters import above, at_least, parameter
from jaxcop.margins.base import Margin, Sample, location, positive
from jaxcop.margins.moments import Moments, integrated_moments
from jaxcop.numerics import normal, student
from jaxcop.numerics.elementary import LOG_2, magnitude
from jaxcop.numerics.logspace import softplus
from jaxcop.numerics.normal import LOG_SQRT_2PI, Score


class LocationScale(Margin):
    """`loc + scale * t`. A subclass describes t."""

    def _standard_log_prob(self, t: Array) -> Array:
        raise NotImplementedError

    def _standard_score(self, t: Array) -> Array:
        raise NotImplementedError

    def _standard_quantile(self, z: Array) -> Array:
        raise NotImplementedError

    def _standard_moments(self) -> Moments:
        return integrated_moments(self._standard_quantile, self._validity())

    @property
    def _affine(self) -> tuple[Array, Array]:
        return self.__dict__["loc"], self.__dict__["scale"]

    def _standardised(self, x: Array) -> Array:
        (loc, scale), most = self._affine, np.finfo(x.dtype).max
        return xp.clip((x - loc) / scale, -most, most)

    def _log_prob(self, x: Array) -> Array:
        return self._standard_log_prob(self._standardised(x)) - xp.log(self._affine[1])

    def _score(self, x: Array) -> Array:
        return self._standard_score(self._standardised(x))

    def _quantile(self, z: Array) -> Array:
        loc, scale = self._affine
        return loc + scale * self._standard_quantile(z)

    def _moments(self) -> Moments:
        loc, scale = self._affine
        mean, variance = self._standard_moments()
        return Moments(loc + scale * mean, scale**2 * variance)


class Normal(LocationScale):
    """The normal distribution with mean `loc` and standard deviation `scale`."""

    loc: Leaf = location()
    scale: Leaf = positive()
    _solved = True

    def _standard_log_prob(self, t: Array) -> Array:
        return -t * t / 2 - LOG_SQRT_2PI

    def _standard_score(self, t: Array) -> Array:
        return t

    def _standard_quantile(self, z: Array) -> Array:
        return z

    def _standard_moments(self) -> Moments:
        return Moments(0, 1)

    @classmethod
    def _guess(cls, sample: Sample) -> tuple[Any, ...]:
        return sample.mean(), sample.deviation()


class Uniform(Margin):
    """Even between `low` and `high`. Fits never choose it, and optimisers leave it alone."""

    low: Leaf = location()
    high: Leaf = location()

    def _check_shapes(self) -> None:
        super()._check_shapes()
        if violated(np.greater_equal, self.low, self.high):
            raise ValueError(
                f"Uniform's low must be below its high, but they are {self.low} and {self.high}."
            )

    def _valid(self) -> Array:
        return super()._valid() & (self.low < self.high)

    def _inside(self, x: Array) -> tuple[Array, Array]:
        inside = (x >= self.low) & (x <= self.high)
        return inside, xp.where(inside, x, (self.low + self.high) / 2)

    def _log_prob(self, x: Array) -> Array:
        return 0 * x - xp.log(self.high - self.low)

    def _score(self, x: Array) -> Array:
        return normal.from_tails(normal.log_or_far(x - self.low), normal.log_or_far(self.high - x))

    def _quantile(self, z: Array) -> Array:
        inset = (self.high - self.low) * normal.tail(z).value
        return xp.where(z < 0, self.low + inset, self.high - inset)

    def _moments(self) -> Moments:
        return Moments((self.low + self.high) / 2, (self.high - self.low) ** 2 / 12)

    def _free(self, grids: bool) -> dict[str, Any]:
        return {}

    @property
    def num_params(self) -> float:
        return 0


class Laplace(LocationScale):
    """The density is exp(-|t|) / 2."""

    loc: Leaf = location()
    scale: Leaf = positive()
    _solved = True

    def _standard_log_prob(self, t: Array) -> Array:
        return -xp.abs(t) - LOG_2

    def _standard_score(self, t: Array) -> Array:
        return normal.signed(t < 0, -magnitude(normal.saturate(t)) - LOG_2)

    def _standard_quantile(self, z: Array) -> Array:
        return xp.where(z < 0, 1, -1) * (normal.tail(z).log + LOG_2)

    def _standard_moments(self) -> Moments:
        return Moments(0, 2)

    @classmethod
    def _guess(cls, sample: Sample) -> tuple[Any, ...]:
        median = sample.quantile(0.5)
        return median, sample.mean(np.abs(sample.x - median[:, None]))


class Logistic(LocationScale):
    """The cdf is 1 / (1 + exp(-t))."""

    loc: Leaf = location()
    scale: Leaf = positive()

    def _standard_log_prob(self, t: Array) -> Array:
        return -magnitude(t) - 2 * softplus(-magnitude(t)).value

    def _standard_score(self, t: Array) -> Array:
        return normal.from_tails(normal.saturate(t), 0 * t)

    def _standard_quantile(self, z: Array) -> Array:
        return normal.log_cdf(z) - normal.log_cdf(-z)

    def _standard_moments(self) -> Moments:
        return Moments(0, math.pi**2 / 3)

    @classmethod
    def _guess(cls, sample: Sample) -> tuple[Any, ...]:
        median, deviation = Laplace._guess(sample)
        return median, deviation / (2 * LOG_2)


class Gumbel(LocationScale):
    """The distribution of maxima, with cdf exp(-exp(-t))."""

    loc: Leaf = location()
    scale: Leaf = positive()

    def _standard_log_prob(self, t: Array) -> Array:
        return -t - xp.exp(-t)

    def _standard_score(self, t: Array) -> Array:
        return normal.from_log_neg_log(-normal.saturate(t))

    def _standard_quantile(self, z: Array) -> Array:
        return -Score.of(z).below.log

    def _standard_moments(self) -> Moments:
        return Moments(np.euler_gamma, math.pi**2 / 6)

    @classmethod
    def _guess(cls, sample: Sample) -> tuple[Any, ...]:
        # The likelihood's equations, iterated. From the moments alone, one low outlier would overflow.
        least = sample.x.min(axis=1)
        over, scale = sample.x - least[:, None], sample.deviation() * math.sqrt(6) / math.pi
        for _ in range(2):
            tilt = np.exp(-over / scale[:, None])
            scale = (scale + sample.mean(over) - sample.mean(over * tilt) / sample.mean(tilt)) / 2
        return least - scale * np.log(sample.mean(np.exp(-over / scale[:, None]))), scale


def _degrees_of_freedom() -> Any:
    return parameter(at_least(1), (1.001, 1000), above(1))


def _stretched_t_moments(df: Array, skew: Any) -> Moments:
    """With f the density of t, E|t| = 2 f(0) df / (df - 1), and E[t²] = df / (df - 2)."""
    peak = xp.exp(student.log_constant(1 / df) - LOG_SQRT_2PI)
    mean = 2 * peak * df / xp.where(df > 1, df - 1, 1) * (skew - 1 / skew)
    square = df / xp.where(df > 2, df - 2, 1) * (skew**2 - 1 + skew**-2)
    return Moments(xp.where(df > 1, mean, np.inf), xp.where(df > 2, square - mean**2, np.inf))


class Student(LocationScale):
    """Student's t with `df` degrees of freedom."""

    df: Leaf = _degrees_of_freedom()
    loc: Leaf = location()
    scale: Leaf = positive()

    def _standard_log_prob(self, t: Array) -> Array:
        fall = (self.df + 1) / 2 * student.root_of(t, self.df) ** 2
        return student.log_constant(1 / self.df) - LOG_SQRT_2PI - fall

    def _standard_score(self, t: Array) -> Array:
        return student.score(student.root_of(t, self.df), self.df)

    def _standard_quantile(self, z: Array) -> Array:
        return student.quantile(z, self.df)

    def _standard_moments(self) -> Moments:
        return _stretched_t_moments(self.df, 1)

    @classmethod
    def _guess(cls, sample: Sample) -> tuple[Any, ...]:
        median, deviation = Laplace._guess(sample)
        quartiles = sample.quantile(0.75) - sample.quantile(0.25)
        return np.full_like(median, 6), median, np.where(quartiles > 0, quartiles / 1.44, deviation)


class SkewStudent(LocationScale):
    """Fernández and Steel's skewed t: the half right of the mode `loc` is stretched by `skew`, and the left
    half by 1 / `skew`.
    """

    df: Leaf = _degrees_of_freedom()
    skew: Leaf = positive(0.05, 20)
    loc: Leaf = location()
    scale: Leaf = positive()

    def _half(self, left: Array) -> tuple[Student, Array, Array]:
        """The plain t; that half's stretch; and the log of twice its probability."""
        stretch = xp.where(left, 1 / self.skew, self.skew)
        return Student._unchecked(df=self.df), stretch, LOG_2 - xp.log(1 + stretch**-2)

    def _standard_log_prob(self, t: Array) -> Array:
        plain, stretch, _ = self._half(t < 0)
        return plain._standard_log_prob(t / stretch) + xp.log(2 / (self.skew + 1 / self.skew))

    def _standard_score(self, t: Array) -> Array:
        plain, stretch, log_weight = self._half(t < 0)
        log_tail = log_weight + normal.tail(plain._standard_score(t / stretch)).log
        return xp.where(t < 0, 1, -1) * normal.from_log(log_tail)

    def _standard_quantile(self, z: Array) -> Array:
        left = normal.log_cdf(z) < -xp.log1p(self.skew**2)
        (plain, stretch, log_weight), sign = self._half(left), xp.where(left, 1, -1)
        inner = -normal.tail_quantile(normal.log_cdf(sign * z) - log_weight)
        return sign * stretch * plain._standard_quantile(inner)

    def _standard_moments(self) -> Moments:
        return _stretched_t_moments(self.df, self.skew)

    @classmethod
    def _guess(cls, sample: Sample) -> tuple[Any, ...]:
        df, loc, scale = Student._guess(sample)
        return df, np.ones_like(df), loc, scale
