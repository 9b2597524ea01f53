"""The few steps of a formula that differ between NumPy and JAX: loops, branches, maps and barriers.

Each takes its library from its arguments. So a loop must start from values that derive from the formula's
own arguments, not from constants alone.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcop.core.module import Deferred
from jaxcop.core.xp import Function, either, on_jax

# The numbers in one array of NumPy's work. Fewer are all overhead; more fall out of a core's cache.
NUMBERS_AT_ONCE = 2**15
# Sorting fewer rows than this costs more than it saves.
_FEWEST_TO_MERGE = 128


def on_cpu() -> bool:
    """Whether JAX's default device is a CPU."""
    device = jax.config.jax_default_device  # pyright: ignore[reportAttributeAccessIssue]
    return (getattr(device, "platform", device) or jax.default_backend()) == "cpu"


def fused[F: Function](formula: F, on_numpy: Function | None = None, static: tuple[int, ...] = ()) -> F:
    """A formula that JAX traces once for each shape, however many callers it has.

    Args:
        formula: A pure function of arrays.
        on_numpy: A library's routine for the same function, where NumPy or SciPy has a quicker one.
        static: The places of the arguments that are not arrays.
    """
    dispatch = either(on_numpy or formula, jax.jit(formula, static_argnums=static))
    return cast(F, functools.wraps(formula)(dispatch))


def fused_with[F: Function](
    on_numpy: Function | None = None, static: tuple[int, ...] = ()
) -> Callable[[F], F]:
    """`fused` with its options, as a decorator."""
    return functools.partial(fused, on_numpy=on_numpy, static=static)


def stop_gradient[T](tree: T) -> T:
    return lax.stop_gradient(tree) if on_jax(tree) else tree


def certainly(condition: Any) -> bool:
    """Whether a condition is known to hold everywhere. It is never known of a JAX array."""
    return not on_jax(condition) and bool(np.all(condition))


def fusion_barrier(x: Array) -> Array:
    """`x`, computed once however many readers it has.

    On a CPU, XLA repeats a chain of cheap operations in every kernel that reads it, which triples the work of
    a density. It never repeats a division, and cannot see that this one is by 1.

    The repeats may also round differently. A value that picks a branch and is often at the very point of
    change, as on the diagonal u = v, must pass through here, or a gradient could mix both branches. Likewise
    the gradient of a maximum can be NaN, as no repeat need equal it, so a shift by one needs `stop_gradient`.
    """
    return _divided_by_one(x) if on_jax(x) and on_cpu() else x


@jax.custom_jvp
def _divided_by_one(x: Array) -> Array:
    return x / jnp.where(jnp.isnan(x), x, 1)


@_divided_by_one.defjvp
def _divided_by_one_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,) = primals
    # Not a NaN, or a missing value would spread through a reverse pass.
    return _divided_by_one(x), tangents[0] / jnp.where(jnp.isnan(x), 2, 1).astype(x.dtype)


def recomputed[F: Function](function: F) -> F:
    """A function whose intermediate values a gradient computes again, to save their memory."""

    def call(*arguments: Any) -> Any:
        return (jax.checkpoint(function, prevent_cse=False) if on_jax(*arguments) else function)(*arguments)

    return cast(F, call)


def fori_loop[T](start: Any, stop: Any, step: Callable[[Any, T], T], state: T) -> T:
    if on_jax(start, stop, state):
        return lax.fori_loop(start, stop, step, state)
    for number in np.arange(start, stop):
        state = step(number, state)
    return state


def while_loop[T](goes_on: Callable[[T], Any], step: Callable[[T], T], state: T) -> T:
    if on_jax(state):
        return lax.while_loop(goes_on, step, state)
    while goes_on(state):
        state = step(state)
    return state


