"""From data to the copula scale."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxcop.core.arrays import is_traced
from jaxcop.core.inputs import as_columns, as_count, as_key
from jaxcop.core.parameters import Interval
from jaxcop.core.precision import float_type
from jaxcop.execution.choice import execution, xla
from jaxcop.execution.executor import Formula
from jaxcop.execution.maps import run
from jaxcop.execution.threads import map_threads
from jaxcop.fitting.arguments import as_weights, effective
from jaxcop.numerics import random
from jaxcop.numerics.random import Key


def pseudo_obs(x: ArrayLike, key: Array | None = None, *, weights: ArrayLike | None = None) -> Any:
    """Ranks / (n + 1) of each column of `x`, which has shape `(n, d)` or `(n,)`.

    Ties get their mean rank or, with a `key`, are broken at random. NaN stays NaN, and n counts the other
    values of the column. Each column is ranked in its own precision, and the result is a float64 NumPy
    array, which loses no rank. Under a JAX transformation the result is a JAX array with no gradient; see
    `soft_pseudo_obs`. With `weights`, one for each row, a row takes up as many ranks as its share of the
    effective number of rows.
    """
    columns, shape = as_columns(x, "x")
    key = None if key is None else as_key(key)
    noise = None if key is None else run(Formula(_tie_breakers, (len(columns), shape[0])), key)
    mass = None if weights is None else as_weights(weights, shape[0])
    if is_traced(columns, noise, mass):
        return jax.vmap(_traced_ranks, (0, 0, None), 1)(jnp.asarray(columns), noise, mass).reshape(shape)
    result, breakers = np.full((len(columns), shape[0]), np.nan), None if noise is None else np.asarray(noise)

    # NumPy sorts eight times faster than XLA does on a CPU, and holds float64 whatever JAX's precision.
    def rank(j: int) -> None:
        present = np.flatnonzero(~np.isnan(columns[j]))
        values = columns[j][present]
        order = np.argsort(values)
        starts = np.flatnonzero(np.r_[True, values[order[1:]] != values[order[:-1]], True])
        is_tied = len(starts) <= len(values)
        if is_tied and breakers is not None:
            order = np.lexsort((breakers[j, present], values))
        running = np.arange(len(values) + 1.0)
        if mass is not None and mass[present].any():
            running = np.r_[0, effective(mass[present[order]]).cumsum()]
        ranks = (running[:-1] + running[1:] + 1) / 2
        if is_tied and breakers is None:
            ranks = np.repeat((running[starts[:-1]] + running[starts[1:]] + 1) / 2, np.diff(starts))
        result[j, present[order]] = ranks / (running[-1] + 1)

    map_threads(rank, range(len(columns)), shape[0])
    return result.T.reshape(shape)


def _tie_breakers(shape: tuple[int, int], key: Key) -> Array:
    return random.bits(key, shape, np.dtype(np.uint32))


def strict_ranks(rows: np.ndarray, ties: np.ndarray) -> np.ndarray:
    """Ranks 1, ..., n down each column of a host array with no gaps. Equal values are ordered by `ties`."""
    return np.lexsort((ties.T, rows.T)).argsort().T + 1


def discrete_obs(
    x: ArrayLike, columns: Sequence[int] | None = None, *, weights: ArrayLike | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """`(u, lower)` for discrete data: the empirical F(x) and its left limit F(x-), of the shape of `x`.

    Only the listed `columns`, by default all, are discrete. In the others both results are `pseudo_obs(x)`.
    With `weights`, one for each row, F is the weighted empirical cdf.
    """
    values, shape = as_columns(x, "x")
    if is_traced(values):
        raise TypeError("discrete_obs runs on the host, so it cannot be under jit, vmap or grad.")
    mass = as_weights(weights, shape[0]) if weights is not None else np.ones(shape[0])
    u = pseudo_obs(x, weights=weights).reshape(shape[0], len(values))
    lower = u.copy()
    for j in range(len(values)) if columns is None else columns:
        if as_count(j, "Each entry of columns") >= len(values):
            raise ValueError(f"columns lists {j}, but x has only {len(values)}, counted from 0.")
        present = ~np.isnan(values[j])
        level = np.unique(values[j][present], return_inverse=True)[1]
        steps = np.r_[0, np.bincount(level, mass[present]).cumsum()]
        steps = steps / (steps[-1] or 1)
        lower[present, j], u[present, j] = steps[level], steps[level + 1]
    return u.reshape(shape), lower.reshape(shape)


def _traced_ranks(column: Array, noise: Array | None, weights: Array | None) -> Array:
    present = ~jnp.isnan(column)
    order = jnp.argsort(column) if noise is None else jnp.lexsort((noise, column))
    if noise is None:
        start, stop = (jnp.searchsorted(column[order], column, side) for side in ("left", "right"))
    else:
        start = jnp.argsort(order)
        stop = start + 1
    total = present.sum()
    if weights is not None:
        running = jnp.pad(jnp.cumsum(effective(present * weights)[order]), (1, 0))
        start, stop, total = running[start], running[stop], running[-1]
    ranks = (start + stop + 1) / 2
    return jnp.where(present & ~jnp.isinf(column), ranks / (total + 1), jnp.nan).astype(float_type())


def soft_pseudo_obs(x: ArrayLike, bandwidth: ArrayLike = 0.05) -> Array:
    """A smooth stand-in for `pseudo_obs`, through which gradients reach `x`.

    The step in each comparison of two values becomes a Laplace cdf, whose scale is `bandwidth` times the
    column's standard deviation. As that tends to 0 the result tends to `pseudo_obs(x)`. It takes n log n
    time. NaN stays NaN.
    """
    columns, shape = as_columns(x, "x")
    width = Interval(0).check(bandwidth, "bandwidth")
    if not is_traced(columns):
        # float32 could not hold the differences between values that share a large offset.
        wide = np.array(columns, float)
        columns = wide - np.fmin.reduce(wide, axis=1, keepdims=True, initial=np.inf)
        columns = columns.astype(float_type())
    # Its purpose is a gradient, so it is written for JAX alone.
    with execution(xla()):
        return run(Formula(_soft_table, shape), columns, width)


def _soft_table(shape: tuple[int, ...], columns: Array, bandwidth: Array) -> Array:
    return jax.vmap(_soft_ranks, (0, None), 1)(columns.astype(float_type()), bandwidth).reshape(shape)


def _soft_ranks(column: Array, bandwidth: Array) -> Array:
    order = jnp.argsort(column)
    present = ~jnp.isnan(column[order])
    values, count = jnp.where(present, column[order], 0), jnp.maximum(present.sum(), 1)
    variance = jnp.sum(jnp.where(present, values - values.sum() / count, 0) ** 2) / count
    scale = jnp.where(bandwidth > 0, bandwidth, jnp.nan) * jnp.sqrt(jnp.where(variance == 0, 1, variance))
    decay = jnp.exp(-jnp.where(present[1:], jnp.diff(values), 0) / scale) * present[1:]

    # The sum over earlier values of exp(-distance / scale) obeys s[i + 1] = decay[i] (s[i] + 1).
    def compose(first: tuple[Array, Array], then: tuple[Array, Array]) -> tuple[Array, Array]:
        return first[0] * then[0], first[1] * then[0] + then[1]

    below, above = (
        jax.lax.associative_scan(compose, (decay, decay), reverse=back)[1] for back in (False, True)
    )
    ranks = jnp.arange(1, len(column) + 1) + (jnp.pad(above, (0, 1)) - jnp.pad(below, (1, 0))) / 2
    return (
        jnp.zeros_like(column)
        .at[order]
        .set(jnp.where(present, ranks / (count + 1), jnp.nan), unique_indices=True)
    )
