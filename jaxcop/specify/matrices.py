"""Stated correlation matrices: completed, repaired, and turned into samples or models. All on the host."""

import dataclasses
import typing
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxcop.copulas import Gaussian
from jaxcop.core import xp
from jaxcop.core.arrays import is_traced, to_device
from jaxcop.core.inputs import as_numbers, as_rows
from jaxcop.core.parameters import Interval
from jaxcop.core.precision import to_working_dtype
from jaxcop.core.tables import Shown, Summary, Table
from jaxcop.joint.model import Joint
from jaxcop.specify.vines import named
from jaxcop.vine.structure import Structure, as_structure

_SINGULAR, _MOST_SWEEPS = 1e-8, 500


def pearson(r: Any) -> Any:
    """The correlation of a Gaussian copula with rank correlation r."""
    return 2 * np.sin(np.pi / 6 * np.asarray(r, float))


def spearman(rho: Any) -> Any:
    return 6 / np.pi * np.arcsin(np.asarray(rho, float) / 2)


def cholesky(x: ArrayLike, covariance: ArrayLike) -> Array:
    """Rows with this covariance, from rows `x` of independent variables with mean 0 and variance 1.

    Only the first column keeps its margin, unless all are normal. A copula keeps them all.
    """
    matrix = as_numbers(covariance, "covariance").astype(float)
    factor = xp.cholesky((matrix + matrix.T) / 2)
    if not is_traced(factor) and not (np.isfinite(factor).all() and np.allclose(matrix, matrix.T)):
        raise ValueError("covariance must be symmetric and positive definite.")
    return to_device(to_working_dtype(xp.matmul(as_rows(x, len(factor), "x"), factor.T)))


def _read(correlation: Any, gaps: bool = False) -> tuple[np.ndarray, list[Any]]:
    """A copy, and the variables' names. An entry may be given on one side of the diagonal only."""
    matrix = as_numbers(correlation, "correlation").astype(float)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.size:
        raise ValueError(f"correlation must be a square matrix, but has shape {matrix.shape}.")
    names, matrix = (
        list(getattr(correlation, "columns", range(len(matrix)))),
        np.where(np.isnan(matrix), matrix.T, matrix),
    )
    np.fill_diagonal(matrix, np.nan_to_num(np.diag(matrix), nan=1))
    for wrong, problem in (
        (np.abs(matrix) > 1 + 1e-6, "must lie in [-1, 1]"),
        (np.abs(matrix - matrix.T) > 1e-6, "must be the same on both sides of the diagonal"),
        (np.diag(np.abs(np.diag(matrix) - 1) > 1e-6), "must be 1"),
        (np.isnan(matrix) & (not gaps), "must be given; specify.complete fills gaps"),
    ):
        for i, j in np.argwhere(wrong):
            raise ValueError(
                f"The correlation of {names[i]!r} and {names[j]!r} is {matrix[i, j]:g}, but {problem}."
            )
    return matrix, names


def room(matrix: np.ndarray, i: int, j: int, given: Sequence[int]) -> tuple[float, float]:
    """A middle and a width: entry (i, j) is middle + width * the partial correlation given the others."""
    rows = matrix[list(given)]
    explained = rows[:, [i, j]].T @ np.linalg.solve(rows[:, list(given)], rows[:, [i, j]])
    return explained[0, 1], np.sqrt(np.prod(np.maximum(1 - np.diag(explained), 0)))


class Move(NamedTuple):
    """An entry that a repair changed. Given the entries before it, it had to lie between `low` and `high`."""

    first: Hashable
    second: Hashable
    before: float
    after: float
    low: float
    high: float


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Repair(Shown):
    matrix: np.ndarray
    moved: tuple[Move, ...]

    def summary(self) -> Summary:
        rows = [
            [f"{m.first},{m.second}", f"{m.before:.4g}", f"{m.after:.4g}", f"{m.low:.4g} to {m.high:.4g}"]
            for m in self.moved
        ]
        return Summary.of(
            f"{len(rows)} correlations moved",
            Table([["variables", "before", "after", "feasible"], *rows], "<>><"),
        )


def repair(correlation: Any, structure: Structure | None = None, eps: float = 0.01) -> Repair:
    """A positive definite matrix, by cutting each partial correlation to ±(1 - eps), tree by tree.

    The first tree never moves, so put the trusted entries there; by default it is the star around the first
    variable. The result depends on the structure, and is not the nearest correlation matrix.
    """
    (matrix, names), moved = _read(correlation), []
    structure = Structure.cvine(range(len(matrix))) if structure is None else as_structure(structure)
    if (structure.dim, structure.num_trees) != (len(matrix), len(matrix) - 1):
        raise ValueError(
            f"structure must have all {len(matrix) - 1} trees on {len(matrix)} variables, but is {structure}."
        )
    Interval(0, 1).check(eps, "eps")
    for t in range(structure.num_trees):
        for i, j, given in structure.edges(t):
            middle, width = room(matrix, i, j, given)
            if abs(matrix[i, j] - middle) > width * (1 - eps) and (t or abs(matrix[i, j]) >= 1):
                after = middle + np.sign(matrix[i, j] - middle) * width * (1 - eps)
                moved.append(
                    Move(
                        names[i], names[j], *map(float, (matrix[i, j], after, middle - width, middle + width))
                    )
                )
                matrix[i, j] = matrix[j, i] = after
    return Repair(matrix, tuple(moved))


