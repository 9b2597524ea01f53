"""Sequential Monte Carlo on the noise, for many independent populations at once. It runs on the host.

Particles start as draws from a proposal, and their weights are tempered in. After each step they are
resampled, and then moved by Crank-Nicolson steps within the components of a mixture, until they have
forgotten their ancestors (Del Moral, Doucet and Jasra; Cotter, Roberts, Stuart and White).
"""

from typing import NamedTuple

import numpy as np

from jaxcop.core import xp
from jaxcop.inference.mixture import Mixture, picked, squares
from jaxcop.inference.weighting import Weighting, effective_size, resampled

_MOST_STEPS = 60
# A step of tempering leaves this share of the particles effective.
_SURVIVING_SHARE = 1 / 3
# Between steps, particles move until their variance is at most this many times that of independent draws.
_INFLATION_ON_THE_WAY = 1.5
# The share of moves that should be accepted.
_ACCEPTANCE = 0.25
# A jump draws one coordinate anew, evenly out to here.
_JUMP_REACH = 7.0


class Mixing(NamedTuple):
    """After the last step, particles move until their variance has this `inflation`, or so many times."""

    inflation: float
    most_moves: int


class Population:
    """So many particles for each row of a weighting. `log_total` estimates the log of its mean weight."""

    def __init__(
        self,
        rng: np.random.Generator,
        weighting: Weighting,
        start: Mixture,
        size: int,
        mixing: Mixing,
    ) -> None:
        count = len(start.weights)
        self.rng = rng
        self.weighting = weighting
        self.start = start
        self.mixing = mixing
        self.x = start.draw(rng.random((count, size)), rng.standard_normal((count, size, weighting.dim)))
        self.log_start, self.log_weight = self._weigh(np.arange(count), self.x)
        self.is_lost = ~np.isfinite(self.log_weight).any(axis=1)
        self.temperature = np.where(self.is_lost, 1.0, 0.0)
        self.inflation = np.ones(count)
        self.stride = np.ones(count)
        self.log_total = np.where(self.is_lost, -np.inf, 0)
        for _ in range(_MOST_STEPS):
            if not len(rows := np.flatnonzero(self.temperature < 1)):
                break
            self._resample(rows, self._heat(rows))
            self._move(rows)

    @property
    def effective_share(self) -> np.ndarray:
        """What a particle is worth, by how far it has forgotten its ancestors."""
        return np.where(self.is_lost | (self.temperature < 1), 0, 1 / self.inflation)

    def _weigh(self, rows: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log-density of the start, and the log of the target's over that."""
        log_start = self.start.only(rows).log_prob(x)
        return log_start, self.weighting.only(rows)(x)[0] - squares(x) / 2 - log_start

    def _heat(self, rows: np.ndarray) -> np.ndarray:
        """Go as far as leaves enough of the live particles. Returns their log-weights."""
        log_weight = self.log_weight[rows]
        left = 1 - self.temperature[rows]
        power = tempering(left[:, None] * log_weight, _SURVIVING_SHARE * np.isfinite(log_weight).sum(axis=1))
        self.temperature[rows] = np.where(power == 1, 1, self.temperature[rows] + power * left)
        return (power * left)[:, None] * log_weight

    def _resample(self, rows: np.ndarray, log_weights: np.ndarray) -> None:
        size = log_weights.shape[1]
        chosen = rows[:, None], resampled(self.rng, log_weights, size)
        for part in (self.x, self.log_start, self.log_weight):
            part[rows] = part[chosen]
        self.log_total[rows] += xp.logsumexp(log_weights) - np.log(size)
        self.inflation[rows] *= size / effective_size(log_weights)

    def _move(self, rows: np.ndarray) -> None:
        def traits(rows: np.ndarray) -> np.ndarray:
            return np.concatenate([self.x[rows], self.log_weight[rows, :, None]], axis=-1)

        start = traits(rows)
        excess = self.inflation[rows] - 1
        goal = np.maximum(np.where(self.temperature < 1, _INFLATION_ON_THE_WAY, 1), self.mixing.inflation)
        for _ in range(self.mixing.most_moves):
            self._step(rows)
            now = traits(rows)
            memory = 1 - np.mean((now - start) ** 2, axis=1) / (now.var(axis=1) + start.var(axis=1) + 1e-300)
            memory[:, -1] *= start[..., -1].std(axis=1) > 1e-3  # A flat weight has nothing to forget.
            self.inflation[rows] = 1 + excess * np.clip(memory.max(axis=1), 0, 1) ** 2
            if not (going := self.inflation[rows] > goal[rows]).any():
                return
            rows = rows[going]
            start = start[going]
            excess = excess[going]

    def _step(self, rows: np.ndarray) -> None:
        """A move that leaves the guide as it is: within a particle's component, or at full stride to any."""
        x = self.x[rows]
        guide = self._guide(rows)
        terms = guide.log_terms(x)
        log_guide = xp.logsumexp(terms, axis=1)
        # Strides of many lengths, since one population can hold both broad and narrow regions.
        stride = np.minimum(self.stride[rows, None] * np.exp(self.rng.uniform(-0.5, 1.5, x.shape[:2])), 1)
        chances = np.where(stride[:, None] == 1, guide.weights[..., None], np.exp(terms - log_guide[:, None]))
        component = picked(chances, self.rng.random(stride.shape))
        white = np.sqrt(1 - stride**2)[..., None] * guide.whiten(component, x)
        proposed = guide.colour(component, white + stride[..., None] * self.rng.standard_normal(x.shape))
        log_start, log_weight = self._weigh(rows, proposed)
        # Metropolis and Hastings's rule.
        gain = self.temperature[rows, None] * (log_weight - self.log_weight[rows])
        gain += self._log_excess(guide, proposed, log_start) - self._log_excess(
            guide, x, self.log_start[rows]
        )
        accepted = gain > -self.rng.standard_exponential(gain.shape)
        self.x[rows] = np.where(accepted[..., None], proposed, x)
        self.log_start[rows] = np.where(accepted, log_start, self.log_start[rows])
        self.log_weight[rows] = np.where(accepted, log_weight, self.log_weight[rows])
        self.stride[rows] = np.minimum(
            self.stride[rows] * np.exp(2.5 * (accepted.mean(axis=1) - _ACCEPTANCE)), 2
        )

    def _guide(self, rows: np.ndarray) -> Mixture:
        """The mixture within which particles move."""
        return self.start.only(rows)

    def _log_excess(self, guide: Mixture, x: np.ndarray, log_start: np.ndarray) -> np.ndarray | float:
        """The log of the start's density over the guide's."""
        return 0.0


class Scouts(Population):
    """A population that starts from the prior, and is guided by a normal fit to itself."""

    def _guide(self, rows: np.ndarray) -> Mixture:
        size = self.x.shape[1]
        return Mixture.fitted(self.x[rows], np.full((len(rows), 1, size), 1 / size))

    def _log_excess(self, guide: Mixture, x: np.ndarray, log_start: np.ndarray) -> np.ndarray:
        return log_start - guide.log_prob(x)

    def jump(self, tries: int) -> None:
        """Offer each particle so many changes of one coordinate by any amount, which can reach another mode.

        It picks among them and its own place, by their densities. That serves a search, but is not exact.
        """
        count, size, dim = self.x.shape
        offers = np.repeat(self.x[:, :, None], 1 + tries, axis=2)
        column = self.rng.integers(dim, size=(count, size, tries, 1))
        np.put_along_axis(
            offers[:, :, 1:], column, self.rng.uniform(-_JUMP_REACH, _JUMP_REACH, column.shape), -1
        )
        logs = np.reshape(self._weigh(np.arange(count), offers.reshape(count, -1, dim)), (2, count, size, -1))
        chosen = (logs.sum(axis=0) + self.rng.gumbel(size=logs.shape[1:])).argmax(axis=-1)[..., None]
        self.x = np.take_along_axis(offers, chosen[..., None], 2)[:, :, 0]
        self.log_start, self.log_weight = np.take_along_axis(logs, chosen[None], 3)[..., 0]


def tempering(log_weights: np.ndarray, wanted: np.ndarray | float) -> np.ndarray:
    """For each row, about the greatest power of the weights, up to 1, that leaves the `wanted` size."""
    is_whole = effective_size(log_weights) >= wanted
    log_power = np.full(len(log_weights), -16.0)
    for halving in range(0 if is_whole.all() else 9):
        enough = effective_size(np.exp(log_power)[:, None] * log_weights) >= wanted
        log_power += np.where(enough, 8, -8) * 0.5**halving
    return np.where(is_whole, 1, np.exp(log_power))
