"""Run one function over many edges, in batches of a fixed shape, so that any number compiles once."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import PartitionSpec

from jaxcop.base.runtime import bucket, cores, jit_for_threads, on_cpu, padded, parallel_map
from jaxcop.base.sharding import AXIS, BY_JOB, COPIED, devices, fetch, laid_out
from jaxcop.numerics.binning import read
from jaxcop.numerics.elementary import once

# Rows are padded to a multiple of this, and elementwise work is cut into tiles of it.
TILE = 512
# A CPU passes over a longer table in slabs of this many rows, so that it never holds a second one.
SLAB = 16384
# A solver has room for at least this many rows.
LEAST_ROOM = 4096


def padded_rows(n: int) -> int:
    """Short tables share their programs. For long ones, memory matters more."""
    unit = TILE * devices()
    return unit * bucket(-(-n // unit)) if n <= 4 * SLAB else SLAB * devices() * -(-n // (SLAB * devices()))


class Work(NamedTuple):
    """For each job j: `function(*options, table[picks[j]], arguments[j], shared)`.

    `table` and `shared` are on the device; `picks` and the leaves of `arguments` are on the host.
    """

    function: Callable[..., Any]
    options: tuple[Hashable, ...]
    table: Array
    picks: np.ndarray
    arguments: Any = ()
    shared: Any = ()
    room: int | None = None  # Pad the table's rows to this length.
    extra: int = 0  # The numbers that a job carries besides its rows, such as a grid.
    light: bool = False  # Whether jobs are so quick that a CPU should take more at a time.
    by_row: bool = False  # Whether rows do not meet, so that on a mesh they can stay on their devices.


@functools.partial(jit_for_threads, static_argnums=2)
def take(table: Array, index: Array, room: int | None = None) -> Array:
    rows = read(table, index)
    if room in (None, table.shape[-1]):
        return rows
    return jnp.concatenate([rows, jnp.zeros((*rows.shape[:-1], room - table.shape[-1]), rows.dtype)], axis=-1)


def run_jobs(function: Any, options: Any, in_turn: bool, count: Array, jobs: Any, shared: Any) -> Any:
    """One batch on one device, of which the first `count` jobs are real."""
    one = jax.jit(lambda job: function(*options, *job, shared))
    if not in_turn:
        return jax.vmap(one)(jobs)

    # On a CPU one job fills the cache, and taking them in turn spends nothing on padding or on waiting
    # for the slowest to converge.
    # Each result is stored a step later, since arithmetic that is fused into a store becomes scalar code.
    def store(results: Any, j: Array, last: Any) -> Any:
        return jax.tree.map(lambda old, new: lax.dynamic_update_index_in_dim(old, new, j, 0), results, last)

    def step(j: Array, carry: Any) -> Any:
        return store(*carry), j, one(jax.tree.map(lambda leaf: leaf[j], jobs))

    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(one, jax.tree.map(lambda leaf: leaf[0], jobs)))
    results = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (len(jobs[0]), *leaf.shape)), blank)
    return store(*lax.fori_loop(np.int32(0), count, step, (results, np.int32(0), blank)))


def _run_batch(function: Any, options: Any, in_turn: bool, by_row: bool, *batch: Any) -> Any:
    run = functools.partial(run_jobs, function, options, in_turn)
    if devices() == 1:
        return run(*batch)
    if by_row:
        shapes = batch[1][0], jax.eval_shape(run, *batch)
        rows, results = jax.tree.map(lambda leaf: PartitionSpec(*[None] * (leaf.ndim - 1), AXIS), shapes)
        return jax.shard_map(
            run, in_specs=(COPIED, (rows, COPIED), COPIED), out_specs=results, check_vma=False
        )(*batch)

    # Each device trades its rows of all the jobs for all the rows of its own, and then works as one alone.
    def own_jobs(count: Array, jobs: Any, shared: Any) -> Any:
        size = len(jobs[0])
        return run(jnp.clip(count - size * lax.axis_index(AXIS), 0, size), jobs, shared)

    shared_out = jax.shard_map(own_jobs, in_specs=(COPIED, BY_JOB, COPIED), out_specs=BY_JOB, check_vma=False)
    return laid_out(shared_out(*batch), COPIED)


_programs = {
    hasty: jit_for_threads(_run_batch, hasty, static_argnums=(0, 1, 2, 3)) for hasty in (False, True)
}


def batch_size(work: Work) -> int:
    """It follows from the table's shape wherever it can, so that all trees share their programs."""
    elements, most = (2**15, 16) if on_cpu() else (2**24, 4096)
    fitting = elements // ((work.room or work.table.shape[-1]) + work.extra)
    size = min(2 ** max(fitting.bit_length() - 1, 0), most)
    if on_cpu():
        return size * (4 if work.light and not work.extra else 1) * devices()
    # An accelerator spends as much on padding as on jobs.
    needed = max(len(work.table) // 2, len(work.picks))
    size = min(size, 1 << (needed - 1).bit_length())
    return size + -size % devices()


def run_batches(works: Sequence[Work], compile_all: bool = False) -> list[list[tuple[slice, Any]]]:
    """For each work, its batches: which jobs, and their padded results on the device.

    With `compile_all`, a work with no jobs is compiled too, for the trees and data sets to come.
    """
    pieces = []
    for number, work in enumerate(works):
        jobs, size = len(work.picks), batch_size(work)
        # Smaller batches where full ones would leave cores idle, unless waking a thread would cost more.
        share = max(-(-jobs // cores()), 2048 // work.table.shape[-1], 1)
        stride = min(share, size) if on_cpu() and devices() == 1 and len(works) < cores() else size
        starts = range(0, max(jobs, compile_all), stride)
        pieces += [
            (turn, number, slice(start, min(start + stride, jobs)), size) for turn, start in enumerate(starts)
        ]
    # Alternate between the works, so that they compile side by side, the costliest (the last) first.
    pieces.sort(key=lambda piece: (piece[0], -piece[1]))

    def run(piece: tuple[int, int, slice, int]) -> Any:
        _, number, jobs, size = piece
        work = works[number]
        index, arguments = jax.tree.map(lambda leaf: padded(leaf[jobs], [size]), (work.picks, work.arguments))
        batch = take(work.table, index.astype(np.int32), work.room), arguments
        count = np.int32(jobs.stop - jobs.start)
        # A solver on few rows takes far longer to compile than to run.
        program = _programs[work.room == LEAST_ROOM]
        return program(work.function, work.options, on_cpu(), work.by_row, count, batch, work.shared)

    results: list[list[tuple[slice, Any]]] = [[] for _ in works]
    for (_, number, jobs, _), result in zip(pieces, parallel_map(run, pieces), strict=True):
        results[number].append((jobs, result))
    return results


def gathered(*works: list[tuple[slice, Any]]) -> list[Any]:
    """For each work, the results of its batches joined on the host."""

    def joined(batches: list[tuple[slice, Any]], results: list[Any]) -> Any:
        counts = [jobs.stop - jobs.start for jobs, _ in batches]
        return jax.tree.map(
            lambda *parts: np.concatenate([part[:count] for part, count in zip(parts, counts, strict=True)]),
            *results,
        )

    return list(map(joined, works, fetch([[result for _, result in batches] for batches in works])))


def observed(scores: Array, weights: Array) -> tuple[Array, ...]:
    """An edge's scores and weights, with missing values replaced before they meet any arithmetic."""
    present = ~jnp.isnan(scores[0] + scores[-1])
    return tuple(once(jnp.where(present, x, 0)) for x in (*scores, weights))


def both_vary(z1: Array, z2: Array, weights: Array) -> Array:
    present, first = weights > 0, jnp.argmax(weights)
    return jnp.any(present & (z1 != z1[first])) & jnp.any(present & (z2 != z2[first]))
