"""`fit_copula`."""

import math
from typing import Any

import numpy as np
from jax import Array
from jax.typing import ArrayLike
from scipy import special

from jaxcop import copulas, pairs
from jaxcop.copulas import Copula, Empirical, Gaussian, Student
from jaxcop.core import xp
from jaxcop.core.arrays import to_host
from jaxcop.core.inputs import FEWEST_ROWS, Scale, as_choice, names_of
from jaxcop.core.precision import float_type
from jaxcop.execution import costs
from jaxcop.execution.choice import choose_for_fit, on_the_host
from jaxcop.execution.executor import Formula, RowWeights
from jaxcop.execution.likelihood import Observations
from jaxcop.execution.maps import each_row, map_rows, run
from jaxcop.execution.memory import blocks
from jaxcop.execution.on_numpy import quietly
from jaxcop.execution.progress import counted
from jaxcop.fitting.bounded import Fit, maximise, status_of
from jaxcop.fitting.correlation import fit_correlation
from jaxcop.fitting.gaps.completion import Sample
from jaxcop.fitting.pairs.edges import Settings
from jaxcop.fitting.vines.data import CheckedRows
from jaxcop.fitting.vines.growth import fit_tree
from jaxcop.inference.evidence import rows_of
from jaxcop.inference.weighting import resampled
from jaxcop.numerics import normal
from jaxcop.numerics.normal import ScoreInterval
from jaxcop.pairs.registry import FAMILIES

# Correlation matrices keep their eigenvalues above this, so that duplicated columns give a density.
_LEAST_EIGENVALUE = 1e-4
_MOST_POOLED_ROWS = 2**20
# A fit stops when its log-likelihood is this close to the maximum, or after so many rounds of EM.
_TOLERANCE = 1e-4
_MOST_ROUNDS = 50
_STEPS_IN_A_ROUND = 3
# The optimism of the empirical copula is a mean over so many rows.
_ROWS_FOR_OPTIMISM = 512
# The level of the test that a dependence is negative.
_CLEARLY = 1e-3


class WrongSign(ValueError):
    """The dependence is clearly of a sign that the family cannot hold."""


@on_the_host("fit_copula")
def fit_copula(
    u: ArrayLike,
    family: str,
    lower: ArrayLike | None = None,
    *,
    weights: ArrayLike | None = None,
    scale: Scale = "uniform",
) -> Copula:
    """One copula for all columns of `u`, by maximum likelihood.

    Args:
        family: `"gaussian"`, `"student"`, `"clayton"`, `"gumbel"`, `"frank"`, `"joe"` or `"empirical"`.
        lower: For discrete data, the left limits F(x-).
        weights: One for each row, at least 0. Only their ratios matter.

    With atoms, ties or missing values, the likelihood is that of the pairs of columns.

    Raises:
        ValueError: If the dependence is clearly negative, and the family holds none.
    """
    as_choice(family, "family", copulas.FAMILIES)
    rows = CheckedRows.of(u, u if lower is None else lower, None, weights, scale)
    return select_copula(Sample.of_ranks(rows, names_of(u)), family)._replace(names=names_of(u))


def select_copula(sample: Sample, family: str) -> Copula:
    kind = copulas.FAMILIES[family]
    # The empirical copula is slow to condition, and would only draw its own rows again.
    guide = Gaussian if kind is Empirical else kind
    return _fitted(kind, sample.completed(lambda rows: _fitted(guide, rows)))


def _fitted(kind: Any, checked: CheckedRows) -> Copula:
    kept = checked.weights > 0
    rows, weights = rows_of(checked.intervals(), kept), checked.weights[kept]
    if kind is Empirical:
        return _empirical(rows, weights)
    # A constant column says nothing, and would look like a strong dependence.
    varies = np.fmin.reduce(rows.high, axis=0) < np.fmax.reduce(rows.high, axis=0)
    plain = bool((rows.low == rows.high).all() and varies.all())
    if kind in (Gaussian, Student):
        copula = _elliptical(kind, rows, weights, plain)
        return copula._replace(status=status_of(to_host(copula)))
    varying = rows_of(rows, np.s_[:, varies])
    is_signed = kind is copulas.Frank and len(varies) == 2
    note = "" if is_signed else _check_sign(kind, varying, weights)
    copula, converged = (
        kind(_pooled_theta(kind, varying, weights, is_signed), len(varies)),
        True,
    )
    if plain:
        fit = _fit_scalars(copula, rows.high, weights)
        copula, converged = _on_device(fit.member), bool(fit.has_converged(len(weights)))
    return copula._replace(status="; ".join(filter(None, [status_of(to_host(copula), converged), note])))


