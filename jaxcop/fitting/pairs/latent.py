"""Latent draws inside intervals, so that the screen and the kernel estimator serve discrete data too.

Each edge first gets a Gaussian copula by its exact likelihood. Points are then drawn inside the intervals
from that copula, with fixed random numbers. By Jensen's inequality, what another copula gains over the
Gaussian on these points is a lower bound on what it gains on the intervals.
"""

from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxcop.core import xp
from jaxcop.core.primitives import fori_loop, read, stop_gradient
from jaxcop.execution.executor import Formula, RowWeights, Table, Work
from jaxcop.fitting.pairs.group import both_ends, both_vary, mask_missing
from jaxcop.fitting.pairs.polish import polish_intervals
from jaxcop.numerics import normal
from jaxcop.numerics.normal import ScoreInterval
from jaxcop.numerics.sampling import fixed_scores
from jaxcop.pairs import Gaussian
from jaxcop.pairs.intervals import Rule
from jaxcop.pairs.oriented import Oriented

_GIBBS_SWEEPS = 3
_FEWEST_NODES = 2
_MOST_NODES = 16


class Latent(NamedTuple):
    """The intervals behind the latent draws of a tree's edges."""

    ends: Table
    picks: np.ndarray  # Each edge's four lines of `ends`, with the narrower intervals first.
    reverse: np.ndarray  # Whether those belong to the second variable.
    rules: Rule  # (edges, 2): the quadrature across each variable.
    offset: np.ndarray  # The Gaussian copula's log-likelihood on the intervals, less that on the draws.
    lost_variance: np.ndarray  # The share of the scores' joint variance that the intervals hide.
    varies: np.ndarray


def _median(low: Array, high: Array) -> Array:
    return normal.within(ScoreInterval(low, high), xp.zeros_like(low, shape=()))


def _medians(ends: Array, _: Array) -> tuple[Array, None]:
    return _median(ends[::2], ends[1::2]), None


def midpoints(ends: Table) -> Table:
    """The median score of each interval, on which trees are chosen."""
    return ends.map_lines(Formula(_medians), group=2)[0]


def _widths(ends: Array, weights: Array) -> tuple[None, Array]:
    """A typical width of each value's intervals, which leans toward the wider; 0 only if all are points."""
    low = ends[::2]
    high = ends[1::2]
    widths = xp.nan_to_num(xp.minimum(high - low, 1e-3) + xp.clip(high, -3, 3) - xp.clip(low, -3, 3))
    return None, xp.sqrt(xp.matmul(widths**2, weights) / weights.sum())


def _nodes(widths: Any, rho: Any) -> Any:
    """Enough for an error in the log-likelihood far below what decides between families."""
    count = xp.ceil(1.9 + 1.3 * widths / xp.sqrt(1 - rho**2) + 2 * xp.abs(rho))
    return xp.where(widths > 0, xp.clip(count, _FEWEST_NODES, _MOST_NODES), 1).astype(np.int32)


class _Gaussian(NamedTuple):
    """What the Gaussian copula behind an edge's draws tells; see `Latent`."""

    rho: Any
    offset: Any
    lost_variance: Any
    varies: Any


def draw_inside(ends: Array, width: Any, weights: RowWeights) -> tuple[Array, _Gaussian]:
    """For one edge, from the (4, rows) ends of its intervals and the typical `width` of the first."""
    *rows, mass = mask_missing(ends, weights.values)
    low = xp.stack(rows[::2])
    high = xp.stack(rows[1::2])
    middle = _median(low, high)
    share = mass / (mass.sum() + 1e-30)
    variances = xp.sum(share * middle**2, axis=1)
    # Intervals shrink the correlation of their middles, about by the root of the variance that they keep.
    kept = xp.minimum(variances, 1).prod()
    guess = xp.sum(share * middle[0] * middle[1]) * xp.rsqrt(variances.prod() * kept**0.5 + 1e-30)
    guess = 0.995 * xp.clip(guess, -1, 1)

    one = xp.ones_like(guess)
    start = Oriented(Gaussian._unchecked(rho=guess), 0 * one, one, one)
    # This fit only places the draws inside their intervals, so a gradient may take it as given.
    problem = stop_gradient((ends, (start, Rule(_nodes(width, guess), guess)), weights))
    pair, log_likelihood, _ = polish_intervals(None, *problem)
    (rho,) = pair._fields()
    spread = xp.sqrt((1 - rho) * (1 + rho))
    noise = fixed_scores(2 * _GIBBS_SWEEPS, mass)

    def redraw(step: Array, points: tuple[Array, Array]) -> tuple[Array, Array]:
        """A step of Gibbs's sampler. The two variables change places."""
        own = ScoreInterval(read(low, step % 2), read(high, step % 2))
        mean = rho * points[1]
        standard = ScoreInterval(*(normal.saturate((z - mean) / spread) for z in own))
        return points[1], normal.confined(mean + spread * normal.within(standard, read(noise, step)), own)

    z1, z2 = fori_loop(0, 2 * _GIBBS_SWEEPS, redraw, (middle[0], middle[1]))
    offset = log_likelihood - xp.sum(mass * start._replace(pair=pair).log_prob(z1, z2))
    points = xp.where(xp.isnan(ends[0] + ends[-1]), np.nan, xp.stack([z1, z2]))
    return points, _Gaussian(rho, offset, 1 - kept, both_vary(middle[0], middle[1], mass))


def latent_draws(ends: Table, inputs: np.ndarray) -> tuple[Table, np.ndarray, Latent]:
    """A table of draws, each edge's two lines of it, and what they stand for."""
    widths = ends.map_lines(Formula(_widths), group=2)[1][inputs]
    reverse = widths[:, 1] < widths[:, 0]
    picks = both_ends(np.where(reverse[:, None], inputs[:, ::-1], inputs))
    lines = np.arange(inputs.size).reshape(-1, 2)
    draws, found = ends.derive(Work(Formula(draw_inside), picks, widths.min(axis=1), solves=True), lines)
    rules = Rule(_nodes(widths, found.rho[:, None]), np.c_[found.rho, found.rho])
    latent = Latent(ends, picks, reverse, rules, found.offset, found.lost_variance, found.varies)
    return draws, np.where(reverse[:, None], lines[:, ::-1], lines), latent
