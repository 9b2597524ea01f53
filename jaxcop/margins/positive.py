"""Families on the positive numbers or the unit interval that are not transforms of another."""

import math
from typing import Any, Self

import numpy as np
from jax import Array
from scipy import special

from jaxcop.core import xp
from jaxcop.core.module import Leaf
from jaxcop.core.parameters import at_least
from jaxcop.core.primitives import stop_gradient
from jaxcop.margins.base import POSITIVE, UNIT, Margin, Sample, positive
from jaxcop.margins.moments import Moments, power_moments
from jaxcop.numerics import gamma, normal
from jaxcop.numerics.logspace import WithLog, complement
from jaxcop.numerics.normal import LOG_SQRT_2PI, Score


def _from_hazard(hazard: Array) -> Array:
    """The score at which P(X > x) = exp(-hazard)."""
    z = -normal.from_log_neg_log(xp.log(normal.saturate(xp.where(hazard > 0, hazard, 1))))
    return xp.where(hazard > 0, z, -normal.max_score())


class Exponential(Margin):
    """The cdf is 1 - exp(-rate x)."""

    rate: Leaf = positive()
    _support = at_least(0)
    _solved = True

    def _log_prob(self, x: Array) -> Array:
        return xp.log(self.rate) - self.rate * x

    def _score(self, x: Array) -> Array:
        return _from_hazard(self.rate * x)

    def _quantile(self, z: Array) -> Array:
        return Score.of(z).above.value / self.rate

    def _moments(self) -> Moments:
        return Moments(1 / self.rate, self.rate**-2)

    @classmethod
    def _guess(cls, sample: Sample) -> tuple[Any, ...]:
        return (1 / sample.mean(),)


class Rayleigh(Margin):
    """The cdf is 1 - exp(-(x / scale)² / 2)."""

    scale: Leaf = positive()
    _support = POSITIVE
    _solved = True

    def _log_prob(self, x: Array) -> Array:
        return xp.log(x) - 2 * xp.log(self.scale) - (x / self.scale) ** 2 / 2

    def _score(self, x: Array) -> Array:
        return -normal.from_log_neg_log(2 * xp.log(x) - xp.log(2 * self.scale) - xp.log(self.scale))

    def _quantile(self, z: Array) -> Array:
        return self.scale * np.sqrt(2).item() * xp.exp(Score.of(z).above.log / 2)

    def _moments(self) -> Moments:
        return Moments(self.scale * math.sqrt(math.pi / 2), self.scale**2 * (2 - math.pi / 2))

    @classmethod
    def _guess(cls, sample: Sample) -> tuple[Any, ...]:
        return (np.sqrt(sample.mean(sample.x**2) / 2),)


class Pareto(Margin):
    """The cdf is 1 - (scale / x)^shape, from x = `scale` on. A fit puts `scale` at the least value."""

    shape: Leaf = positive()
    scale: Leaf = positive()
    _support = POSITIVE
    _solved = True

    def _inside(self, x: Array) -> tuple[Array, Array]:
        inside = (x >= self.scale) & (x < np.inf)
        return inside, xp.where(inside, x, 2 * self.scale)

    def _log_prob(self, x: Array) -> Array:
        return xp.log(self.shape) - xp.log(x) - self.shape * xp.log1p((x - self.scale) / self.scale)

    def _score(self, x: Array) -> Array:
        return _from_hazard(self.shape * xp.log1p((x - self.scale) / self.scale))

    def _quantile(self, z: Array) -> Array:
        return self.scale * xp.exp(Score.of(z).above.value / self.shape)

    def _moments(self) -> Moments:
        return power_moments(self.scale, lambda k: -xp.log1p(-k / self.shape), self.shape)

    # The likelihood has no slope that leads `scale` to its maximum, so optimisers leave it alone.
    def _free(self, grids: bool) -> dict[str, Any]:
        return {"shape": super()._free(grids)["shape"]}

    @classmethod
    def _guess(cls, sample: Sample) -> tuple[Any, ...]:
        return 1 / sample.mean(np.log(sample.x / sample.x[:, :1])), sample.x[:, 0]


class LogConcave(Margin):
    """An increasing function of a variable s whose density is log-concave, with mode 0."""

    def _log_density(self) -> gamma.LogDensity:
        raise NotImplementedError

    def _centred(self, x: Array) -> tuple[Array, Array]:
        """s, and log(ds / dx)."""
        raise NotImplementedError

    def _uncentred(self, s: Array) -> Array:
        raise NotImplementedError

    def _log_prob(self, x: Array) -> Array:
        s, log_slope = self._centred(x)
        return self._log_density()(s) + log_slope

    def _score(self, x: Array) -> Array:
        return gamma.score(self._log_density(), self._centred(x)[0])

    def _quantile(self, z: Array) -> Array:
        return self._uncentred(gamma.quantile(self._log_density(), z))


def _log_ratio(x: Array, reference: Array) -> Array:
    """log(x / reference), which neither cancels near 0 nor overflows."""
    near = (x > reference / 4) & (x < reference * 4)
    return xp.log(xp.where(near, x / reference, x)) - xp.where(near, 0, xp.log(reference))


