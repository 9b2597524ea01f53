"""The machine that runs a schedule on one chunk of rows: load, sweep through the steps, unload."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxcop.core import xp
from jaxcop.core.family import Family
from jaxcop.core.module import Module, static
from jaxcop.core.primitives import fori_loop, fusion_barrier, read, recomputed, switch, vmap, write
from jaxcop.numerics import normal, random
from jaxcop.numerics.normal import ScoreInterval
from jaxcop.numerics.random import Key
from jaxcop.numerics.sampling import random_scores
from jaxcop.pairs.intervals import Rule
from jaxcop.pairs.oriented import Oriented
from jaxcop.vine.atoms import Atoms
from jaxcop.vine.engine.schedule import Operation
from jaxcop.vine.engine.tasks import DRAW

# Results are on the unit scale; or scores; or scores after the log-density.
type Form = Literal["unit", "scores", "weighted"]


class State(NamedTuple):
    buffer: Array  # (slots, rows) of normal scores, or (slots, 2, rows) of intervals.
    total: Array  # (rows,) the log-density so far; NaN for a missing value or an invalid parameter.


class Steps(NamedTuple):
    """The arrays of a `Schedule`; or lists, whose steps may have fewer lanes."""

    operation: Any
    places: Any
    settings: Any


class Block(NamedTuple):
    """One step's tasks, along the first axis of all but the `operation`."""

    operation: Array
    members: Array  # The places of their pairs in the operation's stack.
    settings: Array  # (4, lanes), as in a `Schedule`.
    first: Array
    second: Array


class Rows(Module):
    """A chunk of users' rows, transposed to `(variables, rows)`. Intervals take two places each."""

    values: Any
    are_scores: bool = static()
    are_intervals: bool = static(default=False)

    def scores(self) -> Array:
        return normal.as_scores(self.values, self.are_scores)


class Noise(Module):
    """A chunk of independent normal scores, drawn in tiles so that they do not depend on the chunking."""

    key: Key
    tiles: Any  # The numbers of this chunk's tiles.
    shape: tuple[int, int] = static()  # Variables, and rows in a tile.

    def scores(self) -> Array:
        variables, rows = self.shape
        by_variable = random.fold_in(self.key, np.arange(variables, dtype=self.tiles.dtype))
        return random_scores(random.fold_in(by_variable, self.tiles), (rows,))


def observe(source: Rows | Noise) -> tuple[Array, Array]:
    """Scores with 0 for a missing one, and for each row 0 or, if any is missing, NaN."""
    scores = fusion_barrier(source.scores())
    missing = xp.isnan(scores)
    flags = xp.where(missing.any(axis=0).ravel(), np.nan, 0).astype(scores.dtype)
    return xp.where(missing, 0, scores).reshape(len(scores), -1), flags


def load(source: Rows | Noise, slots: int, intervals: bool) -> State:
    scores, flags = observe(source)
    if intervals:
        given = isinstance(source, Rows) and source.are_intervals
        scores = scores.reshape(-1, 2, len(flags)) if given else xp.stack([scores, scores], axis=1)
    buffer = xp.zeros_like(scores, shape=(slots, *scores.shape[1:]))
    return State(write(buffer, np.arange(len(scores)), scores), flags)


def unload(state: State, results: Any, form: Form) -> Array:
    """The log-density if there are no `results`, and otherwise these rows."""
    if not len(results):
        return state.total
    invalid = xp.where(xp.isnan(state.total), np.nan, 0)
    scores = fusion_barrier(read(state.buffer.reshape(-1, len(state.total)), results) + invalid)
    if form == "weighted":
        return xp.concatenate([state.total[None], scores])
    return scores if form == "scores" else normal.to_unit(scores)


def sweep[T](
    work: Callable[[T, Block], tuple[T, Array]], steps: Steps, span: Any, buffer: Array, carried: T
) -> tuple[Array, T]:
    """Pass scores up the trees, through the steps from `span[0]` up to `span[1]`.

    `work` gives a block's outputs, and updates what is `carried`. With static ends this is differentiable.
    """

    # A step's result is written by the next step. That orders every read after a write, without which XLA
    # copies the whole buffer each time, and keeps the arithmetic out of the scatter, which is scalar code.
    def step(number: Array, state: tuple[Array, Any, T]) -> tuple[Array, Any, T]:
        buffer, pending, carried = state
        buffer = write(buffer, *pending)
        operation, (first, second, output, members), settings = (read(part, number) for part in steps)
        inputs = (fusion_barrier(read(buffer, slots)) for slots in (first, second))
        carried, result = work(carried, Block(operation, members, settings, *inputs))
        return buffer, (output, result), carried

    # At first nothing is pending: zeros go to the last slots, which nobody reads.
    lanes = len(steps.places[0][0]) if isinstance(steps.places, list) else steps.places.shape[-1]
    last = np.arange(len(buffer) - lanes, len(buffer), dtype=np.int32)
    nothing = last, xp.zeros_like(buffer, shape=(lanes, *buffer.shape[1:]))
    buffer, pending, carried = fori_loop(span[0], span[1], step, (buffer, nothing, carried))
    return write(buffer, *pending), carried


