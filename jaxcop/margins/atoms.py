"""Margins with values that have a probability of their own."""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcop.base.module import Leaf
from jaxcop.base.parameters import Interval, at_least
from jaxcop.base.runtime import cast, is_traced
from jaxcop.margins.base import Margin, Reading, compiled, location
from jaxcop.margins.wrappers import Wrapper
from jaxcop.numerics import normal


def mixed_score(z: Array, below: Array, above: Array) -> Array:
    """A score z, once atoms with these masses below and above have taken their share."""
    rest = jnp.log1p(-below - above)
    return normal.from_tails(
        *(
            jnp.logaddexp(normal.log_or_far(mass), rest + normal.log_cdf(end))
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
    if not is_traced(points) and (np.diff(np.asarray(points, float)) <= 0).any():
        raise ValueError(f"{name}'s {values} must increase strictly in {points.dtype}. Sort them.")


class Categorical(Margin):
    """The increasing `values`, by default 0, 1, ..., with probabilities `probs`."""

    probs: Leaf
    values: Leaf = None
    _own_axes: ClassVar[dict[str, int]] = {"probs": 1, "values": 1}

    def __post_init__(self) -> None:
        if self.values is None:
            self.__dict__["values"] = np.arange(np.shape(self.probs)[-1] if np.ndim(self.probs) else 0)
        super().__post_init__()

    @classmethod
    def _domains(cls) -> dict[str, Interval]:
        return {"probs": at_least(0), "values": Interval()}

    def _check_shapes(self) -> None:
        _check_table(self, "values", "probs")
        if not is_traced(self.probs) and (np.abs((sums := np.asarray(self.probs).sum(-1)) - 1) > 1e-4).any():
            raise ValueError(f"Categorical's probs must sum to 1, but sum to {sums}.")

    def _valid(self) -> Array:
        return super()._valid() & (jnp.abs(self.probs.sum(-1) - 1) < 1e-4)

    @property
    def _lattice(self) -> bool:
        return True

    @property
    def num_params(self) -> float:
        return self.probs.size - self.probs.size // self.probs.shape[-1]

    def _steps(self) -> Array:
        """The scores of the cdf before each value, and after the last."""
        ends = [(0, 0)] * (self.probs.ndim - 1)
        below = jnp.pad(jnp.cumsum(self.probs, -1), [*ends, (1, 0)])
        above = jnp.pad(lax.cumsum(self.probs, self.probs.ndim - 1, reverse=True), [*ends, (0, 1)])
        return normal.from_tails(normal.log_or_far(below), normal.log_or_far(above))

    def _at(self, table: Array, index: Array) -> Array:
        shape = jnp.broadcast_shapes(table.shape[:-1], index.shape)
        table, index = table[(None,) * (len(shape) + 1 - table.ndim)], jnp.broadcast_to(index, shape)
        return jnp.take_along_axis(table, index[..., None], -1, mode="clip")[..., 0]

    def _log_prob(self, x: Array) -> Array:
        index = jnp.searchsorted(self.values, x)
        p = jnp.where(self._at(self.values, index) == x, self._at(self.probs, index), 0)
        return jnp.where(p > 0, normal.log_or_far(p), -jnp.inf)

    @compiled
    def _scores(self, x: Array) -> tuple[Array, Array]:
        self = cast(self)
        places = (jnp.searchsorted(self.values, x, side) for side in ("left", "right"))
        lower, upper = (self._spoiled(self._at(self._steps(), place), x) for place in places)
        return lower, upper

    def _quantile(self, z: Array) -> Array:
        steps = self._steps()[..., 1:-1]
        return self.values[
            jnp.sum(steps < z[..., None], -1) if self.batch_shape else jnp.searchsorted(steps, z)
        ]

    def _free(self, grids: bool) -> dict[str, Any]:
        return {"probs": _log_odds(self.probs)}

    def _from_free(self, free: dict[str, Any]) -> Self:
        return self._replace(probs=_from_log_odds(free["probs"]))

    def _describe(self) -> list[str]:
        return self._shown("probs", "values")


def _log_odds(probs: Array) -> Array:
    """Against the first."""
    logs = jnp.log(probs + np.finfo(probs.dtype).tiny)
    return logs[..., 1:] - logs[..., :1]


def _from_log_odds(odds: Array) -> Array:
    return jax.nn.softmax(jnp.pad(odds, [(0, 0)] * (odds.ndim - 1) + [(1, 0)]))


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
        return jnp.where(x == self.value, 0 * x, -jnp.inf)

    @compiled
    def _scores(self, x: Array) -> tuple[Array, Array]:
        self = cast(self)
        sides = (jnp.where(past, 1, -1).astype(x.dtype) for past in (x > self.value, x >= self.value))
        lower, upper = (self._spoiled(side * normal.far(), x) for side in sides)
        return lower, upper

    def _quantile(self, z: Array) -> Array:
        return self.value + 0 * z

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
        if not is_traced(self.masses) and (np.asarray(self.masses).sum(-1) >= 1).any():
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
        return jnp.sum(jnp.where(where, self.masses, 0), axis=-1)

    @jax.jit
    def _mix_density(self, x: Array, log_prob: Array, lattice: Any) -> Array:
        self = cast(self)
        own, rest = self._mass(self.atoms == x[..., None]), jnp.log1p(-self.masses.sum(-1)) + log_prob
        both = own + jnp.where(lattice, jnp.exp(jnp.where(lattice, rest, 0)), 0)
        return self._spoiled(jnp.where(own > 0, normal.log_or_far(both), rest), x)

    @jax.jit
    def _mix_scores(self, x: Array, lower: Array, upper: Array) -> tuple[Array, Array]:
        self = cast(self)
        passed = jnp.stack([self.atoms < x[..., None], self.atoms <= x[..., None]])
        passed = passed.reshape(2, *[1] * (max(self.masses.ndim - 1, lower.ndim) - x.ndim), *passed.shape[1:])
        z = jnp.stack([lower, upper]).reshape(2, *[1] * (passed.ndim - 2 - lower.ndim), *lower.shape)
        mixed = mixed_score(jnp.where(jnp.isnan(z), 0, z), self._mass(passed), self._mass(~passed))
        lower, upper = self._spoiled(mixed, z)
        return lower, upper

    def _density(self, x: Array) -> Array:
        return self._bare()._mix_density(x, self.base._density(x), self.base._lattice)

    def _scores(self, x: Array) -> tuple[Array, Array]:
        return self._bare()._mix_scores(x, *self.base._scores(x))

    def _read(self, x: Array) -> Reading:
        (log_prob, *scores), bare = self.base._read(x), self._bare()
        return Reading(bare._mix_density(x, log_prob, self.base._lattice), *bare._mix_scores(x, *scores))

    @jax.jit
    def _unmix(self, z: Array, lower: Array, upper: Array) -> tuple[Array, Array, Array]:
        """Whether z is in one of the atoms' spans; which atom that is; and otherwise the base's score."""
        self = cast(self)
        lower, upper = (jnp.moveaxis(end, 0, -1) for end in (lower, upper))
        within, passed = (lower < z[..., None]) & (z[..., None] <= upper), upper < z[..., None]

        def log_rest(end: Array, mass: Array) -> Array:
            log_p = normal.log_cdf(end)
            return log_p + normal.log_or_far(1 - jnp.exp(jnp.minimum(normal.log_or_far(mass) - log_p, 0)))

        rest = normal.from_tails(log_rest(z, self._mass(passed)), log_rest(-z, self._mass(~passed)))
        # Beside an atom, rounding can leave the base no probability on one side.
        reach = jnp.abs(z) + 7
        rest = jnp.where(within.any(-1), 0, jnp.clip(rest, -reach, reach))
        return within.any(-1), self.atoms[within.argmax(-1)], self._spoiled(rest, z)

    def _values(self, z: Array) -> Array:
        atoms = self.atoms.reshape(-1, *[1] * len(self.batch_shape)).astype(z.dtype)
        at_atom, atom, rest = self._bare()._unmix(z, *self._scores(atoms))
        return jnp.where(at_atom, atom, self.base._values(rest))

    def _free(self, grids: bool) -> dict[str, Any]:
        rest = 1 - self.masses.sum(-1, keepdims=True)
        return super()._free(grids) | {"masses": _log_odds(jnp.concatenate([rest, self.masses], -1))}

    def _from_free(self, free: dict[str, Any]) -> Self:
        return super()._from_free(free)._replace(masses=_from_log_odds(free["masses"])[..., 1:])

    def _describe(self) -> list[str]:
        return [repr(self.base), *self._shown("atoms", "masses")]
