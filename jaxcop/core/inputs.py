"""Checks of what users pass in. Concrete bad values raise; traced ones become NaN further on."""

import contextlib
import operator
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from jaxcop.core.arrays import is_sharded, is_traced, to_host, untraced

# Copula-scale values are u in [0, 1], or its normal scores, which hold tails that u cannot.
type Scale = Literal["uniform", "normal"]
# The columns of the frame that a copula was fitted to; and those, or else how many columns it takes.
type Names = tuple[Hashable, ...]
type Width = Names | int | None
# Two points are always perfectly dependent.
FEWEST_ROWS = 3


def as_numbers(data: Any, name: str) -> Any:
    """A real NumPy array in the input's own precision, or a tracer. Missing entries become NaN."""
    if is_traced(data):
        return jnp.asarray(data)
    if is_sharded(data):
        data = to_host(data)
    if isinstance(data, np.ma.MaskedArray):
        data = np.ma.filled(data.astype(float), np.nan)
    try:
        array = np.asarray(data)
    except ValueError:
        raise ValueError(f"{name} has rows of different lengths. Fill the gaps with NaN.") from None
    if array.dtype.kind in "fiub":
        return array
    if jnp.issubdtype(array.dtype, jnp.floating):  # bfloat16 and its kin
        return array.astype(np.float32)
    if array.dtype.kind in "cmM":
        raise TypeError(f"{name} has dtype {array.dtype}. Convert it to real numbers.")
    return _from_objects(data, array.astype(object), name)


def _from_objects(data: Any, array: np.ndarray, name: str) -> np.ndarray:
    """Frames of mixed or nullable dtypes reach NumPy as objects."""
    missing = np.asarray(data.isna()) if hasattr(data, "isna") else np.equal(array, np.array(None))
    array = np.where(missing, np.nan, array)
    for index, value in np.ndenumerate(array):
        if isinstance(value, str | bytes) or not hasattr(value, "__float__"):
            place = f"{_column(data, index[-1])} of {name}" if array.ndim > 1 else name
            raise TypeError(f"{place} holds {value!r}, which is not a number. Convert it, or leave it out.")
    return array.astype(float)


def _column(data: Any, index: int) -> str:
    return f"column {data.columns[index]!r}" if hasattr(data, "columns") else f"column {index}"


def _first(data: Any, array: np.ndarray, bad: np.ndarray, name: str) -> str:
    """Words for the first bad entry."""
    *row, column = np.argwhere(bad)[0].tolist()
    place = f" in row {', '.join(map(str, row))}" if row else ""
    return f"{_column(data, column)} of {name} holds {array[bad][0].item()!r}{place}"


def refuse_infinities(data: Any, array: np.ndarray, name: str) -> None:
    if (infinite := np.isinf(array)).any():
        raise ValueError(
            f"{_first(data, array, infinite, name)}. Replace infinities by finite values, or by NaN if "
            "they stand for missing ones."
        )


def as_columns(data: Any, name: str) -> tuple[Any, tuple[int, ...]]:
    """The columns of a table or a vector, each in its own dtype, and the table's shape."""
    array = as_numbers(data, name)
    if array.ndim not in (1, 2):
        raise ValueError(f"{name} must have shape (n, d) or (n,), but has shape {array.shape}.")
    table = array[:, None] if array.ndim == 1 else array
    if is_traced(table):
        return table.T, array.shape
    refuse_infinities(data, table, name)
    # One float column makes a frame's array float, in which large integers such as timestamps would tie.
    if hasattr(data, "columns") and len(set(data.columns)) == table.shape[1]:
        return [as_numbers(data[column], name) for column in data.columns], array.shape
    return table.T, array.shape


