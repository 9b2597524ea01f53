"""Pass scores through fitted pair copulas, tile by tile, with one program for each family."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcop.base.runtime import on_cpu, padded
from jaxcop.base.sharding import BY_ROW, devices, laid_out
from jaxcop.fitting.batches import SLAB, TILE, Work, observed, run_batches, take
from jaxcop.numerics.normal import Span
from jaxcop.pairs import PairCopula
from jaxcop.pairs.grid import GridCopula
from jaxcop.pairs.oriented import Oriented, orientation
from jaxcop.pairs.spans import Rule


class Group(NamedTuple):
    """Edges of one family: their numbers, their rotations, and their stacked parameters on the host."""

    edges: np.ndarray
    rotation: np.ndarray
    stack: PairCopula


def conditional(scores: Array, oriented: Oriented, _: Any = None) -> tuple[Array, Array]:
    z1, z2, present = observed(scores, jnp.ones((), scores.dtype))
    log_prob, h = oriented.conditional(z1, z2)
    return log_prob, jnp.where(present > 0, h, jnp.nan)


def conditional_span(ends: Array, job: tuple[Oriented, Any], _: Any = None) -> tuple[Array, Array]:
    *rows, present = observed(ends, jnp.ones((), ends.dtype))
    log_prob, given = job[0].between(Span(*rows[:2]), Span(*rows[2:]), job[1])
    return log_prob, jnp.where(present > 0, jnp.stack(given), jnp.nan)


def both_ends(values: np.ndarray) -> np.ndarray:
    """In a table of spans each value has two rows. These are the rows of the values on the last axis."""
    return (2 * values[..., None] + [0, 1]).reshape(*values.shape[:-1], 2 * values.shape[-1])


def select(stack: PairCopula, members: np.ndarray) -> PairCopula:
    return jax.tree.map(lambda leaf: leaf[members], stack)


def tile_work(table: Array, index: np.ndarray, arguments: Any, tiles: int) -> Work:
    """Log-densities and h-functions of pairs of points or spans. Each row fills `tiles` rows of `table`."""
    by_tile = (tiles * index[:, None, :] + np.arange(tiles)[:, None]).reshape(-1, index.shape[1])
    function = conditional if index.shape[1] == 2 else conditional_span
    arguments = jax.tree.map(lambda x: np.repeat(x, tiles, axis=0), arguments)
    return Work(
        function,
        (),
        table,
        by_tile,
        arguments,
        light=function is conditional and table.shape[1] == TILE,
        by_row=True,
    )


@functools.partial(jax.jit, donate_argnums=0)
def _put(table: Array, index: Array, values: Array) -> Array:
    values = values[..., : table.shape[-1]]
    updated = table.reshape(-1, values.shape[-1]).at[index].set(values, mode="drop")
    return laid_out(updated.reshape(table.shape), BY_ROW)


def stored(table: Array, places: np.ndarray, batches: list[tuple[slice, Array]]) -> Array:
    """`table`, which is used up, with each job's rows or tiles at its `places`."""
    for jobs, values in batches:
        table = _put(table, padded(places[jobs].astype(np.int32), [len(values)], table.size // TILE), values)
    return table


_tiled = jax.jit(lambda scores: scores.reshape(-1, TILE))


def next_scores(
    scores: Array,
    inputs: np.ndarray,
    groups: Sequence[Group],
    wanted: np.ndarray,
    compile_all: bool,
    rules: Rule | None = None,
) -> Array:
    """The `wanted` outputs of a tree, from its input `scores`.

    For a table of spans, `rules` has the quadrature across each input of each edge.
    """
    tiled, works, targets = _tiled(scores) if devices() == 1 else scores, [], []
    rows_of = np.asarray if rules is None else both_ends
    for edges, rotation, stack in groups:
        member, side = np.nonzero(wanted.reshape(-1, 2)[edges])
        if not len(member) and not compile_all:
            continue
        edge = edges[member]
        index = rows_of(np.c_[inputs[edge, 1 - side], inputs[edge, side]])
        # Tiles let one program serve any number of rows, but a grid's tables would be rebuilt for each.
        grid = stack.grid.shape[-1] ** 2 if isinstance(stack, GridCopula) else 0
        table = scores if grid else tiled
        tiles = len(table) // len(scores)
        oriented = Oriented(select(stack, member), *orientation(rotation[member], side == 0))
        arguments = oriented if rules is None else (oriented, Rule(*(part[edge, 1 - side] for part in rules)))
        works.append(tile_work(table, index, arguments, tiles)._replace(extra=grid))
        places = rows_of((2 * edge + side)[:, None])[:, None] * tiles + np.arange(tiles)[:, None]
        targets.append(places.reshape(-1, *[2] * (rules is not None)))
    # An independence edge passes its inputs on.
    result = take(scores, padded(rows_of(inputs.ravel()).astype(np.int32), [len(scores)]))
    for target, batches in zip(targets, run_batches(works, compile_all), strict=True):
        result = stored(result, target, [(jobs, h) for jobs, (_, h) in batches])
    return result


_slab = jax.jit(lambda table, start: lax.dynamic_slice_in_dim(table, start, SLAB, axis=1))
_with_slab = jax.jit(functools.partial(lax.dynamic_update_slice_in_dim, axis=1), donate_argnums=0)


def in_slabs(table: Array, update: Callable[[Array, int], Array]) -> Array:
    """`update(rows, start)` for all the rows of a table, which is used up: a long one is changed in place."""
    if table.shape[1] <= 4 * SLAB or devices() > 1 or not on_cpu():
        return update(table, 0)
    for start in range(0, table.shape[1], SLAB):
        # An array that is still being read cannot be overwritten, and would be copied.
        rows = update(_slab(table, start), start).block_until_ready()
        table = _with_slab(table, rows, start)
    return table
