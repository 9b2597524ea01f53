"""Families on 0, 1, 2, ..."""

from typing import Any

import numpy as np
from jax import Array

from jaxcop.core import xp
from jaxcop.core.module import Leaf
from jaxcop.core.parameters import LOGIT, Interval, at_least, parameter
from jaxcop.core.primitives import stop_gradient, while_loop
from jaxcop.margins.atoms import mixed_score
from jaxcop.margins.base import Margin, Sample, positive
from jaxcop.margins.moments import Moments
from jaxcop.numerics import gamma, normal

_TABLE = 128


class Count(Margin):
    """`_log_prob` and `_score` are at whole numbers. The rest follows."""

    _support = at_least(0)

    @property
    def _centre(self) -> Array:
        """The mean, but for any extra zeros."""
        return self.__dict__["mean_"]

    @property
    def _lattice(self) -> bool:
        return True

    def _inside(self, x: Array) -> tuple[Array, Array]:
        inside = self._support.contains(x) & (x == xp.floor(x))
        return inside, stop_gradient(xp.where(inside, xp.minimum(x, normal.max_score()), 0))

    def _scores(self, x: Array) -> tuple[Array, Array]:
        x = xp.broadcast_to(x, np.broadcast_shapes(x.shape, self.batch_shape))
        k = xp.stack([xp.ceil(x) - 1, xp.floor(x)])
        inside, safe = self._inside(k)
        z = xp.where(inside, normal.saturate(self._score(safe)), xp.sign(k) * normal.max_score())
        lower, upper = self._nan_if_invalid(z, x)
        return lower, upper

    def _quantile(self, z: Array) -> Array:
        """Bisection. For one member, a table of the likely counts gives the start, and most often the end."""
        self, z = stop_gradient((self, z + 0 * self._validity()))
        low, high = xp.full_like(z, -1), xp.full_like(z, np.inf)
        if not self.batch_shape:
            counts = xp.maximum(xp.floor(self._centre) - _TABLE // 4, 0) + np.arange(_TABLE, dtype=z.dtype)
            place, ends = xp.searchsorted(self._score(counts), z), xp.join(-1, counts, np.inf)
            low, high = ends[place], ends[place + 1]

        def middle(low: Array, high: Array) -> Array:
            return xp.where(high < np.inf, xp.floor(low / 2 + high / 2), 2 * low + 2)

        def unfinished(ends: tuple[Array, Array]) -> Array:
            return (middle(*ends) > ends[0]) & (middle(*ends) < ends[1]) & ~xp.isnan(z)

        def halve(ends: tuple[Array, Array]) -> tuple[Array, Array]:
            k, active = middle(*ends), unfinished(ends)
            short = self._score(xp.where(active, k, 0)) < z
            return xp.where(active & short, k, ends[0]), xp.where(active & ~short, k, ends[1])

        return while_loop(lambda ends: unfinished(ends).any(), halve, (low, high))[1]


class Poisson(Count):
    """P(k) = mean^k exp(-mean) / k!."""

    mean_: Leaf = positive()
    _solved = True

    def __init__(self, mean: Leaf) -> None:
        self._construct(mean_=mean)

    # The count is at most k when the (k + 1)th arrival, which is gamma, comes after time `mean`.

    def _log_prob(self, x: Array) -> Array:
        return gamma.gamma_density(x + 1)(xp.log(self.mean_ / (x + 1))) - xp.log(self.mean_)

    def _score(self, x: Array) -> Array:
        return -gamma.score(gamma.gamma_density(x + 1), xp.log(self.mean_ / (x + 1)))

    def _moments(self) -> Moments:
        return Moments(self.mean_, self.mean_)

    @classmethod
    def _guess(cls, sample: Sample) -> tuple[Any, ...]:
        return (sample.mean(),)


class NegativeBinomial(Count):
    """Poisson, with a gamma rate of this `mean` and `shape`. The variance is mean + mean² / shape."""

    mean_: Leaf = positive()
    shape: Leaf = positive(1e-4, 1e6)

    def __init__(self, mean: Leaf, shape: Leaf) -> None:
        self._construct(mean_=mean, shape=shape)

    # P(X <= k) is the cdf of beta(shape, k + 1) at shape / (shape + mean).

    def _log_prob(self, x: Array) -> Array:
        at_p = gamma.beta_density(self.shape, x + 1)(xp.log((x + 1) / self.mean_))
        return at_p - xp.log((self.shape + x) / (self.shape + self.mean_) * self.mean_)

    def _score(self, x: Array) -> Array:
        return gamma.score(gamma.beta_density(self.shape, x + 1), xp.log((x + 1) / self.mean_))

    def _moments(self) -> Moments:
        return Moments(self.mean_, self.mean_ + self.mean_**2 / self.shape)

    @classmethod
    def _guess(cls, sample: Sample) -> tuple[Any, ...]:
        mean = sample.mean()
        return mean, mean**2 / np.maximum(sample.deviation() ** 2 - mean, 0.01 * mean)


def _share_of_zeros() -> Any:
    return parameter(Interval(0, 1, "[)"), (1e-7, 1 - 1e-6), LOGIT)


class _ZeroInflated(Count):
    """0 with probability `zero`, and otherwise a draw from `_plain`, which may be 0 too."""

    def _plain(self) -> Count:
        raise NotImplementedError

    def _log_prob(self, x: Array) -> Array:
        zero = self.__dict__["zero"]
        rest = xp.log1p(-zero) + self._plain()._log_prob(x)
        return xp.where(x == 0, xp.logaddexp(xp.log(zero), rest), rest)

    def _score(self, x: Array) -> Array:
        zero = self.__dict__["zero"]
        return mixed_score(self._plain()._score(x), zero, 0 * zero)

    def _moments(self) -> Moments:
        zero = self.__dict__["zero"]
        mean, variance = self._plain()._moments()
        return Moments((1 - zero) * mean, (1 - zero) * (variance + zero * mean**2))

    @classmethod
    def _first_guess(cls, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
        """A start for the plain part's mean and for `zero`."""
        zeros = sample.mean(sample.x == 0)
        zero = np.clip(zeros - np.exp(-sample.mean() / (1 - zeros)), 0.02, 0.98)
        return sample.mean() / (1 - zero), zero


class ZeroInflatedPoisson(_ZeroInflated):
    """0 with probability `zero`, and otherwise Poisson with this `mean`."""

    mean_: Leaf = positive()
    zero: Leaf = _share_of_zeros()

    def __init__(self, mean: Leaf, zero: Leaf) -> None:
        self._construct(mean_=mean, zero=zero)

    def _plain(self) -> Count:
        return Poisson._unchecked(mean_=self.mean_)

    @classmethod
    def _guess(cls, sample: Sample) -> tuple[Any, ...]:
        return cls._first_guess(sample)


class ZeroInflatedNegativeBinomial(_ZeroInflated):
    """0 with probability `zero`, and otherwise negative binomial with this `mean` and `shape`."""

    mean_: Leaf = positive()
    shape: Leaf = positive(1e-4, 1e6)
    zero: Leaf = _share_of_zeros()

    def __init__(self, mean: Leaf, shape: Leaf, zero: Leaf) -> None:
        self._construct(mean_=mean, shape=shape, zero=zero)

    def _plain(self) -> Count:
        return NegativeBinomial._unchecked(mean_=self.mean_, shape=self.shape)

    @classmethod
    def _guess(cls, sample: Sample) -> tuple[Any, ...]:
        mean, zero = cls._first_guess(sample)
        return mean, 2 * NegativeBinomial._guess(sample)[1], zero
