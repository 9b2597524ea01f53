"""Ways to choose a vine's trees, one after another."""

from collections.abc import Callable, Sequence

import numpy as np
from jax import Array
from scipy import sparse
from scipy.sparse import csgraph

from jaxcop.fitting.criteria import Criterion
from jaxcop.vine.structure import Structure, shared_nodes

# From a tree's number, the outputs of the tree before and the weights: the pairs of outputs to join, and
# which of the new outputs the next tree may read.
Chooser = Callable[[int, Array, Array], tuple[np.ndarray, np.ndarray]]


def joinable(shared: np.ndarray) -> np.ndarray:
    """All pairs of outputs that share their node."""
    order = np.argsort(shared, kind="stable")
    later = np.searchsorted(shared[order], shared[order], side="right") - 1 - np.arange(len(order))
    first = np.repeat(np.arange(len(order)), later)
    second = first + 1 + np.arange(len(first)) - np.repeat(np.cumsum(later) - later, later)
    return np.c_[order[first], order[second]]


def _strength(criterion: Criterion, scores: Array, pairs: np.ndarray, weights: Array) -> np.ndarray:
    """Rounded, since sums differ in their last bits between devices. Ties go to the pair that comes first."""
    return np.round(criterion(scores, pairs, weights), 9 if scores.dtype == np.float64 else 5)


class Spanning:
    """Maximum spanning trees under the proximity condition, in which the `first` variables form a vine."""

    def __init__(self, dim: int, first: Sequence[int], criterion: Criterion) -> None:
        # Output i belongs to `nodes[i]`, is conditioned on `shared[i]`, and may involve first variables only.
        self.nodes, self.shared, self.first = (
            np.arange(dim),
            np.zeros(dim, int),
            np.isin(np.arange(dim), first),
        )
        self.criterion = criterion

    def __call__(self, t: int, scores: Array, weights: Array) -> tuple[np.ndarray, np.ndarray]:
        pairs, count = joinable(self.shared), self.nodes.max() + 1
        if len(pairs) > count - 1:
            strength = _strength(self.criterion, scores, pairs, weights) + 2 * self.first[pairs].all(axis=1)
            order = np.argsort(-strength, kind="stable")
            graph = sparse.coo_array(
                (np.arange(1, len(pairs) + 1), self.nodes[pairs[order]].T), shape=(count, count)
            )
            pairs = pairs[np.sort(order[csgraph.minimum_spanning_tree(graph).data.astype(int) - 1])]
        self.nodes, self.shared = np.arange(2 * len(pairs)) // 2, shared_nodes(pairs, t)
        self.first = np.repeat(self.first[pairs].all(axis=1), 2)
        return pairs, np.bincount(self.shared)[self.shared] > 1


class Stars:
    """Forward selection: each tree joins all to the feature that tells most about the target, whose edge is
    first.
    """

    def __init__(self, dim: int, target: int, criterion: Criterion) -> None:
        self.outputs, self.criterion = np.r_[target, np.delete(np.arange(dim), target)], criterion

    def __call__(self, t: int, scores: Array, weights: Array) -> tuple[np.ndarray, np.ndarray]:
        own, features = self.outputs[0], self.outputs[1:]
        root = features[
            _strength(self.criterion, scores, np.c_[features, 0 * features + own], weights).argmax()
        ]
        pairs = np.c_[0 * features + root, self.outputs[self.outputs != root]]
        self.outputs = 2 * np.arange(len(pairs)) + 1
        return pairs, np.arange(2 * len(pairs)) % 2 == 1


class Fixed:
    def __init__(self, structure: Structure) -> None:
        self.inputs = (*structure.inputs, np.zeros(0, int))

    def __call__(self, t: int, scores: Array, weights: Array) -> tuple[np.ndarray, np.ndarray]:
        return self.inputs[t], np.isin(np.arange(self.inputs[t].size), self.inputs[t + 1])
