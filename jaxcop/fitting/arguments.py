"""Check the arguments of the fitting functions, and put the data on the device."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxcop.base.inputs import FEWEST_ROWS, Scale, as_choice, as_numbers, check_table
from jaxcop.base.runtime import bucket, float_type, is_eager, padded
from jaxcop.fitting.batches import padded_rows
from jaxcop.numerics import normal
from jaxcop.pairs import Independence, Kernel, PairCopula
from jaxcop.pairs.registry import FITTED, PARAMETRIC

_PRESETS = {"all": FITTED, "parametric": (Independence, *PARAMETRIC), "kernel": (Independence, Kernel)}


def as_families(families: str | Sequence[str]) -> tuple[type[PairCopula], ...]:
    if isinstance(families, str) and families in _PRESETS:
        return _PRESETS[families]
    known = {family.__name__.lower(): family for family in FITTED}
    if isinstance(families, str) or not np.iterable(families):
        return (known[as_choice(families, "families", [*_PRESETS, *known])],)
    names = {as_choice(name, "Each entry of families", known) for name in families}
    if not names:
        raise ValueError("families is empty. List at least one, such as 'gaussian', or pass 'all'.")
    return tuple(family for name, family in known.items() if name in names)


def as_weights(weights: Any, n: int) -> np.ndarray:
    """Weights that sum to their effective number of rows, so that their scale does not matter."""
    weights = np.ones(n) if weights is None else as_numbers(weights, "weights").astype(float)
    if weights.shape != (n,):
        raise ValueError(f"weights must have shape ({n},), one for each row, but has shape {weights.shape}.")
    if not (valid := np.isfinite(weights) & (weights >= 0)).all():
        row = valid.argmin()
        raise ValueError(f"weights must be finite and at least 0, but is {weights[row]} in row {row}.")
    if (count := np.count_nonzero(weights)) < FEWEST_ROWS:
        raise ValueError(f"weights leaves too few rows: {count} are positive, and a fit needs {FEWEST_ROWS}.")
    weights = weights / weights.max()
    return weights * weights.sum() / np.sum(weights**2)


_as_scores = jax.jit(normal.as_scores, static_argnums=1, donate_argnums=0)


def as_data(u: Any, width: int | None, weights: Any, scale: Scale) -> tuple[Array, Array, int]:
    """Padded scores with a row for each variable, padded weights, and the number of variables."""
    if not is_eager():
        raise TypeError(
            "Choosing families and trees runs on the host, so it cannot be under jit, vmap or grad. Fit once "
            "outside, and call jaxcop.refit(vine, u) inside."
        )
    rows, are_scores = normal.checked_rows(u, width, scale)
    check_table(rows)
    n, dim = rows.shape
    # Every edge of the first tree has two outputs.
    shape = 2 * bucket(dim), padded_rows(n)
    scores = _as_scores(jax.device_put(padded(rows.T, shape, 0.5)), are_scores)
    return scores, jax.device_put(padded(as_weights(weights, n).astype(float_type()), shape[1:])), dim
