"""The probability of a box, and the density of evidence, with standard errors."""

import math
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxcop.core import xp
from jaxcop.core.arrays import is_traced, to_host
from jaxcop.execution.maps import map_values
from jaxcop.execution.on_numpy import quietly
from jaxcop.inference import fixed
from jaxcop.inference.evidence import (
    FREE,
    GIVEN,
    INTERVAL,
    Conditionable,
    Evidence,
    Modes,
    by_pattern,
    free_variables,
    log_masses,
    preferred_order,
    rows_of,
)
from jaxcop.inference.importance import Goal, Sample, Task
from jaxcop.inference.questions import Question, ask
from jaxcop.numerics import normal, random
from jaxcop.numerics.normal import ScoreInterval
from jaxcop.numerics.random import host_generator

# The first round's points for a few rows, and for more. The last round's are limited so.
_FEW_ROWS = 8
_POINTS_FOR_FEW = 4096
_POINTS_FOR_MANY = 512
_MOST_POINTS = 2**21
# A standard error is trusted if it rests on so many effective points.
_LEAST_SIZE = 200
# Under this, 1 - p is never found by subtraction.
_SMALL_COMPLEMENT = 0.1
# The standard error of a log-density whose gaps are integrated out.
_GAPS_RTOL = 0.02
_LOG_UNDERFLOW = math.log(np.finfo(float).tiny)


class Estimate(NamedTuple):
    """A value and its standard error, which is 0 for a closed form."""

    value: Any
    stderr: Any

    @property
    def reliable(self) -> Any:
        """The status under `jit`. Where it is false, `stderr` is infinite and the value may be far off."""
        return xp.isfinite(self.stderr)

    def reshaped(self, shape: tuple[int, ...]) -> "Estimate":
        return Estimate(*(part.reshape(shape)[()] for part in self))


def _log_means(
    rng: np.random.Generator, evidence: Evidence, rtol: float, log_atol: np.ndarray | None = None
) -> tuple[Estimate, np.ndarray]:
    """The log of the copula's mean density over each row of a box; and the rows that fell short of `rtol`."""
    found = Estimate(*np.full((2, len(evidence.box.high)), np.nan))

    def answer(task: Task, sample: Sample) -> np.ndarray:
        found.value[task.rows] = sample.log_mean
        found.stderr[task.rows] = sample.error
        # A quadrature or a search that found nothing gets a second look.
        is_blank = (sample.log_mean == -np.inf) & (task.teams is None) & (task.weighting.dim > 0)
        return sample.meets_goal & ~is_blank

    points = _POINTS_FOR_FEW if len(evidence.rows) < _FEW_ROWS else _POINTS_FOR_MANY
    goal = Goal(rtol, _LEAST_SIZE, points, _MOST_POINTS, log_atol=log_atol)
    return found, ask(rng, evidence, Question(goal, answer))


def _refuse(what: str, row: int, error: float, rtol: float) -> None:
    remedy = "Pass a larger rtol" if error > rtol and error < 0.5 else "Check the evidence, or use less of it"
    raise ValueError(
        f"The {what} in row {row} cannot be found to rtol={rtol:g}: with all the effort that is allowed, "
        f"independent runs leave a relative standard error of {error:.2g}, or rest on too few points. "
        f"{remedy}."
    )


def log_mean_density(
    key: Array, model: Conditionable, box: ScoreInterval, modes: Modes, rtol: float
) -> Estimate:
    """Over each of the (m, d) rows of a box. Under a transformation the effort is fixed."""
    if is_traced(key, model, box):
        sampler = model._sequential_sampler(modes, preferred_order(box, modes))
        return Estimate(*fixed.log_mean(key, sampler, box))
    found, failed = _log_means(
        host_generator(key), Evidence(model, to_host(box), modes, np.arange(len(box.high))), rtol
    )
    for row in failed[:1]:
        _refuse("density", row, found.stderr[row], rtol)
    return found


def with_gaps_integrated(
    model: Conditionable, rows: ScoreInterval, modes: Modes, log_density: Any
) -> np.ndarray:
    """The `log_density` of some rows, with a value for those that have gaps too."""
    if is_traced(model, rows):
        raise TypeError(
            "integrate_missing adapts on the host, so it cannot be under jit, vmap or grad. There, use "
            "model.condition(the values that a row has).log_evidence()."
        )
    rows = ScoreInterval(*(end.reshape(-1, len(modes)) for end in to_host(rows)))
    holed = np.flatnonzero(np.isnan(rows.high).any(axis=1))
    found, failed = _log_means(
        host_generator(random.fixed_key()), Evidence(model, rows, modes, holed), _GAPS_RTOL
    )
    for row in failed[:1]:
        raise ValueError(
            f"The gaps in row {row} cannot be integrated out: independent runs leave a standard error "
            f"of {found.stderr[row]:.2g}, or rest on too few points. Check that row, or leave it out."
        )
    result = np.array(log_density)
    result.flat[holed] = found.value[holed]
    return result


