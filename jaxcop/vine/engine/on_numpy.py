"""Run a vine on NumPy: no padding, and blocks of tasks that stay in cache."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxcop.core.arrays import to_host
from jaxcop.core.family import Family
from jaxcop.core.precision import float_type
from jaxcop.core.primitives import NUMBERS_AT_ONCE
from jaxcop.execution.on_numpy import quietly, widened
from jaxcop.execution.threads import map_threads
from jaxcop.numerics.random import HostKey
from jaxcop.vine.engine import machine
from jaxcop.vine.engine.linear import apply_matrix, is_linear, matrix_job
from jaxcop.vine.engine.machine import Form, Noise, Rows, Steps
from jaxcop.vine.engine.schedule import noise_tile, schedule
from jaxcop.vine.engine.tasks import Job, result_width, uses_intervals
from jaxcop.vine.layout import Layout, varying_parameters

# A chunk has at most so many rows, and about so many rows times variables.
_MOST_ROWS = 2**14
_NUMBERS_IN_A_CHUNK = 2**21


def evaluate(
    layout: Layout, job: Job, shape: tuple[int, ...], form: Form, stacks: Any, source: Rows | Array
) -> np.ndarray:
    """The job's result, a row for each of the rows of the given `shape`. `source` holds them, or is a key."""
    n = math.prod(shape)
    dim = layout.structure.dim
    stacks = widened(stacks)
    tile = noise_tile(n)
    chunks = math.ceil(n / min(_MOST_ROWS, max(_NUMBERS_IN_A_CHUNK // dim, tile)))
    rows = tile * math.ceil(n / chunks / tile)
    if isinstance(source, Rows):
        values = np.broadcast_to(to_host(source.values), (*shape, source.values.shape[-1]))
        source = source._replace(values=values.reshape(n, -1))

    def chunk_at(start: int) -> Rows:
        if isinstance(source, Rows):
            return source._replace(values=np.array(source.values[start : start + rows].T, float, order="C"))
        tiles = np.arange(start // tile, math.ceil(min(start + rows, n) / tile))
        scores = Noise(HostKey.of(source), tiles, (dim, tile)).scores()
        return Rows(scores.reshape(dim, -1)[:, : n - start], True)

    width = result_width(layout, job)
    output = np.empty((n, width) if width else n, float_type())

    def fill(start: int) -> None:
        output[start : start + rows] = compute(chunk_at(start), start).T

    with quietly():
        if is_linear(layout, stacks, job, n):
            compute = _linear(layout, job, form, stacks)
        else:
            compute = _scheduled(layout, job, shape, form, stacks, min(rows, n))
        map_threads(fill, range(0, n, rows), NUMBERS_AT_ONCE)
    return output


def _linear(layout: Layout, job: Job, form: Form, stacks: Sequence[Family]) -> Callable[[Rows, int], Array]:
    dim = layout.structure.dim
    matrix = _scheduled(layout, matrix_job(job), (), "scores", stacks, dim)(Rows(np.eye(dim), True), 0)
    return lambda chunk, _: apply_matrix(job, form, matrix, chunk)


def _scheduled(
    layout: Layout, job: Job, shape: tuple[int, ...], form: Form, stacks: Sequence[Family], rows: int
) -> Callable[[Rows, int], Array]:
    """The function that runs the schedule on a chunk, which starts at a given row."""
    # Powers of 2, so that the calls of one question share a few schedules.
    plan = schedule(
        layout, job, 2 ** int(math.log2(max(min(NUMBERS_AT_ONCE // rows, layout.structure.dim), 1)))
    )
    real = [
        [part[:, :lanes] for part, lanes in zip(parts, plan.lanes, strict=True)]
        for parts in (plan.places, plan.settings.astype(float))
    ]
    steps = Steps(plan.operation, *real)
    runs = plan.runs()

    def by_row(leaf: np.ndarray) -> np.ndarray:
        return np.broadcast_to(leaf, (*shape, leaf.shape[-1])).reshape(-1, leaf.shape[-1]).T

    varying = [jax.tree.map(by_row, varying_parameters(stack)) for stack in stacks]

    def compute(chunk: Rows, start: int) -> Array:
        local = [
            stack._replace(
                **{name: leaf[:, start : start + chunk.values.shape[1]] for name, leaf in leaves.items()}
            )
            for stack, leaves in zip(stacks, varying, strict=True)
        ]
        state = machine.load(chunk, plan.slots, uses_intervals(layout, job))
        for operation, *span in runs:
            state = machine.run(*machine.alone(operation, local), steps, span, state)
        return machine.unload(state, plan.results, form)

    return compute
