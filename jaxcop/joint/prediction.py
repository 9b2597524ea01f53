"""Regression on a joint model: the distribution of one column, given the others."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcop.core import xp
from jaxcop.core.arrays import is_traced, to_host
from jaxcop.core.precision import float_type, to_working_dtype
from jaxcop.core.primitives import read, stop_gradient
from jaxcop.execution.executor import Formula
from jaxcop.execution.maps import map_values
from jaxcop.execution.memory import blocks
from jaxcop.execution.on_numpy import quietly
from jaxcop.execution.progress import progress_bar
from jaxcop.inference import draws, lines
from jaxcop.inference.evidence import GIVEN, Evidence, rows_of
from jaxcop.inference.lines import Cells
from jaxcop.inference.weighting import resampled
from jaxcop.joint import stacking
from jaxcop.margins import Margin
from jaxcop.margins.base import SCORES, VALUES
from jaxcop.numerics import normal, random
from jaxcop.numerics.normal import ScoreInterval
from jaxcop.numerics.random import host_generator
from jaxcop.vine.model import Vine

if TYPE_CHECKING:
    from jaxcop.joint.model import Joint

# The first nodes of a continuous target's quadrature.
_NODES = 56
# Gaps are integrated out on weighted Sobol points. Their effective number is this budget over the rows and
# the edges, within these limits. An edge of a vine with atoms counts for several.
_BUDGET = 2**22
_FEWEST_DRAWS = 32
_MOST_DRAWS = 2048
_EDGE_WITH_ATOMS = 4
# A prediction takes at least so many. A discrete target's chances are averaged over up to so many.
_FEWEST_TO_PREDICT = 128
_MOST_COMPLETIONS = 512
# A discrete target is cut at these scores' atoms, and a continuous one's quantiles are tabulated on these.
_CUTS = np.linspace(-5, 5, 128)
_TABLE = np.linspace(-12, 12, 4096)

# For some rows, and intervals (rows, n) of the target: the log-density up to a constant, and the residuals.
type Along = Callable[[Any, ScoreInterval], tuple[Any, Any]]
# From the numbers of some rows and the target's distribution in each: an answer for each.
type Reader = Callable[[Any, Cells], Any]


def _on(margin: Margin, formula: Formula, values: Any) -> Any:
    return to_host(margin._apply(formula, to_working_dtype(values)))


def classes(margin: Margin) -> Any:
    """The values of a margin that has a list of them, or None."""
    plain: Any = to_host(stacking.unshifted(margin))
    if plain.family == "pointmass":
        return plain.value[None]
    return plain.values if plain.family == "categorical" else None


def edges_of(margin: Margin) -> Any:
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


def draws_for(model: "Joint", rows: int) -> int:
    """The effective number of draws for each of so many rows with gaps."""
    edges = model.copula.layout.dependent_edges if isinstance(model.copula, Vine) else 0
    cost = rows * max(edges, model.dim) * (_EDGE_WITH_ATOMS if model._discrete else 1)
    return int(np.clip(_BUDGET // max(cost, 1), _FEWEST_DRAWS, _MOST_DRAWS))


def _given_all(model: "Joint", box: ScoreInterval, target: int) -> Along:
    blanket = model._markov_blanket(target)
    return model._full_conditional(ScoreInterval(*(xp.where(blanket, end, 0) for end in box)), target)


def _on_atoms(along: Along, edges: Any) -> Cells:
    """For a discrete target. Each cell's probability is exact, so no ridge can be lost."""
    between = ScoreInterval(edges[:-1], edges[1:])
    log_widths = xp.where(between.low < between.high, to_host(map_values(normal.log_mass, between)), -np.inf)
    logs = along(slice(None), rows_of(between, None))[0] + log_widths
    log_total = xp.logsumexp(logs)
    mass = xp.exp(logs - xp.where(log_total == -np.inf, 0, log_total)[:, None])
    return Cells(xp.clip(edges, -9, 9)[None], mass, log_total)


