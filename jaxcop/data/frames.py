"""Tables in and out: arrays, mappings of columns, and any data frame that narwhals knows."""

import collections
import datetime
import importlib
import numbers
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from jaxcop.core.inputs import aligned, as_numbers

_DATES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)


class Storage(NamedTuple):
    """How a frame held a column, so that samples can be held alike."""

    dtype: str = "float64"
    integer: bool = False
    categories: tuple[Any, ...] | None = None  # As the dtype declares them.
    ordered: bool = False


class Raw(NamedTuple):
    """A column as float64, with NaN where it is missing. With `labels`, the values are places in them."""

    values: np.ndarray
    labels: list[Any] | None = None
    storage: Storage = Storage()

    def observed(self) -> np.ndarray:
        """The values, or the labels themselves with None in the gaps."""
        if self.labels is None:
            return self.values
        return np.fromiter([*self.labels, None], object)[np.nan_to_num(self.values, nan=-1).astype(int)]


class Source:
    """A table whose columns are read when they are asked for, since the others may hold anything."""

    def __init__(self, data: Any) -> None:
        self.data, self.library = data, None
        self.columns: dict[Any, Any]
        self.named = (
            isinstance(data, Mapping)
            or hasattr(type(data), "columns")
            or nw.dependencies.is_into_dataframe(data)
        )
        if isinstance(data, Mapping):
            self.columns = {name: _as_column(values) for name, values in aligned(data).items()}
            if len({column.shape for column in self.columns.values()}) > 1:
                shapes = {name: column.shape for name, column in self.columns.items()}
                raise ValueError(f"The columns must have one length, but their shapes are {shapes}.")
        elif self.named:
            self.columns = self._from_frame(data)
        else:
            array = _as_array(data)
            if not array.ndim:
                raise TypeError(
                    f"data must be an array or a data frame, but is {data!r}. jaxcop reads no files: load "
                    "the table first, for example with pandas.read_csv."
                )
            self.columns = dict(enumerate(np.moveaxis(array, -1, 0)))

    def _from_frame(self, data: Any) -> dict[Any, Any]:
        if nw.dependencies.is_pandas_like_dataframe(data):
            for name, count in collections.Counter(data.columns).items():
                if count > 1:
                    raise ValueError(f"{count} columns are named {name!r}. Give each a name of its own.")
        frame = nw.from_native(data)
        if not isinstance(frame, nw.DataFrame):
            raise TypeError("data is a lazy frame. Pass data.collect().")
        self.library = frame.implementation.to_native_namespace().__name__
        return {name: frame.get_column(name) for name in frame.columns}

    def read(self, name: Hashable) -> Raw:
        column, label = self.columns[name], f"column {name!r}"
        raw = _read_series(column, label) if isinstance(column, nw.Series) else _read_array(column, label)
        if np.isinf(raw.values).any():
            raise ValueError(
                f"{label} holds an infinity in row {np.isinf(raw.values).argmax()}. Replace it by a finite "
                "value, or by NaN if it stands for a missing one."
            )
        return raw

    def filled(self, columns: Mapping[Hashable, tuple[np.ndarray, Storage]]) -> Any:
        """A copy whose gaps in these columns take the given values. Every other value stays as it is.

        The storage that comes with a column serves where it has no values, and so no dtype of its own.
        """
        new = {name: self._filled_column(name, *given) for name, given in columns.items()}
        if self.library is None:
            return {**aligned(self.data), **new}
        frame = nw.from_native(self.data, eager_only=True).clone()
        if not frame.implementation.is_pandas_like():
            return frame.with_columns(
                nw.from_native(each, series_only=True) for each in new.values()
            ).to_native()
        result = frame.to_native()
        for name, column in new.items():
            result[name] = column
        return result

    def _filled_column(self, name: Hashable, values: np.ndarray, fitted: Storage) -> Any:
        column = self.columns[name]
        raw = self.read(name)
        gaps = np.isnan(raw.values)
        merged = np.where(gaps, values, raw.observed())
        if not isinstance(column, nw.Series):
            return with_observed(self.data[name], gaps, merged)

        storage = fitted if gaps.all() else raw.storage
        if storage.categories is not None:
            storage = storage._replace(categories=tuple(dict.fromkeys([*storage.categories, *values[gaps]])))
        # Numbers have passed through float64, which cannot hold every integer or decimal.
        restores = raw.labels is None and not gaps.all()
        library = column.implementation.to_native_namespace()
        if column.implementation.is_pandas_like():
            old = column.to_native()
            new = _pandas_series(library, merged, storage).set_axis(old.index).rename(old.name)
            return old.mask(gaps, new) if restores else new
        new = _series(library, column.name, merged, storage)
        if restores:
            new = new.cast(column.dtype).zip_with(nw.new_series("", gaps, backend=library), column)
        return new.to_native()


def with_observed(given: Any, gaps: np.ndarray, merged: np.ndarray) -> np.ndarray:
    """`merged` or, if float64 has changed a value that was `given`, an array that holds them as they were."""
    if getattr(given, "dtype", None) in (np.float16, np.float32, np.float64):
        return merged
    exact = np.array(given, object).reshape(merged.shape)
    if np.all(exact[~gaps] == merged[~gaps].astype(object)):
        return merged
    exact[gaps] = merged[gaps]
    return exact


def _as_column(values: Any) -> Any:
    """A series keeps its dtype."""
    series = nw.from_native(values, series_only=True, pass_through=True)
    return series if isinstance(series, nw.Series) else np.atleast_1d(_as_array(values))


