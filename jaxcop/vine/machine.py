"""The machine that runs a schedule on one chunk of rows: load, scan over the steps, unload."""

import functools
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcop.base.family import Family
from jaxcop.base.module import Module, static
from jaxcop.numerics import normal
from jaxcop.numerics.binning import read
from jaxcop.numerics.elementary import once
from jaxcop.numerics.normal import Span
from jaxcop.numerics.sampling import random_scores
from jaxcop.pairs.oriented import Oriented
from jaxcop.vine.atoms import Atoms
from jaxcop.vine.schedule import Operation
from jaxcop.vine.tasks import DRAW

# Results are on the unit scale; or scores; or scores after the log-density.
Form = Literal["unit", "scores", "weighted"]


class State(NamedTuple):
    buffer: Array  # (slots, rows) of normal scores, or (slots, 2, rows) of spans.
    total: Array  # (rows,) the log-density so far; NaN for a missing value or an invalid parameter.


class Steps(NamedTuple):
    """The arrays of a `Schedule`."""

    operation: Any
    places: Any
    settings: Any


class Rows(Module):
    """A chunk of users' rows, transposed to `(variables, rows)`. Spans take two places each."""

    values: Any
    are_scores: bool = static()
    are_spans: bool = static(default=False)

    def scores(self) -> Array:
        return normal.as_scores(self.values, self.are_scores)


class Noise(Module):
    """A chunk of independent normal scores, drawn in tiles so that they do not depend on the chunking."""

    key: Array
    tiles: Any  # The numbers of this chunk's tiles.
    shape: tuple[int, int] = static()  # Variables, and rows in a tile.

    def scores(self) -> Array:
        variables, rows = self.shape

        def draw(variable: Array, tile: Array) -> Array:
            return random_scores(jax.random.fold_in(jax.random.fold_in(self.key, variable), tile), (rows,))

        grid = jax.vmap(jax.vmap(draw, (None, 0)), (0, None))
        return grid(jnp.arange(variables, dtype=self.tiles.dtype), self.tiles)


def observe(source: Rows | Noise) -> tuple[Array, Array]:
    """Scores with 0 for a missing one, and for each row 0 or, if any is missing, NaN."""
    scores = once(source.scores())
    missing = jnp.isnan(scores)
    flags = jnp.where(missing.any(axis=0).ravel(), jnp.nan, 0).astype(scores.dtype)
    return jnp.where(missing, 0, scores).reshape(len(scores), -1), flags


def load(source: Rows | Noise, slots: int, spans: bool) -> State:
    scores, flags = observe(source)
    if spans:
        given = isinstance(source, Rows) and source.are_spans
        scores = scores.reshape(-1, 2, len(flags)) if given else jnp.stack([scores, scores], axis=1)
    buffer = jnp.zeros((slots, *scores.shape[1:]), scores.dtype)
    return State(write(buffer, jnp.arange(len(scores)), scores), flags)


def unload(state: State, results: Array, form: Form) -> Array:
    """The log-density if there are no `results`, and otherwise these rows."""
    if not len(results):
        return state.total
    scores = once(
        read(state.buffer.reshape(-1, len(state.total)), results)
        + jnp.where(jnp.isnan(state.total), jnp.nan, 0)
    )
    if form == "weighted":
        return jnp.concatenate([state.total[None], scores])
    return scores if form == "scores" else normal.to_unit(scores)


@jax.custom_jvp
def write(table: Array, index: Array, values: Array) -> Array:
    at = table.at[index]
    return at.set(values, mode="promise_in_bounds", unique_indices=True, wrap_negative_indices=False)


@write.defjvp
def _write_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    # Written as an addition, whose transpose reads a slot before it clears it. The transpose of a plain
    # assignment does both in no fixed order, which costs two copies of the buffer at every step.
    index, (table, _, values) = primals[1], tangents
    change = values - read(table, index)
    return write(*primals), table.at[index].add(change, mode="promise_in_bounds", wrap_negative_indices=False)


def apply(operation: Operation, pair: Any, settings: Array, z1: Array, z2: Array) -> tuple[Array, Array]:
    """One task: its share of the log-density, and its output."""
    if pair is None:
        return jnp.zeros_like(z2[1]), jnp.broadcast_to(once(normal.within(Span(*z1), z2[1])), z2.shape)
    if isinstance(pair, Atoms):
        return jnp.zeros_like(z2[1]), jnp.stack(pair.around(z2[1]))
    swap, sign1, sign2, counted = settings
    oriented, nodes = Oriented(pair, swap, sign1, sign2), operation.nodes
    first, second = (z[1] if z.ndim > 1 else z for z in (z1, z2))
    if operation.gives_atoms:
        log_prob, span = oriented.between(Span(*z1), Span(*z2), nodes)
        output = jnp.stack(span)
    elif nodes > 1:
        inverse, forward = oriented.averaged_inverse, oriented.averaged
        given = Span(*z1), second, nodes
        log_prob, output = (0.0, inverse(*given)) if operation.inverts else forward(*given)
    else:
        inverse, forward = oriented.inverse, oriented.conditional
        log_prob, output = (0.0, inverse(first, second)) if operation.inverts else forward(first, second)
    log_prob = jnp.broadcast_to(jnp.where(counted > 0, log_prob, 0) + (oriented.validity() - 1), second.shape)
    return log_prob, output if output.shape == z2.shape else jnp.broadcast_to(once(output), z2.shape)


def run(
    operations: tuple[Operation, ...], stacks: Sequence[Family], steps: Steps, span: Any, state: State
) -> State:
    """Run the steps from `span[0]` up to `span[1]`. With static ends this is a scan, and differentiable."""

    def branch(operation: Operation, pairs: list[Family], *inputs: Array) -> tuple[Array, Array]:
        block = jax.vmap(functools.partial(apply, operation), (0, 1, 0, 0))
        return block(None if operation.stack == DRAW else pairs[operation.stack], *inputs)

    # Only the arithmetic is recomputed for a gradient: saving a whole step would save the buffer each time.
    @functools.partial(jax.checkpoint, prevent_cse=False)
    def compute(operation: Array, *inputs: Any) -> tuple[Array, Array]:
        return lax.switch(operation, [functools.partial(branch, each) for each in operations], *inputs)

    # A step's result is written by the next step. That orders every read after a write, without which XLA
    # copies the whole buffer each time, and keeps the arithmetic out of the scatter, which is scalar code.
    def step(number: Array, carry: tuple[State, Any]) -> tuple[State, Any]:
        (buffer, total), pending = carry
        buffer = write(buffer, *pending)
        operation, (first, second, output, index), settings = (read(part, number) for part in steps)
        pairs = jax.tree.map(lambda leaf: read(leaf, jnp.minimum(index, len(leaf) - 1)), list(stacks))
        log_prob, result = compute(
            operation, pairs, settings, once(read(buffer, first)), once(read(buffer, second))
        )
        return State(buffer, total + sum(jnp.unstack(log_prob))), (output, result)

    if not operations:
        return state
    width, (slots, *rows) = steps.places.shape[-1], state.buffer.shape
    nothing = (
        jnp.arange(slots - width, slots, dtype=steps.places.dtype),
        jnp.zeros((width, *rows), state.total.dtype),
    )
    (buffer, total), pending = lax.fori_loop(span[0], span[1], step, (state, nothing))
    return State(write(buffer, *pending), total)