class Gamma(LogConcave):
    """The density is proportional to x^(shape - 1) exp(-rate x)."""

    shape: Leaf = positive()
    rate: Leaf = positive()
    _support = POSITIVE
    _solved = True

    def _log_density(self) -> gamma.LogDensity:
        return gamma.gamma_density(self.shape)

    def _centred(self, x: Array) -> tuple[Array, Array]:
        return _log_ratio(x, self.shape / self.rate), -xp.log(x)

    def _uncentred(self, s: Array) -> Array:
        return self.shape / self.rate * xp.exp(s)

    def _moments(self) -> Moments:
        return Moments(self.shape / self.rate, self.shape / self.rate / self.rate)

    @classmethod
    def _guess(cls, sample: Sample) -> tuple[Any, ...]:
        """Newton's method on log(shape) - digamma(shape) = gap, from Minka's approximation."""
        ratio = sample.x / sample.mean()[:, None]
        gap = sample.mean(ratio - 1 - np.log(ratio))
        shape = (3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)
        for _ in range(5):
            step = (np.log(shape) - special.digamma(shape) - gap) / (1 - shape * special.polygamma(1, shape))
            shape = np.where(shape < 1e4, shape * np.exp(-step), shape)  # Past this the start is exact.
        return shape, shape / sample.mean()


class InverseGaussian(LogConcave):
    """The density is sqrt(shape / (2 pi x³)) exp(-shape (x - mean)² / (2 mean² x))."""

    mean_: Leaf = positive()
    shape: Leaf = positive()
    _support = POSITIVE
    _solved = True

    def __init__(self, mean: Leaf, shape: Leaf) -> None:
        self._construct(mean_=mean, shape=shape)

    def _mode(self) -> Array:
        """Of log(x / mean)."""
        return -xp.arcsinh(self.mean_ / (2 * self.shape))

    def _log_density(self) -> gamma.LogDensity:
        ratio, mode = self.shape / self.mean_, self._mode()

        def log_density(s: Array) -> Array:
            t = s + mode
            return (xp.log(ratio) - t - ratio * (gamma.excess(t) + gamma.excess(-t))) / 2 - LOG_SQRT_2PI

        return log_density

    def _centred(self, x: Array) -> tuple[Array, Array]:
        return _log_ratio(x, self.mean_) - self._mode(), -xp.log(x)

    def _uncentred(self, s: Array) -> Array:
        return self.mean_ * xp.exp(s + self._mode())

    def _moments(self) -> Moments:
        return Moments(self.mean_, self.mean_**2 * (self.mean_ / self.shape))

    @classmethod
    def _guess(cls, sample: Sample) -> tuple[Any, ...]:
        ratio = sample.x / sample.mean()[:, None]
        return sample.mean(), sample.mean() / sample.mean((ratio - 1) ** 2 / ratio)


class Beta(LogConcave):
    """The density is proportional to x^(a - 1) (1 - x)^(b - 1)."""

    a: Leaf = positive()
    b: Leaf = positive()
    _support = UNIT

    def _log_density(self) -> gamma.LogDensity:
        return gamma.beta_density(self.a, self.b)

    def _centred(self, x: Array) -> tuple[Array, Array]:
        return _log_ratio(x / (1 - x), self.a / self.b), -xp.log(x * (1 - x))

    def _uncentred(self, s: Array) -> Array:
        return xp.sigmoid(s + xp.log(self.a / self.b))

    def _moments(self) -> Moments:
        size = self.a + self.b
        return Moments(self.a / size, (self.a / size) * (self.b / size) / (size + 1))

    @classmethod
    def _guess(cls, sample: Sample) -> tuple[Any, ...]:
        mean = sample.mean()
        size = mean * (1 - mean) / sample.deviation() ** 2 - 1
        return mean * size, (1 - mean) * size


class Kumaraswamy(Margin):
    """The cdf is 1 - (1 - x^a)^b."""

    a: Leaf = positive()
    b: Leaf = positive()
    _support = UNIT

    def _hazard(self, x: Array) -> WithLog:
        """-log(1 - x^a)."""
        depth = -self.a * xp.log(x)
        return complement(WithLog(depth, xp.log(depth)))

    def _log_prob(self, x: Array) -> Array:
        return (
            xp.log(self.a) + xp.log(self.b) + (self.a - 1) * xp.log(x) - (self.b - 1) * self._hazard(x).value
        )

    def _score(self, x: Array) -> Array:
        return -normal.from_log_neg_log(xp.log(self.b) + self._hazard(x).log)

    def _quantile(self, z: Array) -> Array:
        return xp.exp(-complement(Score.of(z).above.scaled(1 / self.b)).value / self.a)

    # The data fix log(b) / a far better than either, so that is the second coordinate.
    def _from_linked(self, coordinates: dict[str, Array]) -> Self:
        stretch = xp.exp(coordinates["a"]) / stop_gradient(self.a)
        return super()._from_linked(coordinates | {"b": coordinates["b"] * stretch})

    @classmethod
    def _guess(cls, sample: Sample) -> tuple[Any, ...]:
        """The best b is known for each a. Take the best of a few a around the Weibull limit's."""
        logs = sample.of(np.log(sample.x))
        a = np.multiply.outer([0.1, 0.3, 1], 1.28 / logs.deviation())
        hazard = np.array([-logs.mean(np.log1p(-np.exp(each[:, None] * logs.x))) for each in a])
        likelihood = np.log(a / hazard) + a * logs.mean() + hazard
        best = (
            np.argmax(np.where(np.isfinite(likelihood), likelihood, -np.inf), axis=0),
            np.arange(a.shape[1]),
        )
        return a[best], 1 / hazard[best]
