"""Turn fitted trees into a vine, and back."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxcop.core.arrays import to_device, to_host
from jaxcop.core.precision import float_type
from jaxcop.execution.sharding import off_mesh
from jaxcop.fitting.pairs.edges import FittedEdges
from jaxcop.fitting.pairs.group import Group, members_of
from jaxcop.fitting.vines.data import Data
from jaxcop.fitting.vines.growth import Tree
from jaxcop.vine.layout import Layout, Remarks, stack_key
from jaxcop.vine.model import Vine
from jaxcop.vine.structure import Structure, count_edges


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
            stacks.append(to_device(stack))
    rows = np.concatenate([np.zeros(0, int), *(tree.fitted.rows for tree in trees)])
    complete = np.all(rows == np.count_nonzero(data.scores.weights))
    statuses = sorted(
        (count_edges(dim, t) + edge, status)
        for t, tree in enumerate(trees)
        for edge, status in tree.fitted.statuses.items()
    )
    remarks = Remarks(None if complete else rows, tuple(statuses))
    layout = Layout(structure, numbers, rotations, remarks, data.discrete, data.tied)
    return Vine._unchecked(layout=layout, stacks=tuple(stacks), atoms=data.atoms)


def trees_of(vine: Vine, data: Data) -> list[Tree]:
    """The inverse of `assemble`, but for what the trees gained, which a vine does not record."""
    layout, trees = vine.layout, []
    stacks = jax.tree.map(lambda leaf: leaf.astype(float_type()), to_host(vine.stacks))
    rows = (
        np.full(len(layout.stack), np.count_nonzero(data.scores.weights))
        if layout.remarks.rows is None
        else layout.remarks.rows
    )
    for t, inputs in enumerate(vine.structure.inputs):
        places, groups = count_edges(vine.dim, t) + np.arange(len(inputs)), []
        for number, stack in enumerate(stacks):
            edges = np.flatnonzero(layout.stack[places] == number)
            groups.append(
                Group(edges, layout.rotation[places[edges]], members_of(stack, layout.index[places[edges]]))
            )
        statuses = {
            int(place - places[0]): status
            for place, status in layout.remarks.statuses
            if places[0] <= place <= places[-1]
        }
        fitted = FittedEdges(groups, 0.0, rows[places], np.zeros(len(inputs)), statuses)
        trees.append(Tree(inputs.astype(int), fitted, None))
    return trees
