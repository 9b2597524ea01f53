"""Give a vine's job to the driver that suits its executor."""

import contextlib
import math
from collections.abc import Hashable
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxcop.core.arrays import untraced
from jaxcop.core.family import Family
from jaxcop.core.precision import float_type
from jaxcop.execution import costs
from jaxcop.execution.choice import choose
from jaxcop.execution.executor import Formula
from jaxcop.execution.on_numpy import NUMPY
from jaxcop.execution.on_xla import XlaExecutor
from jaxcop.execution.sharding import mesh_for
from jaxcop.vine.engine import on_numpy, padded, traced
from jaxcop.vine.engine.linear import is_linear
from jaxcop.vine.engine.machine import Form, Rows
from jaxcop.vine.engine.tasks import FullConditional, Job, result_width
from jaxcop.vine.layout import Layout


def evaluate(
    layout: Layout,
    stacks: tuple[Family, ...],
    job: Job,
    source: Rows | Array,
    shape: tuple[int, ...],
    form: Form,
    prepared: dict[Hashable, padded.Prepared],
) -> Any:
    """The job's result on rows of the given `shape`. `source` holds them, or is a key from which to draw.

    The vine keeps what was `prepared` for XLA from one call to the next.
    """
    n = math.prod(shape)
    width = result_width(layout, job)
    result_shape = (*shape, width) if width else shape
    if n == 0:
        return np.empty(result_shape, float_type())
    executor = choose(_load(layout, stacks, job, n), stacks, source)
    if executor is NUMPY:
        return on_numpy.evaluate(layout, job, shape, form, stacks, source).reshape(result_shape)
    whole = Formula(traced.evaluate, layout, job, shape, form)
    if not isinstance(executor, XlaExecutor):
        return executor.run(whole, stacks, source)

    with untraced():
        mesh = mesh_for(jax.tree.leaves(source)[0])
        if mesh is not None or any(len(stack.batch_shape) > 1 for stack in stacks):
            with contextlib.nullcontext() if mesh is None else jax.set_mesh(mesh):
                return executor.run(whole, stacks, source)
        if isinstance(source, Rows):
            source = source._replace(values=np.asarray(source.values).reshape(n, -1))
        rows = padded.chunk_rows(n, layout.structure.dim, job, executor.on_cpu)
        key = executor, job, rows, float_type(), layout.discrete
        if key not in prepared:
            prepared[key] = padded.prepare(executor, layout, stacks, job, rows)
        return prepared[key](source, n, form).reshape(result_shape)


def _load(layout: Layout, stacks: tuple[Family, ...], job: Job, n: int) -> float:
    dim = layout.structure.dim
    if is_linear(layout, stacks, job, n):
        return dim * n
    # The inner part of a full conditional visits only the edges that involve its target.
    edges = layout.dependent_edges
    tasks = min(edges, dim) if isinstance(job, FullConditional) and job.inner else edges
    is_question = not isinstance(job, str)
    # With atoms a family has a program for each way to pair points and intervals.
    programs = len(stacks) * (4 if is_question and layout.discrete else 1)
    return costs.vine_job(2 * tasks, n, programs, is_question)
