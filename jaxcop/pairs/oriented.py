"""Rotation and direction, once for all families, on normal scores."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcop.base.module import Module
from jaxcop.base.runtime import float_type
from jaxcop.numerics import normal
from jaxcop.numerics.normal import Score, Span
from jaxcop.numerics.quadrature import integrate_below
from jaxcop.pairs.spans import Rule, between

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

    def facing(self) -> "PairCopula":
        def choose(swapped: Array, plain: Array) -> Array:
            return plain if swapped is plain else jnp.where(self.swap > 0, swapped, plain)

        return jax.tree.map(choose, self.pair._transposed(), self.pair)

    def validity(self) -> Array:
        return self.pair._validity()

    def scores(self, z1: Array, z2: Array) -> tuple[Score, Score]:
        return Score.of(self.sign1 * z1), Score.of(self.sign2 * z2)

    def conditional(self, z1: Array, z2: Array) -> tuple[Array, Array]:
        """The log-density, and the score of the second variable given the first."""
        log_prob, h = self.facing()._conditional(*self.scores(z1, z2))
        return log_prob, normal.saturate(self.sign2 * h)

    def inverse(self, z1: Array, p: Array) -> Array:
        return normal.saturate(self.sign2 * self.facing()._inverse(*self.scores(z1, p)))

    def averaged(self, a: Span, z: Array, nodes: Any) -> tuple[Array, Array]:
        """`conditional`, given that the first score is in a span."""
        if isinstance(nodes, Rule):
            nodes = nodes._replace(rho=nodes.rho * self.sign1 * self.sign2)
        log_prob, h = self.facing()._averaged(a.signed(self.sign1), Score.of(self.sign2 * z), nodes)
        return log_prob, normal.saturate(self.sign2 * h)

    def between(self, a: Span, b: Span, nodes: Any) -> tuple[Array, Span]:
        """`conditional` on two spans. The density is their probability over their widths."""
        rows = jnp.broadcast_shapes(a.low.shape, b.low.shape, self.pair.batch_shape)
        return between(lambda z: self.averaged(a, z, nodes), Span(*(jnp.broadcast_to(z, rows) for z in b)))

    def averaged_inverse(self, a: Span, p: Array, nodes: int) -> Array:
        z = self.facing()._averaged_inverse(a.signed(self.sign1), Score.of(self.sign2 * p), nodes)
        return normal.saturate(self.sign2 * z)

    def log_prob(self, z1: Array, z2: Array) -> Array:
        return self.conditional(z1, z2)[0]

    def forward(self, z1: Array, z2: Array) -> Array:
        return self.conditional(z1, z2)[1]

    def cdf(self, z1: Array, z2: Array) -> Array:
        return self.pair._cdf(self, z1, z2)

    def exchanged(self, turn: Array, z1: Array, z2: Array) -> tuple["Oriented", Array, Array]:
        """The same point of the same copula, with the arguments exchanged where `turn` is true."""
        swap = jnp.where(turn, 1 - self.swap, self.swap)
        signs = jnp.where(turn, self.sign2, self.sign1), jnp.where(turn, self.sign1, self.sign2)
        return Oriented(self.pair, swap, *signs), jnp.where(turn, z2, z1), jnp.where(turn, z1, z2)

    def integrated_cdf(self, z1: Array, z2: Array) -> Array:
        """The cdf as an integral of the h-function. All terms are positive, so the tails stay accurate.

        Above the antidiagonal, take u + v - 1 plus the opposite quadrant, and always integrate over the
        smaller score. Then neither diagonal, where strong dependence puts a step, crosses the range.
        """
        above = z1 + z2 > 0
        flip = jnp.where(above, -1, 1)
        mirrored = Oriented(self.pair, self.swap, flip * self.sign1, flip * self.sign2)
        turned, end, other = mirrored.exchanged(flip * z2 < flip * z1, flip * z1, flip * z2)

        def integrand(z: Array) -> Array:
            return jnp.exp(-z * z / 2 - normal.LOG_SQRT_2PI) * normal.cdf(turned.forward(z, other))

        return integrate_below(integrand, end) + jnp.where(above, normal.cdf(-other) - normal.cdf(end), 0)
