"""Importance sampling on randomised Sobol points, from a proposal that a small particle run has found."""

import math
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from scipy import special

from jaxcop.core import xp
from jaxcop.core.arrays import is_traced, to_host
from jaxcop.core.primitives import stop_gradient
from jaxcop.execution.maps import map_values
from jaxcop.execution.memory import blocks
from jaxcop.execution.noise import sobol_noise
from jaxcop.inference.evidence import Conditionable, SequentialSampler, by_pattern, rows_of, walk_rows
from jaxcop.inference.smc import Normal, Population, particles_for
from jaxcop.numerics import normal, random
from jaxcop.numerics.normal import ScoreInterval
from jaxcop.numerics.random import host_generator

# With this many independent estimates, 1.96 standard errors cover 94% of the time.
_REPEATS = 32
_FEWEST_POINTS, _MOST_POINTS = 128, 8192
# One point in so many comes from a wide proposal, which keeps the weights' variance finite.
_DEFENCE = 8
# Many rows, as of a cdf, start with fewer points. Most need no more.
_MANY_ROWS, _POINTS_FOR_MANY = 8, 32


class Estimate(NamedTuple):
    """A probability and its standard error."""

    value: Any
    stderr: Any


def proposal(rng: np.random.Generator, sampler: SequentialSampler, box: ScoreInterval) -> Normal | None:
    """For each row, a normal like the active noise given the evidence; None where the prior is exact."""
    if not sampler.active.any():
        return None
    fit = Normal.of(Population(rng, sampler, box, particles_for(sampler, 512)).x)
    return fit._replace(spread=np.where(fit.spread == 1, 1, 1.1 * fit.spread))


def weighted(
    sampler: SequentialSampler,
    box: ScoreInterval,
    narrow: Normal | None,
    white: Any,
    draws: bool,
    points: int = _FEWEST_POINTS,
) -> tuple[Any, Any]:
    """Log-weights (m, n) and scores, from standard normal rows `white` (n, d), in sets of `points`."""
    noise, correction = xp.broadcast_to(white, (len(box.high), *white.shape)), 0.0
    if narrow is not None:
        wide, own = narrow._replace(spread=np.maximum(narrow.spread, 1)), np.asarray(white)[:, sampler.active]
        # Runs of Sobol points are even in themselves, so each part of the mixture takes a run.
        defends = (np.arange(len(own)) // (min(points, _FEWEST_POINTS) // _DEFENCE) % _DEFENCE == 0)[:, None]
        x, noise = np.where(defends, wide.colour(own), narrow.colour(own)), np.array(noise)
        noise[..., sampler.active] = x
        mixed = np.logaddexp(narrow.log_prob(x) + math.log(_DEFENCE - 1), wide.log_prob(x)) - math.log(
            _DEFENCE
        )
        correction = -np.sum(x * x, axis=-1) / 2 - mixed
    log_weights, z = walk_rows(sampler, box, noise, draws)
    return log_weights + correction, z


def _mean_density(
    key: Array, sampler: SequentialSampler, box: ScoreInterval, narrow: Normal | None, points: int
) -> tuple[Any, Any]:
    """Its logarithm, and its relative standard error."""
    white = to_host(sobol_noise(random.split(key, _REPEATS), points, len(sampler.active)))
    parts = blocks(_REPEATS, len(box.high) * white[0].size)
    log_weights = xp.concatenate(
        [
            weighted(sampler, box, narrow, white[part].reshape(-1, white.shape[-1]), False, points)[0]
            for part in parts
        ],
        axis=1,
    )
    shift = xp.maximum(stop_gradient(log_weights).max(axis=1, keepdims=True), -normal.max_score())
    means = xp.exp(log_weights - shift).reshape(-1, _REPEATS, points).mean(axis=-1)
    mean = xp.maximum(means.mean(axis=1), np.finfo(means.dtype).tiny)
    return shift[:, 0] + xp.log(mean), means.std(axis=1, ddof=1) / mean / math.sqrt(_REPEATS)


def _adaptive(key: Array, sampler: SequentialSampler, box: ScoreInterval, rtol: float) -> tuple[Any, Any]:
    pilot, first, second = random.split(key, 3)
    narrow = proposal(host_generator(pilot), sampler, box)
    fewest = _POINTS_FOR_MANY if len(box.high) >= _MANY_ROWS else _FEWEST_POINTS
    log_mean, error = _mean_density(first, sampler, box, narrow, fewest)
    for row in np.flatnonzero(error > rtol) if narrow is not None else ():
        # The first round only sets the size of the second. Stopping on a lucky one would bias the error.
        points = min(fewest * 2 ** math.ceil(math.log2(1.5 * (error[row] / rtol) ** 2)), _MOST_POINTS)
        own = Normal(*(part[[row]] for part in narrow or ()))
        (log_mean[row],), (error[row],) = _mean_density(second, sampler, rows_of(box, [row]), own, points)
    return log_mean, error


def _at_fixed_effort(key: Array, sampler: SequentialSampler, box: ScoreInterval) -> Estimate:
    log_mean, error = _mean_density(random.split(key, 3)[1], sampler, box, None, _FEWEST_POINTS)
    log_volume = map_values(normal.log_mass, box).sum(axis=-1)
    value = xp.exp(log_mean + log_volume) * (box.low < box.high).all(axis=-1)
    return Estimate(value, value * error)


def probability(
    key: Array, model: Conditionable, box: ScoreInterval, modes: tuple[int, ...], rtol: float
) -> Estimate:
    """Of each of the (m, d) rows of a box. Under a transformation the effort is fixed, and nothing is
    adapted.
    """
    if is_traced(key, model, box):
        return _at_fixed_effort(key, model._sequential_sampler(modes, np.zeros(len(modes))), box)
    value, error = np.zeros((2, len(box.high)))
    possible = np.flatnonzero((box.low < box.high).all(axis=-1))
    for rows, group, sampler in by_pattern(model, rows_of(box, possible), modes):
        for part in blocks(len(rows), 2 * _REPEATS * _FEWEST_POINTS * len(modes)):
            log_mean, relative = _adaptive(key, sampler, rows_of(group, part), rtol)
            low, high = (end[part].astype(float) for end in group)
            masses = np.where(
                low + high > 0,
                special.ndtr(-low) - special.ndtr(-high),
                special.ndtr(high) - special.ndtr(low),
            )
            value[possible[rows[part]]] = np.minimum(
                np.exp(log_mean + np.log(masses + 1e-320).sum(axis=1)), 1
            )
            error[possible[rows[part]]] = relative
    value[np.isnan(box.high).any(axis=-1)] = np.nan
    return Estimate(value, value * error)
