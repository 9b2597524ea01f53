"""A model's columns: their names and types, and how users' values map to the margins' numbers."""

import dataclasses
import difflib
import functools
import re
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxcop.core import xp
from jaxcop.core.precision import to_working_dtype
from jaxcop.core.primitives import read
from jaxcop.data.frames import Raw, Source, Storage, write_frame
from jaxcop.margins.wrappers import Placement

_NUMBER = re.compile(r"\s*[-+(]?[$€£]?\s*(\d[\d.,' ]*|[.,]\d+)([eE][-+]?\d+)?\s*[%$€£)]?\s*")
_DATE = re.compile(r"\s*(\d{4}[-/]\d\d?([-/]\d\d?)?|\d\d?[-/.]\d\d?[-/.]\d{2,4}|\d\d?:\d\d)([ T:].*)?")


class Column(NamedTuple):
    """`type` is "continuous", "mixed" (with atoms), "integer", "ordinal", "categorical" or "constant".

    A column with `labels` has a margin on their places 0, 1, ... Arrays hold those places too, unless the
    labels are numbers.
    """

    name: Hashable
    type: str = "continuous"
    labels: tuple[Any, ...] | None = None
    storage: Storage = Storage()
    exact: tuple[float, ...] = ()  # Values with a probability of their own, which samples must hit exactly.
    whole: bool = False

    @property
    def numbers(self) -> np.ndarray | None:
        """The labels, if they are numbers."""
        numeric = self.labels is not None and all(isinstance(label, int | float) for label in self.labels)
        return np.array(self.labels, float) if numeric else None

    def place(self, label: Any) -> int:
        """Of a label. One that was saved as text is found by its text."""
        labels = self.labels or ()
        for form in (label, str(label)):
            if form in labels:
                return labels.index(form)
        raise ValueError(
            f"column {self.name!r} holds {label!r}, a category that the fit did not see. It knows "
            f"{_listed(labels)}. Map it to one of those, mark it as missing, or refit with a categorical "
            "dtype that declares it."
        )

    def encoded(self, raw: Raw, named: bool) -> np.ndarray:
        """float64 values on the margin's scale. `named` says that they come from a frame and not an array."""
        present = ~np.isnan(raw.values)
        if self.labels is None and raw.labels is None:
            return raw.values
        if raw.labels is None and self.numbers is None and not named:
            if not (known := np.isin(raw.values, np.arange(len(self.labels or ()))) | ~present).all():
                raise ValueError(
                    f"In an array, column {self.name!r} must hold places in {_listed(self.labels or ())}, "
                    f"counted from 0, but holds {raw.values[~known][0]:g}."
                )
            return raw.values
        seen, index = np.unique(raw.values[present], return_inverse=True)
        labels = seen.tolist() if raw.labels is None else [raw.labels[int(code)] for code in seen]
        if self.labels is None and (text := [x for x in labels if not isinstance(x, int | float)]):
            raise TypeError(
                f"column {self.name!r} holds {text[0]!r}, but held numbers in the fit. Convert it."
            )
        values = np.full(raw.values.shape, np.nan)
        values[present] = np.array(labels if self.labels is None else list(map(self.place, labels)), float)[
            index
        ]
        return values

    def from_traced(self, values: Any) -> Any:
        if self.labels is None:
            return values
        known = np.arange(len(self.labels)) if self.numbers is None else self.numbers
        matches = values[..., None] == to_working_dtype(known)
        return xp.where(matches.any(axis=-1), matches.argmax(axis=-1), np.nan)

    def as_numbers(self, values: Any) -> Any:
        """The margin's values as an array holds them."""
        if (numbers := self.numbers) is None:
            return values
        return read(numbers, xp.nan_to_num(values).astype(np.int32)) + 0 * values

    def decoded(self, values: np.ndarray, placement: Placement) -> np.ndarray:
        """The margin's values as a frame holds them."""
        if self.labels is not None:
            return np.fromiter(self.labels, object)[np.nan_to_num(values).astype(int)]
        result = placement.to_users(values.astype(float))
        if self.exact:
            exact = np.array(self.exact)
            place = np.minimum(
                np.searchsorted(rounded := to_working_dtype(placement.to_own(exact)), values), len(exact) - 1
            )
            result = np.where(rounded[place] == values, exact[place], result)
        return np.round(result) if self.whole else result


