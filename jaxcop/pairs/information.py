"""The minimum-information copula of Meeuwissen and Bedford.

Its density is exp(k(u) + k(v) - theta (u - v)² / 2), where k makes the margins uniform. Sinkhorn's iteration
finds k on the host, once, and a Chebyshev table in theta and u then holds it.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array
from numpy.polynomial import chebyshev, legendre

from jaxcop.core import xp
from jaxcop.core.module import Leaf
from jaxcop.core.parameters import Interval, around, parameter
from jaxcop.core.primitives import fusion_barrier, stop_gradient
from jaxcop.numerics import normal
from jaxcop.numerics.elementary import magnitude
from jaxcop.numerics.normal import Conditioned, Score, ScoreInterval
from jaxcop.numerics.quadrature import legendre_rule, weighted_sum
from jaxcop.pairs.base import PairCopula, invert

# At this theta the rank correlation is 0.995.
_STRONGEST, _KNEE = 1300.0, 8.0
_SPAN = float(np.arcsinh(_STRONGEST / _KNEE))
_NODES, _THETA_TERMS, _U_TERMS = 128, 40, 36


@functools.cache
def _tables() -> tuple[np.ndarray, np.ndarray]:
    """Chebyshev coefficients in theta: of k's own in 2 (2 u - 1)² - 1; and of Spearman's rho and Kendall's
    tau.
    """
    (x, w), levels, places = (
        legendre_rule(_NODES),
        chebyshev.chebpts1(_THETA_TERMS),
        chebyshev.chebpts1(_U_TERMS),
    )
    # From a function's values at the nodes to its running integral there.
    series = np.linalg.inv(legendre.legvander(2 * x - 1, _NODES - 1))
    running = legendre.legvander(2 * x - 1, _NODES) @ legendre.legint(series, lbnd=-1) / 2
    values, measures = [], []
    for theta in _KNEE * np.sinh(_SPAN * (levels + 1) / 2):
        kernel, scale = np.exp(-theta * (x[:, None] - x) ** 2 / 2), np.ones(_NODES)
        for _ in range(60):
            scale = np.sqrt(scale / (kernel @ (w * scale)))
        u = (1 + np.sqrt((places + 1) / 2)) / 2
        values.append(-np.log(np.exp(-theta * (u[:, None] - x) ** 2 / 2) @ (w * scale)))
        density = kernel * np.outer(scale, scale)
        measures.append(
            [
                12 * (w * (x - 0.5)) @ density @ (w * (x - 0.5)),
                4 * w @ (density * (running @ density @ running.T)) @ w - 1,
            ]
        )
    by_theta, by_u = (np.linalg.inv(chebyshev.chebvander(at, len(at) - 1)) for at in (levels, places))
    return by_theta @ np.array(values) @ by_u.T, by_theta @ np.array(measures)


def _chebyshev(coefficients: Any, x: Array) -> Array:
    """Clenshaw's sum over the first axis."""
    later, last = 0.0, 0.0
    for coefficient in xp.unstack(coefficients)[:0:-1]:
        later, last = coefficient + 2 * x * later - last, later
    return fusion_barrier(coefficients[0] + x * later - last)


class MinimumInformation(PairCopula):
    """Of all copulas with its rank correlation, the one nearest to independence.

    The density is proportional to a(u) a(v) exp(theta u v), and the rank correlation reaches ±0.995.
    """

    theta: Leaf = parameter(Interval(-_STRONGEST, _STRONGEST), (-1299, 1299), around(0, _KNEE))
    _strength = "theta"

    def _in_theta(self, table: np.ndarray) -> Array:
        """A table's columns at this theta, along a first axis."""
        level = 2 * xp.arcsinh(magnitude(self.theta) / _KNEE) / _SPAN - 1
        return _chebyshev(table.reshape(*table.shape, *[1] * level.ndim), level)

    def _log_scale(self) -> Callable[[Array], Array]:
        coefficients = self._in_theta(_tables()[0])
        return lambda u: _chebyshev(coefficients, 2 * (2 * u - 1) ** 2 - 1)

    def _conditional(self, a: Score, b: Score) -> Conditioned:
        theta, k, zero = magnitude(self.theta), self._log_scale(), 0 * (a.z + b.z + self.theta)
        # Both sides of v at once: the upper one is the lower one of the mirrored point.
        u, v = (
            fusion_barrier(xp.stack([side + zero for side in sides]))
            for sides in (a.sides(self.theta < 0), b.sides())
        )
        drop, count = (23, 28) if zero.dtype == np.float64 else (13, 14)
        gap, reach = xp.maximum(u - v, 0), stop_gradient(2 * drop / (theta + 1e-6))
        low, high = xp.maximum(u - xp.sqrt(gap**2 + reach), 0), xp.minimum(v, u + xp.sqrt(reach))

        def integrand(y: Array) -> Array:
            t = fusion_barrier(low + (high - low) * y)
            return xp.exp(k(t) - theta * ((t - u) ** 2 - gap**2) / 2)

        sides = (
            normal.log_or_far(high - low)
            + xp.log(weighted_sum(integrand, *legendre_rule(count), like=low))
            - theta * gap**2 / 2
        )
        log_prob = k(v[0]) - theta * (u[0] - v[0]) ** 2 / 2 - normal.log_total(*sides)
        return Conditioned(log_prob, normal.from_tails(*sides))

    def _inverse(self, a: Score, p: Score) -> Array:
        """Newton's method, from the normal that is cut to (0, 1), which it is but for k."""
        (u, not_u), root = a.sides(self.theta < 0), xp.sqrt(magnitude(self.theta) + 0.01)
        step = normal.within(ScoreInterval(-u * root, not_u * root), xp.clip(p.z, -3.5, 3.5)) / root
        guess = normal.from_tails(*(xp.log(xp.maximum(side, 1e-6)) for side in (u + step, not_u - step)))
        return invert(lambda b: self._conditional(a, b), p.z, guess)

    def _measure(self, column: int) -> Array:
        return xp.where(self.theta < 0, -1, 1) * self._in_theta(_tables()[1])[column]

    def _spearman(self) -> Array:
        return self._measure(0)

    def _tau(self) -> Array:
        return self._measure(1)
