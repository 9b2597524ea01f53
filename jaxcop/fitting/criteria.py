"""How strongly candidate edges are dependent, for choosing a tree.

A criterion maps the scores, the candidate pairs of their rows and the weights to one number for each pair.
Missing values count as no dependence, so pairs with more rows in common are preferred.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcop.base.runtime import jit_for_threads, on_cpu, padded, parallel_map
from jaxcop.base.sharding import BY_ROW, devices, fetch, laid_out
from jaxcop.fitting.batches import Work, gathered, padded_rows, run_batches, take
from jaxcop.fitting.likelihood import Weights
from jaxcop.numerics import normal
from jaxcop.numerics.kendall import concordance, rankings

# The 95% point of chi-squared with 8 degrees of freedom: the correlations of `_polynomials` but the first.
_NOISE = 15.5
_MOST_ROWS = 2**15


def _normal_scores(z: Array) -> list[Array]:
    return [z]


def _uniforms(z: Array) -> list[Array]:
    return [normal.cdf(z)]


def _polynomials(z: Array) -> list[Array]:
    """Legendre's polynomials in u, which outliers cannot sway."""
    x = 2 * normal.cdf(z) - 1
    return [x, x**2, x**3 - 0.6 * x]


@functools.partial(jit_for_threads, static_argnums=0)
def _standardised(features: Callable[[Array], list[Array]], scores: Array, weights: Array) -> Array:
    """Features of shape (variables, features, rows) whose inner products are weighted correlations."""
    present = ~jnp.isnan(scores)
    roots, basis = jnp.sqrt(jnp.where(present, weights, 0)), []
    # Each is made orthogonal to those before it. On a few levels they would otherwise repeat each other.
    for feature in (1.0, *features(jnp.where(present, scores, 0))):
        rest = roots * feature
        for earlier in basis:
            rest -= earlier * jnp.sum(earlier * rest, -1, keepdims=True)
        floor = 1e-7 * weights.sum() if len(basis) > 1 else 1e-9
        basis.append(rest * jax.lax.rsqrt(jnp.sum(rest**2, -1, keepdims=True) + floor))
    return jnp.stack(basis[1:], axis=1)


@functools.partial(jit_for_threads, static_argnums=0)
def _summaries(summary: Callable[[Array, Array], Array], first: Array, second: Array, total: Array) -> Array:
    return summary(jnp.einsum("ajn,bkn->jkab", first, second, precision="highest"), total)


