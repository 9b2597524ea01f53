"""`refit`: new parameters for a fixed structure and families, as one jittable program."""

import dataclasses
import functools
import typing
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxcop.base.inputs import FEWEST_ROWS, Scale, check_table
from jaxcop.base.runtime import cast, float_type, is_traced
from jaxcop.fitting.arguments import as_vine, as_weights
from jaxcop.fitting.batches import observed
from jaxcop.fitting.conditioning import conditional, conditional_span
from jaxcop.fitting.latent import impute
from jaxcop.fitting.likelihood import RowWeights
from jaxcop.fitting.polish import polish, polish_spans
from jaxcop.numerics import normal
from jaxcop.numerics.binning import read
from jaxcop.pairs import PairCopula, smoothing
from jaxcop.pairs.grid import GridCopula
from jaxcop.pairs.oriented import Oriented
from jaxcop.pairs.spans import SAMPLING_NODES
from jaxcop.vine.layout import Layout
from jaxcop.vine.machine import write
from jaxcop.vine.model import Vine
from jaxcop.vine.schedule import schedule

M = TypeVar("M", Vine, PairCopula)


def refit(
    model: M,
    u: ArrayLike,
    weights: ArrayLike | None = None,
    lower: ArrayLike | None = None,
    *,
    scale: Scale = "uniform",
) -> M:
    """The same structure, families and rotations, fitted to `u` tree by tree.

    It works under `jit` and `vmap`, so `jax.vmap(refit, (None, 0))(vine, samples)` fits many data sets at
    once. The search starts from the model's parameters, and kernel edges are estimated afresh. Each edge uses
    the rows that it has. Discrete data need their left limits, `lower`.
    """
    vine = as_vine(model, "refit")
    layout = vine.layout if vine.layout.rows is None else dataclasses.replace(vine.layout, rows=None)
    if lower is None:
        vine._require_points()
        rows, are_scores = normal.checked_rows(u, vine.dim, scale)
        check_table(rows)
    else:
        spans = normal.checked_spans(u, lower, vine.dim, scale)
        check_table(spans.high)
        rows, are_scores = jnp.stack(spans, axis=1), True
    stacks = _refit(layout, are_scores, vine.stacks, rows, as_weights(weights, len(rows)))
    if not is_traced(stacks) and any(np.isnan(leaf).any() for leaf in jax.tree.leaves(stacks)):
        raise ValueError(
            f"Some edge has fewer than {FEWEST_ROWS} rows without a NaN. Use fit_vine, which copes."
        )
    fitted = vine._replace(layout=layout, stacks=stacks)
    return typing.cast(M, fitted if isinstance(model, Vine) else fitted.pair(0, 0))


def _fit_edge(start: Oriented, scores: Array, weights: Array) -> PairCopula:
    """`scores` holds two points, or the ends of two spans."""
    mass, whole, nodes = observed(scores, weights)[-1], RowWeights(weights), SAMPLING_NODES
    if isinstance(start.pair, GridCopula):
        z1, z2, _ = observed(
            scores if len(scores) == 2 else impute(scores, jnp.array(6.0), whole).points, mass
        )
        estimate, _, dof = smoothing.cross_validated(smoothing.bins_for(len(z1)), z1, z2, mass)
        pair = start._replace(pair=start.pair._of(estimate, dof, len(start.pair.grid))).facing()
    elif len(scores) == 2:
        pair = polish(None, scores, start, whole)[0]
    else:
        pair = polish_spans(None, scores, (start, nodes), whole)[0]
    return jax.tree.map(lambda leaf: jnp.where(jnp.sum(mass > 0) >= FEWEST_ROWS, leaf, jnp.nan), pair)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _refit(layout: Layout, are_scores: bool, stacks: Any, rows: Array, weights: Array) -> Any:
    """Walk the density's schedule. An edge's first task fits it before it passes the scores on."""
    plan = schedule(layout.with_discrete(()), "log_prob", 1)
    stacks = cast(stacks)
    scores = normal.as_scores(rows.T, are_scores)
    # A value that is invalid, not missing, leaves no rows, and so gives NaN.
    weights = jnp.where((jnp.isfinite(scores) | jnp.isnan(rows.T)).all(), weights, 0).astype(float_type())

    def branch(number: int, stacks: Any, index: Array, settings: Array, inputs: Array) -> tuple[Any, Array]:
        start = Oriented(jax.tree.map(lambda leaf: leaf[index], stacks[number]), *settings[:3])
        pair = lax.cond(settings[3] > 0, lambda: _fit_edge(start, inputs, weights), lambda: start.pair)
        fitted = start._replace(pair=pair)
        _, output = (
            conditional(inputs, fitted)
            if len(inputs) == 2
            else conditional_span(inputs, (fitted, SAMPLING_NODES))
        )
        stack = jax.tree.map(lambda leaf, new: leaf.at[index].set(new), stacks[number], pair)
        return (*stacks[:number], stack, *stacks[number + 1 :]), output

    def step(carry: tuple[Any, Array], task: Any) -> tuple[tuple[Any, Array], None]:
        (stacks, buffer), (operation, places, settings) = carry, task
        branches = [functools.partial(branch, each.stack) for each in plan.operations]
        inputs = read(buffer, places[:2]).reshape(-1, len(rows))
        stacks, output = lax.switch(operation, branches, stacks, places[3], settings, inputs)
        return (stacks, write(buffer, places[2], output)), None

    if not stacks:
        return stacks
    buffer = jnp.pad(scores, [(0, plan.slots - len(scores)), *[(0, 0)] * (scores.ndim - 1)])
    (stacks, _), _ = lax.scan(
        step, (stacks, buffer), (plan.operation, plan.places[..., 0], plan.settings[..., 0])
    )
    return stacks
