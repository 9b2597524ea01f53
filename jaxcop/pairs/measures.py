"""Rank correlations that have no closed form, and the parameters that give a stated one."""

import functools
import math
from typing import TYPE_CHECKING, Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcop.base.parameters import Interval
from jaxcop.base.runtime import float_type, is_traced
from jaxcop.numerics import normal
from jaxcop.numerics.normal import Score
from jaxcop.numerics.quadrature import normal_rule, weighted_sum
from jaxcop.numerics.roots import solve_increasing, with_slope

if TYPE_CHECKING:
    from jaxcop.pairs.base import PairCopula

P = TypeVar("P", bound="PairCopula")


def spearman(pair: "PairCopula") -> Array:
    """12 E[(U - 1/2)(V - 1/2)], over U and the noise that gives V, where the integrand stays smooth."""
    nodes, weights = normal_rule(0.125, 6.5)
    column = (-1, *[1] * len(pair.batch_shape))
    noise = Score.of(jnp.asarray(nodes.reshape(column), float_type()))

    def integrand(z: Array) -> Array:
        first = Score.of(z)
        second = normal.cdf(pair._inverse(first, noise)) - 0.5
        return 12 * (first.u - 0.5) * jnp.sum(weights.reshape(column).astype(z.dtype) * second, axis=0)

    return weighted_sum(integrand, nodes, weights)


def calibrate(family: type[P], measure: str, value: Any, others: dict[str, Any]) -> P:
    """The member of `family` whose `measure` is `value`."""
    label, strength = family.__name__, family._strength
    target = Interval(-1, 1).check(value, measure)
    if strength is None:
        raise TypeError(f"{label} has no parameter that sets its {measure}. Use a parametric family.")
    if missing := set(family._parameters()) - {strength} - set(others):
        raise TypeError(
            f"{label}.from_{measure} finds {strength}; pass {', '.join(sorted(missing))} by name."
        )
    if len(family._rotations) > 1 and not is_traced(value) and np.all(np.asarray(value) < 0):
        others = {"rotation": 90} | others
    domain = family._parameters()[strength].domain
    template = family(**{strength: domain.low if domain.ends[0] == "[" else 0.0}, **others)
    found, met, reach = _solve(template._rotated(0), f"_{measure}", template._sign * target)
    if not is_traced(met) and not np.all(met):
        worst = np.unravel_index(np.argmin(met), met.shape)
        low, high = sorted(template._sign * float(end[worst]) + 0 for end in reach)
        raise ValueError(
            f"{label} with {others or 'rotation 0'} reaches a {measure} from {low:.4g} to {high:.4g}, not "
            f"{np.broadcast_to(target, met.shape)[worst]:g}. Change the rotation or the other parameters."
        )
    return template._replace(**{strength: found})


@functools.partial(jax.jit, static_argnums=1)
def _solve(template: "PairCopula", method: str, target: Array) -> tuple[Array, Array, tuple[Array, Array]]:
    """The strength that meets `target`, or NaN; whether it does; and the measure's range."""
    name = template._strength
    assert name is not None
    spec = template._parameters()[name]
    target = jnp.broadcast_to(target, jnp.broadcast_shapes(target.shape, template.batch_shape))
    eps = float(jnp.finfo(target.dtype).eps)
    # The quadratures hold up to a strength of 1e4, at which tau is within 4e-4 of its limit.
    limit = spec.domain.high * (1 - 4 * eps) if math.isfinite(spec.domain.high) else 1e4
    ends = [spec.warp.forward(jnp.full_like(target, end)) for end in (max(spec.domain.low, -limit), limit)]

    @jax.jit
    def measure(t: Array) -> Array:
        inside = jnp.where(t < ends[0], ends[0], jnp.where(t > ends[1], ends[1], t))
        # Going on with slope 1 past the ends gives every target a root.
        return getattr(template._replace(**{name: spec.warp.back(inside)}), method)() + (t - inside)

    root = solve_increasing(with_slope(lambda t: measure(t) - target), ends[0] * 0 + 0.5)
    met = (root > ends[0] - 100 * eps) & (root < ends[1]) & (jnp.abs(target) < 1)
    value = spec.warp.back(root)
    value += jax.lax.stop_gradient(jnp.maximum(spec.domain.low - value, 0))
    low, high = jax.lax.map(measure, jnp.stack(ends))
    return value * jnp.where(met, 1, jnp.nan), met, (low, high)
