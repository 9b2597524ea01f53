"""Pictures of tables: data, samples and scenarios."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection

from jaxcop.core.inputs import as_choice
from jaxcop.data.ranks import pseudo_obs
from jaxcop.diagnostics.matrices import kendall
from jaxcop.plot.canvas import chosen, grid, label, name_ticks, one, read, thinned
from jaxcop.scenarios import Scenarios

_MOST_SEGMENTS, _MOST_LINES, _MOST_POINTS, _MOST_PANELS, _ROWS_FOR_TAU = 20_000, 1000, 1500, 5, 2000
# Across more axes than this, no single line can be followed.
_MOST_TO_FOLLOW = 30


def cobweb(
    data: Any,
    where: Mapping[Hashable, tuple[float | None, float | None]] | None = None,
    *,
    scale: str = "percentile",
    columns: Sequence[Hashable] | None = None,
    ax: Any = None,
) -> Any:
    """One line for each row, across an axis for each column; a random subset if there are many.

    Args:
        where: Highlight the rows inside these intervals, which are on the plot's scale: `{"B": (90, None)}`.
        scale: `"percentile"`, from 0 to 100, or `"natural"`, on which each axis runs over its column's range.
        columns: Which to draw, and in what order.
    """
    (schema, rows), natural = read(data), as_choice(scale, "scale", ("percentile", "natural")) == "natural"
    shown, inside = chosen(schema, columns), np.ones(len(rows), bool)
    values = rows if natural else 100 * pseudo_obs(rows)
    for name, (low, high) in (where or {}).items():
        column = values[:, schema.index(name)]
        inside &= (column >= (-np.inf if low is None else low)) & (
            column <= (np.inf if high is None else high)
        )
    values = values[:, shown]
    low, high = np.nanmin(values, axis=0), np.nanmax(values, axis=0)
    heights = 100 * (values - low) / np.where(high > low, high - low, 1) if natural else values
    ax, count = (
        one(ax, (float(np.clip(0.8 * len(shown) + 2, 5, 14)), 4)),
        min(_MOST_LINES, _MOST_SEGMENTS // len(shown) + 1),
    )
    for lines, colour in ((heights[~inside], "0.6"), (heights[inside], "C3" if where else "C0")):
        lines = thinned(lines, count // (3 if where else 1))
        points = np.stack(np.broadcast_arrays(np.arange(len(shown)), lines), axis=-1)
        ax.add_collection(
            LineCollection(
                list(points),
                colors=colour,
                linewidths=0.6,
                alpha=min(0.8, 4 / np.sqrt(len(lines) + 1)) / (1 + len(shown) / 40),
            )
        )
    if len(shown) > _MOST_TO_FOLLOW and inside.any():
        ax.plot(
            np.nanmedian(thinned(heights[inside], 10**4), axis=0),
            color="darkred" if where else "navy",
            label="median",
        )
        ax.legend(loc="lower right")
    ax.vlines(range(len(shown)), 0, 100, color="0.15", linewidth=0.8 if len(shown) <= 30 else 0.3)
    name_ticks(ax.xaxis, [schema.names[j] for j in shown], len(shown) > 6)
    ax.set(xlim=(-0.3, len(shown) - 0.7), ylim=(-8, 108) if natural else (-2, 102))
    ax.set_ylabel("range of each column" if natural else "percentile")
    if natural:
        ax.set_yticks([])
        for place, j in enumerate(shown if len(shown) <= 20 else ()):
            labels = schema.columns[j].labels
            for height, end in ((-4, low[place]), (104, high[place])):
                ax.text(
                    place,
                    height,
                    f"{end:.4g}" if labels is None else label(labels[int(end)]),
                    ha="center",
                    va="center",
                    fontsize=8,
                )
    ax.spines[["top", "right", "bottom"]].set_visible(False)
    return ax


def cobwebs(tables: Mapping[str, Any], where: Any = None, *, axes: Any = None, **options: Any) -> np.ndarray:
    """A `cobweb` of each table, side by side, under its title."""
    panels = grid(axes, 1, len(tables), (5, 4))[0]
    for ax, (title, data) in zip(panels, tables.items(), strict=True):
        cobweb(data, where, ax=ax, **options).set_title(label(title))
    return panels


def _scatter_matrix(
    schema: Any, layers: Sequence[tuple[str, np.ndarray, dict[str, Any]]], columns: Any, axes: Any
) -> np.ndarray:
    shown = chosen(schema, columns, _MOST_PANELS)
    panels = grid(axes, len(shown), len(shown), (1.9, 1.9))
    ends = np.nanquantile(
        np.concatenate([thinned(rows, 10**4) for _, rows, _ in layers]), [0.002, 0.998], axis=0
    )
    ends += np.array([[-1], [1]]) * np.where(ends[1] > ends[0], 0.06 * (ends[1] - ends[0]), 0.5)
    for (row, column), ax in np.ndenumerate(panels):
        i, j = shown[row], shown[column]
        ax.set_visible(column <= row)
        for name, rows, style in layers if column <= row else ():
            if row == column:
                x = rows[:, j][~np.isnan(rows[:, j])]
                bins = np.linspace(ends[0, j], ends[1, j], int(np.clip(np.sqrt(len(x)), 8, 30)) + 1)
                ax.hist(x, bins, density=True, histtype="step", color=style["color"], label=name)
            else:
                ax.scatter(*thinned(rows, _MOST_POINTS)[:, [j, i]].T, linewidths=0, **style)
        ax.set(xlim=ends[:, j], **({"yticks": []} if row == column else {"ylim": ends[:, i]}))
        ax.tick_params(labelsize=7, labelbottom=row == len(shown) - 1, labelleft=column == 0)
        ax.set(
            xlabel=label(schema.names[j]) if row == len(shown) - 1 else "",
            ylabel=label(schema.names[i]) if column == 0 < row else "",
        )
    panels[0, 0].legend(fontsize=7)
    return panels


def compare(
    data: Any, samples: Any, *, columns: Sequence[Hashable] | None = None, axes: Any = None
) -> np.ndarray:
    """Data against a model's samples, pair by pair, for some `columns`: by default the first five."""
    schema, rows = read(data)
    layers = [("data", rows, "C0"), ("samples", np.column_stack(schema.read(samples)), "C1")]
    return _scatter_matrix(
        schema, [(n, x, {"color": c, "s": 4, "alpha": 0.4}) for n, x, c in layers], columns, axes
    )


