"""Maximum likelihood within a family's bounds: the one fit behind pairs, margins and copulas."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxcop.core import xp
from jaxcop.core.family import Family, public_name
from jaxcop.core.precision import float_type
from jaxcop.core.primitives import stop_gradient
from jaxcop.execution.likelihood import Observations, likelihood
from jaxcop.numerics.solver import Box, Optimizer, minimise

# On its link, a parameter this near a bound is on it.
ON_BOUND = 1e-4
# A fit that ends further than this from the greatest log-likelihood has not converged.
_MOST_SHORTFALL = 0.02


class Fit[F: Family](NamedTuple):
    """The best member that was found. `shortfall` is about how much more log-likelihood could be had."""

    member: F
    log_likelihood: Array
    shortfall: Array

    def has_converged(self, rows: Any) -> Array:
        """On so many rows, each of which adds a rounding error."""
        return self.shortfall < _MOST_SHORTFALL + 10 * np.finfo(self.shortfall.dtype).eps * rows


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


def statuses_of(members: Family, converged: np.ndarray) -> dict[int, str]:
    """What users should know of a fit's members, by their places on the host. Most have nothing to say.

    A bound that is also an end of the valid values holds no estimate back, so it is not mentioned.
    """
    notes = {place: ["the fit did not converge"] for place in np.flatnonzero(~converged).tolist()}
    for name, spec in members._parameters().items():
        ends = zip(spec.bounds, (spec.domain.low, spec.domain.high), strict=True)
        inner = np.array([bound for bound, end in ends if bound != end], float_type())
        values = np.asarray(getattr(members, name), float_type()).reshape(-1, 1)
        is_held = (np.abs(spec.link.forward(values) - spec.link.forward(inner)) < ON_BOUND).any(axis=1)
        for place in np.flatnonzero(is_held).tolist():
            notes.setdefault(place, []).append(f"{public_name(name)} is on a bound of the fit")
    return {place: "; ".join(each) for place, each in notes.items()}


def status_of(member: Family, converged: bool = True) -> str:
    return statuses_of(member, np.array([converged])).get(0, "")
