"""Regression and imputation on a joint model."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxcop.core import xp
from jaxcop.core.arrays import is_traced, to_host
from jaxcop.core.inputs import violated
from jaxcop.core.precision import float_type, to_working_dtype
from jaxcop.core.primitives import read
from jaxcop.execution.executor import Formula
from jaxcop.execution.maps import map_values
from jaxcop.execution.memory import blocks
from jaxcop.inference import importance, regression
from jaxcop.inference.conditional import scores
from jaxcop.inference.evidence import FREE, GIVEN, by_pattern, rows_of
from jaxcop.inference.regression import NODES, Along, Cells
from jaxcop.inference.smc import effective_size
from jaxcop.joint import stacking
from jaxcop.margins import Margin
from jaxcop.margins.base import SCORES, VALUES
from jaxcop.numerics import normal, random
from jaxcop.numerics.normal import ScoreInterval
from jaxcop.numerics.random import host_generator
from jaxcop.numerics.sampling import fixed_points

if TYPE_CHECKING:
    from jaxcop.joint.model import Joint

# Missing features are integrated out on so many points.
_COMPLETIONS = 256
# A discrete target is cut at these scores' atoms, and a continuous one's quantiles are tabulated on these.
_CUTS, _TABLE = np.linspace(-5, 5, 128), np.linspace(-12, 12, 4096)


class Answer(NamedTuple):
    """The target's distribution for some `rows` of the data."""

    rows: Any
    cells: Cells
    along: Along


def _on(margin: Margin, formula: Formula, values: Any) -> Any:
    return to_host(margin._apply(formula, to_working_dtype(values)))


def classes(margin: Margin) -> Any:
    """The values of a margin that has a list of them, or None."""
    plain: Any = to_host(stacking.unshifted(margin))
    if plain.family == "pointmass":
        return plain.value[None]
    return plain.values if plain.family == "categorical" else None


def _edges(margin: Margin) -> Any:
    """Scores between which a discrete margin has one atom, a few narrow ones, or a short stretch."""
    values = classes(margin)
    low, high = _on(margin, SCORES, _on(margin, VALUES, _CUTS) if values is None else values)
    inner = (
        high[:-1]
        if values is not None
        else xp.sort(xp.concatenate([xp.where(high - low > 0.04, low, high), high]))
    )
    edges = xp.concatenate(
        [np.array([-normal.max_score()], float_type()), inner, np.array([normal.max_score()], float_type())]
    )
    return np.unique(edges) if values is None and not is_traced(edges) else edges


def _completions(model: "Joint", box: ScoreInterval, target: int) -> tuple[ScoreInterval, np.ndarray]:
    """For each row with gaps: weighted complete rows, on fixed points."""
    modes = tuple(FREE if j == target else GIVEN for j in range(model.dim))
    z = np.empty((len(box.high), _COMPLETIONS, model.dim), float_type())
    log_weights, points = np.empty(z.shape[:2]), fixed_points(_COMPLETIONS, model.dim)
    for rows, group, sampler in by_pattern(model, box, modes):
        proposal = importance.proposal(host_generator(random.fixed_key()), sampler, group)
        log_weights[rows], z[rows] = importance.weighted(sampler, group, proposal, points, True)
    # Where a normal proposal is far off, particles do better.
    if len(poor := np.flatnonzero(~(effective_size(log_weights) > _COMPLETIONS / 8))):
        z[poor], log_weights[poor] = (
            scores(random.fixed_key(), model, rows_of(box, poor), modes, _COMPLETIONS)[0],
            0,
        )
    low, high = z, z.copy()
    if discrete := list(model._discrete):
        margins = [model.parts[j] for j in discrete]
        low[..., discrete], high[..., discrete] = stacking.read(
            margins, stacking.values(margins, z[..., discrete])
        )[1]
    rows = ScoreInterval(
        *(
            np.where(np.isnan(known[:, None]), drawn, known[:, None])
            for known, drawn in zip(box, (low, high), strict=True)
        )
    )
    return rows, log_weights - xp.logsumexp(log_weights)[:, None]