def _correlations(
    features: Any, summary: Any, scores: Array, pairs: np.ndarray, weights: Weights
) -> np.ndarray:
    """A `summary` of each pair's feature correlations, from products of blocks of variables."""
    size = (16 if len(pairs) < 2**15 else 128) if on_cpu() else min(1024, len(scores))
    # Variables that may be joined come in runs, so nearly all pairs lie in a few blocks.
    first = np.full(len(scores), pairs.size)
    np.minimum.at(first, pairs.ravel(), np.arange(pairs.size))
    used = np.argsort(first, kind="stable")[: np.sum(first < pairs.size)].astype(np.int32)
    place = np.zeros(len(scores), int)
    place[used] = np.arange(len(used))
    blocks = parallel_map(
        lambda start: _standardised(
            features, take(scores, padded(used[start : start + size], [size])), weights.padded
        ),
        range(0, len(used), size),
    )
    block, within = np.divmod(place[pairs], size)
    keys = block[:, 0] * len(blocks) + block[:, 1]
    needed = np.flatnonzero(np.bincount(keys))
    total = np.array(weights.total, scores.dtype)
    summaries = parallel_map(
        lambda key: _summaries(summary, blocks[key // len(blocks)], blocks[key % len(blocks)], total),
        needed.tolist(),
    )
    return np.array(fetch(summaries), float)[np.searchsorted(needed, keys), within[:, 0], within[:, 1]]


def _size(correlations: Array, _: Array) -> Array:
    return jnp.abs(correlations[0, 0])


def _information(correlations: Array, total: Array) -> Array:
    """An estimate of mutual information that also sees dependence that is not monotone.

    It is that of a Gaussian copula with this rank correlation, plus half the squares of the other features'
    correlations, as far as they exceed noise. It is returned as the correlation with this much information.
    """
    linear = correlations[0, 0] ** 2
    other = jnp.maximum(jnp.sum(correlations**2, axis=(0, 1)) - linear - _NOISE / total, 0)
    return jnp.sqrt(linear - (1 - linear) * jnp.expm1(-other))


def _concordance(table: Array, _: Any, weights: Array) -> Array:
    """`table` holds two variables' ranks, negated where the value is missing, and their argsorts."""
    ranks = table[:, 0]
    present = (ranks >= 0).all(axis=0)
    return concordance(jnp.where(ranks < 0, ~ranks, ranks), table[:, 1], jnp.where(present, weights, 0))


_rankings = jax.jit(rankings)
_by_way = jax.jit(lambda table: table.reshape(-1, *table.shape[2:]))


def _ranked(scores: Array, used: np.ndarray, weights: Weights) -> tuple[Array, np.ndarray, np.ndarray]:
    """`rankings` with a row of the table for each variable and way."""
    if not on_cpu() or devices() > 1:
        table, *facts = _rankings(scores, weights.padded)
        return _by_way(table), *fetch(facts)  # pyright: ignore[reportReturnType]
    # A CPU's arrays are the host's, and NumPy sorts eight times faster there.
    values, mass = np.asarray(scores), weights.host.astype(float)
    table = np.zeros((len(values), 2, 2, values.shape[1]), np.int32)
    untied, has_ties = np.zeros(len(values)), np.zeros(len(values), bool)

    def rank(variables: np.ndarray) -> None:
        table[variables], untied[variables], has_ties[variables] = rankings(values[variables], mass)

    parallel_map(rank, np.array_split(used, min(len(used), 1 + len(used) * len(mass) // 2**15)))
    return jax.device_put(table.reshape(-1, *table.shape[2:])), untied, has_ties


def tau(scores: Array, pairs: np.ndarray, weights: Weights) -> np.ndarray:
    """The size of Kendall's tau-b. Ties count half: they are broken both ways, and the results averaged."""
    table, untied, has_ties = _ranked(scores, np.unique(pairs), weights)
    ways = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    pair, way = np.nonzero((ways <= has_ties[pairs][:, None]).all(axis=-1))
    work = Work(_concordance, (), table, 2 * pairs[pair] + ways[way], (), weights.padded)
    (sums,) = gathered(*run_batches([work]))
    scale = np.sqrt(untied[pairs].prod(axis=1, dtype=float) + 1e-30)
    return np.abs(np.bincount(pair, sums) / np.bincount(pair)) / scale


_some_rows = jax.jit(lambda scores, rows: laid_out(scores[:, rows], BY_ROW))


def thinned(scores: Array, weights: Weights) -> tuple[Array, Weights]:
    """Of a long table, a fixed sample of the rows, drawn by weight.

    Choosing a tree on m rows loses about 1 / m of log-likelihood for each edge and row.
    """
    if np.count_nonzero(weights.host) <= _MOST_ROWS:
        return scores, weights
    # One row from each of m stretches of equal weight. A row that holds several gets all their weight.
    marks = (np.arange(_MOST_ROWS) + np.random.default_rng(0).random(_MOST_ROWS)) / _MOST_ROWS
    cumulative = weights.host.cumsum(dtype=float)
    rows, counts = np.unique(np.searchsorted(cumulative, marks * cumulative[-1], "right"), return_counts=True)
    room = [padded_rows(_MOST_ROWS)]
    mass = (counts * counts.sum() / np.sum(counts**2)).astype(scores.dtype)
    return _some_rows(scores, padded(rows.astype(np.int32), room)), Weights.of(padded(mass, room))


Criterion = Callable[[Array, np.ndarray, Weights], np.ndarray]
CRITERIA: dict[str, Criterion] = {
    "information": functools.partial(_correlations, _polynomials, _information),
    "tau": tau,
    "spearman": functools.partial(_correlations, _uniforms, _size),
    "correlation": functools.partial(_correlations, _normal_scores, _size),
}
