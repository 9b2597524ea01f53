"""Where discrete variables have their atoms, which a sampler must know to condition on them."""

from typing import Any, ClassVar

import numpy as np
from jax import Array

from jaxcop.core import xp
from jaxcop.core.family import Family
from jaxcop.core.module import Leaf
from jaxcop.core.parameters import Interval
from jaxcop.core.primitives import read
from jaxcop.numerics.binning import Position
from jaxcop.numerics.normal import ScoreInterval

_REACH = 5.5
# An atom that falls between two probes is narrow enough to count as a point.
PROBES = np.linspace(-_REACH, _REACH, 256)


class Atoms(Family):
    """`table[j, :, k]` is the interval of the value of discrete variable j at the score `PROBES[k]`."""

    table: Leaf
    _own_axes: ClassVar[dict[str, int]] = {"table": 2}

    @classmethod
    def _domains(cls) -> dict[str, Interval]:
        return {"table": Interval()}

    def _check_shapes(self) -> None:
        if self.table.ndim < 3 or self.table.shape[-2:] != (2, len(PROBES)):
            raise ValueError(f"a table of atoms has shape {self.table.shape}")

    def around(self, z: Array) -> ScoreInterval:
        """For one variable, the atom that holds z, or else z itself."""
        cell, interval = Position.of(z, _REACH, len(PROBES)).cell, ScoreInterval(z, z)
        for index in (cell, cell + 1):
            low, high = read(self.table[0], index), read(self.table[1], index)
            inside = (low < z) & (z <= high)
            interval = ScoreInterval(
                xp.where(inside, low, interval.low), xp.where(inside, high, interval.high)
            )
        return interval


def observed_atoms(low: np.ndarray, high: np.ndarray) -> Any:
    """One variable's table, from the intervals of its values."""
    wide = low < high
    ends, first = np.unique(high[wide], return_index=True)
    table = np.c_[[low[wide][first], ends], np.zeros(2, low.dtype)]
    return table[:, np.searchsorted(ends, PROBES)]
