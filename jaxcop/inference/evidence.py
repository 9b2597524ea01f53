"""What is known about the variables, and how a model weighs it."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxcop.base.runtime import is_traced
from jaxcop.numerics import normal
from jaxcop.numerics.normal import Span

# A variable's mode. A given one has a value, which may be an atom.
FREE, INTERVAL, GIVEN = range(3)


class Walker(NamedTuple):
    """`walk(box, noise, draws)` turns standard normal noise into a log-weight and, if `draws`, scores in the
    box.

    The weighted scores follow the conditional distribution, and the mean weight is the copula's mean density
    over the box. Only the `active` variables' noise moves the weight, so with none the draws are exact.
    """

    walk: Callable[[Span, Any, bool], tuple[Any, Any]]
    active: np.ndarray


def by_pattern(model: Any, box: Span, modes: tuple[int, ...]) -> Iterator[tuple[Any, Span, Walker]]:
    """Groups of the (m, d) rows of a box that share a walker. A NaN, or the whole line, leaves a variable
    free.
    """
    if is_traced(box):
        yield slice(None), box, model._walker(modes, np.zeros(len(modes)))
        return
    low, high = np.asarray(box.low), np.asarray(box.high)
    free = np.isnan(low + high) | (
        (low <= -normal.far()) & (high >= normal.far()) & (np.array(modes) != GIVEN)
    )
    low, high = np.where(free, -normal.far(), low), np.where(free, normal.far(), high)
    patterns, group = np.unique(free, axis=0, return_inverse=True)
    for number, pattern in enumerate(patterns):
        rows = np.flatnonzero(group.ravel() == number)
        looseness = np.mean(np.minimum(high[rows], 9) - np.maximum(low[rows], -9), axis=0)
        walker = model._walker(tuple(np.where(pattern, FREE, modes).tolist()), looseness)
        yield rows, Span(low[rows], high[rows]), walker


def run(walker: Walker, box: Span, noise: Any, draws: bool) -> tuple[Any, Any]:
    """On noise of shape (m, n, d), for the m rows of the box."""
    return walker.walk(Span(box.low[:, None], box.high[:, None]), noise.astype(box.high.dtype), draws)


def rows_of(box: Span, rows: Any) -> Span:
    return Span(box.low[rows], box.high[rows])


def blocks(rows: int, numbers_per_row: int) -> list[slice]:
    """Rows to take together, so that memory does not grow with them."""
    step = max(2**22 // numbers_per_row, 1)
    return [slice(start, start + step) for start in range(0, rows, step)]
