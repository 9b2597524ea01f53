"""What all pictures share: axes, labels, and tables as numbers."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from matplotlib import pyplot as plt

from jaxcop.data.columns import Schema
from jaxcop.joint.table import read_table
from jaxcop.scenarios import Scenarios

_LONGEST_LABEL = 28


def label(name: Any) -> str:
    """Short, on one line, and never read as TeX."""
    text = "".join(c if c.isprintable() else " " for c in str(name))
    return (text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…").replace("$", r"\$")


def one(ax: Any, size: tuple[float, float] = (5, 4)) -> Any:
    return plt.subplots(figsize=size, layout="constrained")[1] if ax is None else ax


def grid(axes: Any, rows: int, columns: int, size: tuple[float, float], **options: Any) -> np.ndarray:
    """`size` is that of each panel."""
    if axes is None:
        whole = max(columns * size[0], 3), max(rows * size[1], 2.5)
        return plt.subplots(rows, columns, figsize=whole, layout="constrained", squeeze=False, **options)[1]
    if np.size(axes) != rows * columns:
        raise ValueError(f"This picture needs {rows} x {columns} axes, and got {np.size(axes)}.")
    return np.reshape(np.array(axes, object), (rows, columns))


def read(data: Any) -> tuple[Schema, np.ndarray]:
    """Categories become their places."""
    if isinstance(data, Scenarios):
        return data._schema, data._rows
    table = read_table(data, {})
    return table.schema, np.column_stack(table.values)


def chosen(schema: Schema, columns: Sequence[Hashable] | None, most: int | None = None) -> list[int]:
    return (
        list(range(len(schema.names)))[:most] if columns is None else [schema.index(name) for name in columns]
    )


def thinned(rows: np.ndarray, most: int) -> np.ndarray:
    """The same subset every time. More would only hide each other."""
    return (
        rows if len(rows) <= most else rows[np.random.default_rng(0).choice(len(rows), most, replace=False)]
    )


def name_ticks(axis: Any, names: Sequence[Any], turned: bool) -> None:
    """As many as can be read."""
    step = -(-len(names) // 100)
    options = {"rotation": 90} if turned else {}
    axis.set_ticks(
        range(0, len(names), step),
        [label(name) for name in names[::step]],
        fontsize=10 if len(names) <= 30 else 6,
        **options,
    )
