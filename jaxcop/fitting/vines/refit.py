"""`refit`: new parameters for a fixed structure and families, as one formula that can be traced."""

import dataclasses
import functools
import typing
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxcop.core import xp
from jaxcop.core.arrays import is_traced, to_device, to_host
from jaxcop.core.inputs import FEWEST_ROWS, Scale, check_table, violated
from jaxcop.core.primitives import cond, switch, write
from jaxcop.execution import costs
from jaxcop.execution.executor import Formula, RowWeights
from jaxcop.execution.maps import run
from jaxcop.fitting.arguments import as_vine, as_weights
from jaxcop.fitting.bounded import statuses_of
from jaxcop.fitting.pairs.group import mask_missing
from jaxcop.fitting.pairs.implicit import maximiser
from jaxcop.fitting.pairs.latent import draw_inside
from jaxcop.fitting.pairs.polish import polish, polish_intervals
from jaxcop.fitting.ties import has_heavy_ties, untied, with_intervals
from jaxcop.fitting.vines.hfunctions import h_function, h_interval
from jaxcop.numerics import normal
from jaxcop.numerics.normal import Conditioned
from jaxcop.numerics.scale import checked_intervals, checked_rows
from jaxcop.pairs import PairCopula, smoothing
from jaxcop.pairs.grid import GridCopula
from jaxcop.pairs.intervals import SAMPLING_NODES, Rule
from jaxcop.pairs.oriented import Oriented
from jaxcop.vine.engine.machine import Block, Steps, sweep
from jaxcop.vine.engine.schedule import schedule
from jaxcop.vine.layout import Layout, Remarks
from jaxcop.vine.model import Vine

# The width of an interval, in scores, that gives the Gaussian fit behind latent draws ample nodes.
_WIDEST = 6.0

type _Stacks = tuple[PairCopula, ...]


def refit[M: (Vine, PairCopula)](
    model: M,
    u: ArrayLike,
    weights: ArrayLike | None = None,
    lower: ArrayLike | None = None,
    *,
    scale: Scale = "uniform",
) -> M:
    """The same structure, families and rotations, fitted to `u` tree by tree.

    It works under `jit` and `vmap`, so `jax.vmap(refit, (None, 0))(vine, samples)` fits many data sets at
    once. It has implicit gradients in `u` and in the `weights`, and none in the model, which is only a start.
    The search starts from the model's parameters, and kernel edges are estimated afresh. Each edge uses
    the rows that it has. Discrete data need their left limits, `lower`.

    Ties are intervals, as in `fit_vine`. Under a transformation that holds for the variables that had ties in
    the vine's own fit. Heavy ties elsewhere give NaN there: pass `lower`, from `discrete_obs`.
    """
    vine = as_vine(model, "refit")
    layout = vine.layout.without_remarks
    rows, are_scores, mass = _rows(vine, u, lower, weights, scale)
    load = costs.edge_fits(layout.dependent_edges, len(rows), rows.ndim > 2)
    formula = Formula(_refit, layout, are_scores, is_traced(rows) and lower is None)
    stacks = run(formula, vine.stacks, rows, mass, load=load)
    if any(violated(np.isnan, leaf) for leaf in jax.tree.leaves(stacks)):
        raise ValueError(
            f"Some edge has fewer than {FEWEST_ROWS} rows without a NaN. Use fit_vine, which copes."
        )
    fitted = vine._replace(layout=_with_statuses(layout, stacks), stacks=to_device(stacks))
    return typing.cast(
        M, fitted if isinstance(model, Vine) else fitted.pair(0, 0)._replace(names=model.names)
    )


def _rows(vine: Vine, u: ArrayLike, lower: Any, weights: Any, scale: Scale) -> tuple[Any, bool, Any]:
    """Points, or both ends of intervals on a second axis; whether they are scores; and the rows' weights."""
    width = vine.names or vine.dim
    if lower is None:
        vine._require_points()
        if is_traced(u) and not vine.layout.tied:
            points, are_scores = checked_rows(u, width, scale)
            check_table(points)
            return points, are_scores, as_weights(weights, len(points))
    rows = checked_intervals(u, u if lower is None else lower, width, scale)
    check_table(rows.high)
    mass = as_weights(weights, len(rows.high))
    if is_traced(rows):
        # A value that is invalid, not missing, must still spoil the fit.
        mass = xp.where(xp.any(xp.isnan(rows.high) & ~xp.isnan(u)), 0, mass) if lower is None else mass
        return xp.stack(with_intervals(rows, mass, vine.layout.tied), axis=1), True, mass
    if is_traced(mass):
        rows = untied(rows, np.ones(len(mass))).rows
    else:
        rows, mass, _ = untied(rows, mass)
    return np.stack(rows, axis=1) if (rows.low < rows.high).any() else rows.high, True, mass


