"""Draws from a conditional distribution, with equal weights or with their own."""

import math
from collections.abc import Callable

import numpy as np
from scipy import special

from jaxcop.core.precision import float_type
from jaxcop.execution.memory import blocks
from jaxcop.inference.evidence import Evidence
from jaxcop.inference.importance import KEPT_POINTS, MOST_UNSEEN, RUNS, Goal, Sample, Task
from jaxcop.inference.mixture import picked
from jaxcop.inference.questions import Question, ask
from jaxcop.inference.smc import Mixing, Population
from jaxcop.inference.weighting import effective_size, resampled, shares_of

# Draws whose effective size is a smaller share than this are refused.
_LEAST_SHARE = 0.25
# Draws are picked from weighted points where each has so many effective ones to itself. More draws come from
# particles, whose proposal is fitted to about so many.
_POINTS_FOR_A_DRAW = 16
_FEWEST_EFFECTIVE = 32
_MOST_EFFECTIVE = 512
# Each run has at least so many particles, and a surplus: one that met more mass gives more of the draws.
_FEWEST_PARTICLES = 64
_SURPLUS = 1.15
_MIXING = Mixing(inflation=1.08, most_moves=300)
# How often runs that agree may be taken to differ.
_FALSE_ALARMS = 1e-3


def _refuse(rows: np.ndarray) -> None:
    if len(rows):
        raise ValueError(
            f"The evidence in row {rows[0]} is impossible under this model, or so unlikely that independent "
            "runs of the sampler do not agree on it, and the draws would have too small an effective size. "
            "Check it, or refit with given=[these columns], on which conditioning is exact."
        )


def _disagreement(x: np.ndarray) -> np.ndarray:
    """From (m, runs, n, k) particles: the least inflation of their variance that explains the runs' means."""
    runs, size, dim = x.shape[1:]
    ratio = size * x.mean(axis=2).var(axis=1, ddof=1) / (x.var(axis=(1, 2)) + 1e-300)
    return ratio.max(axis=1) / (special.chdtri(runs - 1, _FALSE_ALARMS / dim) / (runs - 1))


def _particles(rng: np.random.Generator, task: Task, n: int) -> tuple[np.ndarray, np.ndarray]:
    """n particles for each row, from independent runs; and their effective number."""
    count = len(task.rows)
    size = max(math.ceil(_SURPLUS * n / RUNS), _FEWEST_PARTICLES)
    runs = task.only(np.repeat(np.arange(count), RUNS))
    population = Population(rng, runs.weighting, runs.proposal, size, _MIXING)
    shares = population.effective_share.reshape(count, RUNS)
    by_run = population.x.reshape(count, RUNS, size, -1)
    inflation = np.maximum(np.mean(1 / shares, axis=1), _disagreement(by_run))
    order = rng.permutation(RUNS * size)
    x = by_run.reshape(count, RUNS * size, -1)[:, order]
    log_weights = population.log_total.reshape(count, RUNS)[:, order // size]
    is_complete = task.unseen(x, log_weights) <= MOST_UNSEEN
    chosen = rng.permuted(resampled(rng, log_weights, n), axis=1)
    ess = np.minimum(effective_size(log_weights), n) / inflation
    return np.take_along_axis(x, chosen[..., None], 1), is_complete * ess


def _equal_draws(
    rng: np.random.Generator, task: Task, sample: Sample, n: int
) -> tuple[np.ndarray, np.ndarray]:
    """The scores of n draws for each row, and their effective number."""
    count = len(task.rows)
    x = np.zeros((count, n, task.weighting.dim))
    ess = n / (1 + n / sample.size)
    if task.weighting.dim:
        chances = shares_of(sample.log_weights)[..., None]
        is_ample = sample.meets_goal & (sample.size >= _POINTS_FOR_A_DRAW * n)
        if is_ample.any():
            chosen = picked(chances[is_ample], rng.random((is_ample.sum(), n)))
            x[is_ample] = np.take_along_axis(sample.noise[is_ample], chosen[..., None], 1)[..., : x.shape[-1]]
        rest = np.flatnonzero(~is_ample & (sample.log_mean > -np.inf))
        for part in blocks(len(rest), max(n, RUNS * _FEWEST_PARTICLES) * (task.weighting.variables + 32)):
            x[rest[part]], ess[rest[part]] = _particles(rng, task.only(rest[part]), n)
    return task.weighting.drawn(rng, x), np.where(sample.log_mean > -np.inf, ess, 0)


def attempted_draws(
    rng: np.random.Generator, evidence: Evidence, n: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`equal_draws`, and the rows whose draws are not to be trusted."""
    z = np.zeros((len(evidence.box.high), n, len(evidence.modes)), float_type())
    ess = np.zeros(len(z))

    def answer(task: Task, sample: Sample) -> np.ndarray:
        for part in blocks(len(task.rows), z[0].size):
            rows = task.rows[part]
            z[rows], ess[rows] = _equal_draws(rng, task.only(part), sample.only(part), n)
        return ess[task.rows] >= _LEAST_SHARE * n

    wanted = int(np.clip(_POINTS_FOR_A_DRAW * n, _FEWEST_EFFECTIVE, _MOST_EFFECTIVE))
    return z, ess, ask(rng, evidence, Question(_goal(wanted, False), answer)) if n else evidence.rows[:0]


def equal_draws(rng: np.random.Generator, evidence: Evidence, n: int) -> tuple[np.ndarray, np.ndarray]:
    """For each row of the box: the scores of n draws, and their effective number; 0 if it is not asked."""
    z, ess, failed = attempted_draws(rng, evidence, n)
    _refuse(failed)
    return z, ess


def _goal(size: int, needs_scores: bool) -> Goal:
    return Goal(np.inf, size, 2 ** math.ceil(math.log2(2 * size)), KEPT_POINTS, needs_scores)


def summarise(
    rng: np.random.Generator,
    evidence: Evidence,
    size: int,
    keep: Callable[[np.ndarray, np.ndarray, np.ndarray], None],
) -> None:
    """Call `keep(rows, scores, shares)` for groups of rows, with weighted draws of this effective `size`."""

    def answer(task: Task, sample: Sample) -> np.ndarray:
        answered = sample.meets_goal & (sample.log_mean > -np.inf)
        if answered.any():
            z = task.weighting.only(answered).scores(sample.noise[answered])
            keep(task.rows[answered], z, shares_of(sample.log_weights[answered]))
        if len(rest := np.flatnonzero(~answered)):
            n = max(math.ceil(size / _LEAST_SHARE), RUNS * _FEWEST_PARTICLES)
            z, ess = _equal_draws(rng, task.only(rest), sample.only(rest), n)
            if (is_sound := ess >= _LEAST_SHARE * n).any():
                keep(task.rows[rest[is_sound]], z[is_sound], np.full((is_sound.sum(), n), 1 / n))
            answered[rest] = is_sound
        return answered

    _refuse(ask(rng, evidence, Question(_goal(size, True), answer)))
