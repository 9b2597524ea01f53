"""Linear binning on a square grid, and its transpose, bilinear interpolation."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array


class Position(NamedTuple):
    """A place on one axis: `share` of the way from knot `cell` to the next."""

    cell: Array
    share: Array

    @classmethod
    def of(cls, x: Array, reach: float, size: int) -> "Position":
        """On `size` even knots from -reach to reach. A point outside moves to the nearer end."""
        place = jnp.clip((x + reach) * ((size - 1) / (2 * reach)), 0, size - 1)
        cell = jnp.minimum(place.astype(np.int32), size - 2)
        return cls(cell, place - cell)


def read(table: Array, index: Array) -> Array:
    """`table[index]`, for an index known to be in range."""
    return jnp.asarray(table).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _corners(row: Position, column: Position, size: int) -> list[tuple[Array, Array]]:
    return [
        ((row.cell + i) * size + column.cell + j, down * across)
        for i, down in enumerate((1 - row.share, row.share))
        for j, across in enumerate((1 - column.share, column.share))
    ]


def bin_counts(row: Position, column: Position, weights: Array, size: int) -> Array:
    """Share each weight among the four knots around its point."""
    counts = jnp.zeros(size * size, weights.dtype)
    for index, share in _corners(row, column, size):
        counts = counts.at[index].add(weights * share, mode="promise_in_bounds", wrap_negative_indices=False)
    return counts.reshape(size, size)


def interpolate(table: Array, row: Position, column: Position) -> Array:
    first, *others = (
        read(table.ravel(), index) * share for index, share in _corners(row, column, len(table))
    )
    return sum(others, first)
