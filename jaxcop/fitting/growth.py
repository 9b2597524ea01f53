"""Grow a vine tree by tree, and turn trees into a vine and back."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxcop.base.runtime import float_type
from jaxcop.base.sharding import fetch, off_mesh
from jaxcop.fitting.conditioning import Group, in_slabs, next_scores, select
from jaxcop.fitting.criteria import thinned
from jaxcop.fitting.data import Data
from jaxcop.fitting.edges import Edges, FittedEdges, Settings, fit_edges
from jaxcop.fitting.latent import midpoints, stand_ins
from jaxcop.fitting.likelihood import Weights
from jaxcop.fitting.trees import Chooser
from jaxcop.pairs.spans import Rule
from jaxcop.vine.layout import Layout, stack_key
from jaxcop.vine.model import Vine
from jaxcop.vine.structure import Structure, count_edges


class Tree(NamedTuple):
    inputs: np.ndarray
    fitted: FittedEdges
    rules: Rule | None  # For spans: the quadrature across each input.


def fit_tree(
    data: Data, inputs: np.ndarray, settings: Settings, compile_all: bool, candidates: int = 0
) -> Tree:
    """Fit the pairs of variables that `inputs` lists, which are the best of so many `candidates`."""
    scores, rows, latent = (
        stand_ins(data.scores, inputs, data.weights) if data.discrete else (data.scores, inputs, None)
    )
    fitted = fit_edges(Edges(scores, rows, data.weights, candidates, latent), settings, compile_all)
    return Tree(inputs, fitted, latent and latent.rules)


def grow(
    data: Data, finished: Sequence[Tree], limit: int, chooser: Chooser, settings: Settings
) -> Iterator[Tree]:
    """The trees after those that are `finished`. It uses up `data.scores`."""

    def evidence() -> tuple[Array, Weights]:
        scores, weights = thinned(data.scores, data.weights)
        return midpoints(scores) if data.discrete else scores, weights

    for t in range(limit if limit > len(finished) else 0):
        # A vine this large meets most families sooner or later, and they compile faster side by side.
        # Programs for spans take too long to compile for that.
        compile_all = t == len(finished) and data.dim > 8 and not data.discrete
        if t >= len(finished):
            yield (
                tree := fit_tree(data, chooser.choose(t, evidence), settings, compile_all, chooser.candidates)
            )
        elif data.discrete:
            tree = finished[t]._replace(
                rules=stand_ins(data.scores, finished[t].inputs, data.weights)[-1].rules
            )
        else:
            tree = finished[t]
        if t + 1 < limit:
            data = data._replace(
                scores=_passed_on(data.scores, tree, chooser.accept(t, tree.inputs), compile_all)
            )


def _passed_on(scores: Array, tree: Tree, wanted: np.ndarray, compile_all: bool) -> Array:
    return in_slabs(
        scores,
        lambda rows, _: next_scores(rows, tree.inputs, tree.fitted.groups, wanted, compile_all, tree.rules),
    )


def assemble(data: Data, trees: Sequence[Tree], given: Structure | None) -> Vine:
    dim, count = data.dim, count_edges(data.dim, len(trees))
    structure = (
        Structure(dim, [tree.inputs for tree in trees]) if given is None else given.truncated(len(trees))
    )
    kinds: dict[Any, list[Group]] = {}
    for t, tree in enumerate(trees):
        for group in tree.fitted.groups:
            if len(group.edges):
                placed = group._replace(edges=count_edges(dim, t) + group.edges)
                kinds.setdefault(stack_key(group.stack, 1), []).append(placed)
    numbers, rotations, stacks = np.full(count, -1), np.zeros(count, int), []
    for number, key in enumerate(sorted(kinds)):
        edges, rotation, stack = jax.tree.map(lambda *parts: np.concatenate(parts), *kinds[key])
        numbers[edges], rotations[edges] = number, rotation
        with off_mesh():
            stacks.append(jax.device_put(stack))
    rows = np.concatenate([np.zeros(0, int), *(tree.fitted.rows for tree in trees)])
    complete = np.all(rows == np.count_nonzero(data.weights.host))
    layout = Layout(structure, numbers, rotations, None if complete else rows, data.discrete)
    return Vine._unchecked(layout=layout, stacks=tuple(stacks), atoms=data.atoms)


def trees_of(vine: Vine, data: Data) -> list[Tree]:
    """The inverse of `assemble`, but for what the trees gained, which a vine does not record."""
    layout, trees = vine.layout, []
    stacks = jax.tree.map(lambda leaf: leaf.astype(float_type()), fetch(vine.stacks))
    rows = (
        np.full(len(layout.stack), np.count_nonzero(data.weights.host))
        if layout.rows is None
        else layout.rows
    )
    for t, inputs in enumerate(vine.structure.inputs):
        places, groups = count_edges(vine.dim, t) + np.arange(len(inputs)), []
        for number, stack in enumerate(stacks):
            edges = np.flatnonzero(layout.stack[places] == number)
            groups.append(
                Group(edges, layout.rotation[places[edges]], select(stack, layout.index[places[edges]]))
            )
        trees.append(
            Tree(inputs.astype(int), FittedEdges(groups, 0.0, rows[places], np.zeros(len(inputs))), None)
        )
    return trees
