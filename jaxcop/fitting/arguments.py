"""Check the arguments of the fitting functions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxcop.core import xp
from jaxcop.core.arrays import is_traced
from jaxcop.core.inputs import FEWEST_ROWS, Scale, as_choice, as_numbers, check_table
from jaxcop.numerics.normal import ScoreInterval
from jaxcop.numerics.scale import checked_intervals
from jaxcop.pairs import Independence, Kernel, PairCopula
from jaxcop.pairs.registry import FITTED, PARAMETRIC
from jaxcop.vine.model import Vine
from jaxcop.vine.structure import Structure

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


def as_optimizer(optimizer: Any) -> Any:
    if optimizer is not None and not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise TypeError(
            f"optimizer must be an Optax optimiser, such as optax.adam(0.01), but is {optimizer!r}."
        )
    return optimizer


def as_weights(weights: Any, n: int) -> Any:
    """Weights that sum to their effective number of rows, so that their scale does not matter."""
    weights = np.ones(n) if weights is None else as_numbers(weights, "weights").astype(float)
    if weights.shape != (n,):
        raise ValueError(f"weights must have shape ({n},), one for each row, but has shape {weights.shape}.")
    valid = (weights >= 0) & (weights < np.inf)
    if is_traced(weights):
        weights = xp.where(valid, weights, np.nan)
    elif not valid.all():
        row = valid.argmin()
        raise ValueError(f"weights must be finite and at least 0, but is {weights[row]} in row {row}.")
    elif (count := np.count_nonzero(weights)) < FEWEST_ROWS:
        raise ValueError(
            f"weights leaves too few rows: {count} are above zero, and a fit needs {FEWEST_ROWS}."
        )
    return effective(weights)


def effective(weights: Any) -> Any:
    """The weights, scaled to sum to Kish's effective number of rows, (Σw)² / Σw²."""
    weights = weights / weights.max()
    return weights * weights.sum() / (weights**2).sum()


def as_vine(model: Any, caller: str) -> Vine:
    """A pair is the vine of one edge."""
    if not isinstance(model, Vine | PairCopula):
        raise TypeError(
            f"{caller} takes a Vine or a pair copula and then the data, not a {type(model).__name__}."
        )
    if model.batch_shape:
        raise ValueError(f"{caller} cannot take parameters that vary by row. For many models, use jax.vmap.")
    return (
        model
        if isinstance(model, Vine)
        else Vine(Structure.dvine([0, 1]), [[model]])._replace(names=model.names)
    )


def complete_rows(missing: Any, caller: str) -> None:
    if missing.any():
        raise ValueError(
            f"{caller} needs complete rows, but {missing.sum()} have a missing value, the first being row "
            f"{missing.argmax()}. Leave them out, as with data.dropna() or u[~np.isnan(u).any(axis=1)]."
        )


def complete_intervals(model: Any, u: Any, lower: Any, scale: Scale, caller: str) -> ScoreInterval:
    """Scores on the host, for methods that need each row's joint density."""
    if lower is None and isinstance(model, Vine):
        model._require_points()
    rows = checked_intervals(u, u if lower is None else lower, model.names or model.dim, scale)
    check_table(rows.high)
    complete_rows(np.isnan(rows.high).any(axis=1), caller)
    return rows
