"""Run a work's jobs on XLA in batches of a fixed shape, so that any number of them compiles once."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import PartitionSpec

from jaxcop.core.arrays import to_host
from jaxcop.core.primitives import read
from jaxcop.execution.executor import Formula, Work
from jaxcop.execution.launching import Launcher
from jaxcop.execution.padding import padded
from jaxcop.execution.programs import compiled, programs
from jaxcop.execution.sharding import AXIS, BY_JOB, COPIED, devices, laid_out
from jaxcop.execution.threads import cores

# The numbers in a batch, and the most jobs: on a CPU, and on an accelerator.
_CPU_BATCH = 2**15, 16
_ACCELERATOR_BATCH = 2**24, 4096
# A thread of its own pays for a batch of so many rows.
_ROWS_FOR_A_THREAD = 2048


class Batched(NamedTuple):
    """A work, with the arrays on the device that its jobs read."""

    work: Work
    table: Array
    shared: tuple[Any, ...]  # The last arguments of every job.
    room: int | None = None  # Pad the table's rows to this length.
    by_row: bool = False  # Whether rows do not meet, so that on a mesh they can stay on their devices.


# Some jobs, and their padded results on the device.
type Batch = tuple[slice, Any]


@programs(one_core=True, static_argnums=2)
def take(table: Array, index: Array, room: int | None) -> Array:
    """Some lines of a table, with `room` rows."""
    lines = read(table, index)
    if room is None or room == table.shape[-1]:
        return lines
    filler = jnp.zeros((*lines.shape[:-1], room - table.shape[-1]), lines.dtype)
    return jnp.concatenate([lines, filler], axis=-1)


def run_jobs(formula: Formula, in_turn: bool, count: Array, jobs: Any, shared: tuple[Any, ...]) -> Any:
    """One batch on one device, of which the first `count` jobs are real."""
    one = jax.jit(lambda job: formula(*job, *shared))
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


def _run_batch(formula: Formula, in_turn: bool, by_row: bool, _: object, *batch: Any) -> Any:
    """The unread option is the structure of the jobs' arguments, so that each family has its own programs."""
    run = functools.partial(run_jobs, formula, in_turn)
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


def _finish_batch(then: Formula, results: Any, constants: Any) -> Any:
    return laid_out(then(laid_out(results, BY_JOB), constants), COPIED)


def _batch_size(batched: Batched, on_cpu: bool) -> int:
    """It follows from the table's shape wherever it can, so that all trees share their programs."""
    work = batched.work
    numbers, most = _CPU_BATCH if on_cpu else _ACCELERATOR_BATCH
    fitting = numbers // ((batched.room or batched.table.shape[-1]) + work.extra)
    size = min(2 ** max(fitting.bit_length() - 1, 0), most)
    if on_cpu:
        return size * (4 if work.quick and not work.extra else 1) * devices()
    # An accelerator spends as much on padding as on jobs.
    needed = max(len(batched.table) // 2, len(work.picks))
    size = min(size, 1 << (needed - 1).bit_length())
    return size + -size % devices()


class _Piece(NamedTuple):
    turn: int
    work: int
    jobs: slice
    size: int


def _pieces(works: Sequence[Batched], on_cpu: bool) -> list[_Piece]:
    pieces = []
    for number, batched in enumerate(works):
        jobs = len(batched.work.picks)
        stride = size = _batch_size(batched, on_cpu)
        if on_cpu and devices() == 1 and len(works) < cores():
            # Full batches would leave cores idle.
            stride = min(max(-(-jobs // cores()), _ROWS_FOR_A_THREAD // batched.table.shape[-1], 1), size)
        for turn, start in enumerate(range(0, jobs, stride)):
            pieces.append(_Piece(turn, number, slice(start, min(start + stride, jobs)), size))
    # Alternate between the works, so that they compile side by side, the costliest (the last) first.
    return sorted(pieces, key=lambda piece: (piece.turn, -piece.work))


def run_batches(executor: Launcher, works: Sequence[Batched]) -> list[list[Batch]]:
    """The batches of each work."""

    def run(piece: _Piece) -> Any:
        work, table, shared, room, by_row = works[piece.work]
        index, arguments = jax.tree.map(
            lambda leaf: padded(leaf[piece.jobs], [piece.size]), (work.picks, work.arguments)
        )
        jobs = take(table, index.astype(np.int32), room), arguments
        count = np.int32(piece.jobs.stop - piece.jobs.start)
        batch = Formula(_run_batch, work.formula, executor.on_cpu, by_row, jax.tree.structure(arguments))
        results = compiled(batch, True)(count, jobs, shared)
        if work.then is None:
            return results
        then, constants = work.then
        return compiled(Formula(_finish_batch, then), True, False)(results, constants)

    pieces = _pieces(works, executor.on_cpu)
    batches: list[list[Batch]] = [[] for _ in works]
    for piece, results in zip(pieces, executor.launch(run, pieces), strict=True):
        batches[piece.work].append((piece.jobs, results))
    return batches


def join_on_host(works: Sequence[list[Batch]]) -> list[Any]:
    """For each work, the results of its batches without their padding."""

    def joined(batches: list[Batch], results: list[Any]) -> Any:
        counts = [jobs.stop - jobs.start for jobs, _ in batches]

        def join(*parts: np.ndarray) -> np.ndarray:
            return np.concatenate([part[:count] for part, count in zip(parts, counts, strict=True)])

        return jax.tree.map(join, *results)

    return list(map(joined, works, to_host([[results for _, results in batches] for batches in works])))
