"""Points that stand in for spans, so that the screen and the kernel estimator serve discrete data too.

Each edge first gets a Gaussian copula by its exact likelihood. Points are then drawn inside the spans from
that copula, with fixed random numbers. By Jensen's inequality, what another copula gains over the Gaussian on
these points is a lower bound on what it gains on the spans.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcop.base.sharding import fetch
from jaxcop.fitting.batches import Work, both_vary, gathered, observed, run_batches, take
from jaxcop.fitting.conditioning import both_ends, stored
from jaxcop.fitting.likelihood import RowWeights, Weights
from jaxcop.fitting.polish import polish_spans
from jaxcop.numerics import normal
from jaxcop.numerics.normal import Span
from jaxcop.numerics.sampling import scores_from_bits
from jaxcop.pairs import Gaussian
from jaxcop.pairs.oriented import Oriented
from jaxcop.pairs.spans import Rule

_SWEEPS = 3
_FEWEST_NODES, _MOST_NODES = 2, 16


class Latent(NamedTuple):
    """What the stand-ins of a tree's edges stand for."""

    ends: Array  # The table of spans.
    picks: np.ndarray  # Each edge's four rows of it, with the narrower spans first.
    reverse: np.ndarray  # Whether those belong to the second variable.
    rules: Rule  # (edges, 2): the quadrature across each variable.
    offset: np.ndarray  # The Gaussian copula's log-likelihood on the spans, less that on the points.
    hidden: np.ndarray  # The share of the scores' joint variance that the spans hide.
    varies: np.ndarray


def _middle(low: Array, high: Array) -> Array:
    return normal.within(Span(low, high), jnp.zeros((), low.dtype))


@jax.jit
def midpoints(ends: Array) -> Array:
    """The median score of each span, on which trees are chosen."""
    return _middle(ends[::2], ends[1::2])


@jax.jit
def _widths(ends: Array, weights: Array) -> Array:
    """A typical width of each value's spans, which leans toward the wider; 0 only if all are points."""
    widths = jnp.nan_to_num(
        jnp.minimum(ends[1::2] - ends[::2], 1e-3) + jnp.diff(jnp.clip(ends, -3, 3), axis=0)[::2]
    )
    return (jnp.matmul(widths**2, weights, precision="highest") / weights.sum()) ** 0.5


def _nodes(widths: Any, rho: Any) -> Any:
    """Enough for an error in the log-likelihood far below what decides between families."""
    xp: Any = np if isinstance(widths, np.ndarray) else jnp
    count = xp.clip(
        xp.ceil(1.9 + 1.3 * widths / xp.sqrt(1 - rho**2) + 2 * xp.abs(rho)), _FEWEST_NODES, _MOST_NODES
    )
    return xp.where(widths > 0, count, 1).astype(np.int32)


class Imputed(NamedTuple):
    points: Any
    rho: Any
    offset: Any
    hidden: Any
    varies: Any


def impute(ends: Array, width: Any, weights: RowWeights) -> Imputed:
    """For one edge, from the (4, rows) ends of its spans and the typical `width` of the first."""
    *rows, mass = observed(ends, weights.values)
    low, high = jnp.stack(rows[::2]), jnp.stack(rows[1::2])
    middle, share = _middle(low, high), mass / (mass.sum() + 1e-30)
    variances = jnp.sum(share * middle**2, axis=1)
    # Spans shrink the correlation of their middles, about by the root of the variance that they keep.
    kept = jnp.minimum(variances, 1).prod()
    guess = jnp.sum(share * middle[0] * middle[1]) * lax.rsqrt(variances.prod() * kept**0.5 + 1e-30)
    guess = 0.995 * jnp.clip(guess, -1, 1)
    one = jnp.ones((), guess.dtype)
    start = Oriented(Gaussian._unchecked(rho=guess), 0 * one, one, one)
    pair, log_likelihood = polish_spans(None, ends, (start, Rule(_nodes(width, guess), guess)), weights)
    rho = jax.tree.leaves(pair)[0]
    spread = jnp.sqrt((1 - rho) * (1 + rho))

    def redraw(step: Array, points: tuple[Array, Array]) -> tuple[Array, Array]:
        """A step of Gibbs's sampler. The two variables change places."""
        own = (lax.dynamic_index_in_dim(end, step % 2, keepdims=False) for end in (low, high))
        span, mean = Span(*own), rho * points[1]
        p = scores_from_bits(
            jax.random.bits(jax.random.fold_in(jax.random.key(0), step), mean.shape, np.uint32)
        )
        inside = normal.within(Span(*(normal.saturate((z - mean) / spread) for z in span)), p)
        return points[1], normal.confined(mean + spread * inside, span)

    z1, z2 = lax.fori_loop(0, 2 * _SWEEPS, redraw, (middle[0], middle[1]))
    offset = log_likelihood - jnp.sum(mass * start._replace(pair=pair).log_prob(z1, z2))
    points = jnp.where(jnp.isnan(ends[0] + ends[-1]), jnp.nan, jnp.stack([z1, z2]))
    return Imputed(points, rho, offset, 1 - kept, both_vary(middle[0], middle[1], mass))


def stand_ins(ends: Array, inputs: np.ndarray, weights: Weights) -> tuple[Array, np.ndarray, Latent]:
    """A table of points, each edge's two rows of it, and what they stand for."""
    widths, shared = fetch(_widths(ends, weights.padded))[inputs], weights.tiled
    reverse = widths[:, 1] < widths[:, 0]
    picks = both_ends(np.where(reverse[:, None], inputs[:, ::-1], inputs))
    (batches,) = run_batches([Work(impute, (), ends, picks, widths.min(axis=1), shared, len(shared.values))])
    rows = np.arange(inputs.size).reshape(-1, 2)
    table = take(ends, np.zeros(max(len(ends) // 2, inputs.size), np.int32))
    table = stored(table, rows, [(jobs, found.points) for jobs, found in batches])
    (found,) = gathered([(jobs, found._replace(points=None)) for jobs, found in batches])
    rules = Rule(_nodes(widths, found.rho[:, None]), np.c_[found.rho, found.rho])
    latent = Latent(ends, picks, reverse, rules, found.offset, found.hidden, found.varies)
    return table, np.where(reverse[:, None], rows[:, ::-1], rows), latent
