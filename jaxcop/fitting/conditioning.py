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
from jaxcop.pairs.grid import GridCopula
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


def select(stack: PairCopula, members: np.ndarray) -> PairCopula:
    return jax.tree.map(lambda leaf: leaf[members], stack)


def tile_work(table: Array, index: np.ndarray, oriented: Oriented, tiles: int) -> Work:
    """Log-densities and h-functions of pairs of variables, each of which fills `tiles` rows of `table`."""
    by_tile = (tiles * index[:, None, :] + np.arange(tiles)[:, None]).reshape(-1, 2)
    return Work(
        _conditional, (), table, by_tile, jax.tree.map(lambda x: np.repeat(x, tiles, axis=0), oriented)
    )


@functools.partial(jax.jit, donate_argnums=0)
def _put(scores: Array, index: Array, values: Array) -> Array:
    return scores.reshape(-1, values.shape[1]).at[index].set(values, mode="drop").reshape(scores.shape)


_tiled = jax.jit(lambda scores: scores.reshape(-1, TILE))


def next_scores(
    scores: Array, inputs: np.ndarray, groups: Sequence[Group], wanted: np.ndarray, compile_all: bool
) -> Array:
    """The `wanted` outputs of a tree, from its input `scores`."""
    tiled, works, targets = _tiled(scores), [], []
    for edges, rotation, stack in groups:
        member, side = np.nonzero(wanted.reshape(-1, 2)[edges])
        if not len(member) and not compile_all:
            continue
        index = np.c_[inputs[edges[member], 1 - side], inputs[edges[member], side]]
        # Tiles let one program serve any number of rows, but a grid's tables would be rebuilt for each.
        table = tiled if stack._parameters() else scores
        tiles = len(table) // len(scores)
        oriented = Oriented(select(stack, member), *orientation(rotation[member], side == 0))
        extra = stack.grid.shape[-1] ** 2 if isinstance(stack, GridCopula) else 0
        works.append(tile_work(table, index, oriented, tiles)._replace(extra=extra))
        targets.append(
            ((2 * edges[member] + side)[:, None] * tiles + np.arange(tiles)).ravel().astype(np.int32)
        )
    # An independence edge passes its inputs on.
    result = take(scores, padded(inputs.ravel().astype(np.int32), [len(scores)]))
    for target, batches in zip(targets, run_batches(works, compile_all), strict=True):
        for jobs, (_, h) in batches:
            result = _put(result, padded(target[jobs], [len(h)], len(tiled)), h)
    return result
