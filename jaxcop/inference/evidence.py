"""What is known about the variables, and how a model weighs it."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from jaxcop.core.arrays import is_traced, to_host
from jaxcop.numerics import normal
from jaxcop.numerics.normal import ScoreInterval

# A variable's mode. A given one has a value, which may be an atom.
FREE, INTERVAL, GIVEN = range(3)


class SequentialSampler(NamedTuple):
    """`walk(box, noise, draws)` turns standard normal noise into a log-weight and, if `draws`, scores in the
    box.

    The weighted scores follow the conditional distribution, and the mean weight is the copula's mean density
    over the box. Only the `active` variables' noise moves the weight, so with none the draws are exact.
    """

    walk: Callable[[ScoreInterval, Any, bool], tuple[Any, Any]]
    active: np.ndarray


class Conditionable(Protocol):
    """A model of several variables, as inference sees it."""

    def _sequential_sampler(self, modes: tuple[int, ...], widths: np.ndarray) -> SequentialSampler:
        """`widths` are those of the variables' intervals: the wider are better drawn later."""
        ...


def by_pattern(
    model: Conditionable, box: ScoreInterval, modes: tuple[int, ...]
) -> Iterator[tuple[Any, ScoreInterval, SequentialSampler]]:
    """Groups of the (m, d) rows of a box that share a sampler. A NaN, or the whole line, leaves a variable
    free.
    """
    if is_traced(box):
        yield slice(None), box, model._sequential_sampler(modes, np.zeros(len(modes)))
        return
    low, high = np.asarray(box.low), np.asarray(box.high)
    free = np.isnan(low + high) | (
        (low <= -normal.max_score()) & (high >= normal.max_score()) & (np.array(modes) != GIVEN)
    )
    low, high = np.where(free, -normal.max_score(), low), np.where(free, normal.max_score(), high)
    patterns, group = np.unique(free, axis=0, return_inverse=True)
    for number, pattern in enumerate(patterns):
        rows = np.flatnonzero(group.ravel() == number)
        widths = np.mean(np.minimum(high[rows], 9) - np.maximum(low[rows], -9), axis=0)
        sampler = model._sequential_sampler(tuple(np.where(pattern, FREE, modes).tolist()), widths)
        yield rows, ScoreInterval(low[rows], high[rows]), sampler


def walk_rows(sampler: SequentialSampler, box: ScoreInterval, noise: Any, draws: bool) -> tuple[Any, Any]:
    """On noise of shape (m, n, d), for the m rows of the box."""
    return to_host(
        sampler.walk(ScoreInterval(box.low[:, None], box.high[:, None]), noise.astype(box.high.dtype), draws)
    )


def rows_of(box: ScoreInterval, rows: Any) -> ScoreInterval:
    return ScoreInterval(box.low[rows], box.high[rows])
