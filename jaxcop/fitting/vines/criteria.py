"""How strongly candidate edges are dependent, for choosing a tree.

A criterion maps a table of scores, and candidate pairs of its lines, to one number for each pair.
Missing values count as no dependence, so pairs with more rows in common are preferred.
"""

import functools
from collections.abc import Callable

import numpy as np
from jax import Array

from jaxcop.core import xp
from jaxcop.execution.executor import Formula, RowWeights, Table, Work
from jaxcop.numerics import normal
from jaxcop.numerics.kendall import concordance, rankings

# The 95% point of chi-squared with 8 degrees of freedom: the correlations of `_polynomials` but the first.
_NOISE = 15.5
_MOST_ROWS = 2**15

type Criterion = Callable[[Table, np.ndarray], np.ndarray]
# From correlations of shape (features, features, variables, variables) and the total weight.
type _Strength = Callable[[Array, Array], Array]


def _normal_scores(z: Array) -> list[Array]:
    return [z]


def _uniforms(z: Array) -> list[Array]:
    return [normal.cdf(z)]


def _polynomials(z: Array) -> list[Array]:
    """Legendre's polynomials in u, which outliers cannot sway."""
    x = 2 * normal.cdf(z) - 1
    return [x, x * x, x * (x * x - 0.6)]


def _standardised(features: Callable[[Array], list[Array]], scores: Array, weights: Array) -> Array:
    """Features of shape (variables, features, rows) whose inner products are weighted correlations."""
    present = ~xp.isnan(scores)
    roots = xp.sqrt(xp.where(present, weights, 0))
    basis = []
    # Each is made orthogonal to those before it. On a few levels they would otherwise repeat each other.
    for feature in (1.0, *features(xp.where(present, scores, 0))):
        rest = roots * feature
        for earlier in basis:
            rest = rest - earlier * xp.sum(earlier * rest, -1, keepdims=True)
        floor = 1e-7 * weights.sum() if len(basis) > 1 else 1e-9
        basis.append(rest * xp.rsqrt(xp.sum(rest**2, -1, keepdims=True) + floor))
    return xp.stack(basis[1:], axis=1)


def _summaries(summary: _Strength, first: Array, second: Array, total: Array) -> Array:
    rows = first.shape[-1]
    products = xp.matmul(first.reshape(-1, rows), second.reshape(-1, rows).T)
    return summary(products.reshape(*first.shape[:2], *second.shape[:2]).transpose(1, 3, 0, 2), total)


def _correlations(
    features: Callable[[Array], list[Array]], summary: _Strength, scores: Table, pairs: np.ndarray
) -> np.ndarray:
    """A `summary` of the correlations between the features of each pair."""
    return scores.map_pairs(Formula(_standardised, features), Formula(_summaries, summary), pairs)


def _size(correlations: Array, _: Array) -> Array:
    return xp.abs(correlations[0, 0])


def _information(correlations: Array, total: Array) -> Array:
    """An estimate of mutual information that also sees dependence that is not monotone.

    It is that of a Gaussian copula with this rank correlation, plus half the squares of the other features'
    correlations, as far as they exceed noise. It is returned as the correlation with this much information.
    """
    linear = correlations[0, 0] ** 2
    other = xp.maximum(xp.sum(correlations**2, axis=(0, 1)) - linear - _NOISE / total, 0)
    return xp.sqrt(linear - (1 - linear) * xp.expm1(-other))


def _concordance(table: Array, _: object, weights: RowWeights) -> Array:
    """`table` holds two variables' ranks, negated where the value is missing, and their argsorts."""
    ranks = table[:, 0]
    present = (ranks >= 0).all(axis=0)
    return concordance(xp.where(ranks < 0, ~ranks, ranks), table[:, 1], xp.where(present, weights.values, 0))


def _rankings(scores: Array, weights: Array) -> tuple[Array, tuple[Array, Array]]:
    table, untied, has_ties = rankings(scores, weights)
    return table, (untied, has_ties)


def tau(scores: Table, pairs: np.ndarray) -> np.ndarray:
    """The size of Kendall's tau-b. Ties count half: they are broken both ways, and the results averaged."""
    table, (untied, has_ties) = scores.map_lines(Formula(_rankings), sorts=True)
    ways = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    pair, way = np.nonzero((ways <= has_ties[pairs][:, None]).all(axis=-1))
    (sums,) = table.map_jobs([Work(Formula(_concordance), 2 * pairs[pair] + ways[way])])
    scale = np.sqrt(untied[pairs].prod(axis=1, dtype=float) + 1e-30)
    return np.abs(np.bincount(pair, sums) / np.bincount(pair)) / scale


def thinned(scores: Table) -> Table:
    """Of a long table, a fixed sample of the rows, drawn by weight.

    Choosing a tree on m rows loses about 1 / m of log-likelihood for each edge and row.
    """
    if np.count_nonzero(scores.weights) <= _MOST_ROWS:
        return scores
    # One row from each of m stretches of equal weight. A row that holds several gets all their weight.
    marks = (np.arange(_MOST_ROWS) + np.random.default_rng(0).random(_MOST_ROWS)) / _MOST_ROWS
    cumulative = scores.weights.cumsum(dtype=float)
    rows, counts = np.unique(np.searchsorted(cumulative, marks * cumulative[-1], "right"), return_counts=True)
    return scores.subset(rows, counts * counts.sum() / np.sum(counts**2))


CRITERIA: dict[str, Criterion] = {
    "information": functools.partial(_correlations, _polynomials, _information),
    "tau": tau,
    "spearman": functools.partial(_correlations, _uniforms, _size),
    "correlation": functools.partial(_correlations, _normal_scores, _size),
}
