"""Put the data of a fit on the device."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import NamedSharding

from jaxcop.base.inputs import Scale, check_table
from jaxcop.base.memory import require_memory
from jaxcop.base.runtime import bucket, float_type, on_cpu, padded
from jaxcop.base.sharding import BY_ROW, automatic, devices, is_sharded, laid_out
from jaxcop.fitting.arguments import as_weights, require_eager
from jaxcop.fitting.batches import padded_rows
from jaxcop.fitting.conditioning import in_slabs
from jaxcop.fitting.likelihood import Weights
from jaxcop.numerics import normal
from jaxcop.vine.atoms import Atoms, observed_atoms
from jaxcop.vine.structure import count_edges

# The host's records of an edge, its schedule included, when it has no grid.
_EDGE_BYTES = 600


class Data(NamedTuple):
    """Padded scores with a row for each variable or, if any is discrete, for each end of its span."""

    scores: Array
    weights: Weights
    dim: int
    discrete: tuple[int, ...] = ()
    atoms: Atoms | None = None


def check_memory(u: Any, discrete: bool, trees: int | None) -> None:
    """From the shape of `u` alone. `trees` is how many are sure to be fitted, or None for all."""
    if len(shape := getattr(u, "shape", ())) != 2:
        return
    (n, dim), size = shape, float_type().itemsize
    # A CPU updates its table in place. Spans need two rows, two stand-ins, and copies on the host.
    tables = (1.3 if on_cpu() and devices() == 1 else 3) * (4 if discrete else 1)
    sharing = jax.process_count() if on_cpu() and devices() > 1 else devices()
    require_memory(
        tables * 2 * bucket(dim) * padded_rows(n) * size / sharing,
        f"A fit to {n:,} rows of {dim:,} variables",
        "Fit to a sample of the rows, use float32, or shard the rows over more devices.",
    )
    edges = count_edges(dim, dim - 1 if trees is None else min(trees, dim - 1))
    with jax.default_device("cpu"):
        require_memory(
            edges * _EDGE_BYTES, f"A vine of {edges:,} edges", "Pass truncate='auto', or fewer trees."
        )


def as_data(u: Any, lower: Any, width: int | None, weights: Any, scale: Scale) -> Data:
    require_eager("Choosing families")
    discrete, atoms = (), None
    if lower is None:
        stays = is_sharded(u) and devices() > 1
        rows, are_scores = (normal.checked_shards if stays else normal.checked_rows)(u, width, scale)
    else:
        (low, rows), are_scores = normal.checked_spans(u, lower, width, scale), True
        check_table(rows)
        if discrete := tuple(np.flatnonzero((low < rows).any(axis=0)).tolist()):
            tables = np.array([observed_atoms(low[:, j], rows[:, j]) for j in discrete])
            atoms, rows = Atoms(tables), np.stack([low, rows], axis=-1).reshape(len(rows), -1)
    check_table(rows)
    n, ends = len(rows), 2 if discrete else 1
    dim = rows.shape[1] // ends
    # Every edge of the first tree has two outputs.
    shape = 2 * ends * bucket(dim), padded_rows(n)
    mass = Weights.of(padded(as_weights(weights, n).astype(float_type()), shape[1:]))
    return Data(_table(rows, are_scores, shape), mass, dim, discrete, atoms)


def _table(rows: Any, are_scores: bool, shape: tuple[int, int]) -> Array:
    if is_sharded(rows):
        # The same shards, on the mesh of the fit.
        whole = NamedSharding(jax.sharding.get_mesh(), BY_ROW)
        with jax.set_mesh(rows.sharding.mesh):
            return jax.device_put(_transposed(rows, are_scores, shape), whole)

    def filled(blank: Array, start: int) -> Array:
        part = rows[start : start + blank.shape[1]].T
        return _scores(padded(part, (shape[0] // 2, blank.shape[1]), 0.5), are_scores)

    return in_slabs(_blank(shape, float_type()), filled)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _blank(shape: tuple[int, int], dtype: np.dtype) -> Array:
    return laid_out(jnp.zeros(shape, dtype), BY_ROW)


@functools.partial(jax.jit, static_argnums=1)
def _scores(values: Array, are_scores: bool) -> Array:
    scores = normal.as_scores(values, are_scores)
    return laid_out(jnp.concatenate([scores, jnp.zeros_like(scores)]), BY_ROW)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _transposed(rows: Array, are_scores: bool, shape: tuple[int, int]) -> Array:
    def table(rows: Array) -> Array:
        scores = normal.as_scores(rows.T, are_scores)
        return jnp.pad(scores, [(0, room - size) for room, size in zip(shape, scores.shape, strict=True)])

    return automatic(table, 1)(rows)
