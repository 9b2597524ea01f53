"""Any jaxcop model as a NumPyro distribution."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxcop.core.extras import extra
from jaxcop.core.model import Model
from jaxcop.joint.model import Joint
from jaxcop.margins import Margin
from jaxcop.margins.wrappers import Wrapper, placement_of

with extra("numpyro"):
    from numpyro import distributions
    from numpyro.distributions import constraints
    from numpyro.distributions.util import validate_sample

__all__ = ["Distribution"]


class Distribution(distributions.Distribution):
    """A margin, a pair, a vine, a d-dimensional copula or a joint model, for `numpyro.sample`.

    The model's parameters may be latent, and so may the values of a continuous model. Values are arrays: a
    joint model's are in its column order, as `sample(..., as_array=True)` gives them.
    """

    pytree_data_fields = ("model",)
    arg_constraints: Any = {}  # noqa: RUF012

    def __init__(self, model: Model, *, validate_args: bool | None = None) -> None:
        if not isinstance(model, Model):
            raise TypeError(f"model must be a jaxcop model, such as a Vine, but is {model!r}.")
        self.model: Any = model
        event_shape = () if isinstance(model, Margin) else (self.model.dim,)
        super().__init__(model.batch_shape, event_shape, validate_args=validate_args)

    @property
    def support(self) -> Any:  # pyright: ignore[reportIncompatibleVariableOverride]
        if isinstance(self.model, Margin):
            return _support(self.model)
        if not isinstance(self.model, Joint):
            return constraints.independent(constraints.unit_interval, 1)
        columns = [
            _support(margin) if column.labels is None else _ATOMS
            for margin, column in zip(self.model.margins, self.model.columns, strict=True)
        ]
        if any(column.is_discrete for column in columns):
            return _Atoms(1)
        return constraints.independent(constraints.cat(columns, -1), 1)

    @property
    def has_rsample(self) -> bool:
        return not self.support.is_discrete

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        options: Any = {"as_array": True} if isinstance(self.model, Joint) else {}
        draws = self.model.sample(key, math.prod(sample_shape), **options)
        return draws.reshape(self.shape(sample_shape))

    @validate_sample
    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        # A joint model reads one row as a table of one.
        shape = jnp.broadcast_shapes(jnp.shape(value)[: jnp.ndim(value) - self.event_dim], self.batch_shape)
        return self.model.log_prob(value).reshape(shape)


class _Atoms(constraints.Constraint):
    """Some values have a probability of their own, so a gradient cannot move between them."""

    is_discrete: Any = True

    def __init__(self, event_dim: int) -> None:
        self._event_dim = event_dim

    def __call__(self, x: Any) -> Any:
        return jnp.isfinite(x).all(axis=range(-self._event_dim, 0))

    def feasible_like(self, prototype: Any) -> Any:
        return jnp.zeros_like(prototype)

    def tree_flatten(self) -> Any:
        return (), ((), {"_event_dim": self._event_dim})


_ATOMS = _Atoms(0)


def _support(margin: Margin) -> Any:
    """That of the family, which may be wider than the member's."""
    if margin.discrete:
        return _ATOMS
    placement = placement_of(margin)
    while isinstance(margin, Wrapper):
        margin = margin.base
    low, high = map(placement.to_users, (margin._support.low, margin._support.high))
    if math.isfinite(high):
        return constraints.interval(low, high)
    return constraints.greater_than_eq(low) if math.isfinite(low) else constraints.real
