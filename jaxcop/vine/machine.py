"""The machine that runs a schedule on one chunk of rows: load, scan over the steps, unload."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcop.base.module import Module, static
from jaxcop.numerics import normal
from jaxcop.numerics.sampling import random_scores
from jaxcop.pairs import PairCopula
from jaxcop.pairs.oriented import Oriented
from jaxcop.vine.schedule import Operation


class State(NamedTuple):
    buffer: Array  # (slots, rows) of normal scores.
    total: Array  # (rows,) the log-density so far; NaN for a missing value or an invalid parameter.


class Steps(NamedTuple):
    """The arrays of a `Schedule`."""

    operation: Any
    places: Any
    settings: Any


class Rows(Module):
    """A chunk of users' rows, `(rows, variables)`."""

    values: Any
    are_scores: bool = static()

    def scores(self) -> Array:
        return normal.as_scores(self.values.T, self.are_scores)


class Noise(Module):
    """A chunk of independent normal scores, drawn in tiles so that they do not depend on the chunking."""

    key: Array
    tiles: Any  # The numbers of this chunk's tiles.
    shape: tuple[int, int] = static()  # Variables, and rows in a tile.

    def scores(self) -> Array:
        draw = jax.vmap(lambda tile: random_scores(jax.random.fold_in(self.key, tile), self.shape), out_axes=1)
        return draw(self.tiles).reshape(self.shape[0], -1)


def load(source: Rows | Noise, slots: int) -> State:
    scores = source.scores()
    missing = jnp.isnan(scores) & isinstance(source, Rows)
    buffer = jnp.pad(jnp.where(missing, 0, scores), ((0, slots - len(scores)), (0, 0)))
    return State(buffer, jnp.where(missing.any(axis=0), jnp.nan, 0).astype(scores.dtype))


def unload(state: State, results: Array, gives_scores: bool) -> Array:
    """The log-density if there are no `results`, and otherwise these slots as rows."""
    if not len(results):
        return state.total
    scores = read(state.buffer, results) + state.total
    return (scores if gives_scores else normal.to_unit(scores)).T


def read(table: Array, index: Array) -> Array:
    return table.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def write(table: Array, index: Array, values: Array) -> Array:
    at = table.at[index]
    return at.set(values, mode="promise_in_bounds", unique_indices=True, wrap_negative_indices=False)


def apply(inverts: bool, pair: PairCopula, settings: Array, z1: Array, z2: Array) -> tuple[Array, Array]:
    """One task: its share of the log-density, and its output."""
    swap, sign1, sign2, counted = settings
    oriented = Oriented(pair, swap, sign1, sign2)
    log_prob, output = (0.0, oriented.inverse(z1, z2)) if inverts else oriented.conditional(z1, z2)
    return jnp.broadcast_to(counted * log_prob + (oriented.validity() - 1), output.shape), output


def run(
    operations: tuple[Operation, ...], stacks: Sequence[PairCopula], steps: Steps, span: Any, state: State
) -> State:
    """Run the steps from `span[0]` up to `span[1]`. With static ends this is a scan, and differentiable."""

    def branch(operation: Operation, pairs: list[PairCopula], *inputs: Array) -> tuple[Array, Array]:
        block = jax.vmap(functools.partial(apply, operation.inverts), (0, 1, 0, 0))
        return block(pairs[operation.stack], *inputs)

    # Only the arithmetic is recomputed for a gradient: saving a whole step would save the buffer each time.
    @functools.partial(jax.checkpoint, prevent_cse=False)
    def compute(operation: Array, *inputs: Any) -> tuple[Array, Array]:
        return lax.switch(operation, [functools.partial(branch, each) for each in operations], *inputs)

    def step(number: Array, state: State) -> State:
        operation, (first, second, output, index), settings = (read(part, number) for part in steps)
        pairs = jax.tree.map(lambda leaf: read(leaf, jnp.minimum(index, len(leaf) - 1)), list(stacks))
        inputs = read(state.buffer, first), read(state.buffer, second)
        log_prob, result = compute(operation, pairs, settings, *inputs)
        return State(write(state.buffer, output, result), state.total + log_prob.sum(axis=0))

    return lax.fori_loop(span[0], span[1], step, state) if operations else state
