"""Put a question to many rows of evidence: try the methods in turn, until each row has its answer."""

import functools
from collections.abc import Callable, Generator, Iterator
from typing import NamedTuple

import numpy as np

from jaxcop.execution.on_numpy import quietly
from jaxcop.execution.progress import progress_bar
from jaxcop.inference import gaps
from jaxcop.inference.evidence import (
    INTERVAL,
    Evidence,
    Pattern,
    SequentialSampler,
    by_pattern,
    free_variables,
    log_masses,
    rows_of,
)
from jaxcop.inference.exploration import explore, other_starts
from jaxcop.inference.importance import RUNS, Goal, Sample, Task, improve, row_blocks, run
from jaxcop.inference.mixture import Mixture
from jaxcop.inference.transport import MOST_DIMENSIONS, by_quadrature
from jaxcop.inference.weighting import Weighting

# A first round whose effective share is under this says too little to build on.
_LEAST_SHARE = 0.03
# Beside the interval that is drawn first, a box's weights are at most 1. So of n points, at least n times the
# box's chance given that interval fall in its modes. If that is this many, a heavy mode is all but sure to be
# met, and no search is needed. Up to so many points cost less than a search.
_HITS = 16
_MOST_POINTS_FOR_HITS = 2**13
_GROWTH = 4
# The first round after a search has at least so many points. A row's search takes about as many.
_POINTS_AFTER_SEARCH = 4096
# A quadrature along one line holds about so many numbers.
_POINTS_FOR_A_LINE = 256
# A second search is so many times as large.
_THOROUGH = 4
# Scans come before searches in a table with more cells than this, and spend up to so many points on a row.
_CELLS_FOR_SEARCHES = 128
_MOST_POINTS_AFTER_SCANS = 2**14
# Scans with a smaller effective share may have missed a mode. A row of few variables is then searched. With
# more that takes seconds, so it first gets so many far-reaching points, and a goal of this effective size.
_SHARE_AFTER_SCANS = 0.3
_MOST_VARIABLES_TO_SEARCH = 8
_FAR_POINTS = 1024
_FAR_SIZE = 128
# Planning a sampler takes as long as scanning a few rows, so only so many patterns are tried first.
_PATTERNS_TO_TRY = 16

type Results = Iterator[tuple[Task, Sample]]


class Question(NamedTuple):
    """`answer` takes some rows and their last sample, keeps what it learns, and says which it answered."""

    goal: Goal
    answer: Callable[[Task, Sample], np.ndarray]


