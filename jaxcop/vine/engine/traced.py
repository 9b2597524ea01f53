"""Run a vine as one JAX program, which maps over chunks and scans over steps: under a transformation, on a
mesh, or with parameters that vary by row.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcop.core.precision import float_type
from jaxcop.core.primitives import on_cpu
from jaxcop.execution.sharding import free_devices, over_mesh, with_free_layouts
from jaxcop.vine.engine import machine
from jaxcop.vine.engine.machine import Form, Noise, Rows, Steps
from jaxcop.vine.engine.schedule import block_width, noise_tile, schedule
from jaxcop.vine.engine.tasks import Job, uses_intervals
from jaxcop.vine.layout import Layout, varying_parameters

# A gradient keeps two scores for each task and each row of one chunk. This bounds edges times rows.
_CPU_WORK, _ACCELERATOR_WORK = 2**22, 2**27


def _chunks(layout: Layout, n: int, multiple: int, devices: int) -> tuple[int, int]:
    """How many chunks, and how many rows in each."""
    work, most = (_CPU_WORK, 2048) if on_cpu() else (_ACCELERATOR_WORK, 65536)
    most, share = min(most, max(work // max(len(layout.stack), 1), 64)), math.ceil(n / devices)
    rows = multiple * math.ceil(share / math.ceil(share / most) / multiple)
    return devices * math.ceil(share / rows), rows


def _split(array: Any, count: int, rows: int) -> Array:
    """Cut the first axis into chunks, filling the last chunk with copies of the first row."""
    filler = jnp.broadcast_to(jax.lax.stop_gradient(array[:1]), (count * rows - len(array), *array.shape[1:]))
    return jnp.concatenate([array, filler]).reshape(count, rows, *array.shape[1:])


def evaluate(
    layout: Layout, job: Job, shape: tuple[int, ...], form: Form, stacks: Any, source: Rows | Array
) -> Array:
    """The job's result on rows of the given `shape`. `source` holds them, or is a key from which to draw.

    On a mesh, which is the current one or else that of the rows, each device takes a share of the chunks.
    """
    mesh = jax.sharding.get_abstract_mesh()
    mesh = jax.typeof(jax.tree.leaves(source)[0]).sharding.mesh if mesh.empty else mesh
    with jax.sharding.use_abstract_mesh(mesh):
        devices = free_devices()
        compute = functools.partial(_run, layout, job, shape, form, devices)
        if devices > 1:
            compute = with_free_layouts(compute, 0 if shape and shape[0] % devices == 0 else None)
        return compute(stacks, source)


def _run(
    layout: Layout,
    job: Job,
    shape: tuple[int, ...],
    form: Form,
    devices: int,
    stacks: Any,
    source: Rows | Array,
) -> Array:
    n, dim = math.prod(shape), layout.structure.dim
    tile = 1 if isinstance(source, Rows) else noise_tile(n)
    count, rows = _chunks(layout, n, tile, devices)
    plan = schedule(layout, job, block_width(dim, rows, on_cpu()))

    def by_row(leaf: Array) -> Array:
        flat = jax.vmap(lambda values: jnp.broadcast_to(values, shape).ravel(), in_axes=-1, out_axes=1)(leaf)
        return _split(flat, count, rows).swapaxes(1, 2)

    def one_chunk(stacks: Any, key: Any, chunk: tuple[Array, list[dict[str, Array]]]) -> Array:
        data, varying = chunk
        steps = Steps(*map(jnp.asarray, (plan.operation, plan.places, plan.settings.astype(float_type()))))
        local = [stack._replace(**leaves) for stack, leaves in zip(stacks, varying, strict=True)]
        feed = source._replace(values=data) if isinstance(source, Rows) else Noise(key, data, (dim, tile))
        state = machine.load(feed, plan.slots, uses_intervals(layout, job))
        state = machine.run(plan.operations, local, steps, (0, len(plan.operation)), state)
        return machine.unload(state, jnp.asarray(plan.results), form).T

    if isinstance(source, Rows):
        values = jnp.broadcast_to(source.values, (*shape, source.values.shape[-1]))
        data = _split(values.reshape(n, -1), count, rows).mT
    else:
        data = jnp.arange(count * rows // tile, dtype=np.uint32).reshape(count, -1)
    chunks = (
        data,
        [{name: by_row(leaf) for name, leaf in varying_parameters(stack).items()} for stack in stacks],
    )

    def all_chunks(chunks: Any, shared: Any) -> Array:
        one = functools.partial(one_chunk, *shared)
        if count == devices:
            return one(jax.tree.map(lambda leaf: leaf[0], chunks))[None]
        return jax.lax.map(jax.checkpoint(one, prevent_cse=False), chunks)

    shared = stacks, None if isinstance(source, Rows) else source
    result = (all_chunks if devices == 1 else over_mesh(all_chunks))(chunks, shared)
    return result.reshape(count * rows, *result.shape[2:])[:n].reshape(*shape, *result.shape[2:])
