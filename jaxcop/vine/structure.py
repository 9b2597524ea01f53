"""Regular vine structures, on the host.

An edge of one tree has two outputs, 2e and 2e + 1: its first variable given the rest, and its second
variable given the rest. An edge of the next tree is a pair of such outputs, and that is all that is stored.
"""

import bisect
import functools
import hashlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy

from jaxcop.core.inputs import as_count


class Edge(NamedTuple):
    """An edge joins `first` (its copula's first argument) and `second`, given other variables."""

    first: int
    second: int
    given: tuple[int, ...] = ()

    def __str__(self) -> str:
        return f"{self.first},{self.second}" + (f" | {','.join(map(str, self.given))}" if self.given else "")


def shared_nodes(inputs: np.ndarray, tree: int) -> np.ndarray:
    """For each output of a tree, the node that it is conditioned on.

    The proximity condition says that two outputs may be joined exactly when these are equal.
    """
    return (inputs // 2 if tree else inputs)[:, ::-1].ravel()


class Structure:
    """A regular vine on variables 0, ..., dim - 1, possibly truncated.

    Build one with `dvine`, `cvine`, `from_edges` or `from_matrix`.
    """

    def __init__(self, dim: int, inputs: Iterable[np.ndarray], order: Sequence[int] | None = None) -> None:
        self.dim = dim
        # inputs[t][e] holds the two outputs of tree t - 1 that edge e joins; for t = 0, two variables.
        self.inputs = tuple(np.array(tree, np.int32).reshape(-1, 2) for tree in inputs)
        for tree in self.inputs:
            tree.flags.writeable = False
        if order is not None:
            self.__dict__["order"] = tuple(map(int, order))

    @classmethod
    def dvine(cls, order: Sequence[int], trees: int | None = None) -> "Structure":
        """The vine of paths: edge e of tree t joins `order[e]` and `order[e + t + 1]`."""
        variables, counts = _as_order(order, trees)
        first = np.c_[variables[:-1], variables[1:]]
        inputs = (2 * np.arange(n)[:, None] + [0, 3] if t else first for t, n in enumerate(counts))
        return cls(len(variables), inputs, variables.tolist())

    @classmethod
    def cvine(cls, order: Sequence[int], trees: int | None = None) -> "Structure":
        """The vine of stars: edge e of tree t joins `order[t]` and `order[t + e + 1]`."""
        variables, counts = _as_order(order, trees)
        first = np.c_[np.full(len(variables) - 1, variables[0]), variables[1:]]
        inputs = (np.arange(n)[:, None] * [0, 2] + [1, 3] if t else first for t, n in enumerate(counts))
        return cls(len(variables), inputs, variables.tolist())

    @classmethod
    def from_edges(cls, trees: Sequence[Sequence[Any]], dim: int | None = None) -> "Structure":
        """`trees[t][e]` is `(first, second)` or `(first, second, given)`. Fewer trees mean truncation."""
        if dim is None and not len(trees):
            raise ValueError("A structure with no trees needs dim, the number of variables.")
        dim = len(trees[0]) + 1 if dim is None else as_count(dim, "dim", 1)
        parsed = [[_as_edge(edge, t, dim) for edge in edges] for t, edges in enumerate(trees)]
        if len(trees) >= dim:
            raise ValueError(f"A vine on {dim} variables has at most {dim - 1} trees, not {len(trees)}.")
        structure = cls(dim, _link(parsed, dim))
        for t, edges in enumerate(parsed):
            for e, edge in enumerate(edges):
                if edge.given and sorted(edge.given) != list((found := structure.edge(t, e)).given):
                    raise ValueError(
                        f"Edge {e} of tree {t} is written {edge}, but the earlier trees make it {found}. "
                        "Correct the given variables, or leave them out."
                    )
        return structure

    @classmethod
    def from_matrix(cls, matrix: Any) -> "Structure":
        """From vinecopulib's R-vine matrix, in which variables count from 1.

        Edge e of tree t joins `matrix[d - 1 - e, e]` and `matrix[t, e]`, given the entries above the latter.
        Everything under the antidiagonal is 0, and so are the rows of truncated trees.
        """
        matrix = np.asarray(matrix)
        if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.size:
            raise ValueError(f"matrix must be square, but has shape {matrix.shape}.")
        dim, heads = len(matrix), np.diag(matrix[::-1])
        if np.triu(matrix[::-1], 1).any():
            raise ValueError("matrix must be 0 under its antidiagonal. Flip a lower triangular one: m[::-1].")
        if sorted(heads.tolist()) != list(range(1, dim + 1)):
            raise ValueError(f"matrix must have each of 1, ..., {dim} once on its antidiagonal, not {heads}.")
        rows = [matrix[t, : dim - 1 - t] for t in range(dim - 1)]
        while rows and not rows[-1].any():
            rows.pop()
        for t, row in enumerate(rows):
            if not (known := np.isin(row, heads)).all():
                e = known.argmin()
                raise ValueError(f"matrix[{t}, {e}] must be one of 1, ..., {dim}, but is {row[e]}.")
        labels = [np.c_[heads[: len(row)], row].astype(int) - 1 for row in rows]
        try:
            structure = cls.from_edges([tree.tolist() for tree in labels], dim).with_order(
                (heads[::-1] - 1).tolist()
            )
        except ValueError as error:
            raise ValueError(f"matrix is not a regular vine. Counting variables from 0: {error}") from None
        return structure

    def with_order(self, order: Sequence[int]) -> "Structure":
        """The same edges with another valid sampling `order`."""
        variables, _ = _as_order(order, None)
        if len(variables) != self.dim:
            raise ValueError(f"order must list all {self.dim} variables, but has {len(variables)}.")
        result = Structure(self.dim, self.inputs, variables.tolist())
        for t, (pairs, later) in enumerate(zip(result.variables, result.later_sides, strict=True)):
            edges = np.arange(len(pairs))
            # Each variable needs one edge a tree, each built on its edge in the tree before.
            chained = (
                t == 0
                or self.inputs[t][edges, later] % 2
                == result.later_sides[t - 1][self.inputs[t][edges, later] // 2]
            )
            if not (np.all(chained) and sorted(pairs[edges, later]) == sorted(variables[t + 1 :])):
                raise ValueError(
                    f"In tree {t}, some variable has no single edge to those before it in order."
                )
        return result

    def truncated(self, trees: int) -> "Structure":
        """The first `trees` trees."""
        if as_count(trees, "trees") >= self.num_trees:
            return self
        return Structure(self.dim, self.inputs[:trees], self.order)

    @property
    def num_trees(self) -> int:
        return len(self.inputs)

    @functools.cached_property
    def variables(self) -> tuple[np.ndarray, ...]:
        """For each tree, the first and second variable of its edges."""
        trees = list(self.inputs[:1])
        for inputs in self.inputs[1:]:
            trees.append(trees[-1].ravel()[inputs])
        return tuple(trees)

    @functools.cached_property
    def order(self) -> tuple[int, ...]:
        """The order of sampling. The Rosenblatt transform conditions each variable on those before it."""
        return self._order_by(np.arange(self.dim))

    def with_last(self, wanted: np.ndarray) -> "Structure":
        """The same edges, in the valid order that keeps to the end of the `wanted` one as far as it can."""
        return Structure(self.dim, self.inputs, self._order_by(np.argsort(wanted)))

    def _order_by(self, lateness: np.ndarray) -> tuple[int, ...]:
        alive = [np.ones(len(tree), bool) for tree in self.inputs]
        last: list[int] = []
        for left in range(self.dim, 1, -1) if self.inputs else ():
            # A variable that only a leaf of the top tree holds can go last. It has one edge in each tree.
            top = min(self.num_trees, left - 1) - 1
            edges = np.flatnonzero(alive[top])
            nodes = (self.inputs[top][edges] // (2 if top else 1)).ravel()
            leaves = np.flatnonzero(np.bincount(nodes)[nodes] == 1)
            leaf = leaves[lateness[self.variables[top][edges].ravel()[leaves]].argmax()]
            output = 2 * edges[leaf // 2] + leaf % 2
            for t in range(top, -1, -1):
                alive[t][output // 2] = False
                output = self.inputs[t].flat[output]
            last.append(int(output))
        return (*sorted(set(range(self.dim)) - set(last)), *reversed(last))

    @functools.cached_property
    def later_sides(self) -> tuple[np.ndarray, ...]:
        """For each edge, 0 or 1: which of its two variables is sampled later."""
        position = np.argsort(self.order)
        return tuple(position[pairs].argmax(axis=1) for pairs in self.variables)

    @property
    def matrix(self) -> np.ndarray:
        """vinecopulib's R-vine matrix; see `from_matrix`."""
        heads = np.array(self.order[::-1])
        matrix, column = np.diag(heads + 1)[::-1].copy(), np.argsort(heads)
        for t, (pairs, later) in enumerate(zip(self.variables, self.later_sides, strict=True)):
            edges = np.arange(len(pairs))
            matrix[t, column[pairs[edges, later]]] = pairs[edges, 1 - later] + 1
        return matrix

    def edge(self, tree: int, edge: int) -> Edge:
        self.position(tree, edge)
        given, output = [], self.inputs[tree][edge, 0]
        for t in range(tree - 1, -1, -1):
            given.append(int(self.variables[t].flat[output ^ 1]))
            output = self.inputs[t].flat[output]
        first, second = self.variables[tree][edge].tolist()
        return Edge(first, second, tuple(sorted(given)))

    def edges(self, tree: int) -> list[Edge]:
        self.position(tree, 0)
        return [self.edge(tree, edge) for edge in range(len(self.inputs[tree]))]

    def position(self, tree: int, edge: int) -> int:
        """The edge's place when all trees are laid end to end."""
        if not 0 <= tree < self.num_trees:
            raise IndexError(f"There is no tree {tree}: the structure has {self.num_trees}, counted from 0.")
        if not 0 <= edge < self.dim - 1 - tree:
            raise IndexError(
                f"There is no edge {edge}: tree {tree} has {self.dim - 1 - tree}, counted from 0."
            )
        return count_edges(self.dim, tree) + edge

    def locate(self, position: int) -> tuple[int, int]:
        """The tree and the edge at a `position`."""
        tree = (
            bisect.bisect_right(range(self.num_trees), position, key=lambda t: count_edges(self.dim, t)) - 1
        )
        return tree, position - count_edges(self.dim, tree)

    @functools.cached_property
    def _digest(self) -> bytes:
        return digest(np.array(self.order), *self.inputs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Structure) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def __repr__(self) -> str:
        return f"Structure({self.dim} variables, {self.num_trees} of {self.dim - 1} trees)"


def as_structure(structure: Any) -> Structure:
    if not isinstance(structure, Structure):
        raise TypeError(f"structure must be a Structure, such as Structure.dvine(order), not {structure!r}.")
    return structure


def count_edges(dim: int, trees: int) -> int:
    return trees * (2 * dim - 1 - trees) // 2


def digest(*arrays: np.ndarray) -> bytes:
    return hashlib.blake2b(b"|".join(array.astype(np.int64).tobytes() for array in arrays)).digest()


def _as_order(order: Sequence[int], trees: int | None) -> tuple[np.ndarray, range]:
    """The checked order, and the number of edges in each tree."""
    variables = np.asarray(order)
    dim = variables.size
    if variables.ndim != 1 or not dim or sorted(variables.tolist()) != list(range(dim)):
        raise ValueError(f"order must hold each of 0, ..., d - 1 once, as range(d) does, but is {order!r}.")
    counts = range(dim - 1, 0, -1)
    return variables.astype(int), counts if trees is None else counts[: as_count(trees, "trees")]


def _as_edge(edge: Any, tree: int, dim: int) -> Edge:
    if not hasattr(edge, "__len__") or len(edge) not in (2, 3):
        raise ValueError(f"Tree {tree} must list (first, second) or (first, second, given), not {edge!r}.")
    labels = [*edge[:2], *(np.ravel(list(edge[2]) if np.iterable(edge[2]) else edge[2]) if edge[2:] else ())]
    first, second, *given = (as_count(label, f"A variable of tree {tree}") for label in labels)
    if max(first, second) >= dim:
        raise ValueError(f"Tree {tree} joins {first} and {second}, but variables go from 0 to {dim - 1}.")
    if first == second:
        raise ValueError(f"Tree {tree} joins variable {first} to itself.")
    return Edge(first, second, tuple(given))


def _link(trees: list[list[Edge]], dim: int) -> list[np.ndarray]:
    """Find the outputs that each edge joins, and check that each level is a spanning tree."""
    linked: list[np.ndarray] = []
    outputs: list[dict[int, int]] = [{0: variable} for variable in range(dim)]  # By variable, then by node.
    for t, edges in enumerate(trees):
        if len(edges) != dim - 1 - t:
            raise ValueError(
                f"Tree {t} of a vine on {dim} variables needs {dim - 1 - t} edges, not {len(edges)}."
            )
        joined = []
        for e, (first, second, _) in enumerate(edges):
            node = next(iter(outputs[first].keys() & outputs[second].keys()), None)
            if node is None:
                raise ValueError(
                    f"Edge {e} of tree {t} breaks the proximity condition: no two edges of tree {t - 1} that "
                    f"share a node have {first} and {second} at their other ends."
                )
            joined.append((outputs[first][node], outputs[second][node]))
        linked.append(np.array(joined))
        ends = (linked[t] // (2 if t else 1)).T
        graph = scipy.sparse.coo_array((np.ones(len(edges)), ends), shape=(dim - t, dim - t))
        if scipy.sparse.csgraph.connected_components(graph, directed=False)[0] > 1:
            raise ValueError(f"Tree {t} is not a spanning tree: it has a cycle or a repeated edge.")
        outputs = [{} for _ in range(dim)]
        for output, node in enumerate(shared_nodes(linked[t], t).tolist()):
            outputs[edges[output // 2][output % 2]][node] = output  # pyright: ignore
    return linked
