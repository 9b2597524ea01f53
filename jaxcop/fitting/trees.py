"""Choose the next tree: a maximum spanning tree under the proximity condition."""

import numpy as np
from jax import Array
from scipy import sparse
from scipy.sparse import csgraph

from jaxcop.fitting.criteria import Criterion


def joinable(shared: np.ndarray) -> np.ndarray:
    """All pairs of outputs that share their node."""
    order = np.argsort(shared, kind="stable")
    later = np.searchsorted(shared[order], shared[order], side="right") - 1 - np.arange(len(order))
    first = np.repeat(np.arange(len(order)), later)
    second = first + 1 + np.arange(len(first)) - np.repeat(np.cumsum(later) - later, later)
    return np.c_[order[first], order[second]]


def best_tree(
    scores: Array, weights: Array, shared: np.ndarray, nodes: np.ndarray, criterion: Criterion
) -> np.ndarray:
    """The pairs of outputs to join. Output i belongs to `nodes[i]` and is conditioned on `shared[i]`.

    Criteria are rounded, since sums differ in their last bits between devices, and ties go to the pair that
    comes first.
    """
    pairs, count = joinable(shared), nodes.max() + 1
    if len(pairs) == count - 1:
        return pairs
    strength = np.round(criterion(scores, pairs, weights), 9 if scores.dtype == np.float64 else 5)
    order = np.argsort(-strength, kind="stable")
    graph = sparse.coo_array((np.arange(1, len(pairs) + 1), nodes[pairs[order]].T), shape=(count, count))
    chosen = csgraph.minimum_spanning_tree(graph).data.astype(int) - 1
    return pairs[np.sort(order[chosen])]
