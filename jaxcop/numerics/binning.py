"""Linear binning on a square grid, and its transpose, bilinear interpolation."""

import functools
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxcop.core import xp
from jaxcop.core.arrays import is_traced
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


def _nearest_counts(x: Array, y: Array, weights: Array, reach: float, size: int) -> tuple[Array, Array]:
    half = size // 2
    row, column = (xp.round(xp.clip(z * (half / reach), -half, half)).astype(np.int32) + half for z in (x, y))
    counts, squares = (tally(size * size, (row * size + column, w)) for w in (weights, weights**2))
    return counts, squares / (counts + 1e-30)


_with_linear_slopes = jax.custom_jvp(_nearest_counts, nondiff_argnums=(3, 4))


@_with_linear_slopes.defjvp
def _linear_slopes(
    reach: float, size: int, primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    def linear(x: Array, y: Array, weights: Array) -> Array:
        return bin_counts(Position.of(x, reach, size), Position.of(y, reach, size), weights, size).ravel()

    counts, own_weight = _with_linear_slopes(*primals, reach, size)
    return (counts, own_weight), (jax.jvp(linear, primals, tangents)[1], xp.zeros_like(own_weight))


def nearest_counts(x: Array, y: Array, weights: Array, reach: float, size: int) -> tuple[Array, Array]:
    """For each knot of an odd grid, flat: the weight of the points nearest to it, and that of a typical one.

    These counts change by steps, so their derivative is taken from linear binning, which follows their trend.
    """
    counting = _with_linear_slopes if is_traced(x, y, weights) else _nearest_counts
    return counting(x, y, weights, reach, size)


def interpolate(table: Array, row: Position, column: Position) -> Array:
    corners = _corners(row, column, len(table))
    return functools.reduce(xp.add, (read(table.ravel(), index) * share for index, share in corners))
