"""Maximise one edge's exact likelihood over the parameters of one family."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcop.base.runtime import float_type, on_cpu, padded
from jaxcop.fitting.batches import TILE, observed
from jaxcop.numerics.binning import read
from jaxcop.numerics.elementary import once
from jaxcop.numerics.normal import Score
from jaxcop.numerics.solver import Evaluation, minimise
from jaxcop.pairs import PairCopula
from jaxcop.pairs.oriented import Oriented

# Stop when the log-likelihood is this close to its maximum: about 0.004 standard errors.
_TOLERANCE = 1e-5


def _box(family: type[PairCopula]) -> tuple[Array, Array]:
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


class RowWeights(NamedTuple):
    """A weight for each row, and how many tiles of rows hold any: the rest are padding, and are skipped."""

    values: Array
    tiles: Array | int

    @classmethod
    def of(cls, weights: Array) -> "RowWeights":
        """Polishing is slow to compile, so on a CPU one program serves an eightfold range of sizes."""
        values = np.asarray(weights)
        room = 4096 * 8 ** max(0, math.ceil(math.log2(len(values) / 4096) / 3))
        room = room if on_cpu() and room <= 2**18 else len(values)
        return cls(
            *jax.device_put((padded(values, [room]), np.int32(np.flatnonzero(values)[-1] // TILE + 1)))
        )


def polish(optimizer: Any, scores: Array, start: Oriented, weights: RowWeights) -> tuple[PairCopula, Array]:
    """The maximum-likelihood pair near `start`, and its log-likelihood. `scores` is (2, rows)."""
    z1, z2, mass = observed(scores, weights.values)
    total = jnp.maximum(mass.sum(), 1e-30)
    # Exchanging the data instead of the parameters leaves the loop nothing to decide.
    first, second = start.sign1 * z1, start.sign2 * z2
    columns = jnp.where(start.swap > 0, second, first), jnp.where(start.swap > 0, first, second), mass / total
    whole = isinstance(weights.tiles, int) or not on_cpu()
    data = [column.reshape(-1, len(z1) if whole else TILE) for column in columns]

    def evaluate(x: Array) -> Evaluation:
        pairs = np.triu_indices(len(x))

        def add(tile: Array, sums: list[Array]) -> list[Array]:
            a, b, share = (once(read(column, tile)) for column in data)
            value, linear = jax.linearize(
                lambda x: _member(start.pair, x)._conditional(Score.of(a), Score.of(b))[0], x
            )
            slopes = [once(linear(unit)) for unit in np.eye(len(x), dtype=x.dtype)]
            terms = [value, *slopes, *(slopes[i] * slopes[j] for i, j in zip(*pairs, strict=True))]
            return [old + share * term for old, term in zip(sums, terms, strict=True)]

        zeros = [jnp.zeros_like(data[0][0])] * (1 + len(x) + len(pairs[0]))
        sums = jnp.stack(
            [part.sum() for part in jax.lax.fori_loop(0, 1 if whole else weights.tiles, add, zeros)]
        )
        place = np.zeros((len(x), len(x)), int)
        place[pairs] = place[pairs[::-1]] = np.arange(1 + len(x), len(sums))
        return Evaluation(x, -sums[0], -sums[1 : 1 + len(x)], sums[place])

    specs, box = start.pair._parameters(), _box(type(start.pair))
    x = jnp.stack([spec.warp.forward(getattr(start.pair, name)) for name, spec in specs.items()])
    best = minimise(evaluate, jnp.clip(x, *box), box, _TOLERANCE / total, optimizer)
    return _member(start.pair, best.x), -best.value * total