class _Inquiry:
    """Each method takes the numbers of the rows that still lack an answer."""

    def __init__(self, rng: np.random.Generator, evidence: Evidence, goal: Goal) -> None:
        self.rng = rng
        self.model, self.box, self.modes, rows = evidence
        self.cells = len(rows) * len(self.modes)
        self.goal = goal

    def methods(self) -> list[Callable[[np.ndarray], Results]]:
        thorough = functools.partial(self.by_walks, effort=_THOROUGH)
        if INTERVAL in self.modes:
            return [self.by_walks, thorough]
        if self.cells > _CELLS_FOR_SEARCHES:
            return [self.by_easy_walks, self.by_scans, self.by_walks, thorough]
        return [self.by_walks, self.by_scans, thorough]

    def _patterns(self, rows: np.ndarray) -> Iterator[Pattern]:
        for pattern in by_pattern(rows_of(self.box, rows), self.modes):
            yield pattern._replace(rows=rows[pattern.rows])

    def by_easy_walks(self, rows: np.ndarray) -> Results:
        """Rows whose draws are exact, or a single integral, if there are few patterns to look through."""
        patterns = list(self._patterns(rows))
        for pattern in patterns if len(patterns) <= _PATTERNS_TO_TRY else ():
            if (sampler := pattern.sampler(self.model)).active.sum() <= 1:
                yield from self._walk(pattern, sampler, 1)

    def by_walks(self, rows: np.ndarray, effort: int = 1) -> Results:
        for pattern in self._patterns(rows):
            yield from self._walk(pattern, pattern.sampler(self.model), effort)

    def _walk(self, pattern: Pattern, sampler: SequentialSampler, effort: int) -> Results:
        whole = Task.on_prior(pattern.rows, Weighting.of(sampler, pattern.box))
        whole = whole._replace(is_log_concave=sampler.is_log_concave)
        dim = whole.weighting.dim
        points = self.goal.first_points if dim or self.goal.needs_scores else RUNS
        after_search = max(points, _POINTS_AFTER_SEARCH)
        others = functools.cache(lambda: other_starts(self.model, pattern, sampler, effort))
        tries_prior = effort == 1 and dim > 0 and (sampler.is_log_concave or INTERVAL in pattern.modes)
        row_points = (points, max(points, _POINTS_FOR_A_LINE), after_search)[min(dim, 2)]
        for part in row_blocks(len(pattern.rows), row_points, whole.weighting):
            task = whole.only(part)
            if tries_prior:
                is_plain = yield from self._without_search(task, points, sampler.order[0])
                task = task.only(~is_plain)
            if not len(task.rows):
                continue
            if dim == 0:
                yield from self._sampled(task, points, self.goal)
            elif dim <= MOST_DIMENSIONS and effort == 1:
                weighting = by_quadrature(task.weighting, len(task.rows))
                yield from self._sampled(task._replace(weighting=weighting), points, self.goal)
            else:
                teams = explore(self.rng, sampler, others, pattern.modes, task.weighting.data, effort)
                yield from self._sampled(
                    task._replace(proposal=teams.union, teams=teams), after_search, self.goal
                )

    def _sampled(self, task: Task, points: int, goal: Goal) -> Results:
        return improve(self.rng, task, run(self.rng, task, points, goal), points, goal)

    def _without_search(
        self, task: Task, points: int, first: int
    ) -> Generator[tuple[Task, Sample], None, np.ndarray]:
        """The rows whose modes the prior's own points are sure to meet. Returns which those were."""
        sample = run(self.rng, task, points, self.goal)
        needed = np.zeros(len(task.rows)) if task.is_log_concave else _points_for_hits(task, sample, first)
        is_efficient = sample.size >= _LEAST_SHARE * points
        is_plain = is_efficient & (needed <= points)
        yield from improve(self.rng, task.only(is_plain), sample.only(is_plain), points, self.goal)
        rest = np.flatnonzero(is_efficient & ~is_plain & (needed <= _MOST_POINTS_FOR_HITS))
        for part in row_blocks(len(rest), _GROWTH * points, task.weighting):
            is_plain[rest[part]] = yield from self._without_search(
                task.only(rest[part]), _GROWTH * points, first
            )
        return is_plain

    def by_scans(self, rows: np.ndarray) -> Results:
        free = free_variables(rows_of(self.box, rows), self.modes)
        precision = functools.cache(self.model._precision)
        goal = self.goal._replace(most_points=min(self.goal.most_points, _MOST_POINTS_AFTER_SCANS))
        for block in gaps.row_blocks(free, goal.first_points):
            weighting = gaps.by_scans(self.model, precision(), rows_of(self.box, rows[block]), free[block])
            task = Task.on_prior(rows[block], weighting)
            sample = run(self.rng, task, goal.first_points, goal)
            fits = sample.size >= _SHARE_AFTER_SCANS * goal.first_points
            yield from improve(self.rng, task.only(fits), sample.only(fits), goal.first_points, goal)
            if len(self.modes) > _MOST_VARIABLES_TO_SEARCH:
                yield from self._reach_far(task.only(~fits), goal)

    def _reach_far(self, task: Task, goal: Goal) -> Results:
        points = max(goal.first_points, _FAR_POINTS)
        goal = goal._replace(least_size=max(goal.least_size, _FAR_SIZE))
        for part in row_blocks(len(task.rows), points, task.weighting):
            own = task.only(part)
            own = own._replace(proposal=Mixture.far_reaching(len(own.rows), own.weighting.dim))
            yield from self._sampled(own, points, goal)


def _points_for_hits(task: Task, sample: Sample, first: int) -> np.ndarray:
    """Infinite for a row with a given point, since a density has no bound."""
    box = task.weighting.data
    masses = log_masses(box)
    log_chance = sample.log_mean + masses.sum(axis=1) - masses[:, first]
    return np.where((box.low < box.high).all(axis=1), _HITS * np.exp(-log_chance), np.inf)


def ask(rng: np.random.Generator, evidence: Evidence, question: Question) -> np.ndarray:
    """Returns the rows that got no answer."""
    is_open = np.zeros(len(evidence.box.high), bool)
    is_open[evidence.rows] = True
    with progress_bar(len(evidence.rows), "row") as advance, quietly():
        for method in _Inquiry(rng, evidence, question.goal).methods():
            for task, sample in method(np.flatnonzero(is_open)):
                answered = question.answer(task, sample)
                is_open[task.rows[answered]] = False
                advance(int(answered.sum()))
    return np.flatnonzero(is_open)