def _with_statuses(layout: Layout, stacks: _Stacks) -> Layout:
    if is_traced(stacks):
        return layout
    statuses = []
    for number, stack in enumerate(to_host(stacks)):
        positions = np.flatnonzero(layout.stack == number).tolist()
        found = statuses_of(stack, np.ones(len(positions), bool))
        statuses += [(positions[member], status) for member, status in found.items()]
    return (
        dataclasses.replace(layout, remarks=Remarks(statuses=tuple(sorted(statuses)))) if statuses else layout
    )


def _search(start: Oriented, scores: Array, weights: Array) -> PairCopula:
    if len(scores) == 2:
        return polish(None, scores, start, RowWeights(weights))[0]
    return polish_intervals(None, scores, (start, Rule(SAMPLING_NODES)), RowWeights(weights))[0]


def _conditioned(scores: Array, pair: Oriented) -> Conditioned | tuple[Array, Array]:
    return h_function(scores, pair) if len(scores) == 2 else h_interval(scores, (pair, Rule(SAMPLING_NODES)))


def _log_prob(scores: Array, pair: Oriented) -> Array:
    return _conditioned(scores, pair)[0]


def _fit_edge(start: Oriented, scores: Array, weights: Array) -> PairCopula:
    """`scores` holds two points, or the ends of two intervals."""
    mass = mask_missing(scores, weights)[-1]
    if isinstance(start.pair, GridCopula):
        points = scores if len(scores) == 2 else draw_inside(scores, _WIDEST, RowWeights(weights))[0]
        z1, z2, _ = mask_missing(points, mass)
        axis = start.pair._axis
        bins = smoothing.SHARP_BINS.get(axis.size - 2 * axis.tail_knots, smoothing.bins_for(len(z1)))
        estimate, _, dof = smoothing.cross_validated(bins, z1, z2, mass)
        pair = start._replace(pair=start.pair._of(estimate, dof, axis)).facing()
    else:
        pair = maximiser(_search, _log_prob, start, scores, weights)
    return jax.tree.map(lambda leaf: xp.where(xp.sum(mass > 0) >= FEWEST_ROWS, leaf, np.nan), pair)


def _refit(
    layout: Layout, are_scores: bool, may_have_ties: bool, stacks: _Stacks, rows: Array, weights: Array
) -> _Stacks:
    """Sweep through the density's schedule. An edge's first task fits it before it passes the scores on."""
    if not stacks:
        return stacks
    plan = schedule(layout.with_discrete(()), "log_prob", 1)
    scores = normal.as_scores(rows.T, are_scores)
    # A value that is invalid, not missing, leaves no rows, and so gives NaN.
    weights = xp.where((xp.isfinite(scores) | xp.isnan(rows.T)).all(), weights, 0)
    if may_have_ties:
        is_unforeseen = ~np.isin(np.arange(len(scores)), layout.tied)
        points = scores if scores.ndim == 2 else scores[:, 1]
        weights = xp.where(xp.any(has_heavy_ties(points) & is_unforeseen), 0, weights)

    def task(number: int, stacks: _Stacks, block: Block) -> tuple[_Stacks, Array]:
        (member,) = block.members
        *orientation, is_first = block.settings[:, 0]
        inputs = xp.concatenate([block.first, block.second]).reshape(-1, len(rows))
        start = Oriented(jax.tree.map(lambda leaf: leaf[member], stacks[number]), *orientation)
        pair = cond(is_first > 0, lambda: _fit_edge(start, inputs, weights), lambda: start.pair)
        output = _conditioned(inputs, start._replace(pair=pair))[1]
        stack = jax.tree.map(lambda leaf, new: write(leaf, member, new), stacks[number], pair)
        return (*stacks[:number], stack, *stacks[number + 1 :]), output[None]

    def work(stacks: _Stacks, block: Block) -> tuple[_Stacks, Array]:
        return switch(
            block.operation, [functools.partial(task, each.stack) for each in plan.operations], stacks, block
        )

    buffer = xp.pad(scores, [(0, plan.slots - len(scores)), *[(0, 0)] * (scores.ndim - 1)])
    steps = Steps(plan.operation, plan.places, plan.settings.astype(scores.dtype))
    copies = jax.tree.map(lambda leaf: leaf.copy(), stacks)
    return sweep(work, steps, (0, len(plan.operation)), buffer, copies)[1]
