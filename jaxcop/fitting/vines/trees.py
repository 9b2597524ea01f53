"""Ways to choose a vine's trees, one after another."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import scipy

from jaxcop.core.precision import float_type
from jaxcop.execution.executor import Table
from jaxcop.fitting.vines.criteria import Criterion
from jaxcop.vine.structure import Structure, shared_nodes

# The outputs of the tree before, as points. They are worked out only if there is a choice to make.
type Evidence = Callable[[], Table]
_PAIRS_AT_ONCE = 2**21


class Chooser(ABC):
    candidates = 0  # How many pairs competed in the last choice.

    @abstractmethod
    def choose(self, t: int, evidence: Evidence) -> np.ndarray:
        """The pairs of outputs that tree t joins."""

    @abstractmethod
    def accept(self, t: int, pairs: np.ndarray) -> np.ndarray:
        """Move past a tree, and say which of its outputs the next may read."""


def joinable(shared: np.ndarray) -> Iterator[np.ndarray]:
    """All pairs of outputs that share their node, in pieces, since d variables have d² / 2."""
    order = np.argsort(shared, kind="stable")
    later = np.searchsorted(shared[order], shared[order], side="right") - 1 - np.arange(len(order))
    piece = (np.cumsum(later) - later) // _PAIRS_AT_ONCE
    for places in np.split(np.arange(len(order)), np.flatnonzero(np.diff(piece)) + 1):
        counts = later[places]
        first = np.repeat(places, counts)
        second = first + 1 + np.arange(len(first)) - np.repeat(np.cumsum(counts) - counts, counts)
        if len(first):
            yield np.c_[order[first], order[second]]


def _strength(criterion: Criterion, pairs: np.ndarray, scores: Table) -> np.ndarray:
    """Rounded, since sums differ in their last bits between devices. Ties go to the pair that comes first."""
    return np.round(criterion(scores, pairs), 9 if float_type() == np.float64 else 5)


class Spanning(Chooser):
    """Maximum spanning trees under the proximity condition, in which the `first` variables form a vine."""

    def __init__(self, dim: int, first: Sequence[int], criterion: Criterion) -> None:
        # Output i belongs to `nodes[i]`, is conditioned on `shared[i]`, and may involve first variables only.
        self.nodes, self.shared = np.arange(dim), np.zeros(dim, int)
        self.first, self.criterion = np.isin(np.arange(dim), first), criterion

    def choose(self, t: int, evidence: Evidence) -> np.ndarray:
        count, degrees = self.nodes.max() + 1, np.bincount(self.shared)
        self.candidates = int(np.sum(degrees * (degrees - 1) // 2))
        if self.candidates == count - 1:
            return np.concatenate(list(joinable(self.shared)))
        pairs, strength, rows = np.zeros((0, 2), int), np.zeros(0), evidence()
        # The best forest of all pairs is the best forest of the next piece and the best of those before it.
        for piece in joinable(self.shared):
            found = _strength(self.criterion, piece, rows) + 2 * self.first[piece].all(axis=1)
            hopeful = found > (strength.min() if len(pairs) == count - 1 else -1)
            pairs, strength = np.r_[pairs, piece[hopeful]], np.r_[strength, found[hopeful]]
            order = np.argsort(-strength, kind="stable")
            ranks = np.arange(1, len(pairs) + 1)
            graph = scipy.sparse.coo_array((ranks, self.nodes[pairs[order]].T), shape=(count, count))
            kept = np.sort(order[scipy.sparse.csgraph.minimum_spanning_tree(graph).data.astype(int) - 1])
            pairs, strength = pairs[kept], strength[kept]
        return pairs

    def accept(self, t: int, pairs: np.ndarray) -> np.ndarray:
        self.nodes, self.shared = np.arange(2 * len(pairs)) // 2, shared_nodes(pairs, t)
        self.first = np.repeat(self.first[pairs].all(axis=1), 2)
        return np.bincount(self.shared)[self.shared] > 1


class Stars(Chooser):
    """Forward selection: each tree joins all to the feature that tells most about the target.

    The target's edge is the first.
    """

    def __init__(self, dim: int, target: int, criterion: Criterion) -> None:
        self.outputs, self.criterion = np.r_[target, np.delete(np.arange(dim), target)], criterion

    def _star(self, root: int | np.integer) -> np.ndarray:
        others = self.outputs[self.outputs != root]
        return np.c_[0 * others + root, others]

    def choose(self, t: int, evidence: Evidence) -> np.ndarray:
        own, features = self.outputs[0], self.outputs[1:]
        strength = _strength(self.criterion, np.c_[features, 0 * features + own], evidence())
        return self._star(features[strength.argmax()])

    def accept(self, t: int, pairs: np.ndarray) -> np.ndarray:
        if pairs[0, 1] != self.outputs[0] or not np.array_equal(pairs, self._star(pairs[0, 0])):
            raise ValueError("resume was not fitted for this target. Pass the arguments of its own fit.")
        self.outputs = 2 * np.arange(len(pairs)) + 1
        return np.arange(2 * len(pairs)) % 2 == 1


class Fixed(Chooser):
    def __init__(self, structure: Structure) -> None:
        self.inputs = (*structure.inputs, np.zeros(0, int))

    def choose(self, t: int, evidence: Evidence) -> np.ndarray:
        return self.inputs[t]

    def accept(self, t: int, pairs: np.ndarray) -> np.ndarray:
        return np.isin(np.arange(pairs.size), self.inputs[t + 1])


class EveryOutput(Fixed):
    """A given structure, with the outputs that its next tree does not read too."""

    def accept(self, t: int, pairs: np.ndarray) -> np.ndarray:
        return np.ones(pairs.size, bool)
