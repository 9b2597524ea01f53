"""Copulas that live on part of the unit square: the diagonal band, and the elliptical one.

Off their support the log-density is -inf, so they are built from a rank correlation and never fitted.
"""

import numpy as np
from jax import Array

from jaxcop.core import xp
from jaxcop.core.module import Leaf
from jaxcop.core.parameters import FISHER, Interval, parameter
from jaxcop.numerics import normal
from jaxcop.numerics.elementary import magnitude
from jaxcop.numerics.normal import Conditioned, Score
from jaxcop.pairs.base import PairCopula
from jaxcop.pairs.oriented import Oriented

_BOUNDS = (-0.999999, 0.999999)


def _score(below: Array, above: Array) -> Array:
    return normal.from_tails(normal.log_or_far(below), normal.log_or_far(above))


def _log_density(density: Array) -> Array:
    return xp.where(density > 0, xp.log(xp.where(density > 0, density, 1)), -np.inf)


class DiagonalBand(PairCopula):
    """Cooke and Waij's copula: uniform within `b` = 1 - |theta| of the diagonal, folded back at the sides.

    A negative `theta` takes the other diagonal.
    """

    theta: Leaf = parameter(Interval(-1, 1), _BOUNDS, FISHER)
    _strength = "theta"

    @property
    def b(self) -> Array:
        return 1 - magnitude(self.theta)

    def _conditional(self, a: Score, b: Score) -> Conditioned:
        (u, not_u), (v, not_v), half = a.sides(self.theta < 0), b.sides(), self.b

        def side(u: Array, v: Array, far_corner: Array) -> Array:
            overlap = xp.minimum(v, u + half) - xp.maximum(-v, u - half)
            return xp.maximum(overlap, 0) + xp.maximum(half - far_corner, 0)

        layers = sum((x <= half).astype(v.dtype) for x in (xp.abs(u - v), u + v, not_u + not_v))
        h = _score(side(u, v, not_u + not_v), side(not_u, not_v, u + v))
        return Conditioned(_log_density(layers / (2 * half)), h)

    def _inverse(self, a: Score, p: Score) -> Array:
        def side(u: Array, p: Array, not_p: Array) -> Array:
            return xp.clip(u + self.b * (p - not_p), self.b * p, 1 - self.b * not_p)

        (u, not_u), shares = a.sides(self.theta < 0), p.sides()
        return _score(side(u, *shares), side(not_u, *shares[::-1]))

    def _cdf(self, oriented: Oriented, z1: Array, z2: Array) -> Array:
        u, v, half = Score.of(z1).sides(self.theta < 0)[0], normal.cdf(z2), self.b

        def ramp(end: Array) -> Array:
            """The integral of clip(end + b - s, 0, 2 b) over s from 0 to u."""
            rising = xp.clip(end + half, 0, 2 * half), xp.clip(end + half - u, 0, 2 * half)
            return (rising[0] ** 2 - rising[1] ** 2) / 2 + 2 * half * xp.clip(end - half, 0, u)

        plain = (ramp(v) - ramp(-v) + (2 * half * u - ramp(2 - v))) / (2 * half)
        return xp.clip(xp.where(self.theta < 0, v - plain, plain), 0, v)

    def _tau(self) -> Array:
        return self.theta * (3 - self.b) / 3

    def _spearman(self) -> Array:
        return self.theta * (1 + self.b - self.b**2)


class Elliptical(PairCopula):
    """Kurowicka, Misiewicz and Cooke's copula on an ellipse, whose regression is linear with slope `r`.

    It is unrelated to the Gaussian and Student copulas, and r = 0 is not independence.
    """

    r: Leaf = parameter(Interval(-1, 1), _BOUNDS, FISHER)
    _strength = "r"

    def _chord(self, a: Score) -> tuple[Array, Array, Array]:
        """Given u, the lengths of (0, 1) below the ellipse, inside it and above it."""
        low, high = (xp.exp(-side.value / 2) for side in (a.below, a.above))
        cosine, sine = xp.sqrt((1 + self.r) / 2), xp.sqrt((1 - self.r) / 2)
        return (
            (low * cosine - high * sine) ** 2,
            4 * low * high * cosine * sine,
            (high * cosine - low * sine) ** 2,
        )

    def _conditional(self, a: Score, b: Score) -> Conditioned:
        (bottom, _, top), (v, not_v) = self._chord(a), b.sides()
        inside = (v > bottom) & (not_v > top)
        below, above = (xp.sqrt(xp.where(inside, gap, 1)) for gap in (v - bottom, not_v - top))
        h = xp.where(
            inside,
            _score(xp.arctan2(below, above), xp.arctan2(above, below)),
            xp.where(v > bottom, 1, -1) * normal.max_score(),
        )
        return Conditioned(_log_density(xp.where(inside, 1 / (np.pi * below * above), 0)), h)

    def _inverse(self, a: Score, p: Score) -> Array:
        # From the nearer rim, so that one sine serves both sides.
        (bottom, width, top), near = self._chord(a), xp.sin(np.pi / 2 * normal.tail(p.z).value) ** 2
        return _score(
            bottom + width * xp.where(p.z < 0, near, 1 - near),
            top + width * xp.where(p.z < 0, 1 - near, near),
        )

    def _cdf(self, oriented: Oriented, z1: Array, z2: Array) -> Array:
        """The variables are heights of one point on a sphere, so this is the area that two caps share."""
        (u, not_u), (v, not_v) = Score.of(z1).sides(), Score.of(z2).sides()
        cosine = (self.r - (not_u - u) * (not_v - v)) / (4 * xp.sqrt(u * not_u) * xp.sqrt(v * not_v) + 1e-30)
        crossing = xp.abs(cosine) < 1
        angle = xp.where(crossing, xp.arccos(xp.where(crossing, cosine, 0)) / np.pi, cosine < 0)
        first, second = normal.cdf(oriented.forward(z1, z2)), normal.cdf(oriented.forward(z2, z1))
        return xp.clip((1 - angle - first * (not_u - u) - second * (not_v - v)) / 2, 0, xp.minimum(u, v))

    def _tau(self) -> Array:
        return 2 / np.pi * xp.arcsin(self.r)

    def _spearman(self) -> Array:
        return self.r
