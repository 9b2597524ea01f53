"""Information criteria."""

import math

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxcop.base.model import Model


def aic(model: Model, data: ArrayLike) -> Array:
    """Akaike's criterion, 2 k - 2 log-likelihood. Smaller is better."""
    return 2 * model.num_params - 2 * jnp.sum(model.log_prob(data))


def bic(model: Model, data: ArrayLike) -> Array:
    """The Bayesian criterion, k log(n) - 2 log-likelihood. Smaller is better."""
    log_prob = model.log_prob(data)
    return model.num_params * math.log(max(log_prob.size, 1)) - 2 * jnp.sum(log_prob)
