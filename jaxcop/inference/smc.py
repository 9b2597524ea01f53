"""Sequential Monte Carlo on a sampler's noise, for many rows of evidence at once. It runs on the host.

The noise starts as its prior, a standard normal, and the evidence is tempered in. After each step, particles
are resampled and then moved by Crank-Nicolson proposals around their own Gaussian fit, until they have
forgotten their ancestors. In these coordinates the model's own dependence is already removed, so that fit is
close.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from jaxcop.inference.evidence import SequentialSampler, rows_of, walk_rows
from jaxcop.numerics.normal import ScoreInterval

_MOST_STEPS, _MOST_MOVES = 60, 300
# Particles move until their variance is at most this many times that of independent draws.
_INFLATION_ON_THE_WAY, _INFLATION_AT_THE_END = 1.4, 1.08


class Normal(NamedTuple):
    """Batched normal distributions, by their means (..., 1, k), principal axes and spreads (..., 1, k)."""

    mean: np.ndarray
    axes: np.ndarray
    spread: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray) -> "Normal":
        """Fitted to x of shape (..., n, k). Spreads that differ from the prior's by noise alone are set to
        it.
        """
        mean, (n, k) = x.mean(axis=-2, keepdims=True), x.shape[-2:]
        variances, axes = np.linalg.eigh((x - mean).mT @ (x - mean) / n)
        spread, noise = np.sqrt(np.maximum(variances, 1e-14)), np.sqrt(2 * k / n)
        return cls(mean, axes, np.where(np.abs(np.log(spread)) < noise, 1, spread)[..., None, :])

    def whiten(self, x: np.ndarray) -> np.ndarray:
        return (x - self.mean) @ self.axes / self.spread

    def colour(self, white: np.ndarray) -> np.ndarray:
        return self.mean + (white * self.spread) @ self.axes.mT

    def log_prob(self, x: np.ndarray) -> np.ndarray:
        """Up to the constant that all normals of this dimension share."""
        return -_squares(self.whiten(x)) / 2 - np.log(self.spread).sum(axis=-1)


def _squares(x: np.ndarray) -> np.ndarray:
    return np.einsum("...k,...k->...", x, x)


def effective_size(log_weights: Any) -> Any:
    weights = np.exp(log_weights - log_weights.max(axis=-1, keepdims=True))
    return weights.sum(axis=-1) ** 2 / (weights**2).sum(axis=-1)


def particles_for(sampler: SequentialSampler, n: int) -> int:
    """Enough to fit a normal to each half of them."""
    return 2 * max(-(-n // 2), 128, 12 * int(sampler.active.sum()))


class Population:
    """Particles of the active noise for each row of the box. A row that none can explain is `lost`."""

    def __init__(
        self, rng: np.random.Generator, sampler: SequentialSampler, box: ScoreInterval, size: int
    ) -> None:
        self.rng, self.sampler, self.box, m = rng, sampler, box, len(box.high)
        self.x = rng.standard_normal((m, size, int(sampler.active.sum())))
        self.log_weight = self._weigh(np.arange(m), self.x)
        self.lost = ~np.isfinite(self.log_weight).any(axis=1)
        self.temperature, self.inflation, self.stride = np.where(self.lost, 1.0, 0), np.ones(m), np.ones(m)
        for _ in range(_MOST_STEPS):
            if not len(rows := np.flatnonzero(self.temperature < 1)):
                break
            self._resample(rows, self._heat(rows))
            self._move(rows)

    @property
    def effective_size(self) -> np.ndarray:
        return np.where(self.lost | (self.temperature < 1), 0, self.x.shape[1] / self.inflation)

    def _weigh(self, rows: np.ndarray, x: np.ndarray) -> np.ndarray:
        noise = np.zeros((*x.shape[:2], len(self.sampler.active)), self.box.high.dtype)
        noise[..., self.sampler.active] = x
        log_weight = np.asarray(walk_rows(self.sampler, rows_of(self.box, rows), noise, False)[0], float)
        return np.where(np.isnan(log_weight), -np.inf, log_weight)

    def _heat(self, rows: np.ndarray) -> np.ndarray:
        """Go as far as leaves an effective third of the live particles. Returns their log-weights."""
        log_weight, left = self.log_weight[rows], 1 - self.temperature[rows]
        wanted, log_step = np.isfinite(log_weight).sum(axis=1) / 3, np.full(len(rows), -16.0)
        whole = effective_size(left[:, None] * log_weight) >= wanted
        for halving in range(0 if whole.all() else 9):
            enough = effective_size((left * np.exp(log_step))[:, None] * log_weight) >= wanted
            log_step += np.where(enough, 8, -8) * 0.5**halving
        step = np.where(whole, left, left * np.exp(log_step))
        self.temperature[rows] = np.where(whole, 1, self.temperature[rows] + step)
        return step[:, None] * log_weight

    def _resample(self, rows: np.ndarray, log_weights: np.ndarray) -> None:
        """Systematically. Copies stay side by side, so each half knows little of the other."""
        size = log_weights.shape[1]
        ends = np.floor(
            size * special.softmax(log_weights, axis=1).cumsum(axis=1) + self.rng.random((len(rows), 1))
        )
        ends[:, -1] = size
        copies = np.diff(np.minimum(ends, size).astype(int), prepend=0)
        chosen = np.repeat(np.arange(copies.size), copies.ravel()).reshape(copies.shape)
        self.x[rows] = self.x[rows].reshape(copies.size, -1)[chosen]
        self.log_weight[rows] = self.log_weight[rows].ravel()[chosen]
        self.inflation[rows] *= size / effective_size(log_weights)

    def _move(self, rows: np.ndarray) -> None:
        def traits(rows: np.ndarray) -> np.ndarray:
            return np.concatenate([self.x[rows], self.log_weight[rows, :, None]], axis=-1)

        start, excess = traits(rows), self.inflation[rows] - 1
        for _ in range(_MOST_MOVES):
            self._metropolis(rows)
            now = traits(rows)
            memory = 1 - np.mean((now - start) ** 2, axis=1) / (now.var(axis=1) + start.var(axis=1) + 1e-300)
            memory[:, -1] *= start[..., -1].std(axis=1) > 1e-3  # A flat weight has nothing to forget.
            self.inflation[rows] = 1 + excess * np.clip(memory.max(axis=1), 0, 1) ** 2
            goal = np.where(self.temperature[rows] < 1, _INFLATION_ON_THE_WAY, _INFLATION_AT_THE_END)
            if not (going := self.inflation[rows] > goal).any():
                return
            rows, start, excess = rows[going], start[going], excess[going]

    def _metropolis(self, rows: np.ndarray) -> None:
        x, old = self.x[rows].reshape(len(rows), 2, -1, self.x.shape[-1]), self.log_weight[rows]
        # Each half's proposal is fitted to the other half: fitted to itself, it would bias the chain.
        fit = Normal.of(x[:, ::-1])
        white, shape = fit.whiten(x), (*x.shape[:-1], 1)
        # Strides of many lengths, since one population can hold both broad and narrow regions.
        stride = np.minimum(
            self.stride[rows, None, None, None] * np.exp(self.rng.uniform(-0.5, 1.5, shape)), 1
        )
        moved = np.sqrt(1 - stride**2) * white + stride * self.rng.standard_normal(x.shape)
        proposed = fit.colour(moved)
        prior = (_squares(x) - _squares(proposed) + _squares(moved) - _squares(white)).reshape(old.shape) / 2
        proposed = proposed.reshape(*old.shape, -1)
        new = self._weigh(rows, proposed)
        accepted = self.temperature[rows, None] * (new - old) + prior > -self.rng.standard_exponential(
            old.shape
        )
        self.x[rows] = np.where(accepted[..., None], proposed, self.x[rows])
        self.log_weight[rows] = np.where(accepted, new, old)
        self.stride[rows] = np.minimum(self.stride[rows] * np.exp(2.5 * (accepted.mean(axis=1) - 0.25)), 2)
