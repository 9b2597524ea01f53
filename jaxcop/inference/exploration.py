"""Search for every mode of a conditional distribution, and estimate the mass of those that were missed.

Conflicting evidence can be explained in several ways, such as by a break at any one edge between two extreme
values. A sampler that starts from one piece of evidence finds the explanations that keep to that piece. So
populations start from several pieces, and then jump. Two teams of them search independently.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jaxcop.inference.evidence import (
    FREE,
    INTERVAL,
    Conditionable,
    Modes,
    Pattern,
    SequentialSampler,
    preferred_order,
    rows_of,
)
from jaxcop.inference.mixture import Mixture, cluster
from jaxcop.inference.smc import Mixing, Scouts
from jaxcop.inference.weighting import Weighting
from jaxcop.numerics.normal import ScoreInterval

_TEAMS = 2
# At the least effort: the orders that a team starts from, and the particles of each. A population needs so
# many for each dimension to fit a normal distribution.
_STARTS = 4
_PARTICLES = 128
_PARTICLES_FOR_A_DIMENSION = 12
# A search need not give independent draws.
_MIXING = Mixing(inflation=1.5, most_moves=6)
# In each of so many sweeps, a team tries about so many jumps along each coordinate.
_SWEEPS = 2
_JUMPS_FOR_A_DIMENSION = 128
_MOST_COMPONENTS = 8
# Values conflict if explaining them takes a normal score of this size. Otherwise one start finds every mode.
_CONFLICT = 2.2
# A team has not found a point where its density is this much lower than the other's, in logarithms.
_UNFOUND = 7.0


class Teams(NamedTuple):
    """What each of two independent searches found."""

    first: Mixture
    second: Mixture

    def only(self, rows: np.ndarray | slice) -> "Teams":
        return Teams(*(team.only(rows) for team in self))

    @property
    def union(self) -> Mixture:
        return Mixture.blended(self, [0.5, 0.5])

    def unseen(self, x: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """The mass that both missed, over the mass of these weighted points.

        If each team alone found a and b, and both found c, it is a b / c (Lincoln and Petersen).
        """
        lead = self.first.log_prob(x) - self.second.log_prob(x)
        a = (shares * (lead > _UNFOUND)).sum(axis=1)
        b = (shares * (lead < -_UNFOUND)).sum(axis=1)
        return a * b / np.maximum(1 - a - b, 1e-6)


def components_for(points: float, dim: int, most: int) -> int:
    """As many as so many effective points can fit."""
    return int(np.clip(points // (dim * (6 + dim / 4)), 1, most))


def other_starts(
    model: Conditionable, pattern: Pattern, main: SequentialSampler, effort: int
) -> list[SequentialSampler]:
    """Samplers that start from the least likely of the other pieces of evidence."""
    if main.locate is None:
        return []
    wanted = preferred_order(pattern.box, pattern.modes)
    pieces = [j for j in wanted if pattern.modes[j] != FREE and j != main.order[0]]
    return [
        model._sequential_sampler(pattern.modes, np.r_[j, wanted[wanted != j]])
        for j in pieces[: effort * _STARTS - 1]
    ]


def _search(rng: np.random.Generator, weighting: Weighting, count: int, size: int, jumps: int) -> np.ndarray:
    """So many particles for each of so many rows. A row that none can explain keeps draws of the prior."""
    if not weighting.dim:
        return np.zeros((count, size, 0))
    population = Scouts(rng, weighting, Mixture.standard(count, weighting.dim), size, _MIXING)
    for _ in range(_SWEEPS if jumps else 0):
        population.jump(jumps)
    return population.x


def _conflicts(weighting: Weighting, x: np.ndarray) -> bool:
    """Whether particles need extreme noise, or leave an extreme residual that the noise can move."""
    log_weights, residuals = weighting(x, "residuals")
    scores = np.concatenate([x, residuals * (residuals.std(axis=1, keepdims=True) > 1e-5)], axis=-1)
    return not (np.isfinite(log_weights).all() and (np.square(scores).mean(axis=1) < _CONFLICT**2).all())


def explore(
    rng: np.random.Generator,
    main: SequentialSampler,
    others: Callable[[], Sequence[SequentialSampler]],
    modes: Modes,
    box: ScoreInterval,
    effort: int,
) -> Teams:
    """Mixtures on the `main` sampler's noise, for each row of the box. `others` plans further starts."""
    box = rows_of(box, np.repeat(np.arange(len(box.high)), _TEAMS))
    count = len(box.high)
    dim = int(main.active.sum())
    size = effort * max(_PARTICLES, _PARTICLES_FOR_A_DIMENSION * dim)
    jumps = math.ceil(effort * _JUMPS_FOR_A_DIMENSION * dim / size)
    weighting = Weighting.of(main, box)
    found = [_search(rng, weighting, count, size, 0 if main.is_log_concave else jumps)]
    may_conflict = effort > 1 or INTERVAL in modes or _conflicts(weighting, found[0])
    for sampler in others() if may_conflict else ():
        assert main.locate is not None
        weighting = Weighting.of(sampler, box)
        z = weighting.drawn(rng, _search(rng, weighting, count, size, jumps))
        noise = main.locate(rows_of(box, np.s_[:, None]), z)[..., main.active_first[:dim]]
        # The main sampler cannot reach a point that it gives no density.
        found.append(np.where((np.abs(noise) < 1e3).all(axis=-1, keepdims=True), noise, found[0]))
    x = np.concatenate(found, axis=1)
    components = 1 if main.is_log_concave else components_for(x.shape[1], dim, effort * _MOST_COMPONENTS)
    teams = cluster(rng, x, np.full(x.shape[:2], 1 / x.shape[1]), components).widened()
    return Teams(teams.only(np.s_[::2]), teams.only(np.s_[1::2]))