def answer(model: "Joint", rows: Any, target: int, question: Callable[[Answer], Any]) -> Any:
    """Put a `question` to the target's distribution given each of the encoded rows."""
    if model.batch_shape:
        raise ValueError("Parameters that vary by row cannot predict. Use jax.vmap over the models.")
    margin, flat = stacking.unshifted(model.parts[target]), rows.reshape(-1, model.dim)
    box, blanket = model._read(flat)[1], model._markov_blanket(target)
    edges = _edges(margin) if margin.discrete else None
    log_widths = (
        None
        if edges is None
        else xp.where(
            edges[:-1] < edges[1:], map_values(normal.log_mass, ScoreInterval(edges[:-1], edges[1:])), -np.inf
        )
    )

    def ask(which: Any, complete: ScoreInterval, log_weights: Any) -> Any:
        along = model._full_conditional(
            ScoreInterval(*(xp.where(blanket, end, 0) for end in complete)), target
        )
        if edges is None:
            cells = regression.on_nodes(along, log_weights)
        else:
            cells = regression.on_intervals(along, log_weights, edges, log_widths)
        possible = cells.mass.sum(axis=1) > 0.5
        if violated(np.logical_not, possible):
            row = np.arange(len(flat))[which][possible.argmin()]
            raise ValueError(f"The features in row {row} are impossible under this model.")
        return question(Answer(which, cells, along))

    def ask_complete(which: Any) -> Any:
        return ask(which, rows_of(box, (which, None)), np.zeros((len(box.high[which]), 1), float_type()))

    if is_traced(model, box):
        result = ask_complete(slice(None))
    else:
        gaps, size = np.isnan(box.high[:, blanket]).any(axis=1), 2 * NODES * (2 + int(blanket.sum()))
        whole, holed = np.flatnonzero(~gaps), np.flatnonzero(gaps)
        parts = [ask_complete(whole[part]) for part in blocks(len(whole) + (not len(gaps)), size)]
        for part in blocks(len(holed), size * _COMPLETIONS):
            parts.append(ask(holed[part], *_completions(model, rows_of(box, holed[part]), target)))
        result = np.concatenate(parts)[np.argsort(np.r_[whole, holed])]
    return result.reshape((*rows.shape[:-1], *result.shape[1:]))


def mean(model: "Joint", rows: Any, target: int) -> Any:
    margin, column = stacking.unshifted(model.parts[target]), model.schema.columns[target]
    if column.type == "categorical" and column.numbers is None and len(column.labels or ()) > 2:
        raise ValueError(f"column {column.name!r} holds categories, which have no mean. Use predict_proba.")
    table = None if margin.discrete else _on(margin, VALUES, _TABLE)

    def question(found: Answer) -> Any:
        edges, mass, _ = found.cells
        if table is None:
            middles = map_values(
                normal.within, ScoreInterval(edges[0, :-1], edges[0, 1:]), np.zeros((), edges.dtype)
            )
            return xp.sum(mass * column.as_numbers(_on(margin, VALUES, middles)), axis=1)
        place = xp.clip(
            ((edges[:, 1:] + edges[:, :-1]) / 2 - _TABLE[0].item()) / (_TABLE[1] - _TABLE[0]).item(),
            0,
            len(_TABLE) - 1.01,
        )
        below = xp.nan_to_num(place).astype(np.int32)
        return xp.sum(mass * (read(table, below) + (place - below) * read(xp.diff(table), below)), axis=1)

    return answer(model, rows, target, question)


def quantiles(model: "Joint", rows: Any, target: int, q: Any) -> Any:
    margin, column = stacking.unshifted(model.parts[target]), model.schema.columns[target]
    if column.type == "categorical":
        raise ValueError(
            f"column {column.name!r} holds categories in no order, so no quantiles. Use predict_proba."
        )
    order = q.argsort()
    values = _on(margin, VALUES, answer(model, rows, target, lambda found: found.cells.quantiles(q[order])))
    # A margin's quantile function can fall by a rounding error.
    return column.as_numbers(xp.cummax(values, axis=values.ndim - 1)[..., order.argsort()])


def cdf(model: "Joint", rows: Any, target: int) -> Any:
    margin = stacking.unshifted(model.parts[target])
    z = _on(margin, SCORES, rows[..., target].ravel())[1]
    return answer(model, rows, target, lambda found: found.cells.cdf(z[found.rows]))


def log_prob(model: "Joint", rows: Any, target: int) -> Any:
    own, intervals = stacking.read([model.parts[target]], rows[..., target].reshape(-1, 1))

    def question(found: Answer) -> Any:
        logs = found.along(slice(None), rows_of(intervals, (found.rows, None)))[..., 0]
        return own[found.rows, 0] + xp.logsumexp(logs + found.cells.log_scale)

    return answer(model, rows, target, question)


def fill(model: "Joint", rows: np.ndarray, key: Any) -> np.ndarray:
    """Encoded rows for the gaps: one draw with a key, and otherwise medians, or modes of unordered
    categories.
    """
    holed, filled = np.flatnonzero(np.isnan(rows).any(axis=1)), rows.copy()
    box, modes = rows_of(model._read(rows)[1], holed), (GIVEN,) * model.dim
    if key is not None:
        filled[holed] = stacking.values(model.parts, scores(key, model, box, modes, 1)[0][:, 0])
        return filled
    for j in np.flatnonzero(np.isnan(rows).any(axis=0)).tolist():
        gaps = np.flatnonzero(np.isnan(rows[:, j]))
        margin = stacking.unshifted(model.parts[j])
        if model.schema.columns[j].type == "categorical":
            chances = answer(model, rows[gaps], j, lambda found: found.cells.mass)
            filled[gaps, j] = np.asarray(classes(margin))[chances.argmax(axis=1)]
        else:
            medians = answer(model, rows[gaps], j, lambda found: found.cells.quantiles(np.array([0.5]))[:, 0])
            filled[gaps, j] = _on(margin, VALUES, medians)
    return filled