def _at_fixed_effort(key: Array, model: Conditionable, box: ScoreInterval, modes: Modes) -> Estimate:
    log_mean, error = log_mean_density(key, model, box, modes, np.inf)
    is_possible = (box.low < box.high).all(axis=-1)
    value = xp.minimum(xp.exp(log_mean + map_values(normal.log_mass, box).sum(axis=-1)), 1) * is_possible
    stderr = xp.where(is_possible, xp.where(error < np.inf, value * error, np.inf), 0)
    is_no_event = ((box.low == box.high) & (np.array(modes) == GIVEN)).any(axis=-1)
    return Estimate(*(xp.where(is_no_event, np.nan, part) for part in (value, stderr)))


def _integrated(
    rng: np.random.Generator,
    model: Conditionable,
    box: ScoreInterval,
    modes: Modes,
    rtol: float,
    atol: np.ndarray | float,
    rows: np.ndarray,
) -> Estimate:
    """The probabilities of boxes that belong to the users' `rows`."""
    log_volume = log_masses(box).sum(axis=1)
    log_atol = np.maximum(np.log(atol), _LOG_UNDERFLOW) - log_volume
    (log_mean, error), failed = _log_means(
        rng, Evidence(model, box, modes, np.arange(len(rows))), rtol, log_atol
    )
    for place in failed[:1]:
        _refuse("probability", int(rows[place]), error[place], rtol)
    value = np.minimum(np.exp(log_mean + log_volume), 1)
    return Estimate(value, value * error)


def _outside(box: ScoreInterval) -> tuple[ScoreInterval, np.ndarray]:
    """Disjoint boxes that make up the complements of these, and the row of each.

    A point that is outside leaves some interval first, in the order of tightness, and on one side.
    """
    far = normal.max_score()
    place = np.argsort(np.argsort(log_masses(box), axis=1, stable=True), axis=1)
    row, variable, is_above = np.nonzero(np.stack([box.low > -far, box.high < far], axis=-1))
    earlier = place[row] < place[row, variable, None]
    low = np.where(earlier, box.low[row], -far).astype(box.low.dtype)
    high = np.where(earlier, box.high[row], far).astype(box.low.dtype)
    term = np.arange(len(row))
    low[term, variable] = np.where(is_above, box.high[row, variable], -far)
    high[term, variable] = np.where(is_above, far, box.low[row, variable])
    return ScoreInterval(low, high), row


def _by_complement(
    rng: np.random.Generator, model: Conditionable, box: ScoreInterval, rtol: float, rows: np.ndarray
) -> Estimate:
    """Probabilities near 1, with the tolerance on 1 - p."""
    count, dim = box.high.shape
    terms, row = _outside(box)
    # 1 - p is at least the chance of leaving any one interval. Half of the variance is allowed to each of
    # the relative and the absolute tolerances.
    least = -np.expm1(log_masses(box).min(axis=1))
    atol = rtol * least[row] / np.sqrt(2 * np.bincount(row)[row])
    value, error = _integrated(rng, model, terms, (INTERVAL,) * dim, rtol / np.sqrt(2), atol, rows[row])
    return Estimate(1 - np.bincount(row, value, count), np.sqrt(np.bincount(row, error**2, count)))


def probability(key: Array, model: Conditionable, box: ScoreInterval, modes: Modes, rtol: float) -> Estimate:
    """Of each of the (m, d) rows of a box, to `rtol` times the smaller of p and 1 - p."""
    if is_traced(key, model, box):
        return _at_fixed_effort(key, model, box, modes)
    box = to_host(box)
    far = normal.max_score()
    free = free_variables(box, modes)
    box = ScoreInterval(np.where(free, -far, box.low), np.where(free, far, box.high))
    value, error = np.zeros((2, len(free)))
    is_open = (box.low < box.high).all(axis=1)
    orthants = np.flatnonzero(is_open & (box.low <= -far).all(axis=1))
    for rows, group, own in by_pattern(rows_of(box, orthants), (INTERVAL,) * len(modes)):
        if (exact := model._exact_cdf(group.high, np.flatnonzero(np.array(own) != FREE))) is not None:
            value[orthants[rows]] = exact
            is_open[orthants[rows]] = False

    rng = host_generator(key)
    with quietly():
        # Bonferroni's inequality shows some rows to be near 1 before any work.
        is_near_one = is_open & (-np.expm1(log_masses(box)).sum(axis=1) < _SMALL_COMPLEMENT)
        rows = np.flatnonzero(is_open & ~is_near_one)
        value[rows], error[rows] = _integrated(rng, model, rows_of(box, rows), modes, rtol, 0, rows)
        is_near_one |= is_open & ((1 - value < _SMALL_COMPLEMENT) | (error > rtol * (1 - value)))
        rows = np.flatnonzero(is_near_one)
        value[rows], error[rows] = _by_complement(rng, model, rows_of(box, rows), rtol, rows)
    return Estimate(value, error)
