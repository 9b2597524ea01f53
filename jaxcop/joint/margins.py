"""The margins of a table's columns, as users ask for them."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from jaxcop.fitting.arguments import effective
from jaxcop.fitting.gaps.selection import Selective
from jaxcop.fitting.margins.profiles import Request
from jaxcop.fitting.margins.select import Values, as_request, rank_columns
from jaxcop.fitting.ranking import Candidate, Ranking
from jaxcop.joint.model import as_margin
from jaxcop.joint.table import Table
from jaxcop.margins import Custom, Margin
from jaxcop.margins.custom import is_distribution


def _is_family(choice: Any) -> bool:
    return isinstance(choice, str) or (isinstance(choice, type) and issubclass(choice, Margin))


def choices(table: Table, margins: Any) -> list[Any]:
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


def fit_margins(
    table: Table,
    margins: Any,
    criterion: str,
    bounds: Mapping[Hashable, Any] | None = None,
    selective: Mapping[int, Selective] | None = None,
) -> list[Ranking]:
    """A `selective` column is fitted again, with its gaps filled from the fit to the values that are seen."""
    if not isinstance(bounds, Mapping | None):
        raise TypeError(f"bounds must map columns' names to (low, high), but is {bounds!r}.")
    limits = {table.schema.index(name): ends for name, ends in (bounds or {}).items()}
    asked = choices(table, margins)
    columns = {j: Values(x, table.weights) for j, x in enumerate(table.values)}
    rankings = _ranked(table, columns, asked, limits, criterion)
    filled = {}
    for j, column in (selective or {}).items():
        x, gaps = table.values[j].copy(), np.isnan(table.values[j])
        x[gaps] = _as_observed(rankings[j].best, column.scores[gaps], x[~gaps])
        filled[j] = Values(x, table.weights, np.average(~gaps, weights=table.weights))
    fixed = {j for j in filled if _is_fixed(asked[j])}
    rankings |= _ranked(table, {j: filled[j] for j in filled.keys() - fixed}, asked, limits, criterion)
    return [rankings[j] for j in range(len(table.values))]


def _as_observed(margin: Margin, scores: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """The margin's quantiles in float64. One that the working precision rounded off an atom is that atom."""
    values = np.asarray(margin.icdf(scores, scale="normal"), float)
    levels = np.unique(seen)
    rounded = margin._to_working(levels)
    place = np.minimum(np.searchsorted(rounded, margin._to_working(values)), len(levels) - 1)
    return np.where(rounded[place] == margin._to_working(values), levels[place], values)


def _ranked(
    table: Table, columns: dict[int, Values], asked: list[Any], limits: dict[int, Any], criterion: str
) -> dict[int, Ranking]:
    requests: dict[int, Request] = {}
    rankings: dict[int, Ranking] = {}
    for j, column in columns.items():
        label, kind, choice = f"column {table.schema.names[j]!r}", table.kinds[j], asked[j]
        is_ours = _is_family(choice) or isinstance(choice, list | tuple)
        if j in limits and (not is_ours or table.schema.columns[j].labels is not None):
            raise ValueError(
                f"bounds names {label}, which holds categories or has a margin of your own. Leave it out."
            )
        if is_ours:
            request = as_request(label, choice, bounds=limits.get(j))
            requests[j] = request._replace(kind="ordinal" if kind == "categorical" else kind)
        else:
            rankings[j] = _own_ranking(choice, column, label)
    fitted = rank_columns([columns[j] for j in requests], list(requests.values()), criterion)
    return rankings | dict(zip(requests, fitted, strict=True))


def _is_fixed(choice: Any) -> bool:
    return isinstance(choice, Margin) or is_distribution(choice)


def _own_ranking(choice: Any, column: Values, label: str) -> Ranking:
    seen = ~np.isnan(column.x)
    mass = np.ones(seen.sum()) if column.weights is None else effective(column.weights[seen])
    if np.ptp(mass) and not _is_fixed(choice):
        raise ValueError(
            f"The function that fits {label} takes no weights. Name a family, or pass a fitted margin."
        )
    margin, mass = _own_margin(choice, column.x[seen], label), mass * column.share
    likelihood = float(mass @ np.asarray(margin.log_prob(column.x[seen]), float))
    return Ranking((Candidate(margin.family, round(mass.sum()), margin.num_params, likelihood),), margin)


def _own_margin(choice: Any, x: np.ndarray, label: str) -> Margin:
    """A user's margin: fixed, or fitted by its `fit` method or by calling it."""
    if _is_fixed(choice):
        return as_margin(choice)
    if not (hasattr(choice, "fit") or callable(choice)):
        raise TypeError(
            f"The margin for {label} must be a family's name, a margin or a function, not {choice!r}."
        )
    fitted: Any = getattr(choice, "fit", choice)(x)
    # SciPy's families return their parameters.
    return Custom(choice(*fitted), len(fitted)) if isinstance(fitted, tuple) else as_margin(fitted)
