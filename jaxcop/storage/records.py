"""Models as plain JSON values and back. Nothing in a record is trusted until it is checked."""

import base64
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxcop.pairs import PairCopula
from jaxcop.pairs.registry import FAMILIES
from jaxcop.vine.layout import Layout
from jaxcop.vine.model import Vine
from jaxcop.vine.structure import Structure, count_edges

Record = dict[str, Any]
_INTEGER, _FLOATS = "<i4", ("<f4", "<f8")


def _array_record(array: Any) -> Record:
    array = np.asarray(array)
    dtype = _INTEGER if array.dtype.kind in "iu" else _FLOATS[array.dtype.itemsize > 4]
    return {
        "dtype": dtype,
        "shape": list(array.shape),
        "data": base64.b64encode(array.astype(dtype).tobytes()).decode(),
    }


def _array(record: Record, *dtypes: str, length: int | None = None) -> np.ndarray:
    """The array is a view of bytes that the file holds, so a false shape takes no memory."""
    dtype, shape = record["dtype"], record["shape"]
    if dtype not in dtypes or (not all(type(size) is int and size > 0 for size in shape) and shape != [0]):
        raise ValueError(f"an array has dtype {dtype!r} and shape {shape!r}")
    array = np.frombuffer(base64.b64decode(record["data"], validate=True), dtype)
    if array.size != math.prod(shape) or (length is not None and shape != [length]):
        raise ValueError(
            f"an array of {array.size} values is declared with shape {shape}, which does not fit"
        )
    return array.reshape(shape)


def _family_record(pair: PairCopula) -> Record:
    if FAMILIES.get(pair.family) is not type(pair):
        raise TypeError(
            f"{type(pair).__name__} is not one of jaxcop's families, so it could not be loaded again."
        )
    return {
        "family": pair.family,
        "parameters": {name: _array_record(getattr(pair, name)) for name in pair._children},
    }


def _family(record: Record, count: int | None) -> PairCopula:
    """One pair, or a stack of `count`."""
    if record["family"] not in FAMILIES:
        raise ValueError(f"it has an unknown family {record['family']!r}")
    family = FAMILIES[record["family"]]
    arrays = {name: _array(record["parameters"][name], *_FLOATS) for name in family._children}
    pair = family._unchecked(**family._checked(arrays))._rotated(0)
    sizes = {
        array.shape[-1 - family._own_axes.get(name, 0)] for name, array in arrays.items() if count is not None
    }
    if count is not None and sizes != {count}:
        raise ValueError(f"the {family.__name__} parameters do not match the {count} edges of that family")
    (pair if count is None else pair._member(0))._check_shapes()
    return pair


def _pair_record(pair: PairCopula) -> Record:
    return _family_record(pair) | {"rotation": pair._rotation}


def _pair(record: Record) -> PairCopula:
    pair = _family(record, None)
    _check_rotations(pair, record["rotation"])
    return pair._rotated(int(record["rotation"]))


def _check_rotations(pair: PairCopula, rotations: Any) -> None:
    if not np.isin(rotations, pair._rotations).all():
        raise ValueError(f"a {type(pair).__name__} copula has a rotation other than {pair._rotations}")


def _structure_record(structure: Structure) -> Record:
    return {
        "order": _array_record(structure.order),
        "trees": [_array_record(tree) for tree in structure.variables],
    }


def _structure(record: Record) -> Structure:
    order = _array(record["order"], _INTEGER)
    trees = [_array(tree, _INTEGER).tolist() for tree in record["trees"]]
    return Structure.from_edges(trees, len(order)).with_order(order.tolist())


def _vine_record(vine: Vine) -> Record:
    layout = vine.layout
    return {
        "structure": _structure_record(vine.structure),
        "stack": _array_record(layout.stack),
        "rotation": _array_record(layout.rotation),
        "rows": None if layout.rows is None else _array_record(layout.rows),
        "stacks": [_family_record(stack) for stack in vine.stacks],
    }


def _vine(record: Record) -> Vine:
    structure = _structure(record["structure"])
    edges = count_edges(structure.dim, structure.num_trees)
    stack, rotation = (_array(record[name], _INTEGER, length=edges) for name in ("stack", "rotation"))
    rows = None if record["rows"] is None else _array(record["rows"], _INTEGER, length=edges)
    if np.any((stack < -1) | (stack >= len(record["stacks"]))):
        raise ValueError("an edge refers to parameters that are not there")
    stacks = tuple(
        _family(each, int(np.sum(stack == number))) for number, each in enumerate(record["stacks"])
    )
    for number, each in enumerate(stacks):
        _check_rotations(each, rotation[stack == number])
    vine = Vine._unchecked(layout=Layout(structure, stack, rotation, rows), stacks=stacks)
    _ = vine.batch_shape  # Raises unless the parameters broadcast.
    return vine


class _Kind(NamedTuple):
    type: type
    write: Callable[[Any], Record]
    read: Callable[[Record], Any]


_KINDS = {
    "pair": _Kind(PairCopula, _pair_record, _pair),
    "structure": _Kind(Structure, _structure_record, _structure),
    "vine": _Kind(Vine, _vine_record, _vine),
}


def to_record(model: Any) -> Record:
    for name, kind in _KINDS.items():
        if isinstance(model, kind.type):
            return {"type": name} | kind.write(model)
    raise TypeError(f"save takes a jaxcop model and then a path, but the model is a {type(model).__name__}.")


def from_record(record: Record) -> Any:
    if record["type"] not in _KINDS:
        raise ValueError(f"it holds an unknown kind of model, {record['type']!r}")
    return _KINDS[record["type"]].read(record)
