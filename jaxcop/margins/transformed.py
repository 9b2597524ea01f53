"""Families that become another under a fixed map, such as the logarithm. They share its fit too."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jax import Array

from jaxcop.core import xp
from jaxcop.core.module import Leaf
from jaxcop.core.parameters import Interval
from jaxcop.margins.base import POSITIVE, UNIT, Margin, location, positive
from jaxcop.margins.moments import Moments, power_moments
from jaxcop.margins.positive import Gamma
from jaxcop.margins.real import Gumbel, Logistic, Normal


class Transform(NamedTuple):
    """A monotone map, which rises if `sign` is 1 and falls if it is -1."""

    forward: Callable[[Any], Any]
    log_slope: Callable[[Any], Any]
    inverse: Callable[[Any], Any]
    sign: int


_LOG = Transform(xp.log, lambda x: -xp.log(x), xp.exp, 1)
_NEGATIVE_LOG = Transform(lambda x: -xp.log(x), _LOG.log_slope, lambda t: xp.exp(-t), -1)
_RECIPROCAL = Transform(
    lambda x: 1 / x + np.finfo(x.dtype).tiny, lambda x: -2 * xp.log(x), lambda t: 1 / t, -1
)
_LOGIT = Transform(lambda x: xp.log(x / (1 - x)), lambda x: -xp.log(x * (1 - x)), xp.sigmoid, 1)


class Transformed(Margin):
    """`_transform` maps x to a member of the family `_plain`."""

    _transform: ClassVar[Transform]
    _plain: ClassVar[type[Margin]]
    _support = POSITIVE

    def _plain_parameters(self) -> tuple[Any, ...]:
        return tuple(getattr(self, name) for name in self._parameters())

    @classmethod
    def _own_parameters(cls, *plain: Any) -> tuple[Any, ...]:
        """The reverse of `_plain_parameters`."""
        return plain

    def _inner(self) -> Margin:
        return self._plain._unchecked(
            **dict(zip(self._plain._parameters(), self._plain_parameters(), strict=True))
        )

    def _log_prob(self, x: Array) -> Array:
        return self._inner()._log_prob(self._transform.forward(x)) + self._transform.log_slope(x)

    def _score(self, x: Array) -> Array:
        return self._transform.sign * self._inner()._score(self._transform.forward(x))

    def _quantile(self, z: Array) -> Array:
        return self._transform.inverse(self._inner()._quantile(self._transform.sign * z))

    def _unit(self) -> Any:
        return self._inner()._unit()


class LogNormal(Transformed):
    """log(x) is normal with mean `mu` and standard deviation `sigma`."""

    mu: Leaf = location()
    sigma: Leaf = positive()
    _transform, _plain = _LOG, Normal

    def _moments(self) -> Moments:
        return power_moments(xp.exp(self.mu), lambda k: (k * self.sigma) ** 2 / 2)


class LogitNormal(Transformed):
    """log(x / (1 - x)) is normal with mean `mu` and standard deviation `sigma`."""

    mu: Leaf = location()
    sigma: Leaf = positive()
    _transform, _plain, _support = _LOGIT, Normal, UNIT


class InverseGamma(Transformed):
    """The density is proportional to x^(-shape - 1) exp(-scale / x)."""

    shape: Leaf = positive()
    scale: Leaf = positive()
    _transform, _plain = _RECIPROCAL, Gamma

    def _moments(self) -> Moments:
        mean = self.scale / xp.where(self.shape > 1, self.shape - 1, 1)
        variance = mean**2 / xp.where(self.shape > 2, self.shape - 2, 1)
        return Moments(xp.where(self.shape > 1, mean, np.inf), xp.where(self.shape > 2, variance, np.inf))


class LogGamma(Transformed):
    """log(x) is gamma with this `shape` and `rate`, so x > 1."""

    shape: Leaf = positive()
    rate: Leaf = positive()
    _transform, _plain, _support = _LOG, Gamma, Interval(1)

    def _moments(self) -> Moments:
        return power_moments(1, lambda k: -self.shape * xp.log1p(-k / self.rate), self.rate)


class _Power(Transformed):
    """(x / scale)^shape has a standard distribution."""

    shape: Leaf = positive()
    scale: Leaf = positive()

    def _plain_parameters(self) -> tuple[Any, ...]:
        return self._transform.forward(self.scale), 1 / self.shape

    @classmethod
    def _own_parameters(cls, *plain: Any) -> tuple[Any, ...]:
        return 1 / plain[1], xp.exp(cls._transform.sign * plain[0])


class Weibull(_Power):
    """The cdf is 1 - exp(-(x / scale)^shape)."""

    _transform, _plain = _NEGATIVE_LOG, Gumbel

    def _moments(self) -> Moments:
        return power_moments(self.scale, lambda k: xp.lgamma(1 + k / self.shape))


class InverseWeibull(_Power):
    """Fréchet's distribution, with cdf exp(-(x / scale)^-shape)."""

    _transform, _plain = _LOG, Gumbel

    def _moments(self) -> Moments:
        return power_moments(self.scale, lambda k: xp.lgamma(1 - k / self.shape), self.shape)


class LogLogistic(_Power):
    """The cdf is 1 / (1 + (x / scale)^-shape)."""

    _transform, _plain = _LOG, Logistic

    def _moments(self) -> Moments:
        def log_moment(k: Array) -> Array:
            return xp.lgamma(1 + k / self.shape) + xp.lgamma(1 - k / self.shape)

        return power_moments(self.scale, log_moment, self.shape)
