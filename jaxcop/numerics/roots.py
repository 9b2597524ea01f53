"""Roots of increasing functions, elementwise, with implicit gradients."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

# Enough to double out to 1e12 and then bisect to the last bit.
_MAX_STEPS = 140


class _Search(NamedTuple):
    x: Array
    low: Array
    high: Array
    last_move: Array
    done: Array
    steps: Array


def solve_increasing(residual: Callable[[Array], tuple[Array, Array]], guess: Array) -> Array:
    """The x at which `residual(x) = (value, slope)` has value 0, by Newton's method in a bracket.

    The value should be on a scale where 1 is a large miss. Gradients of any order come from the implicit
    function theorem, not from the iterations.
    """
    eps = jnp.finfo(guess.dtype).eps

    def step(search: _Search) -> _Search:
        x = search.x
        value, slope = residual(x)
        low, high = jnp.where(value < 0, x, search.low), jnp.where(value < 0, search.high, x)
        reach = 4 + jnp.abs(x)
        move = jnp.where(slope > 0, jnp.clip(-value / slope, -reach, reach), -jnp.sign(value) * reach)
        # Newton's next error is the square of this one.
        close = ~(jnp.abs(value) > jnp.sqrt(eps)) | (jnp.abs(move) < eps * reach)
        stalled = (x + move <= low) | (x + move >= high) | (jnp.abs(move) > 0.7 * search.last_move)
        move = jnp.where(stalled & ~close & (high - low < jnp.inf), (low + high) / 2 - x, move)
        done = search.done | close | (high - low < eps * reach)
        return _Search(jnp.where(search.done, x, x + move), low, high, jnp.abs(move), done, search.steps + 1)

    def solve(_: Callable[[Array], Array], x: Array) -> Array:
        far = jnp.full_like(x, jnp.inf)
        start = _Search(x, -far, far, far, jnp.zeros(x.shape, bool), jnp.zeros((), int))
        return lax.while_loop(lambda s: ~s.done.all() & (s.steps < _MAX_STEPS), step, start).x

    def divide(linear: Callable[[Array], Array], y: Array) -> Array:
        return y / linear(jnp.ones_like(y))

    return lax.custom_root(lambda x: residual(x)[0], lax.stop_gradient(guess), solve, divide)


def with_slope(function: Callable[[Array], Array]) -> Callable[[Array], tuple[Array, Array]]:
    """Pair an elementwise function with its derivative."""
    return lambda x: jax.jvp(function, (x,), (jnp.ones_like(x),))
