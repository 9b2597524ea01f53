"""Continuous belief nets, after Hanea, Kurowicka and Cooke."""

import graphlib
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxcop import copulas
from jaxcop.joint.model import Joint
from jaxcop.pairs import Gaussian, PairCopula
from jaxcop.specify.matrices import pearson, room
from jaxcop.specify.vines import all_names, as_family, check_correlation, named, strongest, vine_of
from jaxcop.vine.structure import Edge

Arcs = Mapping[Hashable, Mapping[Hashable, Any]]
# For each node, its parents in order and their correlations.
_Parents = list[dict[int, Any]]
_ATTEMPTS = 100


def generations(arcs: Arcs) -> list[list[Hashable]]:
    """The nodes, in groups whose parents are all in earlier groups."""
    if not isinstance(arcs, Mapping) or not all(isinstance(parents, Mapping) for parents in arcs.values()):
        raise TypeError("arcs must map each node to its parents and their correlations: {'B': {'W': 0.8}}.")
    sorter, groups = graphlib.TopologicalSorter(arcs), []
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        raise ValueError(f"The net has a cycle: {' -> '.join(map(repr, error.args[1]))}.") from None
    while sorter.is_active():
        groups.append(list(sorter.get_ready()))
        sorter.done(*groups[-1])
    return groups


def belief_net(arcs: Arcs, family: Any = Gaussian, margins: Mapping[Hashable, Any] | None = None) -> Joint:
    """The model of `{"B": {"W": 0.8, "F": 0.5}, ...}`, which lists each node's parents in order.

    Each number is the rank correlation of the node and that parent, given the parents before it. Given all
    its parents, a node is independent of the other nodes that are not its descendants. `margins` is as in
    `vine`.

    With Gaussian copulas every net is exact. Another family needs a net that is part of a regular vine.
    """
    groups = generations(arcs)
    names = all_names([name for group in groups for name in group], margins)
    for node, parents in arcs.items():
        for parent, value in parents.items():
            check_correlation(value, f"{node!r} and its parent {parent!r}")
    parents = [{names.index(parent): r for parent, r in arcs.get(name, {}).items()} for name in names]
    order = list(
        dict.fromkeys([*(names.index(name) for group in groups for name in group), *range(len(names))])
    )
    if as_family(family) is Gaussian and not any(
        isinstance(r, PairCopula) for own in parents for r in own.values()
    ):
        return named(copulas.Gaussian(_matrix(parents, order)), names, margins)
    return named(vine_of(_embedded(parents, names), [str(name) for name in names], family), names, margins)


def _matrix(parents: _Parents, order: Sequence[int]) -> np.ndarray:
    matrix, most = np.eye(len(order)), strongest(Gaussian)
    for count, node in enumerate(order):
        own = list(parents[node])
        for place, (parent, r) in enumerate(parents[node].items()):
            middle, width = room(matrix, node, parent, own[:place])
            matrix[node, parent] = matrix[parent, node] = middle + width * pearson(np.clip(r, -most, most))
        for other in set(order[:count]) - set(own):
            matrix[node, other] = matrix[other, node] = room(matrix, node, other, own)[0]
    return matrix


def _embedded(parents: _Parents, names: Sequence[Hashable]) -> dict[Edge, Any]:
    """Add the nodes to a vine, each joined to its parents and then, by independence, to the other earlier
    nodes.

    A node can be joined to q given a set only if the vine already has q given that set. The free choices lean
    toward what later nodes need, and are tried several ways.
    """
    needs = {(q, frozenset(list(own)[:place])) for own in parents for place, q in enumerate(own)}
    rng, stuck, depth = np.random.default_rng(0), (0, 0, frozenset[int]()), max(map(len, parents))
    for _ in range(_ATTEMPTS):
        edges, available, placed = {}, {frozenset[int](): set[int]()}, set[int]()
        while len(placed) < len(parents):
            node = int(
                rng.choice([j for j, own in enumerate(parents) if j not in placed and placed >= own.keys()])
            )
            given, own = frozenset[int](), list(parents[node])
            for place in range(min(len(placed), depth)):
                options = sorted(available.get(given, set()) - {node})
                if place < len(own) and own[place] not in options:
                    stuck = node, own[place], given
                    break
                wanted = [q for q in options if any({node, q} | given <= {j} | rest for j, rest in needs)]
                partner = own[place] if place < len(own) else int(rng.choice(wanted or options))
                edges[Edge(partner, node, tuple(sorted(given)))] = parents[node].get(partner, 0.0)
                available.setdefault(given | {node}, set()).add(partner)
                available.setdefault(given := given | {partner}, set()).add(node)
            else:
                placed.add(node)
                available[frozenset()].add(node)
                continue
            break
        else:
            return edges
    node, parent, given = stuck
    raise ValueError(
        f"Node {names[node]!r} needs the distribution of its parent {names[parent]!r} given "
        f"{', '.join(repr(names[j]) for j in sorted(given))}, which is an integral that no vine holds. List "
        "its parents in another order, or use family=Gaussian, for which every net is exact."
    )
