"""`fit_copula`."""

import math
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike
from scipy import special

from jaxcop import copulas, pairs
from jaxcop.base.inputs import FEWEST_ROWS, Scale, as_choice, check_table
from jaxcop.base.runtime import float_type, in_chunks
from jaxcop.copulas import Copula, Empirical, Gaussian, Student
from jaxcop.fitting.arguments import require_eager
from jaxcop.fitting.data import as_data
from jaxcop.fitting.edges import Settings
from jaxcop.fitting.growth import fit_tree
from jaxcop.fitting.joint import refine
from jaxcop.numerics import normal
from jaxcop.numerics.normal import Span
from jaxcop.pairs.registry import FAMILIES

# Correlation matrices keep their eigenvalues above this, so that duplicated columns give a density.
_LEAST_EIGENVALUE = 1e-4
_PAIRS_AT_ONCE, _MOST_POOLED_ROWS = 2**22, 2**20


def fit_copula(
    u: ArrayLike, family: str, lower: ArrayLike | None = None, *, scale: Scale = "uniform"
) -> Copula:
    """One copula for all columns of `u`, by maximum likelihood.

    Args:
        family: `"gaussian"`, `"student"`, `"clayton"`, `"gumbel"`, `"frank"`, `"joe"` or `"empirical"`.
        lower: For discrete data, the left limits F(x-).

    With atoms or missing values, the likelihood is that of the pairs of columns, each on the rows it has.
    """
    require_eager("fit_copula")
    kind = copulas.FAMILIES[as_choice(family, "family", copulas.FAMILIES)]
    rows = normal.checked_spans(u, u if lower is None else lower, None, scale)
    check_table(rows.high)
    if kind is Empirical:
        return _empirical(rows)
    # A constant column says nothing, and would look like a strong dependence.
    varies = np.fmin.reduce(rows.high, axis=0) < np.fmax.reduce(rows.high, axis=0)
    plain = bool((rows.low == rows.high).all() and varies.all())
    if kind in (Gaussian, Student):
        return _elliptical(kind, rows, plain)
    start = kind(_pooled_theta(family, Span(*(end[:, varies] for end in rows))), len(varies))  # pyright: ignore
    return refine(start, rows.high, scale="normal") if plain else start


def _fit_pairs(rows: Span, edges: np.ndarray, family: type[pairs.PairCopula]) -> dict[str, np.ndarray]:
    """Each parameter's estimates; NaN where a pair has too few rows or a constant."""
    data, settings = (
        as_data(rows.high, rows.low, None, None, "normal"),
        Settings((family,), None, rotates=False),
    )
    found = {name: np.full(len(edges), np.nan) for name in family._parameters()}
    step = max(_PAIRS_AT_ONCE // len(rows.high), 1)
    for start in range(0, len(edges), step):
        for fitted, _, stack in fit_tree(data, edges[start : start + step], settings, False).fitted.groups:
            for name, values in found.items():
                values[start + fitted] = getattr(stack, name)
    return found


def _elliptical(kind: Any, rows: Span, plain: bool) -> Copula:
    (n, dim), df = rows.high.shape, 8.0
    if plain:
        matrix = np.corrcoef(rows.high.astype(float), rowvar=False).reshape(dim, dim)
    else:
        edges, matrix = np.transpose(np.triu_indices(dim, 1)), np.eye(dim)
        found = _fit_pairs(rows, edges, pairs.Student if kind is Student else pairs.Gaussian)
        matrix[tuple(edges.T)] = matrix[tuple(edges.T[::-1])] = np.nan_to_num(found["rho"])
        if kind is Student and not np.isnan(found["df"]).all():
            df = 1 / np.nanmean(1 / found["df"])
    # With about as few rows as columns the likelihood has no maximum, or a useless one.
    crowded = n < 2 * dim
    matrix = _shrunk(matrix, n) if crowded else matrix
    values, vectors = np.linalg.eigh(matrix)
    # Pairs that disagree show their noise as negative eigenvalues, and none is known better than that.
    floor = max(_LEAST_EIGENVALUE, -values[0], 10 * np.finfo(float_type()).eps * values[-1])
    matrix = (vectors * np.maximum(values, floor)) @ vectors.T
    matrix = matrix / np.sqrt(np.outer(np.diag(matrix), np.diag(matrix)))
    if kind is Student and plain:
        trials = [Student(matrix, each) for each in (2.5, 4, 6, 10, 16, 30, 80)]
        df = max(trials, key=lambda trial: float(np.sum(trial.log_prob(rows.high, scale="normal")))).df
    start = kind(matrix, df) if kind is Student else kind(matrix)
    return refine(start, rows.high, scale="normal") if plain and not crowded and values[0] > floor else start


def _shrunk(matrix: np.ndarray, n: int) -> np.ndarray:
    """Toward independence, by the share of the squared correlations that noise explains (Ledoit and Wolf)."""
    rho = matrix[np.triu_indices(len(matrix), 1)]
    share = np.clip(np.sum((1 - rho**2) ** 2) / (n - 1) / (np.sum(rho**2) + 1e-30), 0.01, 1)
    return (1 - share) * matrix + share * np.eye(len(matrix))


def _pooled_theta(name: str, rows: Span) -> float:
    """All pairs of an exchangeable copula share theta, so they make one long sample."""
    family, (n, dim) = FAMILIES[name], rows.high.shape
    low, high = copulas.FAMILIES[name]._parameters()["theta"].bounds
    edges = np.random.default_rng(0).permutation(np.transpose(np.triu_indices(dim, 1)))
    edges = edges[: max(min(_MOST_POOLED_ROWS // n, 8 * dim), 1)]
    pooled = Span(*(end[:, edges].reshape(-1, 2) for end in rows))
    if len(pooled.high) < FEWEST_ROWS:
        return low
    return float(
        np.clip(np.nan_to_num(_fit_pairs(pooled, np.array([[0, 1]]), family)["theta"][0]), low, high)
    )


def _empirical(rows: Span) -> Empirical:
    """Ties are broken at random, and a missing value takes a random rank; both with fixed random numbers."""
    rng, (n, dim) = np.random.default_rng(0), rows.high.shape
    if n > 2**24:
        raise ValueError(f"The empirical copula holds at most {2**24} rows, not {n}. Fit it to a subset.")
    ranks = np.empty((n, dim))
    for j, column in enumerate(rows.high.T):
        order = np.lexsort((rng.random(n), column))
        missing, places = int(np.isnan(column).sum()), rng.permutation(n) + 1
        ranks[order, j] = np.r_[np.sort(places[missing:]), places[:missing]]
    copula, tried = Empirical(ranks, 0), rng.permutation(n)[:512]
    scores = special.ndtri(ranks[tried] / (n + 1)).astype(float_type())
    gaps = in_chunks(lambda z, own: _optimism(copula, z, own), scores, tried, sizes=[16])
    return Empirical(ranks, max(n * (float(np.mean(gaps)) - math.log(n / (n - 1))), 0))


@jax.jit
def _optimism(copula: Empirical, scores: Any, own: Any) -> Any:
    """How much of the log-density at a row is owed to the row itself."""

    def one(z: Any, row: Any) -> Any:
        logs = copula._log_rows(z)
        return jax.nn.logsumexp(logs) - jax.nn.logsumexp(logs.at[row].set(-np.inf))

    return jax.vmap(one)(scores, own)