def scenarios(found: Scenarios, *, columns: Sequence[Hashable] | None = None, axes: Any = None) -> np.ndarray:
    """A set of scenarios over the rows that it stands for, pair by pair."""
    schema, rows = read(found)
    behind = [] if found._reference is None else [("source", found._reference.rows, {"color": "0.7", "s": 3})]
    return _scatter_matrix(schema, [*behind, ("scenarios", rows, {"color": "C3", "s": 9})], columns, axes)


def tau_matrix(data: Any, *, columns: Sequence[Hashable] | None = None, ax: Any = None) -> Any:
    """A heat map of Kendall's tau, from at most 2,000 rows, which is finer than the colours show."""
    schema, rows = read(data)
    shown = chosen(schema, columns)
    side, matrix = (
        float(np.clip(0.45 * len(shown) + 2, 4, 11)),
        kendall(thinned(rows, _ROWS_FOR_TAU)[:, shown]),
    )
    ax = one(ax, (side + 1, side))
    ax.figure.colorbar(
        ax.imshow(matrix, cmap="RdBu_r", vmin=-1, vmax=1), ax=ax, label="Kendall's tau", shrink=0.7
    )
    for axis in (ax.xaxis, ax.yaxis):
        name_ticks(axis, [schema.names[j] for j in shown], axis is ax.xaxis)
    for (i, j), tau in np.ndenumerate(matrix) if len(shown) <= 12 else ():
        ax.text(
            j,
            i,
            f"{tau:.2f}",
            ha="center",
            va="center",
            fontsize=7,
            color="white" if abs(tau) > 0.6 else "black",
        )
    return ax