def apply(
    operation: Operation, pair: Any, settings: Sequence[Array], a: ScoreInterval, b: ScoreInterval
) -> tuple[Array, Array | ScoreInterval]:
    """One task: its share of the log-density, and its output, which is a point or an interval."""
    zero = xp.zeros_like(b.high)
    swap, sign1, sign2, in_density = settings
    if pair is None and operation.inverts:
        log_mass = fusion_barrier(normal.log_cdf(a.high))
        return xp.where(in_density > 0, log_mass, 0), normal.from_log(log_mass + normal.log_cdf(b.high))
    if pair is None:
        return zero, normal.within(a, b.high)
    if isinstance(pair, Atoms):
        return zero, pair.around(b.high)
    oriented = Oriented(pair, swap, sign1, sign2)
    rule = Rule(operation.nodes)
    if operation.gives_atoms:
        log_prob, output = oriented.between(a, b, rule)
    elif operation.inverts:
        log_prob = zero
        output = (
            oriented.averaged_inverse(a, b.high, rule) if rule.nodes > 1 else oriented.inverse(a.high, b.high)
        )
    else:
        log_prob, output = (
            oriented.averaged(a, b.high, rule) if rule.nodes > 1 else oriented.conditional(a.high, b.high)
        )
    return xp.where(in_density > 0, log_prob, 0) + (oriented.validity() - 1), output


def _apply_to_block(
    operation: Operation, pairs: Sequence[Family], settings: Array, *inputs: Array
) -> tuple[Array, Array]:
    pair = None if operation.stack == DRAW else pairs[operation.stack]
    holds_intervals = inputs[0].ndim > 2
    a, b = (ScoreInterval(z[:, 0], z[:, 1]) if holds_intervals else ScoreInterval(z, z) for z in inputs)
    task = functools.partial(apply, operation)
    # A quadrature fills NumPy's arrays with one task, and finds the equal rows of one task at a time.
    together = pair is None or (not pair._own_axes and operation.nodes == 1)
    log_prob, output = vmap(task, pair, tuple(settings), a, b, broadcasts=together)
    if isinstance(output, ScoreInterval):
        return log_prob, xp.stack(output, axis=1)
    if holds_intervals:
        return log_prob, xp.broadcast_to(fusion_barrier(output)[:, None], inputs[1].shape)
    return log_prob, output


def run(
    operations: tuple[Operation, ...], stacks: Sequence[Family], steps: Steps, span: Any, state: State
) -> State:
    """Evaluate the tasks of the steps in `span`, and add up their log-densities."""
    if not operations:
        return state
    branches = [functools.partial(_apply_to_block, operation) for operation in operations]

    # Only the arithmetic is recomputed for a gradient: saving a whole step would save the buffer each time.
    @recomputed
    def compute(operation: Array, *inputs: Any) -> tuple[Array, Array]:
        return branches[0](*inputs) if len(branches) == 1 else switch(operation, branches, *inputs)

    def work(total: Array, block: Block) -> tuple[Array, Array]:
        # The members of one stack may be past the end of another, which is then not used.
        pairs = jax.tree.map(lambda leaf: read(leaf, xp.minimum(block.members, len(leaf) - 1)), list(stacks))
        log_prob, output = compute(block.operation, pairs, block.settings, block.first, block.second)
        return total + sum(xp.unstack(log_prob)), output

    return State(*sweep(work, steps, span, *state))


def alone(operation: Operation, stacks: Sequence[Family]) -> tuple[tuple[Operation], list[Family]]:
    """The first arguments of `run` for steps of one operation, which need only its own stack."""
    if operation.stack == DRAW:
        return (operation,), []
    return (operation._replace(stack=0),), [stacks[operation.stack]]
