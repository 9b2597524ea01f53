"""Families that become another under a fixed map, such as the logarithm. They share its fit too."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxcop.base.module import Leaf
from jaxcop.base.parameters import Interval
from jaxcop.margins.base import POSITIVE, UNIT, Margin, location, positive
from jaxcop.margins.positive import Gamma
from jaxcop.margins.real import Gumbel, Logistic, Normal


class Link(NamedTuple):
    """A monotone map. `xp` is NumPy in a fit, which keeps the data's precision, and otherwise JAX."""

    forward: Callable[[Any, Any], Any]
    log_slope: Callable[[Any, Any], Any]
    inverse: Callable[[Array], Array]
    sign: int


_LOG = Link(lambda xp, x: xp.log(x), lambda xp, x: -xp.log(x), jnp.exp, 1)
_NEGATIVE_LOG = Link(lambda xp, x: -xp.log(x), _LOG.log_slope, lambda t: jnp.exp(-t), -1)
_RECIPROCAL = Link(
    lambda xp, x: 1 / x + xp.finfo(x.dtype).tiny, lambda xp, x: -2 * xp.log(x), lambda t: 1 / t, -1
)
_LOGIT = Link(lambda xp, x: xp.log(x / (1 - x)), lambda xp, x: -xp.log(x * (1 - x)), jax.nn.sigmoid, 1)


class Transformed(Margin):
    """`_link` maps x to a member of the family `_plain`."""

    _link: ClassVar[Link]
    _plain: ClassVar[type[Margin]]
    _support = POSITIVE

    def _plain_parameters(self) -> tuple[Any, ...]:
        return tuple(getattr(self, name) for name in self._parameters())

    @classmethod
    def _own_parameters(cls, xp: Any, *plain: Any) -> tuple[Any, ...]:
        """The reverse of `_plain_parameters`."""
        return plain

    def _inner(self) -> Margin:
        return self._plain._unchecked(
            **dict(zip(self._plain._parameters(), self._plain_parameters(), strict=True))
        )

    def _log_prob(self, x: Array) -> Array:
        return self._inner()._log_prob(self._link.forward(jnp, x)) + self._link.log_slope(jnp, x)

    def _score(self, x: Array) -> Array:
        return self._link.sign * self._inner()._score(self._link.forward(jnp, x))

    def _quantile(self, z: Array) -> Array:
        return self._link.inverse(self._inner()._quantile(self._link.sign * z))

    def _unit(self) -> Any:
        return self._inner()._unit()


class LogNormal(Transformed):
    """log(x) is normal with mean `mu` and standard deviation `sigma`."""

    mu: Leaf = location()
    sigma: Leaf = positive()
    _link, _plain = _LOG, Normal


class LogitNormal(Transformed):
    """log(x / (1 - x)) is normal with mean `mu` and standard deviation `sigma`."""

    mu: Leaf = location()
    sigma: Leaf = positive()
    _link, _plain, _support = _LOGIT, Normal, UNIT


class InverseGamma(Transformed):
    """The density is proportional to x^(-shape - 1) exp(-scale / x)."""

    shape: Leaf = positive()
    scale: Leaf = positive()
    _link, _plain = _RECIPROCAL, Gamma


class LogGamma(Transformed):
    """log(x) is gamma with this `shape` and `rate`, so x > 1."""

    shape: Leaf = positive()
    rate: Leaf = positive()
    _link, _plain, _support = _LOG, Gamma, Interval(1)


class _Power(Transformed):
    """(x / scale)^shape has a standard distribution."""

    shape: Leaf = positive()
    scale: Leaf = positive()

    def _plain_parameters(self) -> tuple[Any, ...]:
        return self._link.forward(jnp, self.scale), 1 / self.shape

    @classmethod
    def _own_parameters(cls, xp: Any, *plain: Any) -> tuple[Any, ...]:
        return 1 / plain[1], xp.exp(cls._link.sign * plain[0])


class Weibull(_Power):
    """The cdf is 1 - exp(-(x / scale)^shape)."""

    _link, _plain = _NEGATIVE_LOG, Gumbel


class InverseWeibull(_Power):
    """Fréchet's distribution, with cdf exp(-(x / scale)^-shape)."""

    _link, _plain = _LOG, Gumbel


class LogLogistic(_Power):
    """The cdf is 1 / (1 + (x / scale)^-shape)."""

    _link, _plain = _LOG, Logistic
