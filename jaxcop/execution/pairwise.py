"""Cover pairs of a table's lines with products of blocks of lines."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from jax.typing import ArrayLike

from jaxcop.execution.padding import padded


def cpu_block(pairs: int) -> int:
    """The lines in a block. Large blocks multiply faster, and small ones waste less on few pairs."""
    return 16 if pairs < 2**15 else 128


class PairTiling(NamedTuple):
    blocks: list[np.ndarray]  # The lines of each.
    products: list[tuple[int, int]]  # The pairs of blocks that hold any pair of lines.
    places: tuple[np.ndarray, ...]  # For each pair of lines: its product, and its row and column there.
    size: int

    @classmethod
    def of(cls, pairs: np.ndarray, lines: int, size: int) -> Self:
        # Paired lines come in runs, so in the order of their first mention few blocks hold all the pairs.
        first = np.full(lines, pairs.size)
        np.minimum.at(first, pairs.ravel(), np.arange(pairs.size))
        used = np.argsort(first, kind="stable")[: np.sum(first < pairs.size)].astype(np.int32)
        blocks = [used[start : start + size] for start in range(0, len(used), size)]

        place = np.zeros(lines, int)
        place[used] = np.arange(len(used))
        block, within = np.divmod(place[pairs], size)
        keys = block[:, 0] * len(blocks) + block[:, 1]
        needed = np.flatnonzero(np.bincount(keys))
        products = [divmod(key, len(blocks)) for key in needed.tolist()]
        return cls(blocks, products, (np.searchsorted(needed, keys), *within.T), size)

    def gather(self, matrices: Sequence[ArrayLike]) -> np.ndarray:
        """Each pair's entry, from a matrix for each product."""
        return np.array([padded(matrix, [self.size] * 2) for matrix in matrices], float)[self.places]
