"""Pictures of structure: the trees of a vine, and belief nets."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from jaxcop.pairs import Gaussian, Independence, PairCopula
from jaxcop.plot.canvas import grid, label, one
from jaxcop.plot.pairs import caption, short_label, vine_and_names
from jaxcop.specify.nets import Arcs, generations
from jaxcop.specify.vines import pairs_for

_MOST_CAPTIONED = 16
_NODE = {"boxstyle": "round,pad=0.25", "facecolor": "#eaf1fb", "edgecolor": "0.5", "linewidth": 0.5}


def _layout(links: np.ndarray) -> np.ndarray:
    """Places whose distances are like the tree's own, by stress majorisation from a fixed start."""
    count = len(links) + 1
    graph = sparse.csr_array((np.ones(len(links)), tuple(links.T)), (count, count))
    wanted = csgraph.shortest_path(graph, directed=False)
    # The nodes start around a circle in depth-first order, on which no two edges cross.
    angles = 2 * np.pi * csgraph.depth_first_order(graph, 0, directed=False)[0].argsort() / count
    places, weights = (
        np.exp(1j * angles) * wanted.mean(axis=1),
        (1 - np.eye(count)) / (wanted + np.eye(count)) ** 2,
    )
    solve = np.linalg.pinv(np.diag(weights.sum(axis=1)) - weights)
    for _ in range(int(np.clip(3e7 / count**2, 10, 200))):
        gaps = places[:, None] - places
        places = solve @ np.sum(weights * wanted * gaps / (np.abs(gaps) + 1e-9), axis=1)
    points = np.c_[places.real, places.imag]
    # Labels are wide, so the tree's long axis runs down the page.
    return points @ np.linalg.svd(points - points.mean(axis=0), full_matrices=False)[2][::-1].T


def _draw(
    ax: Any, places: np.ndarray, nodes: Sequence[str], links: Any, pairs: Sequence[PairCopula], arrow: str
) -> None:
    small = len(nodes) <= _MOST_CAPTIONED
    boxes = [
        ax.text(*place, node, ha="center", va="center", fontsize=8 if small else 5, bbox=_NODE, zorder=3)
        for place, node in zip(places, nodes, strict=True)
    ]
    for (i, j), pair in zip(links, pairs, strict=True):
        tau, absent = float(pair.tau()), isinstance(pair, Independence)
        style = {
            "color": "0.7" if absent else "C3" if tau >= 0 else "C0",
            "linewidth": 0.7 + 3 * abs(tau),
            "linestyle": ":" if absent else "-",
        }
        ax.annotate(
            "",
            places[j],
            places[i],
            zorder=1,
            arrowprops={
                "arrowstyle": arrow,
                "patchB": boxes[j].get_bbox_patch(),
                "shrinkB": 14 * (arrow != "-"),
                **style,
            },
        )
        if small and not absent:
            text, backing = (
                caption(pair).replace(", ", "\n"),
                {"facecolor": "white", "edgecolor": "none", "pad": 0.5, "alpha": 0.85},
            )
            ax.text(
                *(0.55 * places[i] + 0.45 * places[j]),
                text,
                ha="center",
                va="center",
                fontsize=6.5,
                bbox=backing,
                zorder=2,
            )
    room = np.maximum(0.1 * np.ptp(places, axis=0), 0.4)
    ax.set(
        **dict(
            zip(("xlim", "ylim"), np.c_[places.min(axis=0) - room, places.max(axis=0) + room], strict=True)
        )
    )
    ax.set_axis_off()


def trees(model: Any, which: Sequence[int] | None = None, *, axes: Any = None) -> np.ndarray:
    """Some trees of a vine, by default the first two. Red is positive dependence, blue negative, and width is
    tau.

    Edges of a tree with up to 16 nodes show their family and tau.
    """
    vine, names = vine_and_names(model, "plot.trees")
    which = range(min(vine.num_trees, 2)) if which is None else which
    if not len(which):
        raise ValueError("There is no tree to draw.")
    side = float(np.clip(2.6 * np.sqrt(vine.dim), 5, 13))
    panels = grid(axes, 1, len(which), (side * 0.85, side))[0]
    for ax, t in zip(panels, which, strict=True):
        pairs = [vine.pair(t, e) for e in range(len(vine.structure.edges(t)))]
        nodes = [short_label(edge, names) for edge in vine.structure.edges(t - 1)] if t else names
        links = vine.structure.inputs[t] // (2 if t else 1)
        _draw(ax, _layout(links), nodes, links, pairs, "-")
        ax.set_title(f"Tree {t}")
    return panels


def belief_net(arcs: Arcs, family: Any = Gaussian, *, ax: Any = None) -> Any:
    """The net that `specify.belief_net` builds from these arguments, with parents above their children."""
    groups = generations(arcs)
    nodes = [node for group in groups for node in group]
    # Where the generations line up, every other one is moved aside, or an arc that skips it would cross it.
    aside = 0.5 * (len({len(group) % 2 for group in groups}) == 1)
    places = np.array(
        [
            (i - (len(group) - 1) / 2 + aside * (level % 2), -level)
            for level, group in enumerate(groups)
            for i in range(len(group))
        ]
    )
    links = [(nodes.index(parent), nodes.index(node)) for node, parents in arcs.items() for parent in parents]
    ax = one(
        ax, (float(np.clip(2.2 * max(map(len, groups)), 5, 14)), float(np.clip(1.6 * len(groups), 3, 14)))
    )
    pairs = pairs_for([r for parents in arcs.values() for r in parents.values()], family)
    _draw(ax, places, list(map(label, nodes)), links, pairs, "-|>")
    return ax
