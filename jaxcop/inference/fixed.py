"""Importance sampling at a fixed cost, as `jit`, `vmap` and `grad` need it. It cannot raise, so it reports.

The proposal is the prior, shifted toward the evidence by a few rounds of the cross-entropy method. One point
in four has one coordinate drawn far and wide, so that another mode shows as a few heavy weights.
"""

import math
from typing import Any

import numpy as np
from jax import Array

from jaxcop.core import xp
from jaxcop.core.arrays import to_host
from jaxcop.core.precision import float_type
from jaxcop.core.primitives import fori_loop, read, stop_gradient
from jaxcop.execution.maps import each_row
from jaxcop.execution.noise import random_noise, sobol_noise
from jaxcop.inference.evidence import Output, SequentialSampler, rows_of
from jaxcop.numerics import normal, random
from jaxcop.numerics.normal import ScoreInterval

_RUNS = 32
_POINTS_IN_A_RUN = 128
_SHIFT_ROUNDS = 4
_POINTS_FOR_A_SHIFT = 1024
_JUMP_SHARE = 0.25
_JUMP_REACH = 8.0
# With fewer effective points than this, the spread between the runs is itself in doubt.
_LEAST_SIZE = 200


def _weighted(
    sampler: SequentialSampler, box: ScoreInterval, shift: Any, white: Any, gives: Output
) -> tuple[Any, Any, Any, Any]:
    """The noise, the log of its prior over its proposal, the walk's log-weight, and its output.

    `white` is standard normal, (..., n, 1 + d). Its first column says whether a point jumps, and along what.
    """
    columns = sampler.active_first
    dim = int(sampler.active.sum())
    active = np.arange(len(columns)) < dim
    jumps = xp.floor(normal.cdf(white[..., :1]) * (dim / _JUMP_SHARE)) == np.arange(len(columns))
    far = _JUMP_REACH * (2 * normal.cdf(white[..., 1:]) - 1)
    x = xp.where(jumps & active, far, white[..., 1:] + shift[..., None, :])
    log_ratio = xp.zeros_like(x[..., 0])
    if dim:
        squares = (x - shift[..., None, :])[..., :dim] ** 2 / 2
        evenly = math.log(_JUMP_SHARE / dim / (2 * _JUMP_REACH)) + normal.LOG_SQRT_2PI
        by_jump = xp.logsumexp(xp.where(xp.abs(x[..., :dim]) <= _JUMP_REACH, squares + evenly, -1e4))
        by_either = xp.logaddexp(by_jump, math.log(1 - _JUMP_SHARE))
        log_ratio = xp.sum(squares - x[..., :dim] ** 2 / 2, axis=-1) - by_either
    noise = x[..., np.argsort(columns)].astype(float_type())
    log_weights, output = to_host(sampler.walk(rows_of(box, np.s_[..., None, :]), noise, gives))
    return x, log_ratio, xp.maximum(log_weights, -normal.max_score()), output


def _shift(key: Array, sampler: SequentialSampler, box: ScoreInterval) -> Any:
    """About the mean of the active noise, given the evidence."""
    dim = int(sampler.active.sum())
    active = np.arange(len(sampler.active)) < dim
    if not dim:
        return xp.zeros_like(box.high)
    white = to_host(random_noise(key, (_SHIFT_ROUNDS, _POINTS_FOR_A_SHIFT, 1 + len(active))))
    box = stop_gradient(box)

    def moved(number: Any, shift: Any) -> Any:
        x, log_ratio, log_weights, _ = _weighted(sampler, box, shift, read(white, number), "weight")
        shares = xp.exp(xp.log_softmax(stop_gradient(log_ratio + log_weights)))
        mean = xp.where(active, xp.sum(shares[..., None] * x, axis=-2), 0)
        # A step that is mostly the noise of a few heavy points is mostly dropped (James and Stein).
        step = mean - shift
        noise = dim * xp.sum(shares**2, axis=-1, keepdims=True)
        trust = xp.maximum(1 - noise / (xp.sum(step**2, axis=-1, keepdims=True) + 1e-30), 0.25)
        return (shift + trust * step).astype(shift.dtype)

    return stop_gradient(fori_loop(0, _SHIFT_ROUNDS, moved, 0 * xp.nan_to_num(box.high) * white[0, 0, 0]))


def log_mean(key: Array, sampler: SequentialSampler, box: ScoreInterval) -> tuple[Any, Any]:
    """For (m, d) rows: the log of the mean weight, and its standard error, which is infinite if in doubt."""
    dim = len(sampler.active)
    first, second = random.split(key, 2)
    points = _POINTS_IN_A_RUN if sampler.active.any() else 1
    white = to_host(sobol_noise(random.split(second, _RUNS), points, 1 + dim)).reshape(-1, 1 + dim)

    def estimate(box: ScoreInterval) -> Any:
        _, log_ratio, log_weights, _ = _weighted(sampler, box, _shift(first, sampler, box), white, "weight")
        top = stop_gradient(log_weights + log_ratio).max(axis=-1, keepdims=True)
        terms = xp.exp(log_weights + log_ratio - top)
        size = terms.sum(axis=-1) ** 2 / (terms**2).sum(axis=-1)
        # The prior over the proposal has a mean of 1. Where the shift is short, that is a control variate.
        control = xp.exp(xp.minimum(log_ratio, 30)) - 1
        centred = control - control.mean(axis=-1, keepdims=True)
        slope = (terms * centred).sum(axis=-1) / ((centred**2).sum(axis=-1) + 1e-30)
        is_short = xp.abs(control.mean(axis=-1)) < 0.02
        terms = terms - xp.where(is_short, slope, 0)[..., None] * control
        by_run = terms.reshape(*terms.shape[:-1], _RUNS, points).mean(axis=-1)
        mean = xp.maximum(by_run.mean(axis=-1), np.finfo(float_type()).tiny)
        error = stop_gradient(by_run.std(axis=-1, ddof=1) / mean) / math.sqrt(_RUNS)
        is_sound = size >= (_LEAST_SIZE if points > 1 else 0)
        return xp.stack([top[..., 0] + xp.log(mean), xp.where(is_sound, error, np.inf)], axis=-1)

    found = each_row(estimate, box, white.size)
    return found[..., 0], found[..., 1]


def weighted_draws(key: Array, sampler: SequentialSampler, box: ScoreInterval, n: int) -> tuple[Any, Any]:
    """For (m, d) rows: the scores of n draws, and their log-weights, which sum to 1."""
    first, second = random.split(key, 2)
    white = to_host(random_noise(second, (len(box.high), n, 1 + len(sampler.active))))
    _, log_ratio, log_weights, z = _weighted(sampler, box, _shift(first, sampler, box), white, "scores")
    return z, xp.log_softmax(log_ratio + log_weights)
