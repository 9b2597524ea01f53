"""Importance sampling in independent runs of randomised Sobol points, with a proposal that adapts."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from jaxcop.core import xp
from jaxcop.execution.memory import blocks
from jaxcop.inference.evidence import groups_of
from jaxcop.inference.exploration import Teams, components_for
from jaxcop.inference.mixture import Mixture, cluster, squares
from jaxcop.inference.smc import tempering
from jaxcop.inference.weighting import Weighting, effective_size, resampled, shares_of
from jaxcop.numerics.sampling import sobol_integers

# The standard error comes from the spread of so many runs. It is widened by Student's t, so that 1.96 of it
# make a 95% interval.
RUNS = 16
_T_FACTOR = special.stdtrit(RUNS - 1, 0.975) / special.ndtri(0.975)
# A round keeps the noise of so many of its points, and a proposal is fitted to at most so many.
KEPT_POINTS = 2**14
_POINTS_TO_FIT = 4096
# A proposal is fitted to weights that are tempered to at least this effective share.
_LEAST_SHARE_TO_FIT = 0.03
# The first proposal keeps this share in every later one, so that no mode is dropped for good.
_ANCHOR_SHARE = 0.1
_MOST_COMPONENTS = 10
# A proposal with this effective share, which no search made, is only shifted. That keeps the weight smooth,
# on which Sobol points gain more than a mixture would.
_SHARE_TO_SHIFT = 0.15
# A round has at most so many times the points of the one before: a better proposal may need no more.
_GROWTH = 4
# The next round aims this much past the goal. Stopping on a lucky round would bias the standard error.
_MARGIN = 1.3
# The relative mass that may lie in modes that no search has found.
MOST_UNSEEN = 0.01
_HOPELESS = 10 * MOST_UNSEEN
# A mean weight that is so many times under the absolute tolerance needs no accuracy.
_NEGLIGIBLE = 100


class Goal(NamedTuple):
    """When a sample is enough, and what may be spent on it."""

    rtol: float  # Of the mean weight.
    least_size: float  # In effective points.
    first_points: int
    most_points: int
    needs_scores: bool = False
    log_atol: np.ndarray | None = None  # For each row, an error of the mean weight that is small enough.


class Task(NamedTuple):
    """Rows of evidence, and where to look for their mass."""

    rows: np.ndarray
    weighting: Weighting
    proposal: Mixture
    teams: Teams | None = None  # If a search made the first proposal.
    is_log_concave: bool = False

    @classmethod
    def on_prior(cls, rows: np.ndarray, weighting: Weighting) -> "Task":
        return cls(rows, weighting, Mixture.standard(len(rows), weighting.dim))

    def only(self, kept: np.ndarray | slice) -> "Task":
        teams = self.teams and self.teams.only(kept)
        return Task(
            self.rows[kept], self.weighting.only(kept), self.proposal.only(kept), teams, self.is_log_concave
        )

    def unseen(self, x: np.ndarray, log_weights: np.ndarray) -> np.ndarray:
        """The relative mass of modes that the search is likely to have missed."""
        if self.teams is None:
            return np.zeros(len(x))
        return self.teams.unseen(x[:, :_POINTS_TO_FIT], shares_of(log_weights[:, :_POINTS_TO_FIT]))


class Sample(NamedTuple):
    """Weighted points for each row of a task, and what all the runs together say."""

    noise: np.ndarray  # (m, n, k), with the spare columns if the goal needs scores.
    log_weights: np.ndarray  # (m, n)
    log_mean: np.ndarray
    spread: np.ndarray  # The relative standard error of the mean weight, between the runs.
    size: np.ndarray  # Kish's effective size.
    unseen: np.ndarray
    shortfall: np.ndarray  # How many times as many points the goal needs.

    def only(self, kept: np.ndarray | slice) -> "Sample":
        return Sample(*(part[kept] for part in self))

    @property
    def error(self) -> np.ndarray:
        return np.hypot(self.spread, self.unseen)

    @property
    def is_complete(self) -> np.ndarray:
        """Whether the modes that may have been missed are too light to matter."""
        return self.unseen <= MOST_UNSEEN

    @property
    def meets_goal(self) -> np.ndarray:
        return (self.shortfall <= 1) & self.is_complete


def run(rng: np.random.Generator, task: Task, points: int, goal: Goal) -> Sample:
    """So many points for each row, in runs that take turns."""
    weighting = task.weighting
    count = len(task.rows)
    dim = weighting.dim
    # With no standard error to find, one run is more even than several.
    runs = RUNS if goal.rtol < np.inf else 1
    # A first column picks the component.
    sobol = sobol_integers(points // runs, 1 + dim + goal.needs_scores * weighting.spare)
    shifts = rng.integers(2**32, size=(count, 1, runs, sobol.shape[1]), dtype=np.uint32)
    kept = []
    logs = []
    for part in blocks(len(sobol), shifts.size):
        uniforms = ((sobol[part, None] ^ shifts) + 0.5).reshape(count, -1, sobol.shape[1]) / 2**32
        noise = special.ndtri(uniforms[..., 1:])
        x = noise[..., :dim] = task.proposal.draw(uniforms[..., 0], noise[..., :dim])
        log_weights = weighting(x if dim else x[:, :1])[0]
        logs.append(log_weights - squares(x) / 2 - task.proposal.log_prob(x))
        if part.start * runs < KEPT_POINTS:
            kept.append(noise[:, : KEPT_POINTS - part.start * runs])
    log_weights = np.concatenate(logs, axis=1)
    by_run = shares_of(log_weights).reshape(count, -1, RUNS).sum(axis=1)
    noise = np.concatenate(kept, axis=1)
    log_mean = xp.logsumexp(log_weights) - np.log(points)
    spread = _T_FACTOR * np.sqrt(RUNS) * by_run.std(axis=1, ddof=1)
    size = effective_size(log_weights) if dim else np.full(count, np.inf)
    unseen = task.unseen(noise[..., :dim], log_weights)

    slack = 0 if goal.log_atol is None else np.exp(goal.log_atol[task.rows] - log_mean)
    # Unseen mass takes its part of the tolerance, but no number of points would lessen it.
    allowed = np.maximum(goal.rtol, slack) ** 2
    allowed = np.maximum(allowed - unseen**2, allowed / 100)
    shortfall = np.maximum(spread**2 / allowed, goal.least_size / np.maximum(size, 1))
    is_nothing = (log_mean == -np.inf) | (slack > _NEGLIGIBLE)
    unseen, shortfall = np.where(is_nothing, 0, [unseen, shortfall])
    return Sample(noise, log_weights[:, :KEPT_POINTS], log_mean, spread, size, unseen, shortfall)


def _shifted(task: Task, sample: Sample) -> Task:
    """With the prior moved to the sample's mean, less the noise of that (James and Stein)."""
    dim = task.weighting.dim
    mean = shares_of(sample.log_weights)[:, None] @ sample.noise[..., :dim]
    trust = np.maximum(1 - dim / sample.size[:, None] / (squares(mean) + 1e-300), 0)
    return task._replace(
        proposal=Mixture.standard(len(mean), dim)._replace(means=(trust[..., None] * mean)[:, None])
    )


