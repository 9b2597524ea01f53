"""Arrays and families as plain JSON values and back. Nothing in a record is trusted until it is checked."""

import base64
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxcop.core.family import Family, public_name

Record = dict[str, Any]
INTEGER, FLOATS = "<i4", ("<f4", "<f8")


def array_record(array: Any) -> Record:
    array = np.asarray(array)
    dtype = INTEGER if array.dtype.kind in "iu" else FLOATS[array.dtype.itemsize > 4]
    return {
        "dtype": dtype,
        "shape": list(array.shape),
        "data": base64.b64encode(array.astype(dtype).tobytes()).decode(),
    }


def read_array(record: Record, *dtypes: str, length: int | None = None) -> np.ndarray:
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


def family_record(member: Family, families: Mapping[str, type]) -> Record:
    if families.get(name := type(member).__name__.lower()) is not type(member):
        raise TypeError(
            f"{type(member).__name__} is not one of jaxcop's families, so it could not be loaded again."
        )
    return {
        "family": name,
        "parameters": {public_name(name): array_record(getattr(member, name)) for name in member._domains()},
    }


def read_family(record: Record, families: Mapping[str, type]) -> tuple[Any, dict[str, np.ndarray]]:
    """The class and its parameters."""
    if record["family"] not in families:
        raise ValueError(f"it has an unknown family {record['family']!r}")
    family: Any = families[record["family"]]
    parameters = record["parameters"]
    return family, {name: read_array(parameters[public_name(name)], *FLOATS) for name in family._domains()}
