"""Maximise one edge's exact likelihood over the parameters of one family."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxcop.base.runtime import float_type
from jaxcop.fitting.batches import observed
from jaxcop.fitting.likelihood import RowWeights, evaluate
from jaxcop.numerics.normal import Score, Span
from jaxcop.numerics.solver import minimise
from jaxcop.pairs import PairCopula
from jaxcop.pairs.oriented import Oriented

# Stop when the log-likelihood is this close to its maximum: about 0.004 standard errors.
_TOLERANCE = 1e-5


def search_box(family: type[PairCopula]) -> tuple[Array, Array]:
    ends = [spec.warp.forward(jnp.array(spec.bounds, float_type())) for spec in family._parameters().values()]
    low, high = jnp.stack(ends, axis=1)
    return low, high


def _member(template: PairCopula, x: Array) -> PairCopula:
    specs = template._parameters()
    values = {name: spec.warp.back(t) for (name, spec), t in zip(specs.items(), x, strict=True)}
    # Rounding must not carry a value past a bound, nor may the bound stop its gradient.
    return template._replace(
        **{
            name: v + jax.lax.stop_gradient(jnp.clip(v, *specs[name].bounds) - v)
            for name, v in values.items()
        }
    )


def _maximise(
    optimizer: Any, start: PairCopula, log_prob: Any, columns: Any, weights: RowWeights
) -> tuple[PairCopula, Array]:
    total, specs, box = jnp.maximum(weights.values.sum(), 1e-30), start._parameters(), search_box(type(start))
    shares = weights._replace(values=weights.values / total)
    at = functools.partial(evaluate, lambda x, *rows: log_prob(_member(start, x), *rows), columns, shares)
    x = jnp.stack([spec.warp.forward(getattr(start, name)) for name, spec in specs.items()])
    best = minimise(at, jnp.clip(x, *box), box, _TOLERANCE / total, optimizer)
    return _member(start, best.x), -best.value * total


def polish(optimizer: Any, scores: Array, start: Oriented, weights: RowWeights) -> tuple[PairCopula, Array]:
    """The maximum-likelihood pair near `start`, and its log-likelihood. `scores` is (2, rows)."""
    z1, z2, mass = observed(scores, weights.values)
    # Exchanging the data instead of the parameters leaves the loop nothing to decide.
    first, second = start.sign1 * z1, start.sign2 * z2
    columns = jnp.where(start.swap > 0, second, first), jnp.where(start.swap > 0, first, second)

    def log_prob(pair: PairCopula, a: Array, b: Array) -> Array:
        return pair._conditional(Score.of(a), Score.of(b))[0]

    return _maximise(optimizer, start.pair, log_prob, columns, weights._replace(values=mass))


def polish_spans(
    optimizer: Any, ends: Array, job: tuple[Oriented, Any], weights: RowWeights
) -> tuple[PairCopula, Array]:
    """`polish` on the (4, rows) ends of two spans. The `job` is the start, and the nodes across the first."""
    (start, nodes), (*columns, mass) = job, observed(ends, weights.values)

    def log_prob(pair: PairCopula, *rows: Array) -> Array:
        return start._replace(pair=pair).between(Span(*rows[:2]), Span(*rows[2:]), nodes)[0]

    return _maximise(optimizer, start.pair, log_prob, columns, weights._replace(values=mass))
