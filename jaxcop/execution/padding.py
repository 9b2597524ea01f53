"""Padded sizes, by which problems of similar shapes share a compiled program."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxcop.execution.sharding import devices

# A table's rows are padded to a multiple of this, and elementwise work is cut into tiles of it.
TILE = 512
# A CPU passes over a table of more than four slabs slab by slab, so that it never holds a second table.
SLAB = 16384
# The fewest and the most rows for which solvers share their programs on a CPU.
_LEAST_ROOM = 4096
_MOST_ROOM = 2**18


def bucket(size: int, smallest: int = 1) -> int:
    """Round up to 2^k or 1.5 * 2^k."""
    size = max(size, smallest, 1)
    power = 1 << (size - 1).bit_length()
    return 3 * power // 4 if 4 * size <= 3 * power else power


def padded(array: Any, shape: Sequence[int], fill: float = 0) -> np.ndarray:
    """Extend the leading axes of a host array to `shape`."""
    array = np.asarray(array)
    result = np.full((*shape, *array.shape[len(shape) :]), fill, array.dtype)
    result[tuple(slice(size) for size in array.shape)] = array
    return result


def padded_rows(n: int) -> int:
    """Short tables share their programs. For long ones, memory matters more."""
    if n <= 4 * SLAB:
        return TILE * devices() * bucket(math.ceil(n / (TILE * devices())))
    return SLAB * devices() * math.ceil(n / (SLAB * devices()))


def solver_rows(rows: int) -> int:
    """Solvers are slow to compile, so on a CPU one program serves an eightfold range of sizes."""
    room = _LEAST_ROOM * 8 ** max(0, math.ceil(math.log2(rows / _LEAST_ROOM) / 3))
    return room if room <= _MOST_ROOM else rows
