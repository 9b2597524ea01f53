"""A copula's fit to rows with gaps.

Each edge can use the rows that it has while the gaps are all but random. Otherwise those rows are a biased
sample, and the fit is stochastic EM: the gaps are drawn from the last fit, with fixed random numbers.
"""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from jaxcop.copulas import Copula
from jaxcop.core import xp
from jaxcop.execution.memory import blocks
from jaxcop.execution.sharding import sampled_rows
from jaxcop.fitting.gaps.selection import Selective, selective_columns
from jaxcop.fitting.ties import some_rows
from jaxcop.fitting.vines.data import CheckedRows
from jaxcop.inference.draws import attempted_draws
from jaxcop.inference.evidence import GIVEN, Evidence
from jaxcop.numerics import normal, random
from jaxcop.numerics.normal import ScoreInterval
from jaxcop.vine.model import Vine
from jaxcop.vine.summary import MOST_NAMED, never_together

# An edge's bias grows with the square of the `Selective.shift`. From this one on, it is worth the rounds.
_SHIFT_FOR_EM = 0.2
# The margins are settled first, so each round removes half of that bias or more.
_ROUNDS = 2
# A warning points to the first caller outside of this.
_PACKAGE = str(Path(__file__).parents[2])


class Sample(NamedTuple):
    """The rows of a fit, and what their gaps call for."""

    rows: CheckedRows
    apart: tuple[tuple[int, int], ...] = ()  # Some pairs of variables that no row holds together.
    is_selective: bool = False

    @classmethod
    def of_ranks(cls, rows: CheckedRows, names: Sequence[object] | None) -> Self:
        """On the copula scale. Ranks among the values that selective gaps leave become ranks among all."""
        if not np.isnan(sampled_rows(rows.values, some_rows(len(rows.weights)))).any():
            return cls(rows)
        intervals = rows.intervals()
        selective = selective_columns(list(intervals.high.T.astype(float)), rows.weights)
        if selective:
            low, high = (end.copy() for end in intervals)
            for j, column in selective.items():
                low[:, j], high[:, j] = _among_all(ScoreInterval(low[:, j], high[:, j]), column, rows.weights)
            rows = CheckedRows.of_scores(ScoreInterval(low, high), rows.weights, rows.tied)
        return cls.of(rows, np.isnan(intervals.high), selective, names)

    @classmethod
    def of(
        cls,
        rows: CheckedRows,
        missing: np.ndarray,
        selective: dict[int, Selective],
        names: Sequence[object] | None,
    ) -> Self:
        """Rows whose margins are right. It warns of columns that are never seen together."""
        if apart := _apart(missing[rows.weights > 0]):
            labels = [str(name) for name in names or range(rows.dim)]
            warnings.warn(never_together(apart, labels), skip_file_prefixes=(_PACKAGE,), stacklevel=2)
        return cls(rows, apart, any(column.shift > _SHIFT_FOR_EM for column in selective.values()))

    def completed(self, fit: Callable[[CheckedRows], Vine | Copula]) -> CheckedRows:
        """The rows for the last fit. `fit` makes the earlier ones, if any are needed."""
        rows = self.rows
        for _ in range(_ROUNDS * self.is_selective):
            rows = _filled(self.rows, fit(rows))
        return rows


def _apart(missing: np.ndarray) -> tuple[tuple[int, int], ...]:
    holed = np.flatnonzero(missing.any(axis=0))
    together = np.zeros((len(holed),) * 2, np.float32)
    for part in blocks(len(missing), max(len(holed), 1)):
        seen = (~missing[part, holed]).astype(np.float32)
        together += seen.T @ seen
    pairs = holed[np.argwhere(np.triu(together == 0, 1))[: MOST_NAMED + 1]]
    return tuple((first, second) for first, second in pairs.tolist())


@np.errstate(all="ignore")
def _among_all(given: ScoreInterval, column: Selective, weights: np.ndarray) -> ScoreInterval:
    """One column's scores among all the rows, unless the given ones are nearer to that than to ranks."""
    order = np.argsort(column.scores)
    levels = (weights[order].cumsum() - weights[order] / 2 + 0.5) / (weights.sum() + 1)
    is_point = given.low == given.high
    middle = normal.within(column.ranks, xp.zeros_like(given.high))
    own = [np.where(is_point, middle, end) for end in column.ranks]
    moved = [special.ndtri(np.interp(end, column.scores[order], levels)) for end in own]
    inner = np.abs(given.high) < normal.max_score()
    if not np.abs(given.high - own[1])[inner].sum() < np.abs(given.high - moved[1])[inner].sum():
        return given
    return ScoreInterval(
        *(np.where(np.abs(old) < normal.max_score(), new, old) for old, new in zip(given, moved, strict=True))
    )


def _snapped(z: np.ndarray, known: ScoreInterval) -> ScoreInterval:
    """Draws of one column, each as the interval of that column's which holds it, if any does."""
    wide = known.low < known.high
    ends, first = np.unique(known.high[wide], return_index=True)
    place = np.searchsorted(ends, z)
    low, high = np.r_[known.low[wide][first], np.inf][place], np.r_[ends, np.inf][place]
    return ScoreInterval(np.where(low < z, low, z), np.where(low < z, high, z))


def _filled(rows: CheckedRows, model: Vine | Copula) -> CheckedRows:
    """With one draw for each gap, given the rest of its row. A row that has no sound draw keeps its gaps."""
    known = rows.intervals()
    is_gap = np.isnan(known.high) & (rows.weights > 0)[:, None]
    sampler = model._with_atoms_of(known) if isinstance(model, Vine) else model
    copula, modes = sampler._given_atoms((GIVEN,) * rows.dim, rows.discrete + rows.tied)
    evidence = Evidence(copula, known, modes, np.flatnonzero(is_gap.any(axis=1)))
    z, _, failed = attempted_draws(random.host_generator(random.fixed_key()), evidence, 1)
    is_gap[failed] = False
    low, high = (end.copy() for end in known)
    for j in np.flatnonzero(is_gap.any(axis=0)):
        gaps = is_gap[:, j]
        low[gaps, j], high[gaps, j] = _snapped(
            z[gaps, 0, j], ScoreInterval(known.low[:, j], known.high[:, j])
        )
    return CheckedRows.of_scores(ScoreInterval(low, high), rows.weights, rows.tied)
