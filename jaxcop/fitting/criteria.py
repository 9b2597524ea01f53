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
from jaxcop.fitting.batches import Work, gathered, run_batches, take
from jaxcop.numerics import normal
from jaxcop.numerics.kendall import concordance, rankings

# The 95% point of chi-squared with 8 degrees of freedom: the correlations of `_polynomials` but the first.
_NOISE = 15.5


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


@jit_for_threads
def _products(first: Array, second: Array) -> Array:
    return jnp.einsum("ajn,bkn->ajbk", first, second, precision="highest")


def _correlations(
    features: Any, summary: Any, scores: Array, pairs: np.ndarray, weights: Array
) -> np.ndarray:
    """A `summary` of each pair's feature correlations, from products of blocks of variables."""
    size = 16 if on_cpu() else 256
    # Variables that may be joined come in runs, so nearly all pairs lie in a few blocks.
    first = np.full(len(scores), pairs.size)
    np.minimum.at(first, pairs.ravel(), np.arange(pairs.size))
    used = np.argsort(first, kind="stable")[: np.sum(first < pairs.size)].astype(np.int32)
    place = np.zeros(len(scores), int)
    place[used] = np.arange(len(used))
    blocks = parallel_map(
        lambda start: _standardised(
            features, take(scores, padded(used[start : start + size], [size])), weights
        ),
        range(0, len(used), size),
    )
    block, within = np.divmod(place[pairs], size)
    keys = block[:, 0] * len(blocks) + block[:, 1]
    order = np.argsort(keys, kind="stable")
    result = np.empty(len(pairs))

    def fill(members: np.ndarray) -> None:
        products = np.asarray(_products(*(blocks[number] for number in block[members[0]])))
        result[members] = summary(products[within[members, 0], :, within[members, 1]])

    parallel_map(fill, np.split(order, np.flatnonzero(np.diff(keys[order])) + 1))
    return result


def _size(correlations: np.ndarray) -> np.ndarray:
    return np.abs(correlations[:, 0, 0])


def information(scores: Array, pairs: np.ndarray, weights: Array) -> np.ndarray:
    """An estimate of mutual information that also sees dependence that is not monotone.

    It is that of a Gaussian copula with this rank correlation, plus half the squares of the other features'
    correlations, as far as they exceed noise. It is returned as the correlation with this much information.
    """
    noise = _NOISE / np.sum(np.asarray(weights))

    def summary(correlations: np.ndarray) -> np.ndarray:
        linear = correlations[:, 0, 0] ** 2
        other = np.maximum(np.sum(correlations**2, axis=(1, 2)) - linear - noise, 0)
        return np.sqrt(1 - (1 - linear) * np.exp(-other))

    return _correlations(_polynomials, summary, scores, pairs, weights)


def _concordance(table: Array, _: Any, weights: Array) -> Array:
    """`table` holds two variables' ranks, negated where the value is missing, and their argsorts."""
    ranks = table[:, 0]
    present = (ranks >= 0).all(axis=0)
    return concordance(jnp.where(ranks < 0, ~ranks, ranks), table[:, 1], jnp.where(present, weights, 0))


def tau(scores: Array, pairs: np.ndarray, weights: Array) -> np.ndarray:
    """The size of Kendall's tau-b. Ties count half: they are broken both ways, and the results averaged."""
    values, mass = np.asarray(scores), np.asarray(weights, float)
    table = np.zeros((len(values), 2, 2, values.shape[1]), np.int32)
    untied, has_ties = np.zeros(len(values)), np.zeros(len(values), bool)

    def rank(variables: np.ndarray) -> None:
        table[variables], untied[variables], has_ties[variables] = rankings(values[variables], mass)

    used = np.unique(pairs)
    parallel_map(rank, np.array_split(used, min(len(used), 1 + len(used) * len(mass) // 2**15)))
    ways = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    pair, way = np.nonzero((ways <= has_ties[pairs][:, None]).all(axis=-1))
    on_device = jax.device_put(table.reshape(-1, *table.shape[2:]))
    sums = gathered(
        *run_batches([Work(_concordance, (), on_device, 2 * pairs[pair] + ways[way], (), weights)])
    )
    return np.abs(np.bincount(pair, sums) / np.bincount(pair)) / np.sqrt(untied[pairs].prod(axis=1) + 1e-30)


Criterion = Callable[[Array, np.ndarray, Array], np.ndarray]
CRITERIA: dict[str, Criterion] = {
    "information": information,
    "tau": tau,
    "spearman": functools.partial(_correlations, _uniforms, _size),
    "correlation": functools.partial(_correlations, _normal_scores, _size),
}
