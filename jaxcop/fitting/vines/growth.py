"""Climb a vine tree by tree: choose each tree, fit its edges, and pass the scores on."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxcop.execution.executor import TableExecutor
from jaxcop.execution.on_numpy import NUMPY
from jaxcop.fitting.pairs.edges import Edges, FittedEdges, Settings, fit_edges
from jaxcop.fitting.pairs.latent import latent_draws, midpoints
from jaxcop.fitting.vines.criteria import thinned
from jaxcop.fitting.vines.data import Data
from jaxcop.fitting.vines.hfunctions import next_scores
from jaxcop.fitting.vines.trees import Chooser
from jaxcop.pairs.intervals import Rule
from jaxcop.vine.structure import count_edges


class Tree(NamedTuple):
    inputs: np.ndarray
    fitted: FittedEdges
    rules: Rule | None  # For intervals: the quadrature across each input.

    @property
    def dependent_edges(self) -> int:
        return sum(len(group.edges) for group in self.fitted.groups)


def fit_tree(data: Data, inputs: np.ndarray, settings: Settings, candidates: int = 0) -> Tree:
    """Fit the pairs of values that `inputs` lists, which are the best of so many `candidates`."""
    if not data.has_intervals:
        return Tree(inputs, fit_edges(Edges(data.scores, inputs, candidates), settings), None)
    draws, lines, latent = latent_draws(data.scores, inputs)
    return Tree(inputs, fit_edges(Edges(draws, lines, candidates, latent), settings), latent.rules)


def known_tree(data: Data, tree: Tree) -> Tree:
    """A tree that was fitted before, with the quadrature that its fit had."""
    return (
        tree._replace(rules=latent_draws(data.scores, tree.inputs)[-1].rules) if data.has_intervals else tree
    )


def pass_on(data: Data, tree: Tree, wanted: np.ndarray) -> Data:
    """The `wanted` outputs of a tree. It uses up `data`."""
    return data._replace(scores=next_scores(data.scores, tree.inputs, tree.fitted.groups, wanted, tree.rules))


@dataclasses.dataclass
class Level:
    """One tree of a climb. Reading its `outputs` uses up its `data`."""

    data: Data
    tree: Tree
    _advance: Callable[[], Data]

    @functools.cached_property
    def outputs(self) -> Data:
        return self._advance()


def climb(
    data: Data,
    count: int,
    chooser: Chooser,
    tree_at: Callable[[int, Data], Tree],
    advance: Callable[[Data, Tree, np.ndarray], Data] = pass_on,
) -> Iterator[Level]:
    """So many trees, each from `tree_at(number, its inputs)`. The `chooser` says which outputs are read."""

    def outputs(t: int, data: Data, tree: Tree) -> Data:
        return advance(data, tree, chooser.accept(t, tree.inputs))

    for t in range(count):
        tree = tree_at(t, data)
        level = Level(data, tree, functools.partial(outputs, t, data, tree))
        yield level
        if t + 1 < count:
            data = level.outputs


def grow(
    data: Data,
    finished: Sequence[Tree],
    limit: int,
    chooser: Chooser,
    settings: Settings,
    executor_after: Callable[[Sequence[Tree]], TableExecutor],
) -> Iterator[Tree]:
    """The trees after those that are `finished`. It uses up `data`.

    A fit that goes on for longer than expected moves from NumPy to XLA, as `executor_after` its trees says.
    """
    done: list[Tree] = []

    def tree_at(t: int, data: Data) -> Tree:
        if t < len(finished):
            return known_tree(data, finished[t])
        inputs = chooser.choose(
            t, lambda: midpoints(thinned(data.scores)) if data.has_intervals else thinned(data.scores)
        )
        is_empty = not any(tree.dependent_edges for tree in done)
        own = settings._replace(untested_pairs=is_empty * count_edges(data.dim, data.dim - 1))
        return fit_tree(data, inputs, own, chooser.candidates)

    def advance(data: Data, tree: Tree, wanted: np.ndarray) -> Data:
        data = pass_on(data, tree, wanted)
        done.append(tree)
        if data.scores.executor is NUMPY and (executor := executor_after(done)) is not NUMPY:
            return data.with_lines(data.scores.to_host(), executor)
        return data

    levels = climb(data, limit if limit > len(finished) else 0, chooser, tree_at, advance)
    return (level.tree for level in itertools.islice(levels, len(finished), None))
