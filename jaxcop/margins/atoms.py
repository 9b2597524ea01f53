"""Margins with values that have a probability of their own."""

from typing import Any, ClassVar, Self

import numpy as np
from jax import Array

from jaxcop.core import xp
from jaxcop.core.inputs import violated
from jaxcop.core.module import Leaf
from jaxcop.core.parameters import Interval, at_least
from jaxcop.core.primitives import fusion_barrier
from jaxcop.margins.base import MOMENTS, Margin, Reading, location
from jaxcop.margins.moments import Moments, mixed_moments
from jaxcop.margins.wrappers import Wrapper
from jaxcop.numerics import normal


def mixed_score(z: Array, below: Array, above: Array) -> Array:
    """A score z, once atoms with these masses below and above have taken their share."""
    rest = xp.log1p(-below - above)
    return normal.from_tails(
        *(
            xp.logaddexp(normal.log_or_far(mass), rest + normal.log_cdf(end))
            for mass, end in ((below, z), (above, -z))
        )
    )


def _check_table(margin: Margin, values: str, masses: str) -> None:
    name, points, shares = type(margin).__name__, getattr(margin, values), getattr(margin, masses)
    if points.ndim != 1 or shares.shape[-1:] != points.shape or not points.size:
        raise ValueError(
            f"{name} needs one of {masses} for each of {values}, but their shapes are {shares.shape} and "
            f"{points.shape}."
        )
    if violated(lambda x: np.diff(x.astype(float)) <= 0, points):
        raise ValueError(f"{name}'s {values} must increase strictly in {points.dtype}. Sort them.")


class Categorical(Margin):
    """The increasing `values`, by default 0, 1, ..., with probabilities `probs`."""

    probs: Leaf
    values: Leaf = None
    _own_axes: ClassVar[dict[str, int]] = {"probs": 1, "values": 1}

    def __post_init__(self) -> None:
        if self.values is None:
            self._assign(values=np.arange(np.shape(self.probs)[-1] if np.ndim(self.probs) else 0))
        super().__post_init__()

    @classmethod
    def _domains(cls) -> dict[str, Interval]:
        return {"probs": at_least(0), "values": Interval()}

    def _check_shapes(self) -> None:
        _check_table(self, "values", "probs")
        if violated(lambda probs: np.abs(probs.sum(-1) - 1) > 1e-4, self.probs):
            raise ValueError(
                f"Categorical's probs must sum to 1, but sum to {np.asarray(self.probs).sum(-1)}."
            )

    def _valid(self) -> Array:
        return super()._valid() & (xp.abs(self.probs.sum(-1) - 1) < 1e-4)

    @property
    def _lattice(self) -> bool:
        return True

    @property
    def num_params(self) -> float:
        return self.probs.size - self.probs.size // self.probs.shape[-1]

    def _steps(self) -> Array:
        """The scores of the cdf before each value, and after the last."""
        ends = [(0, 0)] * (self.probs.ndim - 1)
        below = xp.pad(xp.cumsum(self.probs, -1), [*ends, (1, 0)])
        above = xp.pad(xp.cumsum_from_end(self.probs), [*ends, (0, 1)])
        return normal.from_tails(normal.log_or_far(below), normal.log_or_far(above))

    def _at(self, table: Array, index: Array) -> Array:
        shape = np.broadcast_shapes(table.shape[:-1], index.shape)
        table, index = table[(None,) * (len(shape) + 1 - table.ndim)], xp.broadcast_to(index, shape)
        return xp.take_along_axis(table, xp.minimum(index, table.shape[-1] - 1)[..., None], -1)[..., 0]

    def _log_prob(self, x: Array) -> Array:
        index = xp.searchsorted(self.values, x)
        p = xp.where(self._at(self.values, index) == x, self._at(self.probs, index), 0)
        return xp.where(p > 0, normal.log_or_far(p), -np.inf)

    def _scores(self, x: Array) -> tuple[Array, Array]:
        places = (xp.searchsorted(self.values, x, side) for side in ("left", "right"))
        lower, upper = (self._nan_if_invalid(self._at(self._steps(), place), x) for place in places)
        return lower, upper

    def _quantile(self, z: Array) -> Array:
        steps = self._steps()[..., 1:-1]
        return self.values[
            xp.sum(steps < z[..., None], -1) if self.batch_shape else xp.searchsorted(steps, z)
        ]

    def _moments(self) -> Moments:
        return mixed_moments(self.probs, Moments(self.values, 0))

    def _free(self, grids: bool) -> dict[str, Any]:
        return {"probs": _log_odds(self.probs)}

    def _from_free(self, free: dict[str, Any]) -> Self:
        return self._replace(probs=_from_log_odds(free["probs"]))

    def _describe(self) -> list[str]:
        return self._shown("probs", "values")


def _log_odds(probs: Array) -> Array:
    """Against the first."""
    logs = xp.log(probs + np.finfo(probs.dtype).tiny)
    return logs[..., 1:] - logs[..., :1]


def _from_log_odds(odds: Array) -> Array:
    return xp.exp(xp.log_softmax(xp.pad(odds, [(0, 0)] * (odds.ndim - 1) + [(1, 0)])))


