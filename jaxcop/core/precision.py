"""The working precision: JAX's default float, in which models are held and results are given."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcop.core.arrays import is_traced


def float_type() -> np.dtype:
    """JAX's default float."""
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float64))


def cast[T](tree: T) -> T:
    """The float leaves as JAX arrays of the working precision. A model may have been built in another."""

    def convert(leaf: Any) -> Any:
        is_float = jnp.issubdtype(jax.typeof(leaf).dtype, jnp.floating)
        return jnp.asarray(leaf, float_type()) if is_float else leaf

    return jax.tree.map(convert, tree)


def to_working_dtype(values: Any) -> Any:
    """Host or traced numbers in the working precision. What is finite stays finite."""
    if is_traced(values):
        return values.astype(float_type())
    values = np.asarray(values, float)
    most = float(np.finfo(float_type()).max)
    return np.where(np.isinf(values), values, np.clip(values, -most, most)).astype(float_type())
