"""Pictures of one column: its margin beside its data, and its quantiles given another column."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from jaxcop.core.inputs import as_numbers
from jaxcop.joint.model import Joint
from jaxcop.margins import Margin
from jaxcop.plot.canvas import label, one, thinned

_MOST_STEMS, _MOST_POINTS = 60, 1000


def _column(model: Joint | Margin, data: Any, column: Hashable | None) -> tuple[Margin, np.ndarray, str, Any]:
    """The margin, the sorted values, a name, and any categories' labels."""
    if isinstance(model, Margin):
        x, found = (
            as_numbers(data, "data").astype(float),
            (model, label(column or getattr(data, "name", None) or "value"), None),
        )
    else:
        j = model._index(column)
        x = model.schema.read(data, [i for i in range(model.dim) if i != j])[j]
        found = model.parts[j], label(column), model.schema.columns[j].labels
    if np.isnan(x).all():
        raise ValueError(f"{found[1]} has no values to draw.")
    return found[0], np.sort(x[~np.isnan(x)]), found[1], found[2]


def margin(model: Joint | Margin, data: Any, column: Hashable | None = None, *, ax: Any = None) -> Any:
    """A margin's density over a histogram of its data. An atom is a bar, with a dot for the model."""
    (fitted, x, name, labels), ax = _column(model, data, column), one(ax)
    values, counts = np.unique(x, return_counts=True)
    mass = np.subtract(fitted.cdf(values), fitted.left_limit(values))
    atoms = (mass > 0) if not fitted._lattice or len(values) <= _MOST_STEMS else np.zeros(len(values), bool)
    if len(rest := x[~np.isin(x, values[atoms])]):
        low, high = np.quantile(rest, [0.002, 0.998])
        bins = np.linspace(low, high if high > low else low + 1, int(np.clip(np.sqrt(len(rest)), 5, 60)) + 1)
        bins = np.unique(np.round(bins)) - 0.5 if fitted._lattice else bins
        ax.stairs(
            np.histogram(rest, bins)[0] / len(x) / np.diff(bins), bins, fill=True, color="0.8", label="data"
        )
        at = np.linspace(bins[0], bins[-1], 500)
        at = np.unique(np.round(at)) if fitted._lattice else at[~np.isin(at, values[atoms])]
        ax.plot(at, fitted.pdf(at), color="C0", label=fitted.family)
        ax.set_ylabel("density")
    if atoms.any():
        own = ax.twinx() if len(rest) else ax
        own.vlines(values[atoms], 0, counts[atoms] / len(x), color="0.6", linewidth=4, label="data")
        own.plot(values[atoms], mass[atoms], "o", color="C3", markersize=4, label=fitted.family)
        own.set(ylabel="probability", ylim=(0, None))
    if labels is not None:
        ax.set_xticks(range(len(labels)), list(map(label, labels)), rotation=90 * (len(labels) > 6))
    ax.set(xlabel=name, ylim=(0, None))
    ax.legend()
    return ax


def _against_diagonal(ax: Any, x: Any, y: Any, what: str, name: str) -> Any:
    ax.axline((float(np.median(y)),) * 2, slope=1, color="0.6", linewidth=1)
    ax.plot(x, y, ".", markersize=3)
    ax.set(xlabel=f"model {what}", ylabel=f"data {what}", title=name)
    return ax


def qq(model: Joint | Margin, data: Any, column: Hashable | None = None, *, ax: Any = None) -> Any:
    """The data's quantiles against the margin's. With many rows only the middle is thinned."""
    fitted, x, name, _ = _column(model, data, column)
    half = np.geomspace(1, len(x) / 2 + 1, _MOST_POINTS // 2).astype(int) - 1
    kept = np.arange(len(x)) if len(x) <= _MOST_POINTS else np.unique(np.r_[half, len(x) - 1 - half])
    return _against_diagonal(one(ax, (4, 4)), fitted.icdf((kept + 0.5) / len(x)), x[kept], "quantile", name)


def pp(model: Joint | Margin, data: Any, column: Hashable | None = None, *, ax: Any = None) -> Any:
    """The data's cdf against the margin's."""
    fitted, x, name, _ = _column(model, data, column)
    values = np.unique(x[:: -(-len(x) // _MOST_POINTS)])
    return _against_diagonal(
        one(ax, (4, 4)), fitted.cdf(values), np.searchsorted(x, values, "right") / len(x), "cdf", name
    )


def quantile_bands(
    model: Joint,
    feature: Hashable,
    target: Hashable,
    data: Any = None,
    *,
    levels: Sequence[float] = (0.5, 0.9),
    ax: Any = None,
) -> Any:
    """The median of `target` and its central intervals given `feature` alone, over the `data`, if any."""
    i, j, ax = model._index(feature), model._index(target), one(ax)
    if model.schema.columns[i].labels is not None or i == j:
        raise ValueError(f"feature must be a numeric column other than the target, which {feature!r} is not.")
    x = np.unique(np.asarray(model.parts[i].icdf(np.linspace(0.01, 0.99, 40)), float))
    rows, levels = np.where(np.arange(model.dim) == i, x[:, None], np.nan), sorted(levels, reverse=True)
    q = [0.5, *((1 + side * level) / 2 for level in levels for side in (-1, 1))]
    median, *ends = np.asarray(model.predict_quantiles(rows, target, q)).T
    if data is not None:
        columns = model.schema.read(data, [k for k in range(model.dim) if k not in (i, j)])
        ax.scatter(*thinned(np.c_[columns[i], columns[j]], 2000).T, s=4, color="0.55", linewidths=0)
    for place, level in enumerate(levels):
        ax.fill_between(
            x,
            *ends[2 * place : 2 * place + 2],
            color="C0",
            alpha=0.2 + 0.15 * place,
            linewidth=0,
            label=f"{level:.0%}",
        )
    ax.plot(x, median, color="C0", label="median")
    ax.set(xlabel=label(feature), ylabel=label(target))
    ax.legend()
    return ax