def _refitted(rng: np.random.Generator, task: Task, sample: Sample) -> Task:
    """With a proposal that is fitted to the sample, as in the cross-entropy method."""
    dim = task.weighting.dim
    x = sample.noise[..., :dim]
    log_weights = sample.log_weights
    log_weights = tempering(log_weights, _LEAST_SHARE_TO_FIT * x.shape[1])[:, None] * log_weights
    most = 1 if task.is_log_concave else _MOST_COMPONENTS
    components = components_for(float(effective_size(log_weights).min()), dim, most)
    if x.shape[1] > _POINTS_TO_FIT:
        x = np.take_along_axis(x, resampled(rng, log_weights, _POINTS_TO_FIT)[..., None], 1)
        log_weights = np.zeros(x.shape[:2])
    fit = cluster(rng, x, shares_of(log_weights), components).widened()
    anchor = Mixture.standard(len(x), dim) if task.teams is None else task.teams.union
    return task._replace(proposal=Mixture.blended([fit, anchor], [1 - _ANCHOR_SHARE, _ANCHOR_SHARE]))


def improve(
    rng: np.random.Generator, task: Task, sample: Sample, points: int, goal: Goal
) -> Iterator[tuple[Task, Sample]]:
    """From a `sample` of so many `points`: the rows in groups, as they meet the goal or run out of effort."""
    # More points would not find what a search has clearly missed.
    is_hopeless = (sample.unseen > _HOPELESS) & (sample.size >= goal.least_size)
    is_done = (sample.shortfall <= 1) | is_hopeless | (points >= goal.most_points)
    if is_done.any():
        yield task.only(is_done), sample.only(is_done)
    growth = np.exp2(np.ceil(np.log2(np.clip(_MARGIN * sample.shortfall, 2, _GROWTH))))
    sizes = np.minimum(points * growth, goal.most_points).astype(int)
    is_smooth = task.teams is None and task.proposal.weights.shape[1] == 1
    shifts = is_smooth & (sample.size >= _SHARE_TO_SHIFT * points)
    rest = np.flatnonzero(~is_done)
    for group in groups_of(np.c_[sizes, shifts][rest]):
        rows = rest[group]
        size = int(sizes[rows[0]])
        for part in row_blocks(len(rows), size, task.weighting):
            own = task.only(rows[part]), sample.only(rows[part])
            better = _shifted(*own) if shifts[rows[0]] else _refitted(rng, *own)
            yield from improve(rng, better, run(rng, better, size, goal), size, goal)


def row_blocks(count: int, points: int, weighting: Weighting) -> list[slice]:
    """Which rows to take together, with so many points each."""
    return blocks(count, points * (weighting.variables + _MOST_COMPONENTS))
