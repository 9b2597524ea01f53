"""Roots of increasing functions, elementwise, with implicit gradients."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax import Array, lax

from jaxcop.core import xp
from jaxcop.core.primitives import stop_gradient, while_loop

# Enough to double out to 1e12 and then bisect to the last bit.
_MAX_STEPS = 140


class _Search(NamedTuple):
    x: Array
    low: Array
    high: Array
    last_move: Array
    done: Any
    steps: Any


def solve_increasing(residual: Callable[[Array], tuple[Array, Array]], guess: Array) -> Array:
    """The x at which `residual(x) = (value, slope)` has value 0, by Newton's method in a bracket.

    The value should be on a scale where 1 is a large miss. Gradients of any order come from the implicit
    function theorem, not from the iterations.
    """
    eps = float(np.finfo(guess.dtype).eps)

    def step(search: _Search) -> _Search:
        x = search.x
        value, slope = residual(x)
        low, high = xp.where(value < 0, x, search.low), xp.where(value < 0, search.high, x)
        reach = 4 + xp.abs(x)
        move = xp.where(slope > 0, xp.clip(-value / slope, -reach, reach), -xp.sign(value) * reach)
        # Newton's next error is the square of this one.
        close = ~(xp.abs(value) > math.sqrt(eps)) | (xp.abs(move) < eps * reach)
        stalled = (x + move <= low) | (x + move >= high) | (xp.abs(move) > 0.7 * search.last_move)
        move = xp.where(stalled & ~close & (high - low < np.inf), (low + high) / 2 - x, move)
        done = search.done | close | (high - low < eps * reach)
        return _Search(xp.where(search.done, x, x + move), low, high, xp.abs(move), done, search.steps + 1)

    def solve(_: object, x: Array) -> Array:
        far = xp.full_like(x, np.inf)
        start = _Search(x, -far, far, far, np.zeros(x.shape, bool), np.int32(0))
        return while_loop(lambda s: ~s.done.all() & (s.steps < _MAX_STEPS), step, start).x

    def divide(linear: Callable[[Array], Array], y: Array) -> Array:
        return y / linear(xp.ones_like(y))

    if not xp.on_jax(guess):
        return solve(None, guess)
    return lax.custom_root(lambda x: residual(x)[0], stop_gradient(guess), solve, divide)