def sum_over(count: int, term: Callable[[Any], Array], like: Array) -> Array:
    """Σ term(i) for i below `count`, in the shape of `like`. NumPy passes a column of i at a time."""
    if on_jax(like):
        return lax.fori_loop(0, count, lambda i, total: total + term(i), jnp.zeros_like(like))
    groups = np.array_split(
        np.arange(count)[:, None], max(min(count * like.size // NUMBERS_AT_ONCE, count), 1)
    )
    return cast(Array, sum(term(group).sum(axis=0) for group in groups))


def scan[T](step: Callable[[T, Any], tuple[T, Array]], state: T, inputs: Any) -> tuple[T, Array]:
    """The last state, and the steps' outputs, stacked. The `inputs` run along their leaves' first axis."""
    if on_jax(state, inputs):
        return lax.scan(step, state, inputs)
    outputs = []
    for each in _members(inputs):
        state, output = step(state, each)
        outputs.append(output)
    return state, cast(Array, np.array(outputs))


def cond[T](condition: Any, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
    if on_jax(condition):
        return lax.cond(condition, if_true, if_false)
    return if_true() if condition else if_false()


def switch[T](index: Any, branches: Sequence[Callable[..., T]], *operands: Any) -> T:
    return lax.switch(index, branches, *operands) if on_jax(index) else branches[index](*operands)


def vmap(function: Function, *arguments: Any, broadcasts: bool = False) -> Any:
    """`function` for each entry on the first axis of the arguments' leaves.

    If it `broadcasts`, and each leaf holds a number or a vector for each entry, NumPy calls it only once.
    """
    if on_jax(*arguments):
        return jax.vmap(function)(*arguments)
    if broadcasts:
        return function(*jax.tree.map(lambda leaf: leaf.reshape(len(leaf), -1), arguments))
    results = [function(*each) for each in _members(arguments)]
    return jax.tree.map(lambda *parts: np.array(parts), *results)


def _members(tree: Any) -> list[Any]:
    leaves, structure = jax.tree.flatten(tree)
    return [structure.unflatten(each) for each in zip(*leaves, strict=True)]


def read(table: Any, index: Any) -> Any:
    """`table[index]`, for an index that is in range unless it came from a NaN."""
    if on_jax(table, index):
        return jnp.asarray(table).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
    return table[index] if isinstance(table, list) else table.take(index, axis=0, mode="clip")


def write(table: Any, index: Any, values: Any) -> Any:
    """`table`, which is used up, with `values` at the distinct places `index`."""
    if on_jax(table, index, values):
        return _scatter(jnp.asarray(table), index, values)
    table[index] = values
    return table


@jax.custom_jvp
def _scatter(table: Array, index: Any, values: Array) -> Array:
    at = table.at[index]
    return at.set(values, mode="promise_in_bounds", unique_indices=True, wrap_negative_indices=False)


@_scatter.defjvp
def _scatter_jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    # Written as an addition, whose transpose reads a slot before it clears it. The transpose of a plain
    # assignment does both in no fixed order, which costs two copies of the table at every step of a loop.
    index = primals[1]
    table, _, values = tangents
    change = values - read(table, index)
    return _scatter(*primals), table.at[index].add(
        change, mode="promise_in_bounds", wrap_negative_indices=False
    )


def tally(size: int, *parts: tuple[Array, Array]) -> Array:
    """For each of `size` cells, the total weight that falls in it. A part is the cells and the weights."""
    if not on_jax(parts):
        # A cell that is out of range came from a NaN.
        counts = (np.bincount(np.clip(cell, 0, size - 1), weights, size) for cell, weights in parts)
        return cast(Array, sum(counts))
    totals = jnp.zeros(size, parts[0][1].dtype)
    for cell, weights in parts:
        totals = totals.at[cell].add(weights, mode="promise_in_bounds", wrap_negative_indices=False)
    return totals


def once_for_equal_rows[R: Deferred](
    function: Callable[..., R], columns: Sequence[Any], others: tuple[int, ...]
) -> R:
    """A costly elementwise function of the `columns`, and of parameters of shape `others`, giving a record.

    Discrete data repeat themselves, so NumPy computes each distinct row once. XLA needs fixed shapes.
    """
    shape = np.broadcast_shapes(*(column.shape for column in columns))
    in_step = any(m > 1 and n > 1 for m, n in zip(shape[::-1], others[::-1], strict=False))
    if on_jax(columns) or in_step or len(others) > len(shape) or np.prod(shape) < _FEWEST_TO_MERGE:
        return function(*columns)
    rows = np.array([np.broadcast_to(column, shape).ravel() for column in columns])
    # Equal rows have equal keys. Others that share one are told apart by the comparison.
    order = np.argsort(sum(np.clip(row, -40, 40) * np.pi**power for power, row in enumerate(rows)))
    rows = rows.take(order, axis=1)
    is_new = np.r_[True, (rows[:, 1:] != rows[:, :-1]).any(axis=0)]
    place = np.empty_like(order)
    place[order] = is_new.cumsum() - 1
    distinct = rows.compress(is_new, axis=1)
    found = function(*distinct)

    def spread(values: np.ndarray) -> np.ndarray:
        starts = distinct.shape[1] * np.arange(values.size // distinct.shape[1]).reshape(
            *values.shape[:-1], 1
        )
        return values.take(starts + place.reshape(shape))

    return found.map_fields(spread)


def difference_step(x: Any) -> Any:
    """The step of a forward difference in float64, at which its errors of rounding and of bending meet."""
    return 4 * np.sqrt(np.finfo(float).eps * np.maximum(np.abs(x), 1))


def with_slope(function: Callable[[Array], Array]) -> Callable[[Array], tuple[Array, Array]]:
    """Pair an elementwise function with its derivative. On NumPy that is a forward difference."""

    def by_difference(x: Any) -> tuple[Array, Array]:
        step = difference_step(x)
        value = function(x)
        return value, (function(x + step) - value) / step

    return either(by_difference, lambda x: jax.jvp(function, (x,), (jnp.ones_like(x),)))
