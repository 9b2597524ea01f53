"""Standard normal noise for samplers. A key gives the same on every executor."""

import math
from collections.abc import Sequence
from typing import Any, Literal

from jax import Array

from jaxcop.core.inputs import as_choice
from jaxcop.execution.choice import choose, execution
from jaxcop.execution.executor import Formula
from jaxcop.execution.maps import map_values
from jaxcop.execution.on_numpy import NUMPY
from jaxcop.numerics import random
from jaxcop.numerics.random import HostKey, Key
from jaxcop.numerics.sampling import random_scores, scores_from_bits, sobol_points

type SamplingMethod = Literal["random", "sobol"]


def random_noise(key: Array, shape: tuple[int, ...]) -> Any:
    executor = choose(math.prod(shape), key)
    if executor is not NUMPY:
        return executor.run(Formula(_random_scores, shape), key)
    with execution(NUMPY):
        return map_values(scores_from_bits, random.bits(HostKey.of(key), shape, random.unsigned_type()))


def _random_scores(shape: tuple[int, ...], key: Array) -> Array:
    return random_scores(key, shape)


def sobol_noise(keys: Sequence[Array], n: int, dim: int) -> Any:
    """Of shape (keys, n, dim): for each key, a randomised Sobol sequence."""
    points = sobol_points(n, dim)
    return (
        choose(len(keys) * points.size, keys)
        .map_rows(Formula(_shifted), list(keys), points, len(keys) * dim)
        .swapaxes(0, 1)
    )


def _shifted(keys: list[Key], points: Array) -> Array:
    """The keys set the points' digital shifts, so each key gives an unbiased estimate."""
    shifts = random.bits(random.stacked(keys), points.shape[-1:], points.dtype)
    return scores_from_bits(points[:, None] ^ shifts)


def draw_noise(key: Array, shape: tuple[int, ...], method: SamplingMethod) -> Any:
    """Rows of noise. Sobol points run along the first axis, and are shared along the inner ones."""
    if as_choice(method, "method", ("random", "sobol")) == "random":
        return random_noise(key, shape)
    return sobol_noise([key], shape[0], shape[-1]).reshape(shape[0], *[1] * len(shape[2:]), shape[-1])
