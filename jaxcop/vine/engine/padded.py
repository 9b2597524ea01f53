"""Run a concrete vine on XLA from the host, with programs that other vines and other data reuse.

Schedules, parameters and rows are padded to bucket sizes and passed as data. Each family's steps have a
program of their own, so a call compiles only the families that no earlier call has met, and the chunks of
rows run on all cores.
"""

import functools
import math
from abc import ABC, abstractmethod
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxcop.core.family import Family
from jaxcop.core.precision import float_type
from jaxcop.execution.on_xla import XlaExecutor
from jaxcop.execution.padding import bucket, padded
from jaxcop.execution.programs import MOST_PROGRAMS, Programs
from jaxcop.vine.engine import machine
from jaxcop.vine.engine.linear import apply_matrix, is_linear, matrix_job
from jaxcop.vine.engine.machine import Form, Noise, Rows, State, Steps
from jaxcop.vine.engine.schedule import Operation, block_width, most_steps, noise_tile, schedule
from jaxcop.vine.engine.tasks import Job, Walk, result_width, tasks_for, uses_intervals
from jaxcop.vine.layout import Layout
from jaxcop.vine.structure import count_edges

# Vines of up to so many variables share their sizes.
_SMALL = 8

_load = Programs(machine.load, one_core=True, static_argnums=(1, 2))
_unload = Programs(machine.unload, one_core=True, static_argnums=2)


def _whole(operations: Any, slots: int, form: Form, stacks: Any, steps: Steps, *rest: Any) -> Array:
    span, results, source = rest
    state = machine.run(operations, stacks, steps, span, machine.load(source, slots, False))
    return machine.unload(state, results, form)


@functools.lru_cache(maxsize=MOST_PROGRAMS)
def _runner(operations: tuple[Operation, ...], families: tuple[type[Family], ...]) -> Programs:
    """Each family has its own programs, so those of the families in use are the last to be dropped."""
    return Programs(functools.partial(machine.run, operations), one_core=True, donate_argnums=3)


_apply_matrix = Programs(apply_matrix, one_core=True, static_argnums=(0, 1))
_run_whole = Programs(_whole, one_core=True, static_argnums=(0, 1, 2))


def chunk_rows(n: int, dim: int, job: Job, on_cpu: bool) -> int:
    """A few sizes only, since each is compiled. On a CPU a block's arrays must stay in cache."""
    if not isinstance(job, str):
        # These jobs are called many times, on varying numbers of rows.
        if on_cpu:
            return 1024
        n = max(n, 4096)
    # A small vine's time on a few rows is all overhead, so it may as well share the next size's programs.
    if n <= 64 and dim > _SMALL:
        return noise_tile(n)
    if not on_cpu:
        return min(4 ** math.ceil(math.log(max(n, 256), 4)), 65536 if dim <= 1024 else 16384)
    return 2048 if n > 3072 else 256 if n <= 512 and dim > 24 else 512


