"""A fit's table on XLA: one padded array on the device, which on a mesh is sharded by row."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import NamedSharding

from jaxcop.core.arrays import is_sharded, to_host
from jaxcop.core.precision import float_type
from jaxcop.execution.batches import Batch, Batched, join_on_host, run_batches, take
from jaxcop.execution.executor import Formula, RowWeights, Table, Work
from jaxcop.execution.launching import Launcher
from jaxcop.execution.on_numpy import NumPyTable
from jaxcop.execution.padding import SLAB, TILE, bucket, padded, padded_rows, solver_rows
from jaxcop.execution.pairwise import PairTiling, cpu_block
from jaxcop.execution.programs import compiled, programs
from jaxcop.execution.sharding import BY_ROW, devices, laid_out, with_free_layouts

# The most lines in a block of `map_pairs` on an accelerator.
_ACCELERATOR_BLOCK = 1024


class XlaTable(Table):
    def __init__(self, executor: Launcher, values: Array, lines: int, weights: np.ndarray) -> None:
        self.executor = self._xla = executor
        self.weights = weights
        self.lines = lines
        self._values = values
        rows = values.shape[-1]
        self._room = solver_rows(rows) if executor.on_cpu else rows
        mass = weights.astype(float_type())
        self._weights = jax.device_put(padded(mass, [rows]))
        # A CPU's solvers skip the tiles past the last row that has a weight.
        used = np.int32(np.flatnonzero(mass)[-1] + 1) if executor.on_cpu else None
        self._solver_weights = RowWeights(*jax.device_put((padded(mass, [self._room]), used)))

    @classmethod
    def of(
        cls, executor: Launcher, rows: Any, weights: np.ndarray, convert: Formula | None, grows: bool
    ) -> Self:
        n, lines = rows.shape
        shape = bucket(lines) * (2 if grows else 1), padded_rows(n)
        if is_sharded(rows) and devices() > 1:
            # The same shards, on the mesh of the fit.
            layout = NamedSharding(jax.sharding.get_mesh(), BY_ROW)
            with jax.set_mesh(rows.sharding.mesh):
                values = jax.device_put(_transposed(convert, shape, rows), layout)
            return cls(executor, values, lines, weights)
        rows = to_host(rows)

        def filled(blank: Array, start: int) -> Array:
            part = rows[start : start + blank.shape[1]].T.astype(float_type(), copy=False)
            block = padded(part, (bucket(lines), blank.shape[1]))
            return _converted(convert, shape[0], block, np.array(part.shape, np.int32))

        return cls(executor, _in_slabs(executor, _blank(shape, float_type()), filled), lines, weights)

    def _with(self, values: Array, lines: int) -> Self:
        table = copy.copy(self)
        table._values = values
        table.lines = lines
        return table

    def to_host(self) -> np.ndarray:
        return np.asarray(to_host(self._values))[: self.lines, : len(self.weights)]

    def _run(self, works: Sequence[Work]) -> list[list[Batch]]:
        def batched(work: Work) -> Batched:
            if work.solves:
                return Batched(work, self._values, (self._solver_weights,), self._room)
            return Batched(work, self._values, (RowWeights(self._weights),))

        return run_batches(self._xla, [batched(work) for work in works])

    def map_jobs(self, works: Sequence[Work]) -> list[Any]:
        return join_on_host(self._run(works))

    def derive(self, work: Work, targets: np.ndarray) -> tuple[Self, Any]:
        (batches,) = self._run([work])
        blank = take(self._values, np.zeros(max(len(self._values) // 2, targets.size), np.int32), None)
        values = _stored(blank, targets, [(jobs, lines) for jobs, (lines, _) in batches])
        (facts,) = join_on_host([[(jobs, facts) for jobs, (_, facts) in batches]])
        return self._with(values, targets.size), facts

    def advance(self, sources: np.ndarray, works: Sequence[Work], targets: Sequence[np.ndarray]) -> Self:
        index = padded(sources.astype(np.int32), [len(self._values)])

        def advanced(values: Array, _: int) -> Array:
            tiled = _tiled(values) if devices() == 1 else values
            # Tiles let one program serve any number of rows, but a job's extra work would be done for each.
            tables = [values if work.extra else tiled for work in works]
            batched = []
            places = []
            for work, table, lines in zip(works, tables, targets, strict=True):
                tiles = len(table) // len(values)
                arguments = jax.tree.map(functools.partial(np.repeat, repeats=tiles, axis=0), work.arguments)
                quick = work.quick and table.shape[1] == TILE
                by_tile = work._replace(picks=_by_tile(work.picks, tiles), arguments=arguments, quick=quick)
                batched.append(Batched(by_tile, table, (), by_row=True))
                places.append(_by_tile(lines, tiles))
            result = take(values, index, None)
            for tile_places, batches in zip(places, run_batches(self._xla, batched), strict=True):
                result = _stored(result, tile_places, [(jobs, found[1]) for jobs, found in batches])
            return result

        return self._with(_in_slabs(self._xla, self._values, advanced), len(sources))

    def map_lines(self, formula: Formula, group: int = 1, sorts: bool = False) -> tuple[Self, Any]:
        if sorts and self._xla.on_cpu and devices() == 1:
            # A CPU's arrays are the host's, and NumPy sorts eight times faster there.
            lines = list(np.asarray(self._values)[: self.lines])
            result, facts = NumPyTable(lines, np.asarray(self._weights)).map_lines(formula, group, sorts)
            room = result.lines * len(self._values) // self.lines
            return self._with(jax.device_put(padded(result.to_host(), [room])), result.lines), facts
        values, facts = compiled(formula)(self._values, self._weights)
        facts = jax.tree.map(lambda leaf: leaf[: self.lines // group], to_host(facts))
        if values is None:
            return self._with(self._values, 0), facts
        return self._with(values, self.lines * len(values) // len(self._values)), facts

    def map_pairs(self, features: Formula, summary: Formula, pairs: np.ndarray) -> np.ndarray:
        size = cpu_block(len(pairs)) if self._xla.on_cpu else min(_ACCELERATOR_BLOCK, len(self._values))
        tiling = PairTiling.of(pairs, self.lines, size)
        total = np.array(self.total_weight, float_type())

        def block(lines: np.ndarray) -> Array:
            return compiled(features, True)(take(self._values, padded(lines, [size]), None), self._weights)

        def product(place: tuple[int, int]) -> Array:
            return compiled(summary, True)(blocks[place[0]], blocks[place[1]], total)

        blocks = self._xla.side_by_side(block, tiling.blocks)
        return tiling.gather(to_host(self._xla.side_by_side(product, tiling.products)))

    def subset(self, rows: np.ndarray, weights: np.ndarray) -> Self:
        values = _some_rows(self._values, padded(rows.astype(np.int32), [padded_rows(len(rows))]))
        return type(self)(self._xla, values, self.lines, weights)


def _by_tile(lines: np.ndarray, tiles: int) -> np.ndarray:
    """A job for each tile: the places of the jobs' `lines` in a table that has so many tiles for each."""
    places = tiles * lines[:, None] + np.arange(tiles).reshape(-1, *[1] * (lines.ndim - 1))
    return places.reshape(-1, *lines.shape[1:])


