"""Trees and regular vines from (conditional) rank correlations."""

import numbers
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import scipy

from jaxcop.core.arrays import to_host
from jaxcop.fitting.vines.trees import joinable
from jaxcop.joint.model import Joint
from jaxcop.margins import Uniform
from jaxcop.pairs import Gaussian, Independence, MinimumInformation, PairCopula
from jaxcop.pairs.registry import FAMILIES
from jaxcop.vine.model import Vine
from jaxcop.vine.structure import Edge, Structure, as_structure, shared_nodes
from jaxcop.vine.summary import edge_label


def as_family(family: Any) -> type[PairCopula]:
    family = FAMILIES.get(family, family) if isinstance(family, str) else family
    if not (isinstance(family, type) and issubclass(family, PairCopula)):
        raise TypeError(f"family must be a class from jaxcop.pairs, such as Gaussian, but is {family!r}.")
    return family


def strongest(family: type[PairCopula]) -> float:
    """At ±1 there is no density, so a stated correlation stops here."""
    return 0.9951 if family is MinimumInformation else 0.99999 if family is Gaussian else 0.9999


def check_correlation(value: Any, where: str) -> None:
    if not isinstance(value, PairCopula) and not (
        np.ndim(value) == 0 and isinstance(np.asarray(value).item(), numbers.Real) and -1 <= value <= 1
    ):
        raise ValueError(f"The rank correlation of {where} must lie in [-1, 1], but is {value!r}.")


def pairs_for(values: Sequence[Any], family: Any) -> list[PairCopula]:
    """0 is independence, whatever the family; a pair copula stands for itself."""
    family, found = as_family(family), {0.0: Independence()}
    stated = np.unique([float(value) for value in values if not isinstance(value, PairCopula)])
    for group in (group for group in (stated[stated < 0], stated[stated > 0]) if len(group)):
        wanted = np.clip(group, -strongest(family), strongest(family))
        stack = to_host(family.from_spearman(wanted))
        found |= {
            r: jax.tree.map(lambda x, i=i: x[i, ...] if x.ndim else x, stack)
            for i, r in enumerate(group.tolist())
        }
    return [value if isinstance(value, PairCopula) else found[float(value)] for value in values]


def rank_vine(structure: Structure, correlations: Sequence[Sequence[Any]], family: Any = Gaussian) -> Vine:
    """The vine whose edges have the (conditional) Spearman `correlations[tree][edge]`. Any values fit
    together.

    A correlation of 0 is independence. An entry may also be a pair copula, such as `Elliptical(0)`.
    """
    if len(correlations) > as_structure(structure).num_trees:
        raise ValueError(
            f"correlations has {len(correlations)} trees, but the structure has {structure.num_trees}."
        )
    for t, tree in enumerate(correlations):
        if not np.iterable(tree) or len(tree) != structure.dim - 1 - t:
            raise ValueError(
                f"correlations[{t}] must list the {structure.dim - 1 - t} edges of tree {t}, but is {tree!r}."
            )
        for e, value in enumerate(tree):
            if not (isinstance(value, float) and -1 <= value <= 1):
                check_correlation(value, f"edge {e} of tree {t} ({structure.edge(t, e)})")
    pairs = iter(pairs_for([value for tree in correlations for value in tree], family))
    return Vine(structure, [[next(pairs) for _ in tree] for tree in correlations])


def named(copula: Any, names: Sequence[Hashable], margins: Mapping[Hashable, Any] | None) -> Joint:
    """Variables with no margin are uniform."""
    return Joint({name: (margins or {}).get(name, Uniform(0, 1)) for name in names}, copula)


def all_names(mentioned: Sequence[Hashable], margins: Mapping[Hashable, Any] | None) -> list[Hashable]:
    if margins is None:
        return list(dict.fromkeys(mentioned))
    if not isinstance(margins, Mapping):
        raise TypeError("margins must map each variable's name to its margin.")
    for name in (name for name in mentioned if name not in margins):
        raise ValueError(f"{name!r} is not among the margins, which name {', '.join(map(repr, margins))}.")
    return list(margins)


