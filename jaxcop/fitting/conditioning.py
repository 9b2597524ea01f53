"""Pass scores through fitted pair copulas, tile by tile, with one program for each family."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcop.base.runtime import padded
from jaxcop.fitting.batches import TILE, Work, observed, run_batches, take
from jaxcop.pairs import PairCopula
from jaxcop.pairs.oriented import Oriented, orientation


class Group(NamedTuple):
    """Edges of one family: their numbers, their rotations, and their stacked parameters on the host."""

    edges: np.ndarray
    rotation: np.ndarray
    stack: PairCopula


def _conditional(scores: Array, oriented: Oriented, _: Any) -> tuple[Array, Array]:
    z1, z2, present = observed(scores, jnp.ones((), scores.dtype))
    log_prob, h = oriented.conditional(z1, z2)
    return log_prob, jnp.where(present > 0, h, jnp.nan)


def tile_work(table: Array, index: np.ndarray, oriented: Oriented, tiles: int) -> Work:
    """Log-densities and h-functions of pairs of variables, each of which fills `tiles` rows of `table`."""
    by_tile = (tiles * index[:, None, :] + np.arange(tiles)[:, None]).reshape(-1, 2)
    return Work(_conditional, (), table, by_tile, jax.tree.map(lambda x: Repeated(x, tiles), oriented))


class Repeated:
    """`np.repeat(values, times, axis=0)`, made one slice at a time: a kernel's grid is large."""

    def __init__(self, values: np.ndarray, times: int) -> None:
        self.values, self.times = values, times

    def __getitem__(self, jobs: slice) -> np.ndarray:
        return self.values[np.arange(jobs.start, jobs.stop) // self.times]


@functools.partial(jax.jit, donate_argnums=0)
def _put(table: Array, index: Array, values: Array) -> Array:
    return table.at[index].set(values, mode="drop")


@functools.partial(jax.jit, static_argnums=1, donate_argnums=0)
def _reshaped(table: Array, width: int) -> Array:
    return table.reshape(-1, width)


def next_scores(
    scores: Array, inputs: np.ndarray, groups: Sequence[Group], wanted: np.ndarray, compile_all: bool
) -> Array:
    """The `wanted` outputs of a tree, from its input `scores`, which are used up."""
    rows, tiles = scores.shape[1], scores.shape[1] // TILE
    # An independence edge passes its inputs on.
    result = _reshaped(take(scores, padded(inputs.ravel().astype(np.int32), [len(scores)])), TILE)
    table, works, targets = _reshaped(scores, TILE), [], []
    for edges, rotation, stack in groups:
        member, side = np.nonzero(wanted.reshape(-1, 2)[edges])
        pairs = jax.tree.map(lambda leaf, member=member: leaf[member], stack)
        index = np.c_[inputs[edges[member], 1 - side], inputs[edges[member], side]]
        works.append(tile_work(table, index, Oriented(pairs, *orientation(rotation[member], side == 0)), tiles))
        targets.append(((2 * edges[member] + side)[:, None] * tiles + np.arange(tiles)).ravel().astype(np.int32))
    for target, batches in zip(targets, run_batches(works, compile_all), strict=True):
        for jobs, (_, h) in batches:
            result = _put(result, padded(target[jobs], [len(h)], len(result)), h)
    return _reshaped(result, rows)
