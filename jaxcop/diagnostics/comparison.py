"""Which of two models fits better, and how well a way of fitting does on new rows."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
from jax import Array
from scipy import special

from jaxcop.core.inputs import as_choice, as_count, as_key
from jaxcop.core.model import Model
from jaxcop.diagnostics.rosenblatt import Test
from jaxcop.execution.progress import counted
from jaxcop.fitting.arguments import complete_rows
from jaxcop.joint.fit import fit as fit_joint
from jaxcop.numerics.random import host_generator


class CrossValidation(NamedTuple):
    """The mean held-out log-density of the complete rows, its standard error, and each row's own."""

    value: float
    stderr: float
    log_prob: np.ndarray


def vuong(first: Model, second: Model, data: Any, penalty: str | None = "aic", **options: Any) -> Test:
    """Vuong's test of two models that are not nested. A positive statistic favours the first; the p-value is
    two-sided.

    The `penalty` for parameters is `"aic"`, `"bic"`, or None for rows that neither model was fitted to. The
    `options` are those of `log_prob`.
    """
    logs = np.array([np.ravel(model.log_prob(data, **options)) for model in (first, second)], float)
    complete_rows(np.isnan(logs).any(axis=0), "vuong")
    for model, row in np.argwhere(np.isinf(logs)):
        raise ValueError(
            f"The {('first', 'second')[model]} model rules out row {row}, so no test is needed to reject it."
        )
    gains, n = logs[0] - logs[1], logs.shape[1]
    cost = (
        0
        if penalty is None
        else {"aic": 1, "bic": math.log(n) / 2}[as_choice(penalty, "penalty", ("aic", "bic"))]
    )
    if not gains.std() > 0:
        return Test(0.0, 1.0)
    z = (gains.sum() - cost * (first.num_params - second.num_params)) / (gains.std() * math.sqrt(n))
    return Test(float(z), float(2 * special.ndtr(-abs(z))))


def cross_validate(
    key: Array, data: Any, fit: Callable[[Any], Model] = fit_joint, folds: int = 5
) -> CrossValidation:
    """Score each row by a model that `fit` made without its fold. An incomplete row is fitted to, but not
    scored.
    """
    frame = nw.from_native(data, eager_only=True, pass_through=True)
    table: Any = frame if isinstance(frame, nw.DataFrame) else np.asarray(data)
    if as_count(folds, "folds", 2) > len(table):
        raise ValueError(f"{folds} folds need at least as many rows, and data has {len(table)}.")
    fold, log_prob = host_generator(as_key(key)).permutation(len(table)) % folds, np.empty(len(table))
    for held_out in (fold == number for number in counted(range(folds), "fold")):
        train, test = (
            nw.to_native(table[np.flatnonzero(rows)], pass_through=True) for rows in (~held_out, held_out)
        )
        log_prob[held_out] = fit(train).log_prob(test)
    if len(scored := log_prob[~np.isnan(log_prob)]) < 2:
        raise ValueError("cross_validate scores complete rows, and data has fewer than two.")
    error = scored.std(ddof=1) / math.sqrt(len(scored)) if np.isfinite(scored).all() else math.inf
    return CrossValidation(float(scored.mean()), float(error), log_prob)
