"""Linear binning on a square grid, and its transpose, bilinear interpolation."""

import functools
from typing import NamedTuple

import numpy as np
from jax import Array

from jaxcop.core import xp
from jaxcop.core.primitives import read, tally


class Position(NamedTuple):
    """A place on one axis: `share` of the way from knot `cell` to the next."""

    cell: Array
    share: Array

    @classmethod
    def of(cls, x: Array, reach: float, size: int) -> "Position":
        """On `size` even knots from -reach to reach. A point outside moves to the nearer end."""
        place = xp.clip((x + reach) * ((size - 1) / (2 * reach)), 0, size - 1)
        cell = xp.minimum(place.astype(np.int32), size - 2)
        return cls(cell, place - cell)


def _corners(row: Position, column: Position, size: int) -> list[tuple[Array, Array]]:
    return [
        ((row.cell + i) * size + column.cell + j, down * across)
        for i, down in enumerate((1 - row.share, row.share))
        for j, across in enumerate((1 - column.share, column.share))
    ]


def bin_counts(row: Position, column: Position, weights: Array, size: int) -> Array:
    """Share each weight among the four knots around its point."""
    parts = ((index, weights * share) for index, share in _corners(row, column, size))
    return tally(size * size, *parts).reshape(size, size)


def interpolate(table: Array, row: Position, column: Position) -> Array:
    corners = _corners(row, column, len(table))
    return functools.reduce(xp.add, (read(table.ravel(), index) * share for index, share in corners))
