"""Apply each margin to its column."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxcop.core import xp
from jaxcop.execution.executor import Formula
from jaxcop.execution.maps import map_columns
from jaxcop.margins import Margin, Shifted
from jaxcop.margins.base import READING, VALUES, Reading
from jaxcop.margins.wrappers import STRAY_SCORE, in_users_unit, placement_of
from jaxcop.numerics import normal
from jaxcop.numerics.normal import ScoreInterval


def unshifted(margin: Margin) -> Margin:
    return margin.base if isinstance(margin, Shifted) else margin


def working_rows(margins: Sequence[Margin], columns: Sequence[np.ndarray]) -> np.ndarray:
    """float64 columns as rows in the working precision, without their offsets."""
    return np.moveaxis(
        np.array([margin._to_working(x) for margin, x in zip(margins, columns, strict=True)]), 0, -1
    )


def by_column(formula: Formula, margins: Sequence[Margin], rows: Any) -> Any:
    """`formula(margins[j], rows[..., j])`, stacked on the last axis."""
    return map_columns(formula, [unshifted(margin) for margin in margins], rows)


def read(margins: Sequence[Margin], rows: Any) -> tuple[Any, ScoreInterval]:
    """Each value's log-density, and its interval of scores."""
    reading = Reading(*by_column(READING, margins, rows))
    log_units = np.log([placement_of(margin).unit for margin in margins]).astype(reading.log_prob.dtype)
    log_prob, *ends = in_users_unit(reading, log_units) if log_units.any() else reading
    # A point on or past a bound has an infinite score, at which no copula has a density.
    lost = (ends[0] == ends[1]) & (xp.abs(ends[1]) >= normal.max_score())
    return log_prob, ScoreInterval(*(xp.where(lost, xp.sign(z) * STRAY_SCORE, z) for z in ends))


def values(margins: Sequence[Margin], scores: Any) -> Any:
    return by_column(VALUES, margins, scores)
