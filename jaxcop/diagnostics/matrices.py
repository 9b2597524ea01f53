"""Matrices of dependence between a table's columns. Each pair uses the rows that it has."""

import itertools
from typing import Any

import numpy as np
import scipy

from jaxcop.core.inputs import check_table
from jaxcop.core.parameters import Interval
from jaxcop.data.ranks import pseudo_obs
from jaxcop.execution.threads import map_threads

_SIGNS_AT_ONCE = 2**22


def _ranks(data: Any) -> np.ndarray:
    check_table(u := pseudo_obs(data))
    return u


def _pairwise(matrix: np.ndarray, u: np.ndarray, pairs: Any, measure: Any) -> np.ndarray:
    def fill(pair: tuple[int, int]) -> None:
        both = u[:, pair][~np.isnan(u[:, pair]).any(axis=1)]
        varies = len(both) > 1 and np.ptp(both, axis=0).all()
        matrix[pair] = matrix[pair[::-1]] = measure(*both.T).statistic if varies else np.nan

    map_threads(fill, list(pairs))
    return matrix


def kendall(data: Any) -> np.ndarray:
    """Kendall's tau-b; NaN for a pair in which a column is constant."""
    (n, dim), gaps = (u := _ranks(data)).shape, np.isnan(u).any()
    # Products of signs take n² steps, but they are matrix products. Sorting takes n log n for each pair.
    if n * (1e-11 + 2e-9 / dim) * (1 + gaps) > 2e-7 + 2e-4 / n:
        return _pairwise(
            np.eye(dim), u, itertools.combinations_with_replacement(range(dim), 2), scipy.stats.kendalltau
        )
    ranks, step = u.astype(np.float32), max(_SIGNS_AT_ONCE // (n * dim), 1)
    products, untied = np.zeros((2, dim, dim))
    # Row i meets the row a lag after it, around the end. At half way, every pair would come twice.
    twice = np.concatenate([ranks, ranks])
    for start in range(1, n // 2 + 1, step):
        lags = range(start, min(start + step, n // 2 + 1))
        signs = np.concatenate(
            [np.sign(twice[lag : lag + n] - ranks)[: n // (1 + (2 * lag == n))] for lag in lags]
        )
        if gaps:
            present, signs = (~np.isnan(signs)).astype(np.float32), np.nan_to_num(signs)
            untied += np.abs(signs).T @ present
        products += signs.T @ signs
    untied = untied if gaps else np.diag(products)[:, None]
    with np.errstate(invalid="ignore"):
        return products / np.sqrt(untied * untied.T)


def spearman(data: Any) -> np.ndarray:
    """Spearman's correlation; NaN for a pair in which a column is constant."""
    centred = (u := _ranks(data)) - 0.5
    products, gaps = centred.T @ centred, np.isnan(u).any(axis=0)
    with np.errstate(invalid="ignore"):
        matrix = products / np.sqrt(np.outer(np.diag(products), np.diag(products)))
    return _pairwise(
        matrix, u, map(tuple, np.argwhere(np.triu(np.logical_or.outer(gaps, gaps)))), scipy.stats.spearmanr
    )


def tail_dependence(data: Any, level: float = 0.05) -> tuple[np.ndarray, np.ndarray]:
    """For the lower and the upper tail: how often one column is in its outer `level`, when the other is.

    Independent columns give about `level`, not 0.
    """
    Interval(0, 0.5, "(]").check(level, "level")
    present = (~np.isnan(u := _ranks(data))).astype(float)

    def share(inside: np.ndarray) -> np.ndarray:
        counts = inside.T @ present
        with np.errstate(invalid="ignore"):
            return 2 * (inside.T @ inside) / (counts + counts.T)

    return share((u <= level).astype(float)), share((u >= 1 - level).astype(float))