def _check_sign(kind: type[Copula], rows: ScoreInterval, weights: np.ndarray) -> str:
    """For a family of positive dependence. It raises if the pairs are clearly negative on average."""
    dim = rows.high.shape[1]
    if dim < 2:
        return ""
    with quietly():
        z = np.asarray(normal.within(rows, xp.zeros_like(rows.high)), float)
    mass = weights[:, None] * ~np.isnan(z)
    z = np.nan_to_num(z - np.nansum(mass * z, axis=0) / mass.sum(axis=0))
    z /= np.sqrt(np.sum(mass * z**2, axis=0) / mass.sum(axis=0))
    # Under independence each of these sums is standard normal.
    sums = ((weights * z.T) @ z / np.sqrt(mass.T @ (mass > 0) + 1))[np.triu_indices(dim, 1)]
    if sums.sum() / np.sqrt(len(sums)) < special.ndtri(_CLEARLY):
        raise WrongSign(
            f"The dependence is negative, which a {kind.__name__} copula of {dim} variables cannot hold. "
            "Use a vine, or the Gaussian or Student family."
        )
    return "some pairs have a negative dependence, which it cannot hold" * int(
        sums.min() < special.ndtri(_CLEARLY / len(sums))
    )


def _on_device[C: Copula](copula: C) -> C:
    return copula._replace(**copula._checked(copula.__getstate__()))


def _maximise(start: Copula, z: Array, weights: Array) -> Fit[Copula]:
    shares = RowWeights(weights / weights.sum())
    # Each tile derives a Cholesky factor or a derivative's terms afresh, so wide rows get long tiles too.
    data = Observations([z], shares, row_size=min(start.dim, 32))
    return maximise(start, type(start)._log_prob, data, weights.sum(), _TOLERANCE)


def _fit_scalars[C: Copula](start: C, z: Any, weights: np.ndarray) -> Fit[C]:
    """Maximum likelihood over theta, or over the degrees of freedom."""
    return to_host(
        run(Formula(_maximise), start, z, weights.astype(float_type()), load=costs.column_fits(4 * z.size, 1))
    )


def _second_moments(rows: Any, weights: np.ndarray) -> np.ndarray:
    rows = np.asarray(rows, float)
    return (rows.T * weights) @ rows / weights.sum()


def _fit_student(start: Student, z: Any, weights: np.ndarray) -> Student:
    """Steps of EM for the correlations, in turn with the exact maximum over the degrees of freedom."""
    copula = start
    value = -np.inf
    for _ in range(_MOST_ROUNDS):
        matrix = np.asarray(copula.correlation, float)
        for _ in range(_STEPS_IN_A_ROUND):
            matrix = fit_correlation(_second_moments(copula._over("_em_rows", z, True), weights), matrix)
            copula = copula._replace(correlation=matrix)
        copula, better, _ = _fit_scalars(copula, z, weights)
        if better - value < _TOLERANCE:
            break
        value = better
    return _on_device(copula)


def _fit_pairs(
    rows: ScoreInterval, weights: np.ndarray, edges: np.ndarray, family: type[pairs.PairCopula]
) -> dict[str, np.ndarray]:
    """Each parameter's estimates; NaN where a pair has too few rows or a constant."""
    checked = CheckedRows.of_scores(rows, weights)
    data = checked.on(choose_for_fit(checked.load(len(edges))))
    settings = Settings((family,), None, rotates=False)
    found = {name: np.full(len(edges), np.nan) for name in family._parameters()}
    for part in counted(blocks(len(edges), data.rows), "block"):
        for fitted, _, stack in fit_tree(data, edges[part], settings).fitted.groups:
            for name, values in found.items():
                values[part][fitted] = getattr(stack, name)
    return found


