"""Maximum likelihood within a family's bounds: the one fit behind pairs, margins and copulas."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxcop.core import xp
from jaxcop.core.family import Family
from jaxcop.core.primitives import stop_gradient
from jaxcop.execution.likelihood import Observations, likelihood
from jaxcop.numerics.solver import Box, Optimizer, minimise


class Fit[F: Family](NamedTuple):
    """The best member that was found. `shortfall` is about how much more log-likelihood could be had."""

    member: F
    log_likelihood: Array
    shortfall: Array


def search_box(family: type[Family]) -> Box:
    """The bounds of a fit, on the parameters' links."""
    ends = [spec.link.forward(np.array(spec.bounds, float)) for spec in family._parameters().values()]
    return Box(*np.transpose(ends))


def _member[F: Family](start: F, x: Array) -> F:
    specs = start._parameters()
    member = start._from_linked(dict(zip(specs, x, strict=True)))

    def bounded(value: Array, bounds: tuple[float, float]) -> Array:
        # Rounding must not carry a value past a bound, nor may the bound stop its gradient.
        return value + stop_gradient(xp.clip(value, *bounds) - value)

    return member._replace(
        **{name: bounded(getattr(member, name), spec.bounds) for name, spec in specs.items()}
    )


def maximise[F: Family](
    start: F,
    log_prob: Callable[..., Array],
    data: Observations,
    total: Any,
    tolerance: float,
    optimizer: Optimizer | None = None,
) -> Fit[F]:
    """The member near `start` that maximises the weighted sum of `log_prob(member, *rows)`.

    Args:
        start: Where to start. Its other fields stay as they are.
        log_prob: The rows' log-densities. It must broadcast against a batch of members.
        data: The rows, and their shares of the `total` weight.
        total: The number of rows that the data count for.
        tolerance: Stop when the log-likelihood is this close to its maximum.
        optimizer: An Optax optimiser, in place of the quasi-Newton default.
    """
    box = search_box(type(start))
    evaluate = likelihood(lambda x, *rows: log_prob(_member(start, x), *rows), data, box)
    x = xp.clip(xp.stack(list(start._linked().values())), *box)
    best = minimise(evaluate, x, box, tolerance / total, optimizer)
    return Fit(_member(start, best.x), -best.value * total, best.shortfall * total)