def _as_array(data: Any) -> np.ndarray:
    if isinstance(data, np.ma.MaskedArray):
        return as_numbers(data, "data")
    try:
        array = np.asarray(data)
    except ValueError:
        raise ValueError("data has rows of different lengths. Fill the gaps with NaN.") from None
    # NumPy turns the numbers in a list into text if anything else in it is text.
    return np.array(data, object) if array.dtype.kind in "US" else array


def _refuse_dates(label: str) -> None:
    raise TypeError(
        f"{label} holds dates or times. Convert them to numbers, such as days since the first, or leave it "
        "out."
    )


def _read_array(column: np.ndarray, label: str) -> Raw:
    if column.dtype.kind in "mM":
        _refuse_dates(label)
    if column.dtype == object:
        raw = _read_objects(column.ravel().tolist(), label)
        return raw._replace(values=raw.values.reshape(column.shape))
    values = as_numbers(column, label).astype(float)
    large = column.dtype.kind in "iu" and np.abs(values).max(initial=0) > 2**53
    if (
        large
        and len(np.unique(values)) < len(np.unique(column))
        and np.ptp(values) < 1e-9 * np.abs(values).max()
    ):
        raise ValueError(
            f"{label} holds integers that even float64 cannot tell apart. Subtract the least of them."
        )
    return Raw(values, None, Storage(str(column.dtype), column.dtype.kind in "iub"))


def _is_missing(item: Any) -> bool:
    return item is None or (item != item) is not False


def _read_objects(items: list[Any], label: str, as_labels: bool = False) -> Raw:
    places: dict[Any, int] = {}
    try:
        codes = np.array([places.setdefault(item, len(places)) for item in items], int)
    except TypeError:
        raise TypeError(
            f"{label} holds lists or other nested values. Give each a column, or leave it out."
        ) from None
    labels = [item.item() if isinstance(item, np.number | np.bool_ | np.str_) else item for item in places]
    present = np.array([not _is_missing(item) for item in labels], bool)
    labels = [item for item, kept in zip(labels, present, strict=True) if kept]
    if not as_labels and any(isinstance(item, _DATES) for item in labels):
        _refuse_dates(label)
    numeric = not as_labels and all(
        isinstance(x, numbers.Number) and not isinstance(x, complex) for x in labels
    )
    table = np.full(len(present), np.nan)
    table[present] = labels if numeric else np.arange(len(labels))
    if not numeric:
        return Raw(table[codes], labels, Storage("object"))
    boolean = bool(labels) and all(isinstance(item, bool) for item in labels)
    return Raw(
        table[codes],
        None,
        Storage("object of bool" if boolean else "object", all(isinstance(x, int) for x in labels)),
    )


def _read_series(series: nw.Series[Any], label: str) -> Raw:
    dtype, native, pandas = series.dtype, series.to_native(), series.implementation.is_pandas_like()
    name = str(native.dtype) if pandas else type(dtype).__name__
    if dtype.is_temporal() or name.startswith("period"):
        _refuse_dates(label)
    if dtype.is_numeric() or dtype == nw.Boolean:
        exact = dtype.is_integer() and not series.null_count()
        values = _read_array((series if exact else series.cast(nw.Float64)).to_numpy(), label).values
        return Raw(values, None, Storage(name, dtype.is_integer() or dtype == nw.Boolean))
    declared = isinstance(dtype, nw.Categorical | nw.Enum)
    raw = _read_objects(series.to_list(), label, as_labels=declared)
    if not declared:
        return raw._replace(storage=raw.storage if name == "object" else raw.storage._replace(dtype=name))
    categories = native.cat.categories.tolist() if pandas else getattr(dtype, "categories", raw.labels)
    return raw._replace(storage=Storage(name, False, tuple(categories or ()), isinstance(dtype, nw.Enum)))


def write_frame(
    library: str, names: Sequence[Any], columns: Sequence[np.ndarray], storages: Sequence[Storage]
) -> Any:
    module, parts = importlib.import_module(library), list(zip(names, columns, storages, strict=True))
    if nw.Implementation.from_native_namespace(module).is_pandas_like():
        return module.DataFrame(
            {name: _pandas_series(module, values, storage) for name, values, storage in parts}
        )
    first, *others = (_series(module, *part) for part in parts)
    return first.to_frame().with_columns(others).to_native()


def _whole(values: np.ndarray, dtype: str) -> np.ndarray:
    """Rounded, and kept inside the dtype, where a cast would wrap around."""
    name = dtype.lower().split("[")[0]
    if "bool" in name:
        return values > 0.5
    info = np.iinfo(name if "int" in name and "128" not in name else "int64")
    return np.clip(np.round(values), info.min, np.nextafter(float(info.max + 1), 0)).astype(info.dtype)


def _pandas_series(pandas: Any, values: np.ndarray, storage: Storage) -> Any:
    if storage.categories is not None:
        return pandas.Series(values, dtype=object).astype(
            pandas.CategoricalDtype(storage.categories, storage.ordered)
        )
    values = _whole(values.astype(float), storage.dtype) if storage.integer else values
    return pandas.Series(values).astype(storage.dtype.removesuffix(" of bool"))


def _series(module: Any, name: str, values: np.ndarray, storage: Storage) -> nw.Series[Any]:
    if storage.dtype in ("String", "Categorical", "Enum"):
        series = nw.new_series(name, values.tolist(), nw.String, backend=module)
        return series.cast(
            nw.Enum(storage.categories or ()) if storage.ordered else getattr(nw, storage.dtype)
        )
    values = _whole(values.astype(float), storage.dtype) if storage.integer else values.astype(float)
    series = nw.new_series(name, values, backend=module)
    return series.cast(nw.Float32) if storage.dtype == "Float32" else series