class Prepared(ABC):
    """A vine made ready for one job and one chunk size."""

    def __init__(self, executor: XlaExecutor, layout: Layout, job: Job, rows: int) -> None:
        self.executor = executor
        self.dim, self.rows, self.columns = layout.structure.dim, rows, bucket(layout.structure.dim)
        self.width = result_width(layout, job)
        self.job: Job = job

    @abstractmethod
    def _chunk(self, source: Rows | Noise, form: Form) -> Array:
        """The padded result on one chunk."""

    def _room(self, count: int) -> int:
        """Inputs and results come in whole multiples of the padded variables."""
        return self.columns * math.ceil(count / self.columns)

    def __call__(self, source: Rows | Array, n: int, form: Form) -> np.ndarray:
        """The result on n rows, which `source` holds or is the key to draw."""
        output = np.empty((n, self.width) if self.width else n, float_type())
        tile = noise_tile(n)

        def fill(start: int) -> None:
            if isinstance(source, Rows):
                ends = 1 + source.are_intervals
                shape = ends * self._room(source.values.shape[-1] // ends), self.rows
                feed = source._replace(values=padded(source.values[start : start + self.rows].T, shape, 0.5))
            else:
                tiles = np.arange(start // tile, (start + self.rows) // tile, dtype=np.uint32)
                feed = Noise(source, tiles, (self.columns, tile))
            target = output[start : start + self.rows]
            target[...] = np.asarray(self._chunk(feed, form)).T[tuple(map(slice, target.shape))]

        self.executor.side_by_side(fill, range(0, n, self.rows))
        return output


def prepare(
    executor: XlaExecutor, layout: Layout, stacks: tuple[Family, ...], job: Job, rows: int
) -> Prepared:
    return (_Linear if is_linear(layout, stacks, job, rows) else _Scheduled)(
        executor, layout, stacks, job, rows
    )


class _Linear(Prepared):
    def __init__(
        self, executor: XlaExecutor, layout: Layout, stacks: tuple[Family, ...], job: Job, rows: int
    ) -> None:
        super().__init__(executor, layout, job, rows)
        transform = _Scheduled(executor, layout, stacks, matrix_job(job), 64)
        matrix = np.eye(self.columns, dtype=float_type())
        known = matrix[: self.dim, : self.dim]
        known[...] = transform(Rows(known.copy(), True), self.dim, "scores").T
        self.matrix = jax.device_put(matrix)

    def _chunk(self, source: Rows | Noise, form: Form) -> Array:
        return _apply_matrix(self.job, form, self.matrix, source)


class _Scheduled(Prepared):
    """A vine's schedule and parameters, on the device."""

    def __init__(
        self, executor: XlaExecutor, layout: Layout, stacks: tuple[Family, ...], job: Job, rows: int
    ) -> None:
        structure = layout.structure
        super().__init__(executor, layout, job, rows)
        plan = schedule(layout, job, block_width(self.dim, rows, executor.on_cpu))
        # These sizes follow from the numbers of variables and trees alone, for all but unusual vines.
        room = max(self.columns, _SMALL)
        edges = count_edges(room, room - 1 if room <= 128 else min(bucket(structure.num_trees), room - 1))
        inputs = self._room(len(tasks_for(layout, job).initial))
        self.intervals = uses_intervals(layout, job)
        self.slots = max(bucket(plan.slots), bucket(inputs), bucket(3 * room + plan.width))
        has_copies = self.intervals or (isinstance(job, Walk) and job.on_upper_ends)
        length = most_steps(4 * edges + 2 * room if has_copies else 2 * edges, plan.width) + 1
        steps = (padded(part, [length]) for part in (plan.operation, plan.places, plan.settings))
        self.steps = jax.device_put(Steps(*steps))
        self.results = jax.device_put(padded(plan.results.astype(np.int32), [self._room(len(plan.results))]))
        self.stacks = [_padded_stack(stack, edges) for stack in stacks]
        self.operations = plan.operations
        self.span = jax.device_put(np.array([0, len(plan.operation)], np.int32))
        self.runs = [
            (operation, jax.device_put(np.array(span, np.int32))) for operation, *span in plan.runs()
        ]
        self.whole = len(stacks) <= 1 and not has_copies
        if not self.whole:
            executor.launch(self._compile, self.operations[::-1])

    def _compile(self, operation: Operation) -> Array:
        """Run no steps of an operation, so that all of them can compile side by side."""
        shapes = (self.slots, *[2] * self.intervals, self.rows), self.rows
        state = State(*jax.device_put([np.zeros(shape, float_type()) for shape in shapes]))
        return self._advance(operation, jax.device_put(np.zeros(2, np.int32)), state).total

    def _advance(self, operation: Operation, span: Array, state: State) -> State:
        operations, stacks = machine.alone(operation, self.stacks)
        return _runner(operations, tuple(map(type, stacks)))(stacks, self.steps, span, state)

    def _chunk(self, source: Rows | Noise, form: Form) -> Array:
        if self.whole:
            statics = self.operations, self.slots, form
            return _run_whole(*statics, self.stacks, self.steps, self.span, self.results, source)
        state = _load(source, self.slots, self.intervals)
        for operation, span in self.runs:
            state = self._advance(operation, span, state)
        return _unload(state, self.results, form)


def _padded_stack(stack: Family, edges: int) -> Family:
    """Room for every edge, unless the family has large leaves."""
    leaves = jax.tree.leaves(stack)
    if any(leaf.ndim > 1 for leaf in leaves):
        edges = min(edges, 4 ** math.ceil(math.log(max(len(leaves[0]), 64), 4)))
        edges = max(edges, len(leaves[0]))
    return jax.tree.map(lambda leaf: jax.device_put(padded(np.asarray(leaf, float_type()), [edges])), stack)
