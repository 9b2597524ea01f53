"""A vine as text."""

from collections import Counter
from typing import TYPE_CHECKING

import numpy as np

from jaxcop.base.inputs import as_count
from jaxcop.pairs import PairCopula
from jaxcop.vine.structure import count_edges

if TYPE_CHECKING:
    from jaxcop.vine.model import Vine


class Summary(str):
    """Text that a notebook or a prompt shows as it is, without quotes and escapes."""

    def __repr__(self) -> str:
        return str(self)


def summarise(vine: "Vine", max_edges: int | None) -> Summary:
    layout = vine.layout
    names = ["Independence" if stack < 0 else type(vine.stacks[stack]).__name__ for stack in layout.stack]
    counts = ", ".join(f"{name} {count}" for name, count in Counter(names).most_common())
    lines = [
        f"Vine copula on {vine.dim} variables: {vine.num_trees} of {vine.dim - 1} trees, "
        f"{round(vine.num_params, 1):.10g} parameters",
        f"Edges: {counts or 'none, so all variables are independent'}",
    ]
    # With missing values, an edge may be independence for lack of rows, which deserves a line.
    listed = np.flatnonzero((layout.stack >= 0) | (layout.rows is not None))
    shown = listed if max_edges is None else listed[: as_count(max_edges, "max_edges")]
    starts = [count_edges(vine.dim, tree) for tree in range(vine.num_trees)]
    table = [["tree", "edge", "variables", "copula", "tau", *([] if layout.rows is None else ["rows"])]]
    for position in shown.tolist():
        tree = int(np.searchsorted(starts, position, side="right")) - 1
        edge = position - starts[tree]
        pair = vine.pair(tree, edge)
        rows = [] if layout.rows is None else [str(layout.rows[position])]
        table.append([str(tree), str(edge), str(vine.structure.edge(tree, edge)), repr(pair), _tau(pair), *rows])
    if len(shown):
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        for row in table:
            cells = (f"{cell:{align}{width}}" for cell, align, width in zip(row, ">><<>>", widths, strict=False))
            lines.append("  ".join(cells))
    if len(shown) < len(listed):
        lines.append(f"... and {len(listed) - len(shown)} more; summary(max_edges=None) lists all.")
    return Summary("\n".join(lines))


def _tau(pair: PairCopula) -> str:
    return "varies" if pair.batch_shape else f"{float(pair.tau()):.3f}"
