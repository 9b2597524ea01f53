"""`fit`: from a table to a joint model."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import special

from jaxcop import copulas
from jaxcop.core.inputs import FEWEST_ROWS, as_choice
from jaxcop.data.columns import Column, Schema, check_text
from jaxcop.data.frames import Raw, Source
from jaxcop.execution.choice import on_the_host
from jaxcop.execution.progress import shown_if
from jaxcop.fitting.arguments import as_families
from jaxcop.fitting.copulas import fit_copula
from jaxcop.fitting.margins.profiles import Request, are_whole
from jaxcop.fitting.margins.select import Values, as_request, rank_columns
from jaxcop.fitting.ranking import CRITERIA, Candidate, Ranking, ranked
from jaxcop.fitting.vines.data import check_memory
from jaxcop.fitting.vines.select import fit_vine
from jaxcop.joint import stacking
from jaxcop.joint.model import Joint, as_copula, as_margin, type_of
from jaxcop.joint.relations import by_frequency, exact_relations, order_categories
from jaxcop.joint.report import Report
from jaxcop.joint.sharp import sharpened
from jaxcop.margins import Custom, Margin
from jaxcop.margins.custom import is_distribution
from jaxcop.numerics import normal
from jaxcop.numerics.normal import ScoreInterval
from jaxcop.vine.model import Vine
from jaxcop.vine.structure import Structure

_TYPES = ("continuous", "integer", "ordinal", "categorical", "discrete")
_COPULAS = ("vine", *copulas.FAMILIES)


class Table(NamedTuple):
    """Columns as float64 numbers, and the types that are settled before any margin is fitted."""

    schema: Schema
    values: list[np.ndarray]
    kinds: list[str | None]


@on_the_host("fit")
def fit(
    data: Any,
    margins: Any = "auto",
    copula: Any = "vine",
    *,
    types: Mapping[Hashable, str] | None = None,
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
        data: A data frame, a mapping of columns, or an array of shape `(n, d)`. Each margin and each edge
            uses the rows that it has, which assumes that values are missing completely at random.
        margins: `"auto"`; the `families` of `fit_margin`, for every numeric column; or a mapping from some
            columns' names to such families, to a fixed margin, or to a function that fits one to the values.
        copula: `"vine"`, a family of `fit_copula`, a list of these to compare, `"all"`, or a fixed copula.
        types: Overrides for some columns: `"continuous"`, `"integer"`, `"ordinal"` (the values seen, in
            order), `"categorical"` (in no order), or `"discrete"` (integer if it can be, and otherwise
            ordinal).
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
    table = read_table(data, types or {})
    first = [table.schema.index(name) for name in ([given] if isinstance(given, str) else given)]
    aims = {"given": first, "target": None if target is None else table.schema.index(target)}
    with shown_if(progress):
        rankings = fit_margins(table, margins, criterion)

    def fit_dependence(name: Any, parts: tuple[Margin, ...], intervals: ScoreInterval) -> Any:
        if not isinstance(name, str):
            return Joint(parts, name).copula
        if name != "vine":
            with shown_if(progress):
                return fit_copula(intervals.high, name, intervals.low, scale="normal")
        low, high = vine_intervals(intervals)
        options: Any = {"shrink": shrink, "resume": resume, "callback": callback, "progress": progress}
        return fit_vine(high, families, truncate, structure, lower=low, scale="normal", **options, **aims)

    def joined(rankings: list[Ranking]) -> Joint:
        return _joined(table, rankings, names, criterion, fit_dependence)

    model = joined(rankings)
    # A checkpoint must belong to one set of margins.
    if target is None or resume is not None or callback is not None:
        return model
    automatic = [isinstance(choice, str) and choice == "auto" for choice in _choices(table, margins)]
    with shown_if(progress):
        return sharpened(model, table.values, table.schema.index(target), rankings, automatic, joined)


def _joined(
    table: Table,
    rankings: list[Ranking],
    names: list[Any],
    criterion: str,
    fit_dependence: Callable[[Any, tuple[Margin, ...], ScoreInterval], Any],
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
    models, scores = {}, []
    for name in names:
        label = name if isinstance(name, str) else "given"
        model = models[label] = Joint._unchecked(
            parts=parts, copula=fit_dependence(name, parts, intervals), schema=schema, report=None, score=None
        )
        density = model.copula._density(
            ScoreInterval(*(ends[complete] for ends in intervals)), model._discrete
        )
        scores.append(
            Candidate(
                label,
                int(complete.sum()),
                model.copula.num_params,
                float(np.sum(np.asarray(density), dtype=float)),
            )
        )
    best, *_ = scores = ranked(scores, criterion)
    model, total = models[best.family], best.log_likelihood + float(log_probs[complete].sum(dtype=float))
    relations = exact_relations(
        table.values, schema.names, [column.labels is None for column in schema.columns]
    )
    distances = tuple(_distance(*ends) for ends in zip(intervals.low.T, intervals.high.T, strict=True))
    report = Report(
        len(rows),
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


def read_table(data: Any, types: Mapping[Hashable, str]) -> Table:
    source = Source(data)
    shapes = {np.shape(column) for column in source.columns.values()}
    if not shapes or len(shape := shapes.pop()) != 1:
        raise ValueError(
            "data must be a table of shape (n, d), with some columns. For one column, use fit_margin."
        )
    if shape[0] < FEWEST_ROWS:
        raise ValueError(f"data has too few rows: a fit needs at least {FEWEST_ROWS}, and got {shape[0]}.")
    if not isinstance(types, Mapping):
        raise TypeError(
            f"types must map columns' names to types, as in {{'age': 'continuous'}}, but is {types!r}."
        )
    plain = Schema(tuple(map(Column, source.columns)))
    asked = {
        plain.index(name): as_choice(kind, f"The type of column {name!r}", _TYPES)
        for name, kind in types.items()
    }
    read = [_typed(name, source.read(name), asked.get(j)) for j, name in enumerate(plain.names)]
    columns, values, kinds = map(list, zip(*read, strict=True))
    for j, order in order_categories(
        values, [j for j, kind in enumerate(kinds) if kind == "categorical"]
    ).items():
        labels = columns[j].labels
        columns[j] = columns[j]._replace(labels=(*(labels[place] for place in order), *labels[len(order) :]))
        values[j] = _places(values[j], order)
    return Table(Schema(tuple(columns), source.library), values, kinds)


def _places(values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Each value's place among the `levels`, which may be in any order."""
    order = np.argsort(levels)
    return np.where(
        np.isnan(values), np.nan, order[np.searchsorted(levels[order], np.nan_to_num(values, nan=levels[0]))]
    )