def parse_edge(key: Any) -> tuple[Hashable, Hashable, tuple[Hashable, ...]]:
    if not isinstance(key, tuple) or len(key) not in (2, 3):
        raise ValueError(f"An edge is (first, second) or (first, second, given), not {key!r}.")
    given = () if len(key) == 2 else tuple(key[2]) if isinstance(key[2], tuple | frozenset) else (key[2],)
    if len({*key[:2], *given}) < 2 + len(given):
        raise ValueError(f"The edge {key!r} names a variable twice.")
    return key[0], key[1], given


def vine(
    correlations: Mapping[Any, Any], family: Any = Gaussian, margins: Mapping[Hashable, Any] | None = None
) -> Joint:
    """A dependence tree or a regular vine, from `{("B", "W"): 0.8, ("B", "F", "W"): 0.5, ...}`.

    A third entry of a key is the variable, or the tuple of variables, that the rank correlation is
    conditional on. Edges that are not stated are independence. `margins` names every variable, and sets their
    order; without it they are uniform, in the order of their first mention.
    """
    parsed = [parse_edge(key) for key in correlations]
    names = all_names([name for first, second, given in parsed for name in (first, second, *given)], margins)
    if not names:
        raise ValueError("No variable is named. State a correlation, or pass margins.")
    labels, edges = [str(name) for name in names], {}
    for (first, second, given), value in zip(parsed, correlations.values(), strict=True):
        edge = Edge(names.index(first), names.index(second), tuple(sorted(map(names.index, given))))
        check_correlation(value, edge_label(edge, labels))
        if edge in edges or Edge(edge.second, edge.first, edge.given) in edges:
            raise ValueError(f"The edge {edge_label(edge, labels)} is stated twice.")
        edges[edge] = value
    return named(vine_of(edges, labels, family), names, margins)


def vine_of(edges: Mapping[Edge, Any], labels: Sequence[str], family: Any) -> Vine:
    """The stated edges, with independence edges wherever a tree needs more."""
    dim, inputs, values = len(labels), [], []
    outputs, nodes, shared = [(j, frozenset[int]()) for j in range(dim)], np.arange(dim), np.zeros(dim, int)
    for t in range(max((len(edge.given) + 1 for edge in edges), default=0)):
        place, components, tree = (
            {output: i for i, output in enumerate(outputs)},
            scipy.cluster.hierarchy.DisjointSet(nodes.tolist()),
            {},
        )
        for edge in (edge for edge in edges if len(edge.given) == t):
            ends = [place.get((j, frozenset(edge.given)), -1) for j in edge[:2]]
            if -1 in ends:
                end = edge.first if ends[0] < 0 else edge.second
                needed = ",".join(labels[j] for j in (end, *edge.given))
                raise ValueError(
                    f"The edge {edge_label(edge, labels)} needs an edge among {needed} below it, with "
                    f"{labels[end]} at one end. State that one, with 0 for independence."
                )
            if not components.merge(*nodes[ends].tolist()):
                raise ValueError(
                    f"The edge {edge_label(edge, labels)} closes a cycle in tree {t}. State it "
                    "conditionally on the variables between its ends."
                )
            tree[tuple(ends)] = edges[edge]
        tree |= {
            (i, j): 0.0
            for piece in joinable(shared)
            for i, j in piece.tolist()
            if components.merge(*nodes[[i, j]].tolist())
        }
        inputs.append(np.array(list(tree)))
        values.append(list(tree.values()))
        outputs = [
            (outputs[i][0], outputs[i][1] | {outputs[j][0]}) for pair in tree for i, j in (pair, pair[::-1])
        ]
        nodes, shared = np.arange(len(outputs)) // 2, shared_nodes(inputs[-1], t)
    return rank_vine(Structure(dim, inputs), values, family)