def _sweep(matrix: np.ndarray, known: np.ndarray) -> float:
    """Give each variable in turn no partial correlation with those that it has no stated one with."""
    before = matrix.copy()
    for j in np.flatnonzero(~known.all(axis=1)):
        linked, free = np.flatnonzero(known[j] & (np.arange(len(known)) != j)), np.flatnonzero(~known[j])
        slopes = np.linalg.solve(matrix[np.ix_(linked, linked)], matrix[linked, j])
        matrix[j, free] = matrix[free, j] = matrix[np.ix_(free, linked)] @ slopes
    return float(np.abs(matrix - before).max())


def _completed(stated: np.ndarray) -> np.ndarray | None:
    """The stated entries start at 0 and grow to their size, as fast as keeps the matrix positive definite."""
    known, eye = ~np.isnan(stated), np.eye(len(stated))
    matrix, size = eye + np.nan_to_num(stated - eye) / len(stated), 1 / len(stated)
    for _ in range(_MOST_SWEEPS):
        change, least = _sweep(matrix, known), np.linalg.eigvalsh(matrix)[0]
        if size == 1 and change < 1e-12:
            break
        if size < 1 and least < _SINGULAR:
            return None
        grown = min(size * (1 - least / 4) / max(1 - least, 1e-9), 1)
        matrix, size = eye + (matrix - eye) * (grown / size), grown
    return np.where(known, stated, matrix) if size == 1 else None


def complete(correlation: Any) -> np.ndarray:
    """The matrix with its NaNs filled so that the determinant is greatest, which assumes the least."""
    stated, names = _read(correlation, gaps=True)
    if (matrix := _completed(stated)) is not None:
        return matrix
    # Name the first entry that those before it leave no room for.
    partial = np.where(np.eye(len(stated), dtype=bool), 1, np.nan)
    for j, i in np.argwhere(np.tril(~np.isnan(stated), -1)).tolist():
        partial[i, j] = partial[j, i] = stated[i, j]
        if _completed(partial) is None:
            low, high = _range(partial, i, j)
            raise ValueError(
                f"No positive definite matrix has these entries: given those before it, the correlation of "
                f"{names[i]!r} and {names[j]!r} must lie in ({low:.4g}, {high:.4g}), but is {stated[i, j]:g}."
            )
    raise ValueError("No positive definite matrix has these entries.")


def _range(stated: np.ndarray, i: int, j: int) -> tuple[float, float]:
    trial = stated.copy()
    trial[i, j] = trial[j, i] = np.nan
    ends, middle = [], complete(trial)[i, j]
    for outside in (-1.0, 1.0):
        inside = middle
        for _ in range(24):
            trial[i, j] = trial[j, i] = (inside + outside) / 2
            inside, outside = (inside, trial[i, j]) if _completed(trial) is None else (trial[i, j], outside)
        ends.append(float(inside))
    return ends[0], ends[1]


def completion_range(correlation: Any, first: Hashable, second: Hashable) -> tuple[float, float]:
    """The values of one entry for which the other stated ones can still be completed."""
    stated, names = _read(correlation, gaps=True)
    if first == second or first not in names or second not in names:
        raise ValueError(f"{first!r} and {second!r} must be two of the variables {names}.")
    return _range(stated, names.index(first), names.index(second))


def from_rank_matrix(correlation: Any, margins: Mapping[Hashable, Any] | None = None) -> Joint:
    """The model with a Gaussian copula that has this matrix of Spearman correlations.

    Variables are named by a frame's columns, or by the keys of `margins` in order. Not every valid matrix can
    be attained; `spearman(repair(pearson(matrix)).matrix)` can.
    """
    ranks, names = _read(correlation)
    if margins is not None and len(margins) == len(names) and not hasattr(correlation, "columns"):
        names = list(margins)
    if margins is not None and set(margins) != set(names):
        raise ValueError(f"margins must name the variables {names}, but names {list(margins)}.")
    matrix = np.where(np.eye(len(ranks), dtype=bool), 1, pearson(ranks))
    for move in repair(matrix, eps=1e-6).moved[:1] if np.linalg.eigvalsh(matrix)[0] < _SINGULAR else ():
        first, second = (names[typing.cast(int, j)] for j in move[:2])
        raise ValueError(
            f"No Gaussian copula has these rank correlations: given those before it, that of {first!r} and "
            f"{second!r} must lie in ({spearman(move.low):.4g}, {spearman(move.high):.4g}), but is "
            f"{spearman(move.before):.4g}. See specify.repair."
        )
    return named(Gaussian(matrix), names, margins)
