"""The weights of a mixture whose components are known."""

from typing import Any

import numpy as np
from jax import Array

from jaxcop.core import xp
from jaxcop.core.primitives import fori_loop

# No step takes a weight or its multiplier below this share of what it was.
_LEAST_KEPT = 0.15
_FIRST_SLACK = 0.02
# Twice as many change no fit's held-out likelihood in its fourth decimal.
_STEPS = 8


def mixing_weights(densities: Array, counts: Array, prior: np.ndarray) -> Array:
    """The weights w that maximise Σ_i count_i log(Σ_k w_k density_ki) + Σ_k prior_k log w_k.

    EM would need thousands of steps, since the components are much alike. This is Newton's method on the
    weights and their multipliers, for which the prior is the barrier of an interior-point method.
    """
    total = counts.sum() + float(prior.sum())
    shares, barrier = counts / total, prior.astype(counts.dtype) / total
    damping = float(np.finfo(counts.dtype).eps) ** 0.75

    def improve(_: Any, state: tuple[Array, Array]) -> tuple[Array, Array]:
        """`slack` is each weight times its multiplier, and tends to the barrier. Moves are relative."""
        weights, slack = state
        parts = weights[:, None] * densities
        parts = parts / (parts.sum(axis=0) + 1e-30)
        claimed = xp.matmul(parts, shares)
        curvature = xp.matmul(parts * shares, parts.T) + xp.diag(slack + damping * weights)
        move = xp.solve(curvature, claimed + barrier - weights)
        growth = xp.maximum(1 + move, _LEAST_KEPT)
        slack = growth * xp.maximum(barrier - slack * move, _LEAST_KEPT * slack)
        return weights * growth / xp.sum(weights * growth), slack

    even = xp.ones_like(barrier) / len(prior)
    return fori_loop(0, _STEPS, improve, (even, barrier + _FIRST_SLACK * even))[0]
