"""A vine as text."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from jaxcop.core.inputs import as_count
from jaxcop.core.tables import Table
from jaxcop.pairs import PairCopula
from jaxcop.vine.structure import Edge

if TYPE_CHECKING:
    from jaxcop.vine.model import Vine

# A note names so many variables, or pairs of them.
MOST_NAMED = 12


def describe(vine: "Vine", max_edges: int | None, names: Sequence[str]) -> list[str | Table]:
    layout, remarks = vine.layout, vine.layout.remarks
    families = ["Independence" if stack < 0 else type(vine.stacks[stack]).__name__ for stack in layout.stack]
    counts = ", ".join(f"{name} {count}" for name, count in Counter(families).most_common())
    lines: list[str | Table] = [
        f"Vine copula on {vine.dim} variables: {vine.num_trees} of {vine.dim - 1} trees, "
        f"{round(vine.num_params, 1):.10g} parameters",
        f"Edges: {counts or ('none' if remarks.apart else 'none, so all variables are independent')}",
    ]
    # With missing values, an edge may be independence for lack of rows, which deserves a line.
    listed = np.flatnonzero((layout.stack >= 0) | (remarks.rows is not None))
    shown = listed if max_edges is None else listed[: as_count(max_edges, "max_edges")]
    table = [["tree", "edge", "variables", "copula", "tau", *([] if remarks.rows is None else ["rows"])]]
    for position in shown.tolist():
        tree, edge = vine.structure.locate(position)
        pair = vine.pair(tree, edge)
        rows = [] if remarks.rows is None else [str(remarks.rows[position])]
        label = edge_label(vine.structure.edge(tree, edge), names)
        table.append([str(tree), str(edge), label, repr(pair._replace(status="")), _tau(pair), *rows])
    if len(shown):
        lines.append(Table(table, ">><<>>"))
    if len(shown) < len(listed):
        lines.append(f"... and {len(listed) - len(shown)} more; summary(max_edges=None) lists all.")
    return lines + _notes(vine, max_edges, names)


def _notes(vine: "Vine", max_edges: int | None, names: Sequence[str]) -> list[str]:
    layout, statuses = vine.layout, vine.layout.remarks.statuses
    notes = [
        f"Edge {edge_label(vine.structure.edge(*vine.structure.locate(position)), names)}: {status}."
        for position, status in statuses[:max_edges]
    ]
    if len(notes) < len(statuses):
        notes.append(f"... and {len(statuses) - len(notes)} more such edges.")
    if layout.tied:
        listed = ", ".join(names[j] for j in layout.tied[:MOST_NAMED]) + ", ..." * (
            len(layout.tied) > MOST_NAMED
        )
        notes.append(f"Ties were fitted as intervals of ranks in: {listed}.")
    if layout.remarks.apart:
        notes.append(never_together(layout.remarks.apart, names))
    return notes


def never_together(pairs: Sequence[tuple[int, int]], names: Sequence[str]) -> str:
    listed = "; ".join(f"{names[i]} and {names[j]}" for i, j in pairs[:MOST_NAMED])
    return (
        "These columns are never seen together, so nothing is known of their dependence given the others: "
        f"{listed}{'; and more' * (len(pairs) > MOST_NAMED)}."
    )


def edge_label(edge: Edge, names: Sequence[str]) -> str:
    given = " | " * bool(edge.given) + ",".join(names[j] for j in edge.given)
    return f"{names[edge.first]},{names[edge.second]}{given}"


def _tau(pair: PairCopula) -> str:
    return "varies" if pair.batch_shape else f"{float(pair.tau()):.3f}"
