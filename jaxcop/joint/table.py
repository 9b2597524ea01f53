"""A user's table as numbers and types, ready for a fit."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax.typing import ArrayLike

from jaxcop.core.inputs import FEWEST_ROWS, as_choice
from jaxcop.data.columns import Column, Schema, check_text
from jaxcop.data.frames import Raw, Source
from jaxcop.fitting.arguments import as_weights
from jaxcop.fitting.margins.profiles import are_whole
from jaxcop.joint.model import type_of
from jaxcop.joint.relations import by_frequency, order_categories
from jaxcop.margins import Margin
from jaxcop.numerics.normal import ScoreInterval

_TYPES = ("continuous", "integer", "ordinal", "categorical", "discrete")


class Table(NamedTuple):
    """Columns as float64 numbers, and the types that are settled before any margin is fitted."""

    schema: Schema
    values: list[np.ndarray]
    kinds: list[str | None]
    weights: np.ndarray | None = None  # All positive, and effective.

    @property
    def mass(self) -> np.ndarray:
        return np.ones(len(self.values[0])) if self.weights is None else self.weights


def read_table(data: Any, types: Mapping[Hashable, str], weights: ArrayLike | None = None) -> Table:
    """Rows with no weight are left out, as if they were not there."""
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
    mass = None if weights is None else as_weights(weights, shape[0])
    kept = slice(None) if mass is None else mass > 0
    raws = map(source.read, plain.names)
    read = [
        _typed(name, raw._replace(values=raw.values[kept]), asked.get(j))
        for j, (name, raw) in enumerate(zip(plain.names, raws, strict=True))
    ]
    columns, values, kinds = map(list, zip(*read, strict=True))
    for j, order in order_categories(
        values, [j for j, kind in enumerate(kinds) if kind == "categorical"]
    ).items():
        labels = columns[j].labels
        columns[j] = columns[j]._replace(labels=(*(labels[place] for place in order), *labels[len(order) :]))
        values[j] = _places(values[j], order)
    return Table(Schema(tuple(columns), source.library), values, kinds, None if mass is None else mass[kept])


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
