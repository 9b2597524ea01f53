"""The derivative of a maximum-likelihood pair in its data and its weights, taken without the search.

The estimate x solves g(x, data) = 0, where g is the gradient of the log-likelihood. So dx = -H⁻¹ dg, with H
the Hessian and dg the change of g with the data. A parameter on a bound of the fit stays there.
"""

import functools
from collections.abc import Callable

import jax
import numpy as np
from jax import Array

from jaxcop.core import xp
from jaxcop.core.arrays import is_traced
from jaxcop.fitting.bounded import ON_BOUND, search_box
from jaxcop.fitting.pairs.group import mask_missing
from jaxcop.pairs import PairCopula
from jaxcop.pairs.oriented import Oriented

# From a start, an edge's scores and the rows' weights: the best pair.
type Search = Callable[[Oriented, Array, Array], PairCopula]
# From an edge's scores and its pair: each row's log-density.
type LogProb = Callable[[Array, Oriented], Array]


def maximiser(
    search: Search, log_prob: LogProb, start: Oriented, scores: Array, weights: Array
) -> PairCopula:
    """What the `search` finds, with derivatives of any order, forward and reverse."""
    if is_traced(start, scores, weights):
        return _maximiser(search, log_prob, start, scores, weights)
    return search(start, scores, weights)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _maximiser(
    search: Search, log_prob: LogProb, start: Oriented, scores: Array, weights: Array
) -> PairCopula:
    return search(start, scores, weights)


@_maximiser.defjvp
def _maximiser_jvp(
    search: Search,
    log_prob: LogProb,
    primals: tuple[Oriented, Array, Array],
    tangents: tuple[Oriented, Array, Array],
) -> tuple[PairCopula, PairCopula]:
    start, scores, weights = primals
    pair = _maximiser(search, log_prob, *primals)
    names = list(pair._parameters())
    x = xp.stack(list(pair._linked().values()))

    def member(x: Array) -> PairCopula:
        return pair._from_linked(dict(zip(names, x, strict=True)))

    def log_likelihood(x: Array, scores: Array, weights: Array) -> Array:
        return xp.mean(mask_missing(scores, weights)[-1] * log_prob(scores, start._replace(pair=member(x))))

    gradient = jax.jacfwd(log_likelihood)
    curvature = -jax.jacfwd(gradient)(x, scores, weights)
    change = jax.jvp(functools.partial(gradient, x), (scores, weights), tangents[1:])[1]
    box = search_box(type(pair))
    is_free = (x > box.low + ON_BOUND) & (x < box.high - ON_BOUND)
    # The ridge covers parameters that have no effect, such as Tawn's psi at independence.
    ridge = xp.where(is_free, np.finfo(x.dtype).eps ** 0.75, 1)
    matrix = xp.where(is_free & is_free[:, None], curvature, 0) + xp.diag(ridge)
    step = xp.solve(matrix, xp.where(is_free, change, 0))
    return pair, jax.jvp(member, (x,), (step,))[1]
