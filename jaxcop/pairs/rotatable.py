"""Families with positive dependence only, which rotation turns to the other corners."""

from typing import Self

import numpy as np
from jax import Array

from jaxcop.core import xp
from jaxcop.core.module import static
from jaxcop.core.primitives import cond
from jaxcop.numerics import normal
from jaxcop.numerics.logspace import WithLog, log1mexp
from jaxcop.numerics.normal import Score
from jaxcop.pairs.base import PairCopula
from jaxcop.pairs.oriented import Oriented

ROTATIONS = (0, 90, 180, 270)


class Rotatable(PairCopula):
    """A family with a `rotation` in degrees, as in vinecopulib: c90(u, v) = c(v, 1 - u).

    A subclass declares `rotation: int = unrotated()` after its parameters.
    """

    _rotations = ROTATIONS

    def _log_deficit(self, a: Score, b: Score) -> Array:
        """log(-log(C(u, v) / u)), from which every quadrant's probability follows."""
        raise NotImplementedError

    def __post_init__(self) -> None:
        if getattr(self._rotation, "ndim", 0) or self._rotation not in ROTATIONS:
            raise ValueError(f"rotation must be 0, 90, 180 or 270, but is {self._rotation!r}.")
        self._assign(rotation=int(self._rotation))
        super().__post_init__()

    @classmethod
    def _advice(cls, name: str) -> str:
        if name != cls._strength:
            return ""
        return " For negative dependence, keep it in that range and pass rotation=90 or 270."

    def _rotated(self, rotation: int) -> Self:
        return self._unchecked(**(self.__dict__ | {"rotation": rotation}))

    def _cdf(self, oriented: Oriented, z1: Array, z2: Array) -> Array:
        # Put an unflipped argument first or, where both are flipped, the larger score.
        first = oriented.sign1 > oriented.sign2
        turn = xp.where(oriented.sign1 == oriented.sign2, z1 < z2, ~first)
        turned, x, y = oriented.exchanged(turn, z1, z2)
        a, b = turned.scores(x, y)
        pair = turned.facing()
        assert isinstance(pair, Rotatable)
        deficit = WithLog.from_log(pair._log_deficit(a, b))
        both_below = xp.exp(-a.below.value - deficit.value)
        second_above = xp.exp(log1mexp(deficit) - a.below.value)
        margin = normal.cdf(y)
        closed = xp.where(
            turned.sign2 > 0, both_below, xp.where(turned.sign1 > 0, second_above, margin - second_above)
        )
        # Only the upper quadrant is a difference. It cancels where that corner has no tail dependence.
        cancelled = (turned.sign1 < 0) & (closed < np.finfo(closed.dtype).eps ** 0.25 * margin)
        return cond(
            cancelled.any(),
            lambda: xp.where(cancelled, oriented.integrated_cdf(z1, z2), closed),
            lambda: closed,
        )


def unrotated() -> int:
    return static(default=0)
