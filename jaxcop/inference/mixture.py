"""Mixtures of normal distributions, one for each row of evidence: the proposals of importance sampling."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxcop.core import xp

_EM_STEPS = 6
# A component's covariance is shrunk toward a sphere as if by so many points, of this share of the whole
# population's spread.
_PRIOR_POINTS = 2.0
_PRIOR_SPREAD = 0.1
# This share of the weight is spread evenly, so that a mode that few points have found is still tried.
_EVEN_SHARE = 0.25
# A proposal that is narrower than its target gives weights of infinite variance. So this share of it is
# wider, by about so many standard deviations of a point's distance from its centre.
_WIDE_SHARE = 0.125
_WIDENING = 2.0
_STRETCH = 4.0


def squares(x: np.ndarray) -> np.ndarray:
    return np.einsum("...k,...k->...", x, x)


class Mixture(NamedTuple):
    """With m rows, c components and k dimensions. Points have shape (m, n, k)."""

    weights: np.ndarray  # (m, c)
    means: np.ndarray  # (m, c, 1, k)
    axes: np.ndarray  # (m, c, k, k): the principal axes, as columns.
    spreads: np.ndarray  # (m, c, 1, k): along those axes.

    @classmethod
    def standard(cls, rows: int, dim: int) -> "Mixture":
        zeros = np.zeros((rows, 1, 1, dim))
        return cls(np.ones((rows, 1)), zeros, np.broadcast_to(np.eye(dim), (rows, 1, dim, dim)), zeros + 1)

    @classmethod
    def far_reaching(cls, rows: int, dim: int) -> "Mixture":
        """Half standard, and half stretched along one coordinate at a time."""
        standard = cls.standard(rows, dim)
        stretched = [
            standard._replace(spreads=standard.spreads + (_STRETCH - 1) * unit) for unit in np.eye(dim)
        ]
        return cls.blended([standard, *stretched], [0.5, *[0.5 / dim] * dim])

    @classmethod
    def blended(cls, parts: Sequence["Mixture"], shares: Sequence[float]) -> "Mixture":
        scaled = [
            part._replace(weights=share * part.weights) for part, share in zip(parts, shares, strict=True)
        ]
        return cls(*(np.concatenate(fields, axis=1) for fields in zip(*scaled, strict=True)))

    @classmethod
    def fitted(cls, x: np.ndarray, shares: np.ndarray) -> "Mixture":
        """From the points' (m, c, n) shares in each component, which sum to 1 over both.

        Spreads that differ from the prior's by noise alone are set to it, which spares many dimensions.
        """
        dim = x.shape[-1]
        weights = shares.sum(axis=-1) + 1e-300
        within = shares / weights[..., None]
        means = (within @ x)[:, :, None]
        counts = (1 / np.maximum(np.square(within).sum(axis=-1), 1 / x.shape[1]))[..., None]
        scatter = np.empty((*weights.shape, dim, dim))
        for c in range(weights.shape[1]):
            centred = x - means[:, c]
            scatter[:, c] = (centred * within[:, c, :, None]).mT @ centred
        variances, axes = np.linalg.eigh(scatter)
        if weights.shape[1] > 1:
            # Along its own axes, so that a component on a narrow ridge stays narrow.
            whole = (axes * (_covariance(x, shares.sum(axis=1))[:, None] @ axes)).sum(axis=-2)
            variances = variances + _PRIOR_POINTS / counts * _PRIOR_SPREAD**2 * whole
        spreads = np.sqrt(np.maximum(variances, 1e-14))
        is_noise = np.abs(np.log(spreads)) < np.minimum(np.sqrt(2 * dim / counts), 0.7)
        return cls(weights, means, axes, np.where(is_noise, 1, spreads)[:, :, None])

    def only(self, rows: np.ndarray | slice) -> "Mixture":
        return Mixture(*(field[rows] for field in self))

    def widened(self) -> "Mixture":
        stretch = 1 + _WIDENING / np.sqrt(2 * self.means.shape[-1])
        wide = self._replace(spreads=stretch * self.spreads)
        return Mixture.blended([self, wide], [1 - _WIDE_SHARE, _WIDE_SHARE])

    def evened(self) -> "Mixture":
        return self._replace(weights=(1 - _EVEN_SHARE) * self.weights + _EVEN_SHARE / self.weights.shape[1])

    def _whitened(self, c: int, x: np.ndarray) -> np.ndarray:
        return (x - self.means[:, c]) @ (self.axes[:, c] / self.spreads[:, c])

    def log_terms(self, x: np.ndarray) -> np.ndarray:
        """Each component's weighted log-density, (m, c, n), up to the constant of the dimension."""
        distances = np.stack([squares(self._whitened(c, x)) for c in range(self.weights.shape[1])], axis=1)
        return np.log(self.weights)[..., None] - np.log(self.spreads).sum(axis=-1) - distances / 2

    def log_prob(self, x: np.ndarray) -> np.ndarray:
        return xp.logsumexp(self.log_terms(x), axis=1)

    def whiten(self, component: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Each point as standard normal noise of its own `component`."""
        white = self._whitened(0, x)
        for c in range(1, self.weights.shape[1]):
            np.copyto(white, self._whitened(c, x), where=(component == c)[..., None])
        return white

    def colour(self, component: np.ndarray, white: np.ndarray) -> np.ndarray:
        """The inverse of `whiten`."""
        x = np.empty_like(white)
        for c in range(self.weights.shape[1]):
            own = self.means[:, c] + white @ (self.axes[:, c] * self.spreads[:, c]).mT
            np.copyto(x, own, where=(component == c)[..., None])
        return x

    def draw(self, uniforms: np.ndarray, white: np.ndarray) -> np.ndarray:
        """From a uniform variable that picks each point's component, and standard normal noise."""
        return self.colour(picked(self.weights[..., None], uniforms), white)


def picked(chances: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    """The components that (m, n) uniforms pick, from their (m, c, n or 1) chances."""
    return (chances.cumsum(axis=1)[:, :-1] < uniforms[:, None]).sum(axis=1)


def _covariance(x: np.ndarray, shares: np.ndarray) -> np.ndarray:
    centred = x - shares[:, None] @ x
    return (centred * shares[..., None]).mT @ centred


def cluster(rng: np.random.Generator, x: np.ndarray, shares: np.ndarray, components: int) -> Mixture:
    """Fitted by EM to points with (m, n) `shares`, from centres chosen as in k-means++."""
    whole = Mixture.fitted(x, shares[:, None])
    if components == 1:
        return whole
    row = np.arange(len(x))
    distances: list[np.ndarray] = []
    nearest = np.ones_like(shares)
    for _ in range(components):
        # A high power of the distance gives a small but distant mode a centre of its own.
        chances = (shares * nearest**2 + 1e-300).cumsum(axis=1)
        centre = (chances < rng.random((len(x), 1)) * chances[:, -1:]).sum(axis=1)
        distances.append(squares(x - x[row, centre, None]))
        nearest = np.min(distances, axis=0)
    belongs = np.argmin(distances, axis=0)[:, None] == np.arange(components)[:, None]
    mixture = Mixture.fitted(x, shares[:, None] * belongs)
    for _ in range(_EM_STEPS):
        terms = mixture.log_terms(x)
        belongs = np.exp(terms - xp.logsumexp(terms, axis=1)[:, None])
        mixture = Mixture.fitted(x, shares[:, None] * belongs)
    return mixture.evened()
