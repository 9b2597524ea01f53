"""Run a concrete vine from the host, with programs that other vines and other data reuse.

Schedules, parameters and rows are padded to bucket sizes and passed as data. Each family's steps have a
program of their own, so a call compiles only the families that no earlier call has met, and the chunks of
rows run on all cores.
"""

import itertools
import math
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxcop.base.family import Family
from jaxcop.base.runtime import bucket, float_type, jit_for_threads, on_cpu, padded, parallel_map
from jaxcop.pairs import Gaussian, Kernel
from jaxcop.pairs.registry import CLASSIC, PARAMETRIC
from jaxcop.vine import machine
from jaxcop.vine.layout import Layout
from jaxcop.vine.linear import apply_matrix
from jaxcop.vine.machine import Form, Noise, Rows, State, Steps
from jaxcop.vine.schedule import Operation, block_width, most_steps, noise_tile, schedule
from jaxcop.vine.structure import count_edges
from jaxcop.vine.tasks import DRAW, Job, result_width, tasks_for, uses_spans

# Vines of up to so many variables share their sizes; and compile only the families that they have.
_SMALL, _MOST_WITHOUT_KIN = 8, 6

_load = jit_for_threads(machine.load, static_argnums=(1, 2))
_run = jit_for_threads(machine.run, static_argnums=0, donate_argnums=4)
_unload = jit_for_threads(machine.unload, static_argnums=2)


def _whole(operations: Any, slots: int, form: Form, stacks: Any, steps: Steps, *rest: Any) -> Array:
    span, results, source = rest
    state = machine.run(operations, stacks, steps, span, machine.load(source, slots, False))
    return machine.unload(state, results, form)


_apply_matrix = jit_for_threads(apply_matrix, static_argnums=(0, 1))
_run_whole = jit_for_threads(_whole, static_argnums=(0, 1, 2))


def chunk_rows(n: int, dim: int, job: Job) -> int:
    """A few sizes only, since each is compiled. On a CPU a block's arrays must stay in cache."""
    if not isinstance(job, str):
        n = max(n, 4096)  # These jobs are called many times, on varying numbers of rows.
    # A small vine's time on a few rows is all overhead, so it may as well share the next size's programs.
    if n <= 64 and dim > _SMALL:
        return noise_tile(n)
    if not on_cpu():
        return min(4 ** math.ceil(math.log(max(n, 256), 4)), 65536 if dim <= 1024 else 16384)
    return 2048 if n > 3072 else 256 if n <= 512 and dim > 24 else 512