def _stored(table: Array, places: np.ndarray, batches: list[Batch]) -> Array:
    """`table`, which is used up, with each job's lines or tiles at its `places`."""
    nowhere = table.size // TILE
    for jobs, values in batches:
        table = _put(table, padded(places[jobs].astype(np.int32), [len(values)], nowhere), values)
    return table


def _in_slabs(executor: Launcher, table: Array, update: Callable[[Array, int], Array]) -> Array:
    """`update(rows, start)` for all the rows of a table, which is used up: a long one is changed in place."""
    if table.shape[1] <= 4 * SLAB or devices() > 1 or not executor.on_cpu:
        return update(table, 0)
    for start in range(0, table.shape[1], SLAB):
        # An array that is still being read cannot be overwritten, and would be copied.
        rows = update(_slab(table, start), start).block_until_ready()
        table = _with_slab(table, rows, start)
    return table


@programs(static_argnums=(0, 1))
def _blank(shape: tuple[int, int], dtype: np.dtype) -> Array:
    return laid_out(jnp.zeros(shape, dtype), BY_ROW)


@programs(static_argnums=(0, 1))
def _converted(convert: Formula | None, lines: int, block: Array, used: Array) -> Array:
    """The first `used` lines and rows of a block, in a table of so many `lines`."""
    real = (jnp.arange(len(block)) < used[0])[:, None] & (jnp.arange(block.shape[1]) < used[1])
    values = jnp.where(real, block if convert is None else convert(block), 0)
    return laid_out(jnp.pad(values, [(0, lines - len(block)), (0, 0)]), BY_ROW)


@programs(static_argnums=(0, 1))
def _transposed(convert: Formula | None, shape: tuple[int, int], rows: Array) -> Array:
    def table(rows: Array) -> Array:
        values = rows.T if convert is None else convert(rows.T)
        return jnp.pad(values, [(0, room - size) for room, size in zip(shape, values.shape, strict=True)])

    return with_free_layouts(table, 1)(rows)


@programs(donate_argnums=0)
def _put(table: Array, index: Array, values: Array) -> Array:
    values = values[..., : table.shape[-1]]
    updated = table.reshape(-1, values.shape[-1]).at[index].set(values, mode="drop")
    return laid_out(updated.reshape(table.shape), BY_ROW)


@programs()
def _tiled(table: Array) -> Array:
    return table.reshape(-1, TILE)


@programs()
def _some_rows(table: Array, rows: Array) -> Array:
    return laid_out(table[:, rows], BY_ROW)


@programs()
def _slab(table: Array, start: int) -> Array:
    return lax.dynamic_slice_in_dim(table, start, SLAB, axis=1)


@programs(donate_argnums=0)
def _with_slab(table: Array, rows: Array, start: int) -> Array:
    return lax.dynamic_update_slice_in_dim(table, rows, start, axis=1)
