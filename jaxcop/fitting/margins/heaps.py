"""Heaps: values with a probability of their own. They are told from a lattice, and from chance."""

import numpy as np
from scipy import special

from jaxcop.fitting.margins.tallies import Tally

_MOST_ATOMS = 32
# The least share of the rows in a heap: at either end; among whole numbers; and anywhere else.
_SHARE_AT_AN_END = 0.002
_SHARE_OF_WHOLE = 0.005
_SHARE_ELSEWHERE = 0.03
# A value is compared with so many on each side: among whole numbers, and elsewhere.
_WHOLE_NEIGHBOURS = 3
_NEIGHBOURS = 6
# How often chance alone may make a heap of some value of a column.
_FALSE_ALARMS = 0.01
# A repeated value is a sentinel, such as -999, if the nearest other is so many times further from it than
# the next few are from each other, and this many times the column's spread.
_SENTINEL_GAP = 3
_VALUES_BY_A_SENTINEL = 5
_SENTINEL_SPREADS = 3


def sentinels(column: Tally, spread: float) -> np.ndarray:
    """The places of repeated values that lie far outside all the others."""
    found = []
    for side, each in enumerate((column, column.mirrored())):
        x = each.values
        # Codes may come in a few kinds, such as -999 and -998.
        for count in range(min(3, len(x) - _VALUES_BY_A_SENTINEL), 0, -1):
            gap, span = x[count] - x[count - 1], x[count + _VALUES_BY_A_SENTINEL - 1] - x[count]
            is_far = gap > max(_SENTINEL_GAP * span, _SENTINEL_SPREADS * spread)
            if is_far and each.counts[:count].min() >= 2 and each.counts[:count].sum() >= 3:
                found += [len(x) - 1 - i if side else i for i in range(count)]
                break
    return np.array(found, int)


def _usual_count(column: Tally, i: int, step: float, heaps: list[int]) -> float:
    """What the value at place i would hold if it were like its neighbours, which rounding ties as well.

    On a lattice with a known `step`, the places that no row took count too.
    """
    values, counts, _ = column
    reach = _WHOLE_NEIGHBOURS if step else _NEIGHBOURS
    near = [j for j in range(i - reach, i + reach + 1) if 0 <= j < len(values) and j != i]
    near = np.array([j for j in near if j not in heaps], int)
    if not len(near):
        return 0.0
    if not step:
        # People round to coarser steps too, so the values that they prefer are the ones to compare with.
        return float(np.sort(counts[near])[-2:][0])
    is_beside = np.abs(values[near] - values[i]) <= reach * step
    return float(np.sum(counts[near] * is_beside) / len(near))


def heaps(column: Tally, step: float) -> np.ndarray:
    """The places of values that are far more common than their neighbours.

    `step` is that of the lattice, if the values are to be modelled as whole numbers, and otherwise 0.
    """
    (values, counts, _), n = column, column.counts.sum()
    at_an_end = np.isin(np.arange(len(values)), [0, len(values) - 1])
    least = np.where(
        at_an_end, max(_SHARE_AT_AN_END * n, 3), max((_SHARE_OF_WHOLE if step else _SHARE_ELSEWHERE) * n, 5)
    )
    suspects = np.flatnonzero(counts >= least)
    found: list[int] = []
    for i in suspects[np.argsort(-counts[suspects], stable=True)].tolist():
        usual = _usual_count(column, i, step, found)
        # Exact zeros beside values that are not tied are a limit, however few.
        is_limit = at_an_end[i] and values[i] == 0 and usual <= 1
        chance = special.pdtrc(counts[i] - 1, max(usual, 0.5)) * (2 if at_an_end[i] else len(values))
        if is_limit or (counts[i] >= 2 * usual + 4 * np.sqrt(usual) and chance < _FALSE_ALARMS):
            found.append(i)
    return np.array(found[:_MOST_ATOMS], int)