def _elliptical(kind: Any, rows: ScoreInterval, weights: np.ndarray, plain: bool) -> Copula:
    n, dim, df = float(weights.sum()), rows.high.shape[1], 8.0
    if plain:
        matrix = _second_moments(rows.high - np.average(rows.high, 0, weights), weights)
        matrix /= np.sqrt(np.outer(np.diag(matrix), np.diag(matrix)))
    else:
        edges, matrix = np.transpose(np.triu_indices(dim, 1)), np.eye(dim)
        found = _fit_pairs(rows, weights, edges, pairs.Student if kind is Student else pairs.Gaussian)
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
        df = max(trials, key=lambda trial: weights @ np.asarray(trial.log_prob(rows.high, scale="normal"))).df
    has_maximum = plain and not crowded and values[0] > floor
    if kind is Student:
        return _fit_student(Student(matrix, df), rows.high, weights) if has_maximum else Student(matrix, df)
    return Gaussian(fit_correlation(_second_moments(rows.high, weights), matrix) if has_maximum else matrix)


def _shrunk(matrix: np.ndarray, n: float) -> np.ndarray:
    """Toward independence, by the share of the squared correlations that noise explains (Ledoit and Wolf)."""
    rho = matrix[np.triu_indices(len(matrix), 1)]
    share = np.clip(np.sum((1 - rho**2) ** 2) / max(n - 1, 1) / (np.sum(rho**2) + 1e-30), 0.01, 1)
    return (1 - share) * matrix + share * np.eye(len(matrix))


def _pooled_theta(kind: Any, rows: ScoreInterval, weights: np.ndarray, is_signed: bool) -> float:
    """All pairs of an exchangeable copula share theta, so they make one long sample."""
    family, (n, dim) = FAMILIES[kind.__name__.lower()], rows.high.shape
    low, high = kind._parameters()["theta"].bounds
    low = low if is_signed else max(low, kind._least_theta)
    edges = np.random.default_rng(0).permutation(np.transpose(np.triu_indices(dim, 1)))
    edges = edges[: max(min(_MOST_POOLED_ROWS // n, 8 * dim), 1)]
    pooled = ScoreInterval(*(end[:, edges].reshape(-1, 2) for end in rows))
    if len(pooled.high) < FEWEST_ROWS:
        return max(low, 0)
    return float(
        np.clip(
            np.nan_to_num(
                _fit_pairs(pooled, np.repeat(weights, len(edges)), np.array([[0, 1]]), family)["theta"][0]
            ),
            low,
            high,
        )
    )


def _empirical(rows: ScoreInterval, weights: np.ndarray) -> Empirical:
    """Ties are broken at random, and a missing value takes a random rank; both with fixed random numbers.

    Its rows count alike, so rows with weights are repeated in proportion.
    """
    rng, (n, dim) = np.random.default_rng(0), rows.high.shape
    if np.ptp(weights):
        rows = rows_of(rows, resampled(rng, np.log(weights)[None], n)[0])
    if n > 2**24:
        raise ValueError(f"The empirical copula holds at most {2**24} rows, not {n}. Fit it to a subset.")
    ranks = np.empty((n, dim))
    for j, column in enumerate(rows.high.T):
        order = np.lexsort((rng.random(n), column))
        missing, places = int(np.isnan(column).sum()), rng.permutation(n) + 1
        ranks[order, j] = np.r_[np.sort(places[missing:]), places[:missing]]
    copula, tried = Empirical(ranks, 0), rng.permutation(n)[:_ROWS_FOR_OPTIMISM]
    scores = special.ndtri(ranks[tried] / (n + 1)).astype(float_type())
    gaps = map_rows(Formula(_optimism), copula, (scores, tried), tried.shape, ranks.size)
    return Empirical(ranks, max(n * (float(np.mean(gaps)) - math.log(n / (n - 1))), 0))


def _optimism(copula: Empirical, rows: tuple[Array, Array]) -> Array:
    """How much of the log-density at a row is owed to the row itself, whose number comes with its scores."""

    def of_row(row: tuple[Array, Array]) -> Array:
        z, own = row
        logs = copula._log_rows(z)
        others = xp.where(np.arange(len(copula.ranks)) == own[..., None], -np.inf, logs)
        return xp.logsumexp(logs) - xp.logsumexp(others)

    return each_row(of_row, rows, copula.ranks.size)
