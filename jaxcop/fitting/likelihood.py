"""A log-likelihood and its derivatives, summed tile by tile."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcop.base.runtime import on_cpu, padded
from jaxcop.fitting.batches import LEAST_ROOM, TILE
from jaxcop.numerics.binning import read
from jaxcop.numerics.elementary import once
from jaxcop.numerics.solver import Evaluation


def room_for(rows: int) -> int:
    """Fits are slow to compile, so on a CPU one program serves an eightfold range of sizes."""
    room = LEAST_ROOM * 8 ** max(0, math.ceil(math.log2(rows / LEAST_ROOM) / 3))
    return room if on_cpu() and room <= 2**18 else rows


class RowWeights(NamedTuple):
    """A weight for each row, and how many tiles of rows hold any: the rest are padding, and are skipped."""

    values: Array
    tiles: Array | None = None  # None takes all rows at once.


class Weights(NamedTuple):
    """A table's row weights, in each form that a fit reads."""

    host: np.ndarray  # As long as the table's padded rows.
    padded: Array
    tiled: RowWeights
    total: float

    @classmethod
    def of(cls, host: np.ndarray) -> "Weights":
        tiles = np.int32(np.flatnonzero(host)[-1] // TILE + 1)
        plain, *tiled = jax.device_put((host, padded(host, [room_for(len(host))]), tiles))
        return cls(host, plain, RowWeights(*tiled), float(host.sum()))


def sum_terms(terms: Callable[..., list[Array]], columns: Sequence[Array], shares: RowWeights) -> Array:
    """The weighted sums of the `terms` of the rows."""
    whole = shares.tiles is None or not on_cpu()
    data = [column.reshape(-1, len(column) if whole else TILE) for column in (shares.values, *columns)]
    terms = jax.jit(terms)  # Traced once for their number and their values.
    zeros = [jnp.zeros_like(data[0][0])] * len(jax.eval_shape(terms, *(column[0] for column in data[1:])))

    def add(tile: Array, sums: list[Array]) -> list[Array]:
        share, *rows = (once(read(column, tile)) for column in data)
        return [old + share * term for old, term in zip(sums, terms(*rows), strict=True)]

    return jnp.stack([part.sum() for part in jax.lax.fori_loop(0, 1 if whole else shares.tiles, add, zeros)])


def evaluate(
    log_prob: Callable[..., Array], columns: Sequence[Array], shares: RowWeights, x: Array
) -> Evaluation:
    """Of `log_prob(x, *rows)`, with `shares` that sum to 1."""
    pairs = np.triu_indices(len(x))

    def terms(*rows: Array) -> list[Array]:
        def along(unit: Any) -> tuple[Array, Array]:
            return jax.jvp(lambda x: log_prob(x, *rows), (x,), (unit,))

        value, slopes = jax.vmap(along, out_axes=(None, 0))(np.eye(len(x), dtype=x.dtype))
        slopes = jnp.unstack(once(slopes))
        return [value, *slopes, *(slopes[i] * slopes[j] for i, j in zip(*pairs, strict=True))]

    sums, place = sum_terms(terms, columns, shares), np.zeros((len(x), len(x)), int)
    place[pairs] = place[pairs[::-1]] = np.arange(1 + len(x), len(sums))
    return Evaluation(x, -sums[0], -sums[1 : 1 + len(x)], sums[place])