@dataclasses.dataclass(frozen=True)
class Schema:
    columns: tuple[Column, ...]
    library: str | None = None  # The module whose frames samples are; None for arrays.

    @functools.cached_property
    def names(self) -> tuple[Hashable, ...]:
        return tuple(column.name for column in self.columns)

    @functools.cached_property
    def _places(self) -> dict[Hashable, int]:
        return {name: j for j, name in enumerate(self.names)}

    def index(self, name: Any) -> int:
        if isinstance(name, Hashable) and name in self._places:
            return self._places[name]
        close = difflib.get_close_matches(str(name), [n for n in self.names if isinstance(n, str)], 1)
        hint = f"Did you mean {close[0]!r}?" if close else f"The columns are {_listed(self.names)}."
        raise ValueError(f"There is no column {name!r}. {hint}")

    def keys(self, source: Source, optional: Sequence[int] = ()) -> dict[int, Any]:
        """Where the source has each column, but for the `optional` ones, which it need not have."""
        dim = len(self.columns)
        wanted = [j for j in range(dim) if j not in optional]
        keys = {j: self.names[j] for j in wanted}
        absent = [name for name in keys.values() if name not in source.columns]
        if not source.named or (absent and self.names == tuple(range(dim))):
            if len(source.columns) not in (dim, len(wanted)):
                raise ValueError(f"data must have the model's {dim} columns, but has {len(source.columns)}.")
            found = list(source.columns)
            keys = {j: found[j if len(found) == dim else place] for place, j in enumerate(wanted)}
        elif absent:
            raise ValueError(
                f"data lacks the columns {_listed(absent)}. It has {_listed(list(source.columns))}."
            )
        return keys

    def read(self, data: Any, optional: Sequence[int] = ()) -> list[np.ndarray]:
        """Each column's values; NaN for the `optional` ones."""
        source, dim = Source(data), len(self.columns)
        keys = self.keys(source, optional)
        values = {j: self.columns[j].encoded(source.read(key), source.named) for j, key in keys.items()}
        shape = next((np.shape(column) for column in source.columns.values()), (1,))
        return [values.get(j, np.full(shape, np.nan)) for j in range(dim)]

    def frame(self, columns: Sequence[np.ndarray]) -> Any:
        return write_frame(
            self.library or "", self.names, columns, [column.storage for column in self.columns]
        )


def _listed(items: Sequence[Any]) -> str:
    return ", ".join(map(repr, items[:12])) + f" and {len(items) - 12} more" * (len(items) > 12)


def check_text(name: Hashable, raw: Raw) -> None:
    """Text that nobody declared to be categories must look like some."""
    labels, present = raw.labels or [], raw.values[~np.isnan(raw.values)]
    counts = np.bincount(present.astype(int), minlength=len(labels))
    remedy = (
        f"If these are categories, give it a categorical dtype or pass types={{{name!r}: 'categorical'}}."
    )
    for pattern, advice in (
        (_DATE, "Convert the dates to numbers, such as days since the first, or leave it out."),
        (
            _NUMBER,
            "Convert it to numbers (pandas: to_numeric, or read_csv with decimal=, thousands=, na_values=).",
        ),
    ):
        matches = np.array([bool(pattern.fullmatch(str(label))) for label in labels])
        if counts @ matches > len(present) / 2:
            odd = [label for label, match in zip(labels, matches, strict=True) if not match]
            beside = f", beside {odd[0]!r}" if odd else ""
            raise ValueError(
                f"column {name!r} holds text such as {labels[matches.argmax()]!r}{beside}. {advice} {remedy}"
            )
    if len(labels) > max(len(present) / 2, 5):
        raise ValueError(
            f"column {name!r} looks like an identifier: its {len(present)} values have {len(labels)} "
            f"different texts, such as {labels[0]!r}. Leave it out. {remedy}"
        )


class ByName(Sequence[Any]):
    """One item for each column. Index it by name or, failing that, by position."""

    def __init__(self, schema: Schema, items: Sequence[Any]) -> None:
        self._schema, self._items = schema, tuple(items)

    def __getitem__(self, key: Any) -> Any:
        by_position = isinstance(key, slice) or (
            isinstance(key, int | np.integer) and key not in self._schema.names
        )
        return self._items[key if by_position else self._schema.index(key)]

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def items(self) -> Iterator[tuple[Hashable, Any]]:
        return zip(self._schema.names, self._items, strict=True)

    def __repr__(self) -> str:
        return repr(dict(self.items()))