class PointMass(Margin):
    """A variable that is always `value`."""

    value: Leaf = location()

    @property
    def _lattice(self) -> bool:
        return True

    @property
    def num_params(self) -> float:
        return 0

    def _log_prob(self, x: Array) -> Array:
        return xp.where(x == self.value, 0 * x, -np.inf)

    def _scores(self, x: Array) -> tuple[Array, Array]:
        sides = (xp.where(past, 1, -1).astype(x.dtype) for past in (x > self.value, x >= self.value))
        lower, upper = (self._nan_if_invalid(side * normal.max_score(), x) for side in sides)
        return lower, upper

    def _quantile(self, z: Array) -> Array:
        return self.value + 0 * z

    def _moments(self) -> Moments:
        return Moments(self.value, 0)

    def _free(self, grids: bool) -> dict[str, Any]:
        return {}


class Inflated(Wrapper):
    """Each of the increasing `atoms` with its probability in `masses`, and otherwise a draw from `base`."""

    atoms: Leaf
    masses: Leaf
    _own_axes: ClassVar[dict[str, int]] = {"atoms": 1, "masses": 1}

    @classmethod
    def _domains(cls) -> dict[str, Interval]:
        return {"atoms": Interval(), "masses": Interval(0, 1)}

    def _check_shapes(self) -> None:
        _check_table(self, "atoms", "masses")
        if violated(lambda masses: masses.sum(-1) >= 1, self.masses):
            raise ValueError("Inflated's masses must sum to less than 1. With no rest, use Categorical.")
        if self.base.discrete and not self.base._lattice:
            raise ValueError("Inflated's base has atoms already. List them all in one Inflated.")

    def _valid(self) -> Array:
        return super()._valid() & (self.masses.sum(-1) < 1)

    @property
    def discrete(self) -> bool:
        return True

    @property
    def num_params(self) -> float:
        return self.base.num_params + self.masses.size

    def _mass(self, where: Array) -> Array:
        return xp.sum(xp.where(where, self.masses, 0), axis=-1)

    def _mix_density(self, x: Array, log_prob: Array) -> Array:
        own = self._mass(self.atoms == x[..., None])
        rest = xp.log1p(-self.masses.sum(-1)) + log_prob
        at_atom = own + xp.exp(rest) if self.base._lattice else own
        return self._nan_if_invalid(xp.where(own > 0, normal.log_or_far(at_atom), rest), x)

    def _mix_scores(self, x: Array, lower: Array, upper: Array) -> tuple[Array, Array]:
        passed = xp.stack([self.atoms < x[..., None], self.atoms <= x[..., None]])
        passed = passed.reshape(2, *[1] * (max(self.masses.ndim - 1, lower.ndim) - x.ndim), *passed.shape[1:])
        z = xp.stack([lower, upper]).reshape(2, *[1] * (passed.ndim - 2 - lower.ndim), *lower.shape)
        mixed = mixed_score(xp.where(xp.isnan(z), 0, z), self._mass(passed), self._mass(~passed))
        new_lower, new_upper = fusion_barrier(self._nan_if_invalid(mixed, z))
        # The ends of a point must be equal to the last bit, however XLA rounds the two.
        is_point = (lower == upper) & ~(self.atoms == x[..., None]).any(axis=-1)
        return xp.where(is_point, new_upper, new_lower), new_upper

    def _density(self, x: Array) -> Array:
        return self._mix_density(x, self.base._density(x))

    def _scores(self, x: Array) -> tuple[Array, Array]:
        return self._mix_scores(x, *self.base._scores(x))

    def _read(self, x: Array) -> Reading:
        log_prob, *scores = self.base._read(x)
        return Reading(self._mix_density(x, log_prob), *self._mix_scores(x, *scores))

    def _unmix(self, z: Array, lower: Array, upper: Array) -> tuple[Array, Array, Array]:
        """Whether z is in one of the atoms' intervals; which atom that is; and otherwise the base's score."""
        lower, upper = (xp.moveaxis(end, 0, -1) for end in (lower, upper))
        within, passed = (lower < z[..., None]) & (z[..., None] <= upper), upper < z[..., None]

        def log_rest(end: Array, mass: Array) -> Array:
            log_p = normal.log_cdf(end)
            return log_p + normal.log_or_far(1 - xp.exp(xp.minimum(normal.log_or_far(mass) - log_p, 0)))

        rest = normal.from_tails(log_rest(z, self._mass(passed)), log_rest(-z, self._mass(~passed)))
        # Beside an atom, rounding can leave the base no probability on one side.
        reach = xp.abs(z) + 7
        rest = xp.where(within.any(-1), 0, xp.clip(rest, -reach, reach))
        return within.any(-1), self.atoms[within.argmax(-1)], self._nan_if_invalid(rest, z)

    def _values(self, z: Array) -> Array:
        atoms = self.atoms.reshape(-1, *[1] * len(self.batch_shape)).astype(z.dtype)
        at_atom, atom, rest = self._unmix(z, *self._scores(atoms))
        return xp.where(at_atom, atom, self.base._values(rest))

    def _moments(self) -> Moments:
        share = self.masses.sum(-1)
        on_atoms = mixed_moments(self.masses / share[..., None], Moments(self.atoms, 0))
        shares, means, variances = (
            xp.stack(xp.broadcast_arrays(*both), axis=-1)
            for both in zip((share, *on_atoms), (1 - share, *MOMENTS(self.base)), strict=True)
        )
        return mixed_moments(shares, Moments(means, variances))

    def _free(self, grids: bool) -> dict[str, Any]:
        rest = 1 - self.masses.sum(-1, keepdims=True)
        return super()._free(grids) | {"masses": _log_odds(xp.concatenate([rest, self.masses], -1))}

    def _from_free(self, free: dict[str, Any]) -> Self:
        return super()._from_free(free)._replace(masses=_from_log_odds(free["masses"])[..., 1:])

    def _describe(self) -> list[str]:
        return [repr(self.base), *self._shown("atoms", "masses")]