def _typed(name: Hashable, raw: Raw, kind: str | None) -> tuple[Column, np.ndarray, str | None]:
    present, storage = raw.values[~np.isnan(raw.values)], raw.storage
    if not len(present):
        raise ValueError(f"column {name!r} has no values: all are missing. Leave it out.")
    if raw.labels is None and kind != "categorical":
        whole = are_whole(present)
        if kind == "discrete" or (kind is None and "bool" in storage.dtype.lower()):
            kind = "integer" if whole and kind else "ordinal"
        return Column(name, storage=storage, whole=whole and kind != "continuous"), raw.values, kind
    if kind in ("continuous", "integer") or (kind == "ordinal" and not storage.ordered):
        raise ValueError(
            f"column {name!r} holds categories, so its type cannot be {kind!r}. Convert it to numbers, or "
            "to an ordered categorical dtype."
        )
    if storage.ordered and kind != "categorical":
        column = Column(name, labels=storage.categories, storage=storage)
        return column, column.encoded(raw, True), "ordinal"
    if kind is None and storage.categories is None:
        check_text(name, raw)
    codes = by_frequency(raw.values)
    labels = codes.tolist() if raw.labels is None else [raw.labels[int(code)] for code in codes]
    if raw.labels is None and storage.integer:
        labels = [int(label) for label in labels]
    unseen = [label for label in storage.categories or () if label not in set(labels)]
    return Column(name, labels=(*labels, *unseen), storage=storage), _places(raw.values, codes), "categorical"


