"""Pictures of pair copulas."""

from typing import Any

import numpy as np
from scipy import special

from jaxcop.core.inputs import as_count, is_normal
from jaxcop.fitting.arguments import as_vine
from jaxcop.joint.model import Joint
from jaxcop.numerics.normal import LOG_SQRT_2PI
from jaxcop.pairs import PairCopula
from jaxcop.plot.canvas import grid, label, one, thinned
from jaxcop.vine.model import Vine
from jaxcop.vine.structure import Edge

_POINTS = 80
_LEVELS = {False: [0.1, 0.25, 0.5, 0.8, 1.25, 2, 4, 8], True: [0.005, 0.02, 0.05, 0.1, 0.15, 0.22, 0.35]}


def vine_and_names(model: Any, caller: str) -> tuple[Vine, list[str]]:
    vine = as_vine(model.copula if isinstance(model, Joint) else model, caller)
    return vine, [label(name) for name in model.names or range(vine.dim)]


def short_label(edge: Edge, names: list[str]) -> str:
    """Long names go on lines of their own."""

    def listed(variables: Any) -> str:
        return (",\n" if sum(len(names[j]) for j in variables) > 16 else ",").join(
            names[j] for j in variables
        )

    given = listed(edge.given) if len(edge.given) <= 2 else f"{len(edge.given)} others"
    return listed(edge[:2]) + f"\n| {given}" * bool(given)


def caption(pair: PairCopula) -> str:
    return f"{type(pair).__name__}{f' {pair._rotation}°' * bool(pair._rotation)}, τ = {float(pair.tau()):.2f}"


def contour(
    pair: PairCopula,
    u: Any = None,
    *,
    scale: Any = "normal",
    names: Any = ("first", "second"),
    ax: Any = None,
) -> Any:
    """The density with normal margins or, with `scale="uniform"`, the copula's own; over the rows `u`, if
    any.
    """
    ax, scores = one(ax, (4, 4)), is_normal(scale)
    axis = np.linspace(-3, 3, _POINTS) if scores else (np.arange(_POINTS) + 0.5) / _POINTS
    mesh = np.stack(np.meshgrid(axis, axis), axis=-1)
    density = np.asarray(pair.pdf(mesh, scale=scale)) * (
        np.exp(-np.sum(mesh**2 / 2 + LOG_SQRT_2PI, axis=-1)) if scores else 1
    )
    if u is not None:
        rows = thinned(np.asarray(u, float), 2000)
        ax.scatter(*(special.ndtri(rows) if scores else rows).T, s=3, color="0.7", linewidths=0)
    lines = ax.contour(axis, axis, density, _LEVELS[scores], cmap="viridis", norm="log", linewidths=1)
    ends = (-3, 3) if scores else (0, 1)
    ax.set(xlim=ends, ylim=ends, aspect="equal")
    if names is not None:
        ax.clabel(lines, fontsize=7, fmt="%g")
        ax.set(xlabel=label(names[0]), ylabel=label(names[1]), title=caption(pair))
    return ax


def edges(
    model: Any, *, max_trees: int = 5, max_edges: int = 8, scale: Any = "normal", axes: Any = None
) -> np.ndarray:
    """A contour for each edge, with a row for each tree. A tree with more than `max_edges` shows its
    strongest.
    """
    vine, names = vine_and_names(model, "plot.edges")
    trees, width = (
        min(vine.num_trees, as_count(max_trees, "max_trees", 1)),
        min(vine.dim - 1, as_count(max_edges, "max_edges", 1)),
    )
    if not trees:
        raise ValueError("This vine has no trees to draw: all its variables are independent.")
    panels = grid(axes, trees, width, (1.8, 2.4))
    for t, row in enumerate(panels):
        pairs = [vine.pair(t, e) for e in range(vine.dim - 1 - t)]
        shown = np.sort(
            np.argsort([-abs(float(pair.tau())) for pair in pairs], kind="stable")[:width]
        ).tolist()
        for ax, e in zip(row, shown, strict=False):
            contour(pairs[e], scale=scale, names=None, ax=ax).set(xticks=[], yticks=[])
            ax.set_title(short_label(vine.structure.edge(t, e), names), fontsize=7)
            ax.set_xlabel(caption(pairs[e]), fontsize=7)
        for ax in row[len(shown) :]:
            ax.set_visible(False)
        row[0].set_ylabel(f"tree {t}" + f"\n{width} of {len(pairs)} edges" * (len(pairs) > width), fontsize=8)
    return panels
