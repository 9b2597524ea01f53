"""Information criteria."""

import math
from typing import Any

import numpy as np
from jax import Array

from jaxcop.core import xp
from jaxcop.core.arrays import to_device, to_host
from jaxcop.core.inputs import violated
from jaxcop.core.model import Model
from jaxcop.fitting.arguments import complete_rows
from jaxcop.margins import Margin


def _log_probs(model: Model, data: Any, options: dict[str, Any], caller: str) -> Array:
    log_prob = to_host(model.log_prob(data, **options))
    if not violated(np.isnan, log_prob):
        return log_prob
    missing = xp.isnan(log_prob)
    if not isinstance(model, Margin):
        complete_rows(missing.ravel(), caller)
    return log_prob[~missing]


def aic(model: Model, data: Any, **options: Any) -> Array:
    """Akaike's criterion, 2 k - 2 log-likelihood. Smaller is better. The `options` are those of `log_prob`.

    Rows must be complete. A margin uses the values that it has.
    """
    return to_device(2 * model.num_params - 2 * _log_probs(model, data, options, "aic").sum())


def bic(model: Model, data: Any, **options: Any) -> Array:
    """The Bayesian criterion, k log(n) - 2 log-likelihood; otherwise as `aic`."""
    log_prob = _log_probs(model, data, options, "bic")
    return to_device(model.num_params * math.log(max(log_prob.size, 1)) - 2 * log_prob.sum())
