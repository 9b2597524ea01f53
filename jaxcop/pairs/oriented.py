"""Rotation and direction, once for all families, on normal scores."""

from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax import Array

from jaxcop.core import xp
from jaxcop.core.module import Module
from jaxcop.core.precision import float_type
from jaxcop.core.primitives import once_for_equal_rows
from jaxcop.numerics import normal
from jaxcop.numerics.normal import Conditioned, Score, ScoreInterval
from jaxcop.numerics.quadrature import integrate_below
from jaxcop.pairs.intervals import Rule

if TYPE_CHECKING:
    from jaxcop.pairs.base import PairCopula


def orientation(rotation: np.ndarray, reverse: np.ndarray) -> tuple[Any, Any, Any]:
    """The `swap`, `sign1` and `sign2` of a rotated pair, whose arguments may be in `reverse` order.

    c90(u, v) = c(v, 1 - u) is the transpose of c with its first argument flipped, and so on.
    """
    first = np.where((rotation == 90) | (rotation == 180), -1, 1)
    second = np.where(rotation >= 180, -1, 1)
    parts = (
        (rotation % 180 == 90) != reverse,
        np.where(reverse, second, first),
        np.where(reverse, first, second),
    )
    swap, sign1, sign2 = (np.asarray(part, float_type()) for part in parts)
    return swap, sign1, sign2


class Oriented(Module):
    """An unrotated `pair`, transposed where `swap` is 1, on scores multiplied by `sign1` and `sign2`.

    The orientation is data, so all rotations and both directions of a family share one compiled program.
    """

    pair: "PairCopula"
    swap: Array
    sign1: Array
    sign2: Array

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.pair.batch_shape

    def facing(self) -> "PairCopula":
        def choose(swapped: Array, plain: Array) -> Array:
            return plain if swapped is plain else xp.where(self.swap > 0, swapped, plain)

        return jax.tree.map(choose, self.pair._transposed(), self.pair)

    def validity(self) -> Array:
        return self.pair._validity()

    def scores(self, z1: Array, z2: Array) -> tuple[Score, Score]:
        return Score.of(self.sign1 * z1), Score.of(self.sign2 * z2)

    def conditional(self, z1: Array, z2: Array) -> Conditioned:
        """The log-density, and the score of the second variable given the first."""
        return self._turned_back(self.facing()._conditional(*self.scores(z1, z2)), z2)

    def _turned_back(self, found: Conditioned, like: Array) -> Conditioned:
        # A user's family may give a plain tuple.
        return Conditioned.lazily(like, lambda: found[0], lambda: normal.saturate(self.sign2 * found[1]))

    def inverse(self, z1: Array, p: Array) -> Array:
        return normal.saturate(self.sign2 * self.facing()._inverse(*self.scores(z1, p)))

    def averaged(self, a: ScoreInterval, z: Array, rule: Rule) -> Conditioned:
        """`conditional`, given that the first score is in an interval."""
        if rule.rho is not None:
            rule = rule._replace(rho=rule.rho * self.sign1 * self.sign2)

        def at(low: Array, high: Array, z: Array) -> Conditioned:
            given = ScoreInterval(low, high).signed(self.sign1)
            return self._turned_back(self.facing()._averaged(given, Score.of(self.sign2 * z), rule), z)

        return once_for_equal_rows(at, (*a, z), np.broadcast_shapes(self.batch_shape, np.shape(self.swap)))

    def between(self, a: ScoreInterval, b: ScoreInterval, rule: Rule) -> tuple[Array, ScoreInterval]:
        """`conditional` on two intervals. The density is their probability over their widths."""
        rows = np.broadcast_shapes(a.low.shape, b.low.shape, self.pair.batch_shape)
        b = ScoreInterval(*(z.reshape((1,) * (len(rows) - z.ndim) + z.shape) for z in b))
        return self.pair._between(self, a, b, rule)

    def averaged_inverse(self, a: ScoreInterval, p: Array, rule: Rule) -> Array:
        z = self.facing()._averaged_inverse(a.signed(self.sign1), Score.of(self.sign2 * p), rule)
        return normal.saturate(self.sign2 * z)

    def log_prob(self, z1: Array, z2: Array) -> Array:
        return self.conditional(z1, z2).log_prob

    def forward(self, z1: Array, z2: Array) -> Array:
        return self.conditional(z1, z2).score

    def cdf(self, z1: Array, z2: Array) -> Array:
        return self.pair._cdf(self, z1, z2)

    def exchanged(self, turn: Array, z1: Array, z2: Array) -> tuple["Oriented", Array, Array]:
        """The same point of the same copula, with the arguments exchanged where `turn` is true."""
        swap = xp.where(turn, 1 - self.swap, self.swap)
        signs = xp.where(turn, self.sign2, self.sign1), xp.where(turn, self.sign1, self.sign2)
        return Oriented(self.pair, swap, *signs), xp.where(turn, z2, z1), xp.where(turn, z1, z2)

    def integrated_cdf(self, z1: Array, z2: Array) -> Array:
        """The cdf as an integral of the h-function. All terms are positive, so the tails stay accurate.

        Above the antidiagonal, take u + v - 1 plus the opposite quadrant, and always integrate over the
        smaller score. Then neither diagonal, where strong dependence puts a step, crosses the range.
        """
        above = z1 + z2 > 0
        flip = xp.where(above, -1, 1)
        mirrored = Oriented(self.pair, self.swap, flip * self.sign1, flip * self.sign2)
        turned, end, other = mirrored.exchanged(flip * z2 < flip * z1, flip * z1, flip * z2)

        def integrand(z: Array) -> Array:
            return xp.exp(-z * z / 2 - normal.LOG_SQRT_2PI) * normal.cdf(turned.forward(z, other))

        end = end * xp.ones_like(self.validity())
        return integrate_below(integrand, end) + xp.where(above, normal.cdf(-other) - normal.cdf(end), 0)
