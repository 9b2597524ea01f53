"""Fixed rules. The trapezoidal ones converge geometrically on integrands that vanish at both ends."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcop.base.runtime import float_type
from jaxcop.numerics.normal import LOG_SQRT_2PI


def weighted_sum(function: Callable[[Array], Array], nodes: np.ndarray, weights: np.ndarray) -> Array:
    """The sum of weight * function(node), one node at a time, so that memory does not grow with them."""
    rule = np.stack([nodes, weights], axis=1).astype(float_type())
    function = jax.jit(function)  # Traced once for its shape and its value.
    zero = jnp.zeros_like(jax.eval_shape(function, rule[0, 0]))
    return lax.scan(jax.checkpoint(lambda total, at: (total + at[1] * function(at[0]), None)), zero, rule)[0]


def legendre_rule(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss's nodes and weights for the mean over (0, 1)."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2


def normal_rule(step: float, reach: float) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights for the mean over a standard normal."""
    nodes = step * np.arange(-round(reach / step), round(reach / step) + 1)
    return nodes, step * np.exp(-(nodes**2) / 2 - LOG_SQRT_2PI)


def integrate_below(function: Callable[[Array], Array], end: Array) -> Array:
    """The integral up to `end` of a function with a normal tail and no sharp feature away from `end`.

    Nodes are geometric in their distance from the end, from 10 down to 1e-5, and then thin out.
    """
    step = 1 / 6 if float_type() == np.float64 else 1 / 4
    t = np.arange(-14.2, 2.4, step)
    distance = np.exp(t - np.exp(-11 - t))
    return weighted_sum(lambda s: function(end - s), distance, step * distance * (1 + np.exp(-11 - t)))