def _on_complete_rows(model: "Joint", box: ScoreInterval, target: int) -> Iterator[tuple[Any, Cells, Any]]:
    """Groups of rows, the target's distribution in each, and whether its quadrature met the tolerance."""
    along = _given_all(model, box, target)
    count = len(box.high)
    if (margin := stacking.unshifted(model.parts[target])).discrete:
        yield np.arange(count), _on_atoms(along, edges_of(margin)), np.ones(count, bool)
        return

    def integrand(rows: Any, z: Any) -> tuple[Any, Any]:
        log_density, residuals = along(rows, ScoreInterval(z, z))
        return log_density - z * z / 2 - normal.LOG_SQRT_2PI, residuals

    # The target may follow a feature that lies far out, with nothing at the usual nodes to show it.
    sizes = xp.where(model._markov_blanket(target), xp.minimum(xp.abs(box.low), xp.abs(box.high)), 0)
    reach = xp.clip(
        xp.nan_to_num(stop_gradient(sizes)).max(axis=1, keepdims=True) + 1, lines.REACH, _TABLE[-1].item()
    )
    for found, holds in lines.resolve(
        integrand, lines.even_nodes(count, _NODES) * (reach / lines.REACH), lines.FINE
    ):
        yield found.rows, found.cells(), holds


def _with_atoms(model: "Joint", known: ScoreInterval, z: np.ndarray) -> ScoreInterval:
    """Rows of evidence (m, d), completed by drawn scores (m, n, d) or the atoms around them."""
    low = z.copy()
    high = z.copy()
    if discrete := list(model._discrete):
        margins = [model.parts[j] for j in discrete]
        low[..., discrete], high[..., discrete] = stacking.read(
            margins, stacking.values(margins, z[..., discrete])
        )[1]
    ends = zip(rows_of(known, np.s_[:, None]), (low, high), strict=True)
    return ScoreInterval(*(np.where(np.isnan(own), drawn, own).reshape(-1, model.dim) for own, drawn in ends))


def _on_rows_with_gaps(
    model: "Joint", box: ScoreInterval, holed: np.ndarray, target: int, keep: Callable[[Any, Cells], None]
) -> None:
    """From joint draws of the target and the missing features."""
    rng = host_generator(random.fixed_key())
    margin = stacking.unshifted(model.parts[target])
    box = ScoreInterval(*(np.where(np.arange(model.dim) == target, np.nan, end) for end in box))

    size = max(draws_for(model, len(holed)), _FEWEST_TO_PREDICT)
    completions = min(size, _MOST_COMPLETIONS)

    def on_draws(rows: np.ndarray, z: np.ndarray, shares: np.ndarray) -> None:
        if not margin.discrete:
            keep(rows, Cells.of_draws(z[..., target], shares))
            return
        # The mean of exact chances given the features gives a rare class its due, which a count would not.
        edges = edges_of(margin)
        z = np.take_along_axis(z, resampled(rng, np.log(shares), completions)[..., None], 1)
        for part in blocks(len(rows), completions * len(edges) * model.dim):
            completed = _with_atoms(model, rows_of(box, rows[part]), z[part])
            cells = _on_atoms(_given_all(model, completed, target), edges)
            mass = cells.mass.reshape(-1, completions, len(edges) - 1).mean(axis=1)
            keep(rows[part], Cells(cells.edges, mass, np.zeros(len(mass))))

    copula, modes = model._conditionable((GIVEN,) * model.dim)
    draws.summarise(rng, Evidence(copula, box, modes, holed), size, on_draws)


def _has_gaps(model: "Joint", box: ScoreInterval, target: int) -> np.ndarray:
    return np.isnan(box.high[:, model._markov_blanket(target)]).any(axis=1)


