"""Pairs, structures and vines as records, and back."""

from typing import Any

import numpy as np

from jaxcop.core.inputs import as_count
from jaxcop.pairs import PairCopula
from jaxcop.pairs.grid import GridCopula
from jaxcop.pairs.registry import FAMILIES
from jaxcop.storage.arrays import (
    FLOATS,
    INTEGER,
    Record,
    array_record,
    family_record,
    read_array,
    read_family,
)
from jaxcop.vine.atoms import Atoms
from jaxcop.vine.layout import Layout, Remarks
from jaxcop.vine.model import Vine
from jaxcop.vine.structure import Structure, count_edges


def _family_record(pair: PairCopula) -> Record:
    settings = {"tail_knots": pair.tail_knots} if isinstance(pair, GridCopula) else {}
    return family_record(pair, FAMILIES) | settings


def _family(record: Record, count: int | None) -> PairCopula:
    """One pair, or a stack of `count`."""
    family, arrays = read_family(record, FAMILIES)
    settings = {"tail_knots": record["tail_knots"]} if issubclass(family, GridCopula) else {}
    pair = family._unchecked(**family._checked(arrays), **settings)._rotated(0)
    sizes = {
        array.shape[-1 - family._own_axes.get(name, 0)] for name, array in arrays.items() if count is not None
    }
    if count is not None and sizes != {count}:
        raise ValueError(f"the {family.__name__} parameters do not match the {count} edges of that family")
    (pair if count is None else pair._member(0))._check_shapes()
    return pair


def pair_record(pair: PairCopula) -> Record:
    return _family_record(pair) | {"rotation": pair._rotation}


def read_pair(record: Record) -> PairCopula:
    pair = _family(record, None)
    _check_rotations(pair, record["rotation"])
    return pair._rotated(int(record["rotation"]))


def _check_rotations(pair: PairCopula, rotations: Any) -> None:
    if not np.isin(rotations, pair._rotations).all():
        raise ValueError(f"a {type(pair).__name__} copula has a rotation other than {pair._rotations}")


def structure_record(structure: Structure) -> Record:
    return {
        "order": array_record(structure.order),
        "trees": [array_record(tree) for tree in structure.variables],
    }


def read_structure(record: Record) -> Structure:
    order = read_array(record["order"], INTEGER)
    trees = [read_array(tree, INTEGER).tolist() for tree in record["trees"]]
    return Structure.from_edges(trees, len(order)).with_order(order.tolist())


def vine_record(vine: Vine) -> Record:
    layout = vine.layout
    return {
        "structure": structure_record(vine.structure),
        "stack": array_record(layout.stack),
        "rotation": array_record(layout.rotation),
        "rows": None if layout.remarks.rows is None else array_record(layout.remarks.rows),
        "statuses": list(map(list, layout.remarks.statuses)),
        "apart": list(map(list, layout.remarks.apart)),
        "tied": list(layout.tied),
        "discrete": list(vine.discrete),
        "atoms": None if vine.atoms is None else array_record(vine.atoms.table),
        "stacks": [_family_record(stack) for stack in vine.stacks],
    }


def _place(value: Any, count: int) -> int:
    if as_count(value, "the number of an edge or a variable") >= count:
        raise ValueError("a remark of its fit refers to an edge or a variable that is not there")
    return value


def read_vine(record: Record) -> Vine:
    structure = read_structure(record["structure"])
    edges = count_edges(structure.dim, structure.num_trees)
    stack, rotation = (read_array(record[name], INTEGER, length=edges) for name in ("stack", "rotation"))
    rows = None if record["rows"] is None else read_array(record["rows"], INTEGER, length=edges)
    if np.any((stack < -1) | (stack >= len(record["stacks"]))):
        raise ValueError("an edge refers to parameters that are not there")
    stacks = tuple(
        _family(each, int(np.sum(stack == number))) for number, each in enumerate(record["stacks"])
    )
    for number, each in enumerate(stacks):
        _check_rotations(each, rotation[stack == number])
    remarks = Remarks(
        rows,
        tuple((_place(position, edges), str(status)) for position, status in record["statuses"]),
        tuple((_place(i, structure.dim), _place(j, structure.dim)) for i, j in record["apart"]),
    )
    tied = tuple(_place(j, structure.dim) for j in record["tied"])
    layout = Layout(structure, stack, rotation, remarks, tied=tied).with_discrete(record["discrete"])
    atoms = None if record["atoms"] is None else Atoms(read_array(record["atoms"], *FLOATS))
    if not set(layout.discrete) <= set(range(structure.dim)) or (
        atoms and atoms.batch_shape[-1] != len(layout.discrete)
    ):
        raise ValueError("its discrete variables do not match its structure or its atoms")
    vine = Vine._unchecked(layout=layout, stacks=stacks, atoms=atoms)
    _ = vine.batch_shape  # Raises unless the parameters broadcast.
    return vine