class Program:
    """A vine made ready for one job and one chunk size."""

    def __init__(self, layout: Layout, job: Job, rows: int) -> None:
        self.dim, self.rows, self.columns = layout.structure.dim, rows, bucket(layout.structure.dim)
        self.width = result_width(layout, job)
        self.job: Job = job

    def _chunk(self, source: Rows | Noise, form: Form) -> Array:
        raise NotImplementedError

    def _room(self, count: int) -> int:
        """Inputs and results come in whole multiples of the padded variables."""
        return self.columns * math.ceil(count / self.columns)

    def __call__(self, source: Rows | Array, n: int, form: Form) -> np.ndarray:
        """The result on n rows, which `source` holds or is the key to draw."""
        output = np.empty((n, self.width) if self.width else n, float_type())
        tile = noise_tile(n)

        def fill(start: int) -> None:
            if isinstance(source, Rows):
                ends = 1 + source.are_spans
                shape = ends * self._room(source.values.shape[-1] // ends), self.rows
                feed = source._replace(values=padded(source.values[start : start + self.rows].T, shape, 0.5))
            else:
                tiles = np.arange(start // tile, (start + self.rows) // tile, dtype=np.uint32)
                feed = Noise(source, tiles, (self.columns, tile))
            target = output[start : start + self.rows]
            target[...] = np.asarray(self._chunk(feed, form)).T[tuple(map(slice, target.shape))]

        parallel_map(fill, range(0, n, self.rows))
        return output


def prepare(layout: Layout, stacks: tuple[Family, ...], job: Job, rows: int) -> Program:
    dim, gaussian = layout.structure.dim, [type(stack) for stack in stacks] == [Gaussian]
    # An edge costs about as much as 50 entries of the matrix, and finding the matrix as much as `dim` rows.
    if (
        gaussian
        and isinstance(job, str)
        and not layout.discrete
        and dim <= rows
        and dim**2 <= 50 * len(layout.stack)
    ):
        return _Linear(layout, stacks, job, rows)
    return _Scheduled(layout, stacks, job, rows)


class _Linear(Program):
    def __init__(self, layout: Layout, stacks: tuple[Family, ...], job: Job, rows: int) -> None:
        super().__init__(layout, job, rows)
        transform = _Scheduled(layout, stacks, "inverse" if job == "inverse" else "rosenblatt", 64)
        matrix = np.eye(self.columns, dtype=float_type())
        known = matrix[: self.dim, : self.dim]
        known[...] = transform(Rows(known.copy(), True), self.dim, "scores").T
        self.matrix = jax.device_put(matrix)

    def _chunk(self, source: Rows | Noise, form: Form) -> Array:
        return _apply_matrix(self.job, form, self.matrix, source)


class _Scheduled(Program):
    """A vine's schedule and parameters, on the device."""

    def __init__(self, layout: Layout, stacks: tuple[Family, ...], job: Job, rows: int) -> None:
        structure = layout.structure
        super().__init__(layout, job, rows)
        plan = schedule(layout, job, block_width(structure, rows))
        # These sizes follow from the numbers of variables and trees alone, for all but unusual vines.
        room = max(self.columns, _SMALL)
        edges = count_edges(room, room - 1 if room <= 128 else min(bucket(structure.num_trees), room - 1))
        inputs = self._room(len(tasks_for(layout, job).seeds))
        self.spans = uses_spans(layout, job)
        self.slots = max(bucket(plan.slots), bucket(inputs), bucket(3 * room + plan.places.shape[-1]))
        length = most_steps(4 * edges + 2 * room if self.spans else 2 * edges, plan.places.shape[-1]) + 1
        steps = (padded(part, [length]) for part in (plan.operation, plan.places, plan.settings))
        self.steps = jax.device_put(Steps(*steps))
        self.results = jax.device_put(padded(plan.results.astype(np.int32), [self._room(len(plan.results))]))
        self.stacks = [_padded_stack(stack, edges) for stack in stacks]
        self.operations = plan.operations
        self.span = jax.device_put(np.array([0, len(plan.operation)], np.int32))
        starts = np.flatnonzero(np.diff(plan.operation, prepend=-1, append=-1)).astype(np.int32)
        self.runs = [
            (plan.operations[plan.operation[span[0]]], jax.device_put(np.array(span)))
            for span in itertools.pairwise(starts)
        ]
        self.whole = len(stacks) <= 1 and not self.spans
        if not self.whole:
            self._compile(edges, kin=self.dim > _MOST_WITHOUT_KIN and not self.spans and isinstance(job, str))

    def _compile(self, edges: int, kin: bool) -> None:
        """Compile the families side by side; with their `kin`, so that the next vine compiles nothing."""
        present = {type(stack) for stack in self.stacks}
        families = () if not kin else CLASSIC if present <= set(CLASSIC) else (*PARAMETRIC, Kernel)
        stacks = self.stacks + [
            _padded_stack(family._example(), edges) for family in families if family not in present
        ]
        usual = [
            Operation(number, way) for number in range(len(stacks)) for way in {False, self.job == "inverse"}
        ]

        def compile_one(operation: Operation) -> None:
            shapes = (self.slots, *[2] * self.spans, self.rows), self.rows
            state = State(*jax.device_put([np.zeros(shape, float_type()) for shape in shapes]))
            self._advance(stacks, operation, jax.device_put(np.zeros(2, np.int32)), state)

        parallel_map(compile_one, (usual if kin else self.operations)[::-1])

    def _advance(self, stacks: list[Any], operation: Operation, span: Array, state: State) -> State:
        if operation.stack == DRAW:
            return _run((operation,), [], self.steps, span, state)
        return _run((operation._replace(stack=0),), [stacks[operation.stack]], self.steps, span, state)

    def _chunk(self, source: Rows | Noise, form: Form) -> Array:
        if self.whole:
            statics = self.operations, self.slots, form
            return _run_whole(*statics, self.stacks, self.steps, self.span, self.results, source)
        state = _load(source, self.slots, self.spans)
        for operation, span in self.runs:
            state = self._advance(self.stacks, operation, span, state)
        return _unload(state, self.results, form)


def _padded_stack(stack: Family, edges: int) -> Family:
    """Room for every edge, unless the family has large leaves."""
    leaves = jax.tree.leaves(stack)
    if any(leaf.ndim > 1 for leaf in leaves):
        edges = min(edges, 4 ** math.ceil(math.log(max(len(leaves[0]), 64), 4)))
        edges = max(edges, len(leaves[0]))
    return jax.tree.map(lambda leaf: jax.device_put(padded(np.asarray(leaf, float_type()), [edges])), stack)
