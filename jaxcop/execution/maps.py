"""Evaluate a model's formula on arrays, on whichever executor suits them."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcop.core import xp
from jaxcop.core.arrays import is_traced, to_device, to_host
from jaxcop.core.precision import float_type
from jaxcop.execution.choice import choose, choose_for_fit, execution
from jaxcop.execution.executor import Formula, TableExecutor
from jaxcop.execution.memory import NUMBERS_IN_A_BLOCK
from jaxcop.execution.on_numpy import NUMPY
from jaxcop.execution.on_xla import CALLER, XlaExecutor
from jaxcop.execution.padding import bucket, padded
from jaxcop.execution.programs import compiled
from jaxcop.execution.threads import map_threads

# In a batch of `map_samples`: the numbers and the most samples on a CPU, and the numbers on an accelerator.
_SAMPLES_ON_CPU = 2**16, 8
_NUMBERS_ON_ACCELERATOR = 2**24


class Broadcasting(Protocol):
    """A pytree of parameters, which broadcast against rows."""

    @property
    def batch_shape(self) -> tuple[int, ...]: ...


def run(formula: Formula, *arguments: Any, load: float = 0) -> Any:
    """`formula(*arguments)` in one piece. By default it is taken to be small."""
    return choose(load, *arguments).run(formula, *arguments)


def map_rows(
    formula: Formula, model: Broadcasting | None, rows: Any, shape: tuple[int, ...], row_size: int = 1
) -> Any:
    """`formula(model, rows)`, for a formula that treats each row by itself and broadcasts.

    Args:
        formula: What to compute.
        model: Its parameters may vary by row.
        rows: Arrays whose leading axes have the given `shape`.
        shape: The shape of the rows.
        row_size: About how many numbers the work on one row holds at a time.
    """
    batch_shape = () if model is None else model.batch_shape
    count = math.prod(np.broadcast_shapes(shape, batch_shape))
    executor = choose(count * row_size, model, rows)
    if batch_shape or not isinstance(executor, TableExecutor):
        return executor.run(formula, model, rows)
    rows = rows if len(shape) == 1 else to_host(rows)
    flat = jax.tree.map(lambda leaf: _reshaped(leaf, len(shape), (count,)), rows)
    results = executor.map_rows(formula, model, flat, row_size)
    return jax.tree.map(lambda leaf: _reshaped(leaf, 1, shape), results)


def _reshaped(array: Any, axes: int, shape: tuple[int, ...]) -> Any:
    """The array with `shape` in place of its first `axes`."""
    return array if array.shape[:axes] == shape else array.reshape((*shape, *array.shape[axes:]))


def map_values(function: Callable[..., Any], *arrays: Any) -> Any:
    """An elementwise function, which is not a closure, of arrays that broadcast."""
    arrays = jax.tree.map(lambda leaf: leaf if xp.on_jax(leaf) else np.asarray(leaf), arrays)
    shapes = {leaf.shape for leaf in jax.tree.leaves(arrays)}
    shape = np.broadcast_shapes(*shapes)
    if len(shapes) > 1:
        arrays = jax.tree.map(lambda leaf: xp.broadcast_to(leaf, shape), to_host(arrays))
    return map_rows(Formula(_without_model, function), None, arrays, shape)


def _without_model(function: Callable[..., Any], _: None, arrays: tuple[Any, ...]) -> Any:
    return function(*arrays)


def map_columns(formula: Formula, models: Sequence[Broadcasting], rows: Any) -> Any:
    """An elementwise `formula(models[j], rows[..., j])` for each column, stacked on the last axis."""
    kinds: dict[Any, list[int]] = {}
    for j, model in enumerate(models):
        leaves, structure = jax.tree.flatten(model)
        kinds.setdefault((structure, *map(np.shape, leaves)), []).append(j)
    if is_traced(models, rows):
        return _map_kinds(formula, models, jnp.asarray(rows), list(kinds.values()))

    columns = np.moveaxis(to_host(rows), -1, 0)

    def one(j: int) -> Any:
        return map_rows(formula, models[j], columns[j, ...], columns.shape[1:])

    # Columns of one kind share their programs, so they are chosen for together.
    executor = choose_for_fit(columns.size / len(kinds))
    if choose(0, models) is CALLER:
        results = [one(j) for j in range(len(models))]
    else:
        with execution(executor):
            results = map_threads(one, range(len(models)), columns[0].size if executor is NUMPY else None)
    return jax.tree.map(
        lambda *parts: xp.moveaxis(xp.stack(xp.broadcast_arrays(*parts)), 0, -1), *to_host(results)
    )


def _map_kinds(formula: Formula, models: Sequence[Broadcasting], rows: Array, kinds: list[list[int]]) -> Any:
    """Models of one kind are stacked and mapped, so that a traced program does not grow with the columns."""
    results = []
    for members in kinds:
        stack = jax.tree.map(lambda *leaves: jnp.stack(leaves), *(models[j] for j in members))
        results.append(
            jax.vmap(functools.partial(run, formula), (0, -1), -1)(stack, rows[..., np.array(members)])
        )
    order = np.argsort(np.concatenate(kinds))
    return jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=-1)[..., order], *results)


def each_row(function: Callable[[Any], Array], rows: Any, row_size: int) -> Array:
    """Inside a formula: a function that broadcasts over the first axis of `rows`, in bounded memory.

    NumPy's rows come in pieces already. A traced formula gets them all.
    """
    if not xp.on_jax(rows):
        return function(rows)
    size = max(NUMBERS_IN_A_BLOCK // row_size, 1)
    if len(jax.tree.leaves(rows)[0]) <= size:
        return jax.vmap(function)(rows)
    return lax.map(jax.checkpoint(function), rows, batch_size=size)


def map_samples(formula: Formula, fixed: Any, samples: np.ndarray, load: float) -> np.ndarray:
    """`formula(fixed, sample)` for each of many data sets of one shape, such as those of a bootstrap."""
    executor = choose_for_fit(load, fixed)
    if not isinstance(executor, XlaExecutor):
        with execution(executor):
            # A solver takes a few values of the parameters at once.
            one = functools.partial(executor.run, formula, fixed)
            return np.array(map_threads(one, list(samples), 3 * samples.shape[1]))
    numbers, most = _SAMPLES_ON_CPU if executor.on_cpu else (_NUMBERS_ON_ACCELERATOR, bucket(len(samples)))
    size = int(np.clip(numbers // samples[0].size, 1, most))
    program = compiled(Formula(_vmapped, formula), True)

    def batch(start: int) -> Array:
        return program(fixed, np.resize(samples[start : start + size], (size, *samples.shape[1:])))

    return np.concatenate(executor.side_by_side(batch, range(0, len(samples), size)))[: len(samples)]


def _vmapped(formula: Formula, fixed: Any, samples: Array) -> Array:
    return jax.vmap(functools.partial(formula, fixed))(samples)


def weighted_pieces(rows: np.ndarray, shares: np.ndarray, size: int | None) -> list[tuple[Array, Array]]:
    """Shuffled rows and their shares on the device, in pieces of one shape.

    The mean of the pieces' weighted sums is the whole sum. With no `size`, the rows stay as they are.
    """
    n = len(rows)
    order = np.arange(n) if size is None or size >= n else np.random.default_rng(0).permutation(n)
    parts = np.array_split(order, -(-n // (size or n)))
    shape = [n if size is None else min(bucket(len(parts[0])), size)]
    pieces = [(rows[np.resize(part, shape)], padded(len(parts) * shares[part], shape)) for part in parts]
    return to_device(jax.tree.map(lambda leaf: leaf.astype(float_type()), pieces))
