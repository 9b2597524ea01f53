"""`fit`: from a table to a joint model."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from jax.typing import ArrayLike
from scipy import special

from jaxcop import copulas
from jaxcop.core.inputs import as_choice
from jaxcop.execution.choice import on_the_host
from jaxcop.execution.progress import shown_if
from jaxcop.fitting.arguments import as_families, effective
from jaxcop.fitting.copulas import WrongSign, select_copula
from jaxcop.fitting.gaps.completion import Sample
from jaxcop.fitting.gaps.selection import selective_columns
from jaxcop.fitting.ranking import CRITERIA, Candidate, Ranking, ranked
from jaxcop.fitting.ties import untied
from jaxcop.fitting.vines.data import CheckedRows, check_memory
from jaxcop.fitting.vines.select import Options, select_vine
from jaxcop.joint import stacking
from jaxcop.joint.margins import choices, fit_margins
from jaxcop.joint.model import Joint, as_copula
from jaxcop.joint.relations import exact_relations
from jaxcop.joint.report import Report
from jaxcop.joint.sharp import sharpened
from jaxcop.joint.table import Table, described, read_table
from jaxcop.margins import Margin
from jaxcop.numerics import normal
from jaxcop.numerics.normal import ScoreInterval
from jaxcop.vine.model import Vine
from jaxcop.vine.structure import Structure

_COPULAS = ("vine", *copulas.FAMILIES)
# A continuous margin reads a rounded value as a point, and so does its copula, up to ties that hide this
# share of the scores' variance.
_HEAVY_TIES = 0.05


@on_the_host("fit")
def fit(
    data: Any,
    margins: Any = "auto",
    copula: Any = "vine",
    *,
    types: Mapping[Hashable, str] | None = None,
    weights: ArrayLike | None = None,
    bounds: Mapping[Hashable, tuple[float | None, float | None]] | None = None,
    given: Sequence[Hashable] = (),
    target: Hashable | None = None,
    criterion: str = "aic",
    families: str | Sequence[str] = "auto",
    truncate: Literal["auto"] | int | None = "auto",
    structure: Structure | None = None,
    shrink: bool | None = None,
    resume: Vine | None = None,
    callback: Callable[[Vine], Any] | None = None,
    progress: bool = True,
) -> Joint:
    """Fit a margin to each column of a table, and then a copula to them all.

    Args:
        data: A data frame, a mapping of columns, or an array of shape `(n, d)`. Values are taken to be
            missing at random: whether one is may depend on the other values of its row, but not on itself.
        margins: `"auto"`; the `families` of `fit_margin`, for every numeric column; or a mapping from some
            columns' names to such families, to a fixed margin, or to a function that fits one to the values.
        copula: `"vine"`, a family of `fit_copula`, a list of these to compare, `"all"`, or a fixed copula.
        types: Overrides for some columns: `"continuous"`, `"integer"`, `"ordinal"` (the values seen, in
            order), `"categorical"` (in no order), or `"discrete"` (integer if it can be, and otherwise
            ordinal).
        weights: One for each row, at least 0. Only their ratios matter.
        bounds: For some columns, `(low, high)`, as in `fit_margin`.
        given: Columns on which conditioning must be exact.
        target: A column to predict. The vine is built for that, and leaves out features that do not help.
        criterion: `"aic"` or `"bic"`, for choosing margins and comparing copulas.
        families: As in `fit_vine`. `"auto"` is `"all"` or, with a target, `"kernel"`, which predicts better.
        truncate: As in `fit_vine`.
        structure: As in `fit_vine`. It counts the columns from 0.
        shrink: As in `fit_vine`.
        resume: As in `fit_vine`. The margins are fitted again.
        callback: As in `fit_vine`.
        progress: As in `fit_vine`.
    """
    as_choice(criterion, "criterion", CRITERIA)
    as_families(families := pair_families(families, target))
    names = _copula_names(copula)
    check_memory(data, False, 0)
    table = read_table(data, types or {}, weights)
    first = [table.schema.index(name) for name in ([given] if isinstance(given, str) else given)]
    aim = None if target is None else table.schema.index(target)
    options = Options(
        families, truncate, structure, first, aim, "auto", shrink, None, resume, callback, progress
    )
    options.settings()
    selective = selective_columns(table.values, table.mass)
    with shown_if(progress):
        rankings = fit_margins(table, margins, criterion, bounds, selective)

    def fit_dependence(parts: tuple[Margin, ...], intervals: ScoreInterval) -> Callable[[Any], Any]:
        rows = CheckedRows.of_scores(*untied(vine_intervals(intervals), table.mass, _HEAVY_TIES))
        sample = Sample.of(rows, np.isnan(intervals.high), selective, table.schema.names)

        def one(name: Any) -> Any:
            if not isinstance(name, str):
                return Joint(parts, name).copula
            with shown_if(progress):
                return select_vine(sample, options, None) if name == "vine" else select_copula(sample, name)

        return one

    def joined(rankings: list[Ranking]) -> Joint:
        return _joined(table, rankings, names, criterion, fit_dependence)

    model = joined(rankings)
    # A checkpoint must belong to one set of margins. The close ones follow plain ranks of all the rows.
    if aim is None or weights is not None or resume is not None or callback is not None:
        return model
    automatic = [
        isinstance(choice, str) and choice == "auto" and j not in selective
        for j, choice in enumerate(choices(table, margins))
    ]
    with shown_if(progress):
        return sharpened(model, table.values, aim, rankings, automatic, joined)


def _joined(
    table: Table,
    rankings: list[Ranking],
    names: list[Any],
    criterion: str,
    fit_dependence: Callable[[tuple[Margin, ...], ScoreInterval], Callable[[Any], Any]],
) -> Joint:
    """The best margins, the best of the copulas that are named, and the report."""
    parts = tuple(ranking.best for ranking in rankings)
    rows = stacking.working_rows(parts, table.values)
    log_probs, intervals = stacking.read(parts, rows)
    for j in np.flatnonzero((log_probs == -np.inf).any(axis=0)):
        value = table.values[j][np.argmax(log_probs[:, j] == -np.inf)]
        raise ValueError(
            f"column {table.schema.names[j]!r} holds {value:g}, which its margin {parts[j]!r} rules out."
        )
    schema = described(table, parts, intervals)

    complete = ~np.isnan(rows).any(axis=1)
    if len(names) > 1 and not complete.any():
        raise ValueError("Copulas are compared on the complete rows, and there are none. Name one copula.")
    mass = effective(table.mass[complete]) if complete.any() else np.zeros(0)
    copula_for, models, scores = fit_dependence(parts, intervals), {}, []
    for name in names:
        label = name if isinstance(name, str) else "given"
        try:
            copula = copula_for(name)
        except WrongSign:
            if len(scores) == len(names) - 1 and not models:
                raise
            scores.append(Candidate(label, round(mass.sum()), skipped="it cannot hold a negative dependence"))
            continue
        model = models[label] = Joint._unchecked(
            parts=parts, copula=copula, schema=schema, report=None, score=None
        )
        density = copula._density(ScoreInterval(*(ends[complete] for ends in intervals)), model._discrete)
        scores.append(
            Candidate(label, round(mass.sum()), copula.num_params, float(mass @ np.asarray(density)))
        )
    best, *_ = scores = ranked(scores, criterion)
    model, total = (
        models[best.family],
        best.log_likelihood + float(mass @ log_probs[complete].sum(axis=1, dtype=float)),
    )
    relations = exact_relations(
        table.values, schema.names, [column.labels is None for column in schema.columns]
    )
    distances = tuple(
        _distance(*ends, table.mass) for ends in zip(intervals.low.T, intervals.high.T, strict=True)
    )
    report = Report(
        round(table.mass.sum()),
        tuple(Ranking(r.candidates) for r in rankings),
        Ranking(tuple(scores)),
        distances,
        tuple(relations),
    )
    return model._replace(
        report=report, score=Candidate("joint", best.rows, model.num_params, total) if best.rows else None
    )


def pair_families(families: str | Sequence[str], target: Hashable | None) -> str | Sequence[str]:
    if isinstance(families, str) and families == "auto":
        return "all" if target is None else "kernel"
    return families


def vine_intervals(intervals: ScoreInterval) -> ScoreInterval:
    """A constant's interval is the whole line. As a point it spares a vine the work for discrete data."""
    whole = (intervals.low <= -normal.max_score()) & (intervals.high >= normal.max_score())
    return ScoreInterval(*(np.where(whole, 0, ends) for ends in intervals))


def _copula_names(copula: Any) -> list[Any]:
    if isinstance(copula, str):
        return list(_COPULAS) if copula == "all" else [as_choice(copula, "copula", [*_COPULAS, "all"])]
    if isinstance(copula, list | tuple) and copula:
        return list(dict.fromkeys(as_choice(name, "Each entry of copula", _COPULAS) for name in copula))
    return [as_copula(copula)]


def _distance(low: np.ndarray, high: np.ndarray, weights: np.ndarray) -> float:
    """The greatest gap between a margin's cdf and that of the values that are seen."""
    order = np.argsort(high)[: np.count_nonzero(~np.isnan(high))]
    before, after = (special.ndtr(ends[order].astype(float)) for ends in (low, high))
    steps = np.r_[0, weights[order].cumsum()] / weights[order].sum()
    return float(max(np.max(steps[1:] - after), np.max(before - steps[:-1]), 0))