def aligned(columns: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """The columns with any pandas series on one index, as `pandas.DataFrame` would join them."""
    pandas = sys.modules.get("pandas")
    series = {
        name: column for name, column in columns.items() if pandas and isinstance(column, pandas.Series)
    }
    indexes = [column.index for column in series.values()]
    if pandas is None or all(index.equals(indexes[0]) for index in indexes):
        return columns
    for name, column in series.items():
        if not column.index.is_unique:
            raise ValueError(
                f"column {name!r} repeats a label in its index, and the columns' indexes differ, so their "
                "rows cannot be matched. To join them by position, pass each as series.to_numpy()."
            )
    index = pandas.DataFrame(series).index

    def on_index(column: Any) -> Any:
        # A gap would turn plain integers into floats, which hold only 53 bits of them.
        gains_gaps = len(column) < len(index) and column.dtype.kind in "iub"
        return (column.convert_dtypes() if gains_gaps else column).reindex(index)

    return {**columns, **{name: on_index(column) for name, column in series.items()}}


def names_of(data: Any) -> Names | None:
    """A frame's names, if they tell its columns apart."""
    names: tuple[Any, ...] = tuple(getattr(data, "columns", []))
    are_names = names and all(isinstance(name, Hashable) for name in names)
    return names if are_names and len(set(names)) == len(names) else None


def matched(data: Any, width: Width) -> tuple[Any, int | None]:
    """A frame with the named columns in their order, or other data as they are; and the number of columns."""
    if not isinstance(width, tuple):
        return data, width
    found = names_of(data)
    if found is not None and set(width) <= set(found):
        return data[list(width)], len(width)
    if found in (None, tuple(range(len(width)))) or width == tuple(range(len(width))):
        return data, len(width)
    absent = [name for name in width if name not in data.columns]
    raise ValueError(
        f"The frame lacks the columns {absent[:12]} of the fit. To match by position, pass frame.to_numpy()."
    )


def as_rows(data: Any, width: int | None, name: str) -> Any:
    """Numbers of shape (..., width)."""
    array = as_numbers(data, name)
    if array.ndim == 0 or width not in (None, array.shape[-1]):
        hint = " Transpose it." if array.ndim == 2 and array.shape[0] == width else ""
        raise ValueError(
            f"{name} must have shape (..., {width or 'd'}), with a column for each variable, but has shape "
            f"{array.shape}.{hint}"
        )
    return array


def as_unit_rows(data: Any, width: int | None, name: str = "u") -> Any:
    """Rows on the copula scale: numbers in [0, 1], or NaN."""
    array = as_rows(data, width, name)
    if is_traced(array) or array.size == 0:
        return array
    if np.fmin.reduce(array, axis=None) < 0 or np.fmax.reduce(array, axis=None) > 1:
        refuse_infinities(data, array, name)
        raise ValueError(
            f"{_first(data, array, (array < 0) | (array > 1), name)}, outside [0, 1]. A copula takes data "
            "with uniform margins: you probably want jaxcop.pseudo_obs(x), or to fit margins first."
        )
    return array


def check_table(rows: Any) -> None:
    """Data to fit to."""
    if rows.ndim != 2 or not rows.shape[1]:
        raise ValueError(f"u must have shape (n, d), with a row for each observation, not {rows.shape}.")
    if len(rows) < FEWEST_ROWS:
        raise ValueError(f"u has too few rows: a fit needs at least {FEWEST_ROWS}, and got {len(rows)}.")


def violated(condition: Callable[..., Any], *arrays: Any) -> bool:
    """Whether `condition(*arrays)` holds anywhere, on the host. Traced arrays cannot be checked."""
    return not is_traced(arrays) and bool(np.any(condition(*to_host(arrays))))


def is_normal(scale: Scale) -> bool:
    return as_choice(scale, "scale", ("uniform", "normal")) == "normal"


def as_choice(value: Any, name: str, choices: Any) -> Any:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, but is {value!r}.")
    return value


def as_count(value: Any, name: str, smallest: int = 0) -> int:
    if is_traced(value):
        raise TypeError(f"{name} sets a shape, so under jit it must be static (static_argnames).")
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, but is {value!r}.")
    if (count := operator.index(value)) < smallest:
        raise ValueError(f"{name} must be at least {smallest}, but is {count}.")
    return count


def as_key(key: Any) -> jax.Array:
    """One typed PRNG key, from a typed or a raw one."""
    dtype = getattr(key, "dtype", None)
    if dtype is not None and jnp.issubdtype(dtype, jax.dtypes.prng_key) and key.ndim == 0:
        return key
    if dtype is not None and dtype == np.uint32 and key.ndim == 1:
        with contextlib.nullcontext() if is_traced(key) else untraced():
            return jax.random.wrap_key_data(key)
    raise TypeError(f"key must be one JAX PRNG key, such as jax.random.key(0), but is {key!r}.")


@contextlib.contextmanager
def parsing(problem: str) -> Iterator[None]:
    """Turn whatever a malformed document trips over into one ValueError that starts with `problem`."""
    try:
        yield
    except KeyError as error:
        raise ValueError(f"{problem}: it has no entry {error}.") from None
    except (ValueError, TypeError, IndexError, AttributeError, OverflowError, RecursionError) as error:
        raise ValueError(f"{problem}: {str(error)[:400].rstrip('.')}.") from None
