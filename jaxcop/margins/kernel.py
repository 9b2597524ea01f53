"""Kernel margins: a piecewise linear density between knots, and generalised Pareto tails beyond them."""

from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcop.base.family import total
from jaxcop.base.module import Leaf
from jaxcop.base.parameters import Interval, at_least
from jaxcop.base.runtime import is_traced
from jaxcop.margins.base import POSITIVE, Margin
from jaxcop.numerics import normal
from jaxcop.numerics.elementary import exprel, log, log1prel


class Kernel(Margin):
    """A nonparametric margin. Build it with `jaxcop.fit_margin(x, "kernel")`.

    Between the increasing `knots` the density is linear, and proportional to `heights`. The `tail_` fields
    describe the lower and the upper tail. A tail with a negative shape ends at the bound that it leads to.
    `dof` is the effective number of parameters.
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
        if not is_traced(self.knots) and (
            np.diff(knots := np.asarray(self.knots)).min() < 0 or not np.ptp(knots)
        ):
            raise ValueError("A kernel margin's knots must increase.")

    @property
    def num_params(self) -> float:
        return total(self.dof)

    def _body(self) -> tuple[Array, Array, Array]:
        """At each knot: the density, and the probabilities below and above."""
        if self.batch_shape:
            raise ValueError("These are many kernel margins at once. Evaluate them with jax.vmap.")
        cells = jnp.diff(self.knots) * (self.heights[1:] + self.heights[:-1]) / 2
        factor = (1 - self.tail_mass.sum()) / cells.sum()
        below = jnp.cumsum(jnp.r_[self.tail_mass[0], factor * cells])
        return (
            factor * self.heights,
            below,
            lax.cumsum(jnp.r_[factor * cells, self.tail_mass[1]], reverse=True),
        )

    def _tail(self, upper: Array) -> list[Array]:
        """The log of the mass, the scale, the shape and the start of one tail or the other."""
        fields = normal.log_or_far(self.tail_mass), self.tail_scale, self.tail_shape, self.knots
        return [jnp.where(upper, field[-1], field[0]) for field in fields]

    def _inside(self, x: Array) -> tuple[Array, Array]:
        inside = (x >= self.bounds[0]) & (x <= self.bounds[1])
        return inside, jnp.where(inside, x, self.knots[0])

    def _parts(self, x: Array) -> tuple[Array, Array]:
        """The log-density and the score."""
        (heights, below, above), knots = self._body(), self.knots
        outside, upper = (x < knots[0]) | (x > knots[-1]), x > knots[0]
        within = jnp.where(outside, knots[0], x)
        cell = jnp.clip(jnp.searchsorted(knots, within) - 1, 0, len(knots) - 2)
        left, right = within - knots[cell], knots[cell + 1] - within
        share = left / jnp.where(left + right > 0, left + right, 1)
        density = heights[cell] * (1 - share) + heights[cell + 1] * share
        sides = (
            below[cell] + left * (heights[cell] + density) / 2,
            above[cell + 1] + right * (heights[cell + 1] + density) / 2,
        )
        log_side = normal.log_or_far(jnp.minimum(*sides))

        log_mass, scale, shape, start = self._tail(upper)
        t = normal.saturate(jnp.where(outside, jnp.abs(x - start), 0) / scale)
        bent = jnp.maximum(shape * t, np.finfo(x.dtype).eps - 1)
        near = jnp.abs(bent) < 0.5
        hazard = t * jnp.where(
            near, log1prel(jnp.where(near, bent, 0)), log(1 + bent) / jnp.where(near, 1, bent)
        )
        return (
            jnp.where(outside, log_mass - jnp.log(scale) - (1 + shape) * hazard, log(density)),
            normal.signed(
                jnp.where(outside, ~upper, sides[0] < sides[1]),
                jnp.where(outside, log_mass - hazard, log_side),
            ),
        )

    def _log_prob(self, x: Array) -> Array:
        return self._parts(x)[0]

    def _score(self, x: Array) -> Array:
        return jnp.where(
            x <= self.bounds[0], -jnp.inf, jnp.where(x >= self.bounds[1], jnp.inf, self._parts(x)[1])
        )

    def _quantile(self, z: Array) -> Array:
        (heights, below, above), knots, upper, p = self._body(), self.knots, z >= 0, normal.tail(z)
        # Work inward from the nearer end: the upper half reads a mirror image that follows the lower.
        size = len(knots)
        places = (jnp.searchsorted(side, p.value) for side in (above[::-1], below))
        cell = jnp.clip(jnp.where(upper, *places) - 1, 0, size - 2) + size * upper
        masses, heights, knots = (
            jnp.r_[below, above[::-1]],
            jnp.r_[heights, heights[::-1]],
            jnp.r_[knots, knots[::-1]],
        )
        width, first = knots[cell + 1] - knots[cell], heights[cell]
        rest = jnp.maximum(p.value - masses[cell], 0) / (first * jnp.where(width == 0, 1, jnp.abs(width)))
        growth = jnp.sqrt(jnp.maximum(1 + 2 * rest * (heights[cell + 1] / first - 1), 1e-12))
        body = knots[cell] + width * 2 * rest / (1 + growth)

        log_mass, scale, shape, start = self._tail(upper)
        hazard = jnp.maximum(log_mass - p.log, 0)
        tail = start + jnp.where(upper, scale, -scale) * hazard * exprel(shape * hazard)
        return jnp.clip(jnp.where(hazard > 0, tail, body), *self.bounds)

    def _free(self, grids: bool) -> dict[str, Any]:
        return {"heights": jnp.log(self.heights)} if grids else {}

    def _from_free(self, free: dict[str, Any]) -> Self:
        return self._replace(**{name: jnp.exp(jnp.clip(value, -80, 80)) for name, value in free.items()})

    def _describe(self) -> list[str]:
        return self._shown("dof")


class KernelPareto(Kernel):
    """A kernel margin whose tails are generalised Pareto distributions, fitted to the outermost values."""

    def _describe(self) -> list[str]:
        return self._shown("dof", "tail_shape")