def _is_family(choice: Any) -> bool:
    return isinstance(choice, str) or (isinstance(choice, type) and issubclass(choice, Margin))


def _choices(table: Table, margins: Any) -> list[Any]:
    """What was asked for each column."""
    dim, listed = len(table.values), isinstance(margins, list | tuple)
    if isinstance(margins, Mapping) or hasattr(margins, "items"):
        asked = {table.schema.index(name): choice for name, choice in margins.items()}
        return [asked.get(j, "auto") for j in range(dim)]
    if listed and not all(map(_is_family, margins)):
        if len(margins) != dim:
            raise ValueError(
                f"margins lists {len(margins)} margins, but data has {dim} columns. Pass a mapping by name."
            )
        return list(margins)
    numeric = (
        kind not in ("categorical", "ordinal") and np.nanmin(x) < np.nanmax(x)
        for kind, x in zip(table.kinds, table.values, strict=True)
    )
    return [margins if each else "auto" for each in numeric]


def fit_margins(table: Table, margins: Any, criterion: str) -> list[Ranking]:
    requests: dict[int, Request] = {}
    rankings: dict[int, Ranking] = {}
    for j, choice in enumerate(_choices(table, margins)):
        label, kind = f"column {table.schema.names[j]!r}", table.kinds[j]
        if _is_family(choice) or isinstance(choice, list | tuple):
            requests[j] = as_request(label, choice)._replace(
                kind="ordinal" if kind == "categorical" else kind
            )
        else:
            x = table.values[j][~np.isnan(table.values[j])]
            margin = _own_margin(choice, x, label)
            likelihood = float(np.sum(np.asarray(margin.log_prob(x)), dtype=float))
            rankings[j] = Ranking((Candidate(margin.family, len(x), margin.num_params, likelihood),), margin)
    fitted = rank_columns([Values(table.values[j]) for j in requests], list(requests.values()), criterion)
    rankings |= dict(zip(requests, fitted, strict=True))
    return [rankings[j] for j in range(len(table.values))]


def _own_margin(choice: Any, x: np.ndarray, label: str) -> Margin:
    """A user's margin: fixed, or fitted by its `fit` method or by calling it."""
    if isinstance(choice, Margin) or is_distribution(choice):
        return as_margin(choice)
    if not (hasattr(choice, "fit") or callable(choice)):
        raise TypeError(
            f"The margin for {label} must be a family's name, a margin or a function, not {choice!r}."
        )
    fitted: Any = getattr(choice, "fit", choice)(x)
    # SciPy's families return their parameters.
    return Custom(choice(*fitted), len(fitted)) if isinstance(fitted, tuple) else as_margin(fitted)


def described(table: Table, margins: Sequence[Margin], intervals: ScoreInterval) -> Schema:
    columns = []
    for j, (column, margin, kind) in enumerate(zip(table.schema.columns, margins, table.kinds, strict=True)):
        found = type_of(margin)
        found = "integer" if found == "continuous" and kind == "integer" else found
        atoms = (
            np.unique(table.values[j][intervals.low[:, j] < intervals.high[:, j]])
            if found != "integer"
            else np.zeros(0)
        )
        exact = atoms if column.labels is None else atoms[:0]
        type_ = kind if kind == "categorical" and found != "constant" else found
        columns.append(column._replace(type=type_, exact=tuple(exact.tolist())))
    return Schema(tuple(columns), table.schema.library)


def _distance(low: np.ndarray, high: np.ndarray) -> float:
    """The greatest gap between a margin's cdf and its column's."""
    before, after = (special.ndtr(np.sort(ends[~np.isnan(ends)]).astype(float)) for ends in (low, high))
    steps = np.arange(len(after) + 1) / len(after)
    return float(max(np.max(steps[1:] - after), np.max(before - steps[:-1]), 0))