def answer(model: "Joint", rows: Any, target: int, reader: Reader) -> Any:
    """What the `reader` makes of the target's distribution, given each of the encoded rows."""
    model._require_one_member("Prediction")
    box = model._read(rows.reshape(-1, model.dim))[1]
    if is_traced(model, box):
        ((which, cells, holds),) = _on_complete_rows(model, box, target)
        result = reader(which, cells)
        result = xp.where(holds.reshape(-1, *[1] * (result.ndim - 1)), result, np.nan)
        return result.reshape((*rows.shape[:-1], *result.shape[1:]))

    parts: list[tuple[np.ndarray, np.ndarray]] = []
    has_gaps = _has_gaps(model, box, target)
    whole = np.flatnonzero(~has_gaps)
    row_size = 4 * _NODES * (2 + int(model._markov_blanket(target).sum()))
    with progress_bar(len(has_gaps), "row") as advance, quietly():

        def keep(which: np.ndarray, cells: Cells) -> None:
            parts.append((which, reader(which, cells)))
            advance(len(which))

        # With no rows at all, one empty block gives the result its shape.
        for part in blocks(len(whole) + (not len(has_gaps)), row_size):
            for found, cells, holds in _on_complete_rows(model, rows_of(box, whole[part]), target):
                _check(whole[part][found], cells, holds)
                keep(whole[part][found], cells)
        _on_rows_with_gaps(model, box, np.flatnonzero(has_gaps), target, keep)
    order, result = map(np.concatenate, zip(*parts, strict=True))
    return result[order.argsort()].reshape((*rows.shape[:-1], *result.shape[1:]))


def _check(rows: np.ndarray, cells: Cells, holds: np.ndarray) -> None:
    for row in rows[~(cells.log_total > -normal.max_score())][:1]:
        raise ValueError(f"The features in row {row} are impossible under this model.")
    for row in rows[~holds][:1]:
        raise ValueError(
            f"The target's distribution in row {row} is too rough to integrate. Check that row's features."
        )


def mean(model: "Joint", rows: Any, target: int) -> Any:
    margin, column = stacking.unshifted(model.parts[target]), model.schema.columns[target]
    if column.type == "categorical" and column.numbers is None and len(column.labels or ()) > 2:
        raise ValueError(f"column {column.name!r} holds categories, which have no mean. Use predict_proba.")
    table = None if margin.discrete else _on(margin, VALUES, _TABLE)

    def reader(_: Any, cells: Cells) -> Any:
        edges, mass = cells[:2]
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

    return answer(model, rows, target, reader)


def quantiles(model: "Joint", rows: Any, target: int, q: Any) -> Any:
    margin, column = stacking.unshifted(model.parts[target]), model.schema.columns[target]
    if column.type == "categorical":
        raise ValueError(
            f"column {column.name!r} holds categories in no order, so no quantiles. Use predict_proba."
        )
    order = q.argsort()
    values = _on(margin, VALUES, answer(model, rows, target, lambda _, cells: cells.quantiles(q[order])))
    # A margin's quantile function can fall by a rounding error.
    return column.as_numbers(xp.cummax(values, axis=values.ndim - 1)[..., order.argsort()])


def cdf(model: "Joint", rows: Any, target: int) -> Any:
    margin = stacking.unshifted(model.parts[target])
    z = _on(margin, SCORES, rows[..., target].ravel())[1]
    return answer(model, rows, target, lambda which, cells: cells.cdf(z[which]))


def log_prob(model: "Joint", rows: Any, target: int) -> Any:
    """The density of a row over that of its features."""
    flat = rows.reshape(-1, model.dim)
    log_margins, box = model._read(flat)
    own = rows_of(box, np.s_[:, target, None])
    result = log_margins[:, target] + _given_all(model, box, target)(slice(None), own)[0][:, 0]
    if is_traced(result):
        return (result - answer(model, flat, target, lambda _, cells: cells.log_total)).reshape(
            rows.shape[:-1]
        )
    has_gaps = _has_gaps(model, box, target)
    result[~has_gaps] -= answer(model, flat[~has_gaps], target, lambda _, cells: cells.log_total)
    if len(holed := np.flatnonzero(has_gaps & ~np.isnan(flat[:, target]))):
        features = np.where(np.arange(model.dim) == target, np.nan, flat[holed])
        result[holed] = model._density_with_gaps(flat[holed]) - model._density_with_gaps(features)
    return result.reshape(rows.shape[:-1])
