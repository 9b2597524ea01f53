"""Models as flat arrays of free numbers."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxcop.base.module import Module
from jaxcop.base.parameters import Parameter
from jaxcop.base.runtime import float_type

M = TypeVar("M", bound=Module)


def flatten(model: M, grids: bool) -> tuple[Array, Callable[[Array], M]]:
    """A flat array and its inverse, a pytree that holds the frozen part of the model."""
    return _to_free(model, grids), jax.tree_util.Partial(_from_free[grids], model)


def _is_family(node: Any) -> bool:
    return hasattr(node, "_free")


@jax.jit
def loosened(model: M) -> M:
    return jax.tree.map(lambda part: part._loosened(), model, is_leaf=_is_family)


def free_parts(model: Any, grids: bool) -> list[dict[str, Any]]:
    return [part._free(grids) for part in jax.tree.leaves(model, is_leaf=_is_family)]


def with_free_parts(model: Any, free: list[dict[str, Any]]) -> Any:
    parts, structure = jax.tree.flatten(model, is_leaf=_is_family)
    return structure.unflatten([part._from_free(new) for part, new in zip(parts, free, strict=True)])


def _rebuilder(grids: bool) -> Callable[[Any, Array], Any]:
    @jax.jit
    def rebuild(model: M, theta: Array) -> M:
        flat, unravel = ravel_pytree(free_parts(model, grids))
        if theta.shape != flat.shape:
            raise ValueError(f"theta must have shape {flat.shape}, but has shape {theta.shape}.")
        return with_free_parts(model, unravel(theta.astype(flat.dtype)))

    return rebuild


_from_free = {grids: _rebuilder(grids) for grids in (False, True)}
_to_free = jax.jit(
    lambda model, grids: ravel_pytree(free_parts(model, grids))[0].astype(float_type()), static_argnums=1
)


def _box(spec: Parameter, current: Array) -> tuple[Array, Array]:
    """The bounds of a fit, widened where the current value is already past them."""
    (low, high), domain = spec.bounds, spec.domain
    current = jax.lax.stop_gradient(current)
    # Halfway to a finite end of the domain, or twice as far from zero.
    lower = jnp.maximum((current + domain.low) / 2, -2 * jnp.abs(current))
    higher = jnp.minimum((current + domain.high) / 2, 2 * jnp.abs(current))
    return jnp.where(current < low, lower, low), jnp.where(current > high, higher, high)


def to_free(spec: Parameter, value: Array) -> Array:
    """The logit of the position between the bounds. A value on a bound moves inward by a rounding error."""
    low, high = _box(spec, value)
    least = jnp.finfo(value.dtype).eps * (1 + jnp.abs(value))
    return jnp.log(jnp.maximum(value - low, least)) - jnp.log(jnp.maximum(high - value, least))


def from_free(spec: Parameter, current: Array, free: Array) -> Array:
    low, high = _box(spec, current)
    inset = (high - low) * jax.nn.sigmoid(-jnp.where(free < 0, -free, free))
    return jnp.where(free < 0, low + inset, high - inset)
