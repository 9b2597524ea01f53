"""Weighted Kendall's tau, exactly: one sort for each variable, and n^1.5 vector operations for each pair."""

import numpy as np
from jax import Array

from jaxcop.core import xp
from jaxcop.core.primitives import fused_with, read, scan, sum_over, tally, write

_WIDEST_STRIP = 512


def rankings(values: Array, weights: Array) -> tuple[Array, Array, Array]:
    """For each row of `values`: its two rankings, the weight of its untied pairs, and whether it has ties.

    The rankings break ties one way and then the other, and have shape (2 * rows, 2, n): the ranks, bitwise
    negated where a value is missing, and the argsort.
    """
    row = np.arange(len(values))[:, None]
    place = np.arange(len(weights))
    values = xp.where(xp.isnan(values) | (weights == 0), np.inf, values)
    order = xp.argsort(values)
    ordered = values[row, order]
    present = ordered < np.inf
    new = xp.pad(ordered[:, 1:] != ordered[:, :-1], [(0, 0), (1, 1)], constant_values=True)
    # The first and the last place of each value's run of ties.
    first = xp.cummax(xp.where(new[:, :-1], place, 0), axis=1)
    last = -xp.cummax(xp.where(new[:, 1:], -place, -len(place))[:, ::-1], axis=1)[:, ::-1]
    ranks = xp.where(present, place, ~place)
    parts = []
    for way in (order, order[row, first + last - place]):
        parts += [write(xp.zeros_like(ranks), (row, way), ranks), way]
    table = xp.stack(parts, 1, dtype=np.int32).reshape(2 * len(values), 2, -1)
    mass = weights[order] * present
    untied = xp.sum(mass * (mass.cumsum(axis=1) - mass)[row, first], axis=1)
    return table, untied, xp.any(present & (first < last), axis=1)


def concordance(ranks: Array, orders: Array, weights: Array) -> Array:
    """The sum over i < j of w_i w_j sign(x_i - x_j) sign(y_i - y_j), where neither x nor y has ties.

    `ranks` and `orders` (the argsorts) have shape (2, n). Both rankings are cut into strips. Pairs that share
    a strip are compared one by one, and the rest through a table of cells.
    """
    n = len(weights)
    width = min(2 ** int(np.log2(n) / 2 - 1), _WIDEST_STRIP)
    strips = -(-n // width)

    def within_strips(order: Array, other: Array) -> Array:
        def by_strip(x: Array) -> Array:
            return xp.pad(read(x, order), (0, strips * width - n)).reshape(strips, width).T

        values = by_strip(other.astype(weights.dtype))
        mass = by_strip(weights)

        def against(i: Array) -> Array:
            is_later = np.arange(width)[:, None] > i[..., None]
            return is_later * mass[i] * xp.sign(values - values[i])

        return xp.sum(mass * sum_over(width - 1, against, like=mass))

    x, y = ranks // width
    cells = tally(strips**2, (x * strips + y, weights)).reshape(strips, strips)
    before = sums_before(cells).T  # [y, x]: in strip y, and in a strip before x.
    below = sums_before(before)
    across = xp.sum(cells.T * (2 * below + before - before.sum(axis=0)))
    return across + within_strips(orders[0], ranks[1]) + within_strips(orders[1], x)


@fused_with(on_numpy=lambda table: table.cumsum(axis=0) - table)
def sums_before(table: Array) -> Array:
    """For each row, the sum of the rows before it. XLA's own running sum is slow on a CPU."""
    return scan(lambda earlier, row: (earlier + row, earlier), xp.zeros_like(table[0]), table)[1]
