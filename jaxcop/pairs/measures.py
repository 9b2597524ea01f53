"""Rank correlations that have no closed form, and the parameters that give a stated one."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from jax import Array

from jaxcop.core import xp
from jaxcop.core.arrays import is_traced, to_device, to_host
from jaxcop.core.parameters import Interval
from jaxcop.core.precision import float_type
from jaxcop.core.primitives import fused, scan, stop_gradient, with_slope
from jaxcop.execution import costs
from jaxcop.execution.executor import Formula
from jaxcop.execution.maps import run
from jaxcop.numerics import normal
from jaxcop.numerics.normal import Score
from jaxcop.numerics.quadrature import normal_rule, weighted_sum
from jaxcop.numerics.roots import solve_increasing

if TYPE_CHECKING:
    from jaxcop.pairs.base import PairCopula


def spearman(pair: "PairCopula") -> Array:
    """12 E[(U - 1/2)(V - 1/2)], over U and the noise that gives V, where the integrand stays smooth."""
    nodes, weights = normal_rule(0.125, 6.5)
    column = (-1, *[1] * len(pair.batch_shape))
    grid = nodes.reshape(column) * xp.ones_like(pair._validity())
    noise = Score.of(grid)

    def integrand(z: Array) -> Array:
        first = Score.of(z)
        return 12 * (first.u - 0.5) * (normal.cdf(pair._inverse(first, noise)) - 0.5)

    return xp.sum(weights.reshape(column) * weighted_sum(integrand, nodes, weights, like=grid), axis=0)


def calibrate[P: PairCopula](family: type[P], measure: str, value: Any, others: dict[str, Any]) -> P:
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
    target = to_host(target)
    solve = Formula(_solve, f"_{measure}")
    load = target.size * costs.CALIBRATION
    found, met, reach = to_host(run(solve, template._rotated(0), template._sign * target, load=load))
    if not is_traced(met) and not np.all(met):
        worst = np.unravel_index(np.argmin(met), met.shape)
        low, high = sorted(template._sign * float(end[worst]) + 0 for end in reach)
        raise ValueError(
            f"{label} with {others or 'rotation 0'} reaches a {measure} from {low:.4g} to {high:.4g}, not "
            f"{np.broadcast_to(target, met.shape)[worst]:g}. Change the rotation or the other parameters."
        )
    return template._replace(**{strength: to_device(found)})


def _solve(method: str, template: "PairCopula", target: Array) -> tuple[Array, Array, tuple[Array, Array]]:
    """The strength that meets `target`, or NaN; whether it does; and the measure's range."""
    name = template._strength
    assert name is not None
    spec = template._parameters()[name]
    target = xp.broadcast_to(target, np.broadcast_shapes(target.shape, template.batch_shape))
    eps = float(np.finfo(float_type()).eps)
    # The quadratures hold up to a strength of 1e4, at which tau is within 4e-4 of its limit.
    limit = spec.domain.high * (1 - 4 * eps) if math.isfinite(spec.domain.high) else 1e4
    ends = [spec.link.forward(xp.full_like(target, end)) for end in (max(spec.domain.low, -limit), limit)]

    @fused
    def measure(t: Array) -> Array:
        inside = xp.where(t < ends[0], ends[0], xp.where(t > ends[1], ends[1], t))
        # Going on with slope 1 past the ends gives every target a root.
        return getattr(template._replace(**{name: spec.link.back(inside)}), method)() + (t - inside)

    root = solve_increasing(with_slope(lambda t: measure(t) - target), ends[0] * 0 + 0.5)
    met = (root > ends[0] - 100 * eps) & (root < ends[1]) & (xp.abs(target) < 1)
    value = spec.link.back(root)
    value = value + stop_gradient(xp.maximum(spec.domain.low - value, 0))
    low, high = scan(lambda _, end: (None, measure(end)), None, xp.stack(ends))[1]
    return value * xp.where(met, 1, np.nan), met, (low, high)
