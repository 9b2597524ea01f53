"""Users' rows on the copula scale, checked, and as normal scores."""

from typing import Any

import numpy as np
from jax import Array
from scipy import special

from jaxcop.core import xp
from jaxcop.core.arrays import is_traced
from jaxcop.core.inputs import (
    Names,
    Scale,
    Width,
    as_rows,
    as_unit_rows,
    is_normal,
    matched,
    names_of,
    refuse_infinities,
    violated,
)
from jaxcop.core.precision import float_type
from jaxcop.numerics import normal
from jaxcop.numerics.normal import ScoreInterval


def checked_rows(data: Any, width: Width, scale: Scale) -> tuple[Any, bool]:
    """Users' copula-scale rows in the working precision, and whether they are scores.

    float32 rounds 1 - 1e-9 to 1, so wider u crosses over as scores, which hold both tails.
    """
    data, width = matched(data, width)
    if is_normal(scale):
        rows = as_rows(data, width, "u")
        if not is_traced(rows):
            refuse_infinities(data, rows, "u")
        return rows.astype(float_type(), copy=False), True
    u = as_unit_rows(data, width)
    if is_traced(u) or u.dtype.kind != "f" or u.dtype.itemsize <= float_type().itemsize:
        return u.astype(float_type(), copy=False), False
    return _host_scores(u).astype(float_type()), True


def _host_scores(u: np.ndarray) -> np.ndarray:
    low, high = normal.usable_range()
    return special.ndtri(np.where(u == 0, low, np.where(u == 1, high, u.astype(float))))


_scores = xp.either(_host_scores, lambda u: normal.from_unit(u.astype(float_type())))


def _beside(lower: Any, u: Any, names: Names | None) -> Any:
    """The left limits of the columns `names` of the frame u: by name, or else by their places in u."""
    if names is None:
        return lower
    if set(names) <= set(names_of(lower) or ()):
        return lower[list(names)]
    columns = list(u.columns)
    return as_rows(lower, len(columns), "lower")[..., [columns.index(name) for name in names]]


def checked_intervals(u: Any, lower: Any, width: Width, scale: Scale) -> ScoreInterval:
    """Users' copula-scale rows and their left limits, as scores."""
    as_table = as_rows if is_normal(scale) else as_unit_rows
    ordered, count = matched(u, width)
    high = as_table(ordered, count, "u")
    low = as_table(_beside(lower, u, names_of(ordered)), count, "lower")
    if low.shape != high.shape:
        raise ValueError(f"lower must have the shape of u, {high.shape}, but has shape {low.shape}.")
    if violated(np.greater, low, high):
        *row, column = np.argwhere(low > high)[0].tolist()
        raise ValueError(
            f"lower exceeds u in column {column} of row {', '.join(map(str, row)) or 0}. It must hold F(x-), "
            "which is F(x) where a variable is continuous, and less at an atom."
        )
    far = normal.max_score()

    def scores(ends: Any, open_end: int, infinity: float) -> Array:
        if not is_normal(scale):
            is_open = (low < high) & (ends == open_end)
            ends = xp.where(is_open, infinity, _scores(xp.where(is_open, 0.5, ends)))
        return xp.where(low <= high, xp.clip(ends, -far, far), np.nan).astype(float_type())

    return ScoreInterval(scores(low, 0, -far), scores(high, 1, far))


def upper_scores(u: Any, width: Width, scale: Scale) -> Any:
    """Users' copula-scale rows as the scores of upper limits, among which 1 is infinite."""
    scores = checked_intervals(u, u, width, scale).high
    return (
        scores
        if is_normal(scale)
        else xp.where(as_rows(*matched(u, width), "u") == 1, normal.max_score(), scores)
    )
