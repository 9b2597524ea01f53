"""Models as flat arrays of free numbers."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxcop.core import xp
from jaxcop.core.module import Module
from jaxcop.core.parameters import Parameter
from jaxcop.core.precision import float_type
from jaxcop.core.primitives import stop_gradient


def flatten[M: Module](model: M, grids: bool) -> tuple[Array, Callable[[Array], M]]:
    """A flat array and its inverse, a pytree that holds the frozen part of the model."""
    return _to_free(model, grids), jax.tree_util.Partial(_from_free[grids], model)


def _is_family(node: Any) -> bool:
    return hasattr(node, "_free")


@jax.jit
def off_bounds[M: Module](model: M) -> M:
    return jax.tree.map(lambda part: part._off_bounds(), model, is_leaf=_is_family)


def free_parts(model: Any, grids: bool) -> list[dict[str, Any]]:
    return [part._free(grids) for part in jax.tree.leaves(model, is_leaf=_is_family)]


def with_free_parts(model: Any, free: list[dict[str, Any]]) -> Any:
    parts, structure = jax.tree.flatten(model, is_leaf=_is_family)
    return structure.unflatten([part._from_free(new) for part, new in zip(parts, free, strict=True)])


def _rebuilder(grids: bool) -> Callable[[Any, Array], Any]:
    @jax.jit
    def rebuild[M: Module](model: M, theta: Array) -> M:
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
    current = stop_gradient(current)
    # Halfway to a finite end of the domain, or twice as far from zero.
    lower = xp.maximum((current + domain.low) / 2, -2 * xp.abs(current))
    higher = xp.minimum((current + domain.high) / 2, 2 * xp.abs(current))
    return xp.where(current < low, lower, low), xp.where(current > high, higher, high)


def to_free(spec: Parameter, value: Array) -> Array:
    """The logit of the position between the bounds. A value on a bound moves inward by a rounding error."""
    low, high = _box(spec, value)
    least = np.finfo(value.dtype).eps * (1 + xp.abs(value))
    return xp.log(xp.maximum(value - low, least)) - xp.log(xp.maximum(high - value, least))


def from_free(spec: Parameter, current: Array, free: Array) -> Array:
    low, high = _box(spec, current)
    inset = (high - low) * xp.sigmoid(-xp.where(free < 0, -free, free))
    return xp.where(free < 0, low + inset, high - inset)
