"""Weighted Kendall's tau, exactly: one sort for each variable, and n^1.5 vector operations for each pair."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcop.base.runtime import is_traced
from jaxcop.numerics.binning import read


def rankings(values: Any, weights: Any) -> tuple[Any, Any, Any]:
    """For each row of `values`: its rankings, the weight of its untied pairs, and whether it has ties.

    The rankings have shape (2, 2, n): ties broken one way and the other; then the ranks, bitwise negated
    where a value is missing, and the argsort. The arrays are NumPy's, or are traced.
    """
    xp: Any = jnp if is_traced(values) else np
    values = xp.where(xp.isnan(values) | (weights == 0), np.inf, values)
    order, row, place = xp.argsort(values), np.arange(len(values))[:, None], np.arange(len(weights))
    ordered = values[row, order]
    present = ordered < np.inf
    new = xp.pad(ordered[:, 1:] != ordered[:, :-1], [(0, 0), (1, 1)], constant_values=True)
    # The first and the last place of each value's run of ties.
    first = _running_maximum(xp.where(new[:, :-1], place, 0))
    last = -_running_maximum(xp.where(new[:, 1:], -place, -len(place))[:, ::-1])[:, ::-1]
    ranks, ways = xp.where(present, place, ~place), (order, order[row, first + last - place])
    table = xp.stack([part for way in ways for part in (_placed(ranks, row, way), way)], 1, dtype=np.int32)
    mass = weights[order] * present
    untied = xp.sum(mass * (mass.cumsum(axis=1) - mass)[row, first], axis=1)
    return table.reshape(len(values), 2, 2, -1), untied, xp.any(present & (first < last), axis=1)


def _running_maximum(values: Any) -> Any:
    return lax.cummax(values, axis=1) if is_traced(values) else np.maximum.accumulate(values, axis=1)


def _placed(values: Any, *index: Any) -> Any:
    if is_traced(values):
        return jnp.zeros_like(values).at[index].set(values, unique_indices=True)
    result = np.empty_like(values)
    result[index] = values
    return result


def concordance(ranks: Array, orders: Array, weights: Array) -> Array:
    """The sum over i < j of w_i w_j sign(x_i - x_j) sign(y_i - y_j), where neither x nor y has ties.

    `ranks` and `orders` (the argsorts) have shape (2, n), with n a multiple of 512. Both rankings are cut
    into strips. Pairs that share a strip are compared one by one, and the rest through a table of cells.
    """
    n = len(weights)
    width = min(2 ** int(np.log2(n) / 2 - 1), 512)
    strips = n // width

    def within_strips(order: Array, other: Array) -> Array:
        values, mass = (
            read(x, order).reshape(strips, width).T for x in (other.astype(weights.dtype), weights)
        )

        def add(i: Array, total: Array) -> Array:
            return total + jnp.where(np.arange(width)[:, None] > i, mass[i] * jnp.sign(values - values[i]), 0)

        return jnp.sum(mass * lax.fori_loop(0, width - 1, add, jnp.zeros_like(mass)))

    x, y = ranks // width
    cells = jnp.zeros((strips, strips), weights.dtype).at[x, y].add(weights)

    def row(earlier: Array, cell_row: Array) -> tuple[Array, Array]:
        return earlier + cell_row, earlier

    before = lax.scan(row, jnp.zeros_like(cells[0]), cells)[
        1
    ].T  # [y, x]: in strip y, and in a strip before x.
    below = lax.scan(row, jnp.zeros_like(cells[0]), before)[1]
    across = jnp.sum(cells.T * (2 * below + before - before.sum(axis=0)))
    return across + within_strips(orders[0], ranks[1]) + within_strips(orders[1], x)
