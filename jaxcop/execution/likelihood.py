"""A log-likelihood and its derivatives, summed over the rows tile by tile.

JAX differentiates forward. NumPy takes forward differences in float64, whose error of about 1e-7 is far below
what a fit's tolerance can see.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcop.core import xp
from jaxcop.core.primitives import NUMBERS_AT_ONCE, difference_step, fusion_barrier, read
from jaxcop.execution.executor import RowWeights
from jaxcop.execution.memory import blocks
from jaxcop.execution.padding import TILE
from jaxcop.numerics.solver import Box, Evaluation


class Observations(NamedTuple):
    """Columns with the rows on their first axis, and the rows' shares, which sum to 1.

    `prepare` turns a tile of the columns into the arguments of a log-density. NumPy does so only once.
    """

    columns: Sequence[Array]
    shares: RowWeights
    prepare: Callable[..., Sequence[Any]] = lambda *columns: columns
    row_size: int = 1  # About how many numbers the work on one row holds at a time.


def _sum_terms(terms: Callable[..., list[Array]], data: Observations) -> Array:
    """On JAX: the weighted sums of the `terms` of the rows."""
    shares = data.shares
    if shares.rows is None:
        rows = data.prepare(*map(fusion_barrier, data.columns))
        return jnp.stack([jnp.sum(shares.values * term) for term in terms(*rows)])
    tiled = [column.reshape(-1, TILE) for column in (shares.values, *data.columns)]
    of_tile = jax.jit(lambda *rows: terms(*data.prepare(*rows)))  # Traced once for their number and values.
    zeros = [jnp.zeros_like(tiled[0][0])] * len(jax.eval_shape(of_tile, *(column[0] for column in tiled[1:])))

    def add(tile: Array, sums: list[Array]) -> list[Array]:
        share, *rows = (fusion_barrier(read(column, tile)) for column in tiled)
        return [old + share * term for old, term in zip(sums, of_tile(*rows), strict=True)]

    tiles = (shares.rows + TILE - 1) // TILE
    return jnp.stack([part.sum() for part in jax.lax.fori_loop(0, tiles, add, zeros)])


def _tiles(data: Observations, copies: int) -> list[tuple[np.ndarray, Sequence[Any]]]:
    """On NumPy: the shares and the prepared rows, without those that have no weight."""
    kept = np.flatnonzero(data.shares.values)
    parts = blocks(len(kept), copies * data.row_size, 2 * NUMBERS_AT_ONCE)
    shares = np.asarray(data.shares.values)
    return [
        (shares[kept[part]], data.prepare(*(column[kept[part]] for column in data.columns))) for part in parts
    ]


def mean_over(function: Callable[..., Array], data: Observations) -> Array:
    """The weighted mean of `function(*rows)`."""
    if xp.on_jax(data.columns):
        return _sum_terms(lambda *rows: [function(*rows)], data)[0]
    return xp.sum([function(*rows) @ shares for shares, rows in _tiles(data, 1)])


def likelihood(log_prob: Callable[..., Array], data: Observations, box: Box) -> Callable[[Array], Evaluation]:
    """What a solver needs of `log_prob(x, *rows)` at any x in the box.

    The entries of x may be columns of values, against which `log_prob` must broadcast.
    """
    if xp.on_jax(data.columns):
        return functools.partial(_differentiated, log_prob, data)
    return functools.partial(_differenced, log_prob, _tiles(data, len(box.low) + 1), box)


def _differentiated(log_prob: Callable[..., Array], data: Observations, x: Array) -> Evaluation:
    pairs = np.triu_indices(len(x))

    def terms(*rows: Any) -> list[Array]:
        def along(unit: Any) -> tuple[Array, Array]:
            return jax.jvp(lambda x: log_prob(x, *rows), (x,), (unit,))

        value, slopes = jax.vmap(along, out_axes=(None, 0))(np.eye(len(x), dtype=x.dtype))
        slopes = jnp.unstack(fusion_barrier(slopes))
        return [value, *slopes, *(slopes[i] * slopes[j] for i, j in zip(*pairs, strict=True))]

    sums = _sum_terms(terms, data)
    place = np.zeros((len(x), len(x)), int)
    place[pairs] = place[pairs[::-1]] = np.arange(1 + len(x), len(sums))
    return Evaluation(x, -sums[0], -sums[1 : 1 + len(x)], sums[place])


def _differenced(
    log_prob: Callable[..., Any], tiles: list[tuple[np.ndarray, Sequence[Any]]], box: Box, x: Any
) -> Evaluation:
    """One call takes x and its neighbours along every coordinate."""
    step = difference_step(x)
    step = np.where(x + step > box.high, -step, step)[:, None]
    points = x[:, None] + step * np.eye(len(x), len(x) + 1, 1)
    value: Any = np.float64(0)
    gradient: Any = np.zeros(len(x))
    curvature: Any = np.zeros((len(x), len(x)))
    for shares, rows in tiles:
        values = log_prob(points[..., None], *rows)
        slopes = (values[1:] - values[0]) / step
        weighted = slopes * shares
        value -= (values[0] * shares).sum()
        gradient -= weighted.sum(axis=1)
        curvature += np.einsum("in,jn->ij", weighted, slopes)
    return Evaluation(x, value, gradient, curvature)
