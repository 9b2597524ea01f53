"""Maximise one edge's exact likelihood over the parameters of one family."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcop.base.runtime import float_type
from jaxcop.fitting.batches import observed
from jaxcop.numerics.normal import Score
from jaxcop.numerics.solver import Evaluation, minimise
from jaxcop.pairs import PairCopula
from jaxcop.pairs.oriented import Oriented

# Stop when the log-likelihood is this close to its maximum: about 0.004 standard errors.
_TOLERANCE = 1e-5
# Rows are summed in pieces of at most this many, whose intermediate arrays stay in a CPU's cache.
_PIECE = 2048


def _box(family: type[PairCopula]) -> tuple[Array, Array]:
    ends = [spec.warp.forward(jnp.array(spec.bounds, float_type())) for spec in family._parameters().values()]
    low, high = jnp.stack(ends, axis=1)
    return low, high


def _member(template: PairCopula, x: Array) -> PairCopula:
    specs = template._parameters()
    values = {name: spec.warp.back(t) for (name, spec), t in zip(specs.items(), x, strict=True)}
    # Rounding must not carry a value past a bound, nor may the bound stop its gradient.
    return template._replace(
        **{name: v + jax.lax.stop_gradient(jnp.clip(v, *specs[name].bounds) - v) for name, v in values.items()}
    )


def polish(optimizer: Any, scores: Array, start: Oriented, weights: Array) -> tuple[PairCopula, Array]:
    """The maximum-likelihood pair near `start`, and its log-likelihood. `scores` is (2, rows)."""
    z1, z2, weights = observed(scores, weights)
    total = jnp.maximum(weights.sum(), 1e-30)
    # Exchanging the data instead of the parameters leaves the loop nothing to decide.
    first, second = start.sign1 * z1, start.sign2 * z2
    a, b = (Score.of(jnp.where(start.swap > 0, *both)) for both in ((second, first), (first, second)))
    pieces = len(z1) // _PIECE if len(z1) % _PIECE == 0 else 1
    data = jax.tree.map(lambda column: column.reshape(pieces, -1), (a, b, weights / total))

    def evaluate(x: Array) -> Evaluation:
        def sums(piece: tuple[Score, Score, Array]) -> Array:
            def log_prob(x: Array) -> Array:
                return _member(start.pair, x)._conditional(piece[0], piece[1])[0]

            value, linear = jax.linearize(log_prob, x)
            slopes = [linear(unit) for unit in np.eye(len(x), dtype=x.dtype)]
            left = jnp.stack([piece[2], *(piece[2] * slope for slope in slopes)])
            return jnp.matmul(left, jnp.stack([value, *slopes]).T, precision="highest")

        moments = jax.lax.map(sums, data).sum(axis=0)
        return Evaluation(x, -moments[0, 0], -moments[0, 1:], moments[1:, 1:])

    specs, box = start.pair._parameters(), _box(type(start.pair))
    x = jnp.stack([spec.warp.forward(getattr(start.pair, name)) for name, spec in specs.items()])
    best = minimise(evaluate, jnp.clip(x, *box), box, _TOLERANCE / total, optimizer)
    return _member(start.pair, best.x), -best.value * total
