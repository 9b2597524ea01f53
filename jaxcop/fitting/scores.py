"""Information criteria."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcop.base.model import Model
from jaxcop.base.runtime import is_traced
from jaxcop.fitting.arguments import complete_rows
from jaxcop.margins import Margin


def _log_probs(model: Model, data: Any, options: dict[str, Any], caller: str) -> Array:
    log_prob = model.log_prob(data, **options)
    if is_traced(log_prob) or not (missing := np.isnan(np.asarray(log_prob))).any():
        return log_prob
    if not isinstance(model, Margin):
        complete_rows(missing.ravel(), caller)
    return log_prob[~missing]


def aic(model: Model, data: Any, **options: Any) -> Array:
    """Akaike's criterion, 2 k - 2 log-likelihood. Smaller is better. The `options` are those of `log_prob`.

    Rows must be complete. A margin uses the values that it has.
    """
    return 2 * model.num_params - 2 * jnp.sum(_log_probs(model, data, options, "aic"))


def bic(model: Model, data: Any, **options: Any) -> Array:
    """The Bayesian criterion, k log(n) - 2 log-likelihood; otherwise as `aic`."""
    log_prob = _log_probs(model, data, options, "bic")
    return model.num_params * float(np.log(max(log_prob.size, 1))) - 2 * jnp.sum(log_prob)
