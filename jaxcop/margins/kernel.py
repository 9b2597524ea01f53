"""Kernel margins: a piecewise linear density between knots, and generalised Pareto tails beyond them."""

import math
from typing import Any, ClassVar, Self

import numpy as np
from jax import Array

from jaxcop.core import xp
from jaxcop.core.family import total
from jaxcop.core.inputs import violated
from jaxcop.core.module import Leaf
from jaxcop.core.parameters import Interval, at_least
from jaxcop.margins.base import POSITIVE, Margin
from jaxcop.margins.moments import Moments, mixed_moments
from jaxcop.numerics import normal
from jaxcop.numerics.elementary import exprel, log1prel

# A short tail with no bound goes on as an exponential one, from where its scale has shrunk to this share.
_LEAST_SCALE = 0.1


class Kernel(Margin):
    """A nonparametric margin. Build it with `jaxcop.fit_margin(x, "kernel")`.

    Between the increasing `knots` the density is linear, and proportional to `heights`. The `tail_` fields
    describe the lower and the upper tail. A tail with a negative shape ends at the bound that it leads to.
    Without one, it turns exponential just short of its end, so that no value is impossible. `dof` is the
    effective number of parameters.
    """

    knots: Leaf
    heights: Leaf
    tail_mass: Leaf
    tail_scale: Leaf
    tail_shape: Leaf
    bounds: Leaf
    dof: Leaf
    _own_axes: ClassVar[dict[str, int]] = dict.fromkeys(
        ["knots", "heights", "tail_mass", "tail_scale", "tail_shape", "bounds"], 1
    )

    @classmethod
    def _domains(cls) -> dict[str, Interval]:
        tails = {"tail_mass": Interval(0, 0.5, "[)"), "tail_scale": POSITIVE, "tail_shape": at_least(-1)}
        return {
            "knots": Interval(),
            "heights": POSITIVE,
            **tails,
            "bounds": Interval(ends="[]"),
            "dof": at_least(0),
        }

    def _check_shapes(self) -> None:
        shapes = [getattr(self, name).shape for name in self._children]
        if shapes != [(self.knots.size,)] * 2 + [(2,)] * 4 + [()] or self.knots.size < 2:
            raise ValueError(f"A kernel margin's fields cannot have the shapes {shapes}. Use fit_margin.")
        if violated(lambda knots: np.diff(knots).min() < 0 or not np.ptp(knots), self.knots):
            raise ValueError("A kernel margin's knots must increase.")

    @property
    def num_params(self) -> float:
        return total(self.dof)

    def _body(self) -> tuple[Array, Array, Array]:
        """At each knot: the density, and the probabilities below and above."""
        if self.batch_shape:
            raise ValueError("These are many kernel margins at once. Evaluate them with jax.vmap.")
        cells = xp.diff(self.knots) * (self.heights[1:] + self.heights[:-1]) / 2
        factor = (1 - self.tail_mass.sum()) / cells.sum()
        below = xp.cumsum(xp.join(self.tail_mass[0], factor * cells))
        return (
            factor * self.heights,
            below,
            xp.cumsum_from_end(xp.join(factor * cells, self.tail_mass[1])),
        )

    def _tail(self, upper: Array) -> list[Array]:
        """The log of the mass, the scale, the shape, the start and `_turns` of one tail or the other."""
        fields = (
            normal.log_or_far(self.tail_mass),
            self.tail_scale,
            self.tail_shape,
            self.knots,
            self._turns(),
        )
        return [xp.where(upper, field[-1], field[0]) for field in fields]

    def _turns(self) -> Array:
        """For each tail, the excess over its scale at which it turns exponential, or `max_score()`."""
        # A tail that leads to a bound has exactly the room that it needs. This one has over twice that.
        half_room = xp.abs(self.bounds / 2 - self.knots[np.array([0, -1])] / 2)
        is_short = half_room * xp.maximum(-self.tail_shape, 0) > self.tail_scale
        return xp.where(
            is_short, (_LEAST_SCALE - 1) / xp.where(is_short, self.tail_shape, -1), normal.max_score()
        )

    def _inside(self, x: Array) -> tuple[Array, Array]:
        inside = (x >= self.bounds[0]) & (x <= self.bounds[1])
        return inside, xp.where(inside, x, self.knots[0])

    def _parts(self, x: Array) -> tuple[Array, Array]:
        """The log-density and the score."""
        (heights, below, above), knots = self._body(), self.knots
        outside, upper = (x < knots[0]) | (x > knots[-1]), x > knots[0]
        within = xp.where(outside, knots[0], x)
        cell = xp.clip(xp.searchsorted(knots, within) - 1, 0, len(knots) - 2)
        left, right = within - knots[cell], knots[cell + 1] - within
        share = left / xp.where(left + right > 0, left + right, 1)
        density = heights[cell] * (1 - share) + heights[cell + 1] * share
        sides = (
            below[cell] + left * (heights[cell] + density) / 2,
            above[cell + 1] + right * (heights[cell + 1] + density) / 2,
        )
        log_side = normal.log_or_far(xp.minimum(*sides))

        log_mass, scale, shape, start, turn = self._tail(upper)
        excess = normal.saturate(xp.where(outside, xp.abs(x - start), 0) / scale)
        t = xp.where(excess < turn, excess, turn)
        log_mass = log_mass - (excess - t) / _LEAST_SCALE
        bent = xp.maximum(shape * t, np.finfo(x.dtype).eps - 1)
        near = xp.abs(bent) < 0.5
        hazard = t * xp.where(
            near, log1prel(xp.where(near, bent, 0)), xp.log(1 + bent) / xp.where(near, 1, bent)
        )
        return (
            xp.where(outside, log_mass - xp.log(scale) - (1 + shape) * hazard, xp.log(density)),
            normal.signed(
                xp.where(outside, ~upper, sides[0] < sides[1]),
                xp.where(outside, log_mass - hazard, log_side),
            ),
        )

    def _log_prob(self, x: Array) -> Array:
        return self._parts(x)[0]

    def _score(self, x: Array) -> Array:
        return xp.where(
            x <= self.bounds[0], -np.inf, xp.where(x >= self.bounds[1], np.inf, self._parts(x)[1])
        )

    def _quantile(self, z: Array) -> Array:
        (heights, below, above), knots, upper, p = self._body(), self.knots, z >= 0, normal.tail(z)
        # Work inward from the nearer end: the upper half reads a mirror image that follows the lower.
        size = len(knots)
        places = (xp.searchsorted(side, p.value) for side in (above[::-1], below))
        cell = xp.clip(xp.where(upper, *places) - 1, 0, size - 2) + size * upper
        masses, heights, knots = (
            xp.join(below, above[::-1]),
            xp.join(heights, heights[::-1]),
            xp.join(knots, knots[::-1]),
        )
        width, first = knots[cell + 1] - knots[cell], heights[cell]
        rest = xp.maximum(p.value - masses[cell], 0) / (first * xp.where(width == 0, 1, xp.abs(width)))
        growth = xp.sqrt(xp.maximum(1 + 2 * rest * (heights[cell + 1] / first - 1), 1e-12))
        body = knots[cell] + width * 2 * rest / (1 + growth)

        log_mass, scale, shape, start, turn = self._tail(upper)
        hazard = xp.maximum(log_mass - p.log, 0)
        has_turned = (turn < normal.max_score()) & (shape * hazard < math.log(_LEAST_SCALE))
        past_turn = _LEAST_SCALE * (hazard - math.log(_LEAST_SCALE) / xp.where(has_turned, shape, -1))
        excess = xp.where(has_turned, turn + past_turn, hazard * exprel(shape * hazard))
        tail = start + xp.where(upper, scale, -scale) * excess
        return xp.clip(xp.where(hazard > 0, tail, body), *self.bounds)

    def _excess_moments(self) -> Moments:
        """Of each tail's excess over its start, in units of its scale."""
        shape, turn = self.tail_shape, self._turns()
        first = 1 / xp.where(shape < 1, 1 - shape, 1)
        second = 2 * first / xp.where(shape < 0.5, 1 - 2 * shape, 1)
        # Past its turn, an exponential excess takes the place of a generalised Pareto one.
        turns = turn < normal.max_score()
        past = xp.where(turns, _LEAST_SCALE ** (1 - 1 / xp.where(turns, shape, -1)), 0)
        second = second + past * (2 * turn * (1 - first) + _LEAST_SCALE * (2 - second))
        first = first + past * (1 - first)
        return Moments(xp.where(shape < 1, first, np.inf), xp.where(shape < 0.5, second - first**2, np.inf))

    def _components(self) -> tuple[Array, Moments]:
        """The margin as a mixture of a triangle at each knot, and then the two tails: shares and moments."""
        widths = xp.diff(self.knots)
        left, right = xp.join(0, widths), xp.join(widths, 0)
        excess, has_mass = self._excess_moments(), self.tail_mass > 0
        tail_means = xp.where(has_mass, np.array([-1, 1], widths.dtype) * self.tail_scale * excess.mean, 0)
        means = xp.join(self.knots + (right - left) / 3, self.knots[np.array([0, -1])] + tail_means)
        tail_variances = xp.where(has_mass, self.tail_scale**2 * excess.variance, 0)
        variances = xp.join((left**2 + left * right + right**2) / 18, tail_variances)
        return xp.join(self._body()[0] * (left + right) / 2, self.tail_mass), Moments(means, variances)

    def _moments(self) -> Moments:
        return mixed_moments(*self._components())

    def _free(self, grids: bool) -> dict[str, Any]:
        return {"heights": xp.log(self.heights)} if grids else {}

    def _from_free(self, free: dict[str, Any]) -> Self:
        return self._replace(**{name: xp.exp(xp.clip(value, -80, 80)) for name, value in free.items()})

    def _describe(self) -> list[str]:
        return self._shown("dof")


class KernelPareto(Kernel):
    """A kernel margin whose tails are generalised Pareto distributions, fitted to the outermost values."""

    def _describe(self) -> list[str]:
        return self._shown("dof", "tail_shape")
