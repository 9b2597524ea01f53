"""What every model has."""

import math
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcop.base.inputs import as_count
from jaxcop.base.memory import require_memory
from jaxcop.base.module import Module
from jaxcop.base.runtime import float_type, on_cpu
from jaxcop.base.unconstrained import flatten


class Model(Module):
    """A distribution with parameters."""

    @property
    def batch_shape(self) -> tuple[int, ...]:
        raise NotImplementedError

    @property
    def num_params(self) -> float:
        """The number of parameters; for a kernel estimate, the effective number."""
        raise NotImplementedError

    def log_prob(self, *data: Any, **options: Any) -> Array:
        raise NotImplementedError

    def pdf(self, *data: Any, **options: Any) -> Array:
        """The density, with the arguments of `log_prob`. It can overflow or underflow where that does not."""
        return jnp.exp(self.log_prob(*data, **options))

    def unconstrained(self, grids: bool = False) -> tuple[Array, Callable[[Array], Self]]:
        """The parameters as one flat array, and the function that makes a model of any such array.

        Every array gives a valid model. Kernel grids stay frozen unless `grids` is true.
        """
        return flatten(self, grids)

    def _draws(self, n: Any, batch_shape: tuple[int, ...] | None = None) -> tuple[int, ...]:
        """The shape of n draws, without the variables, once they are known to fit in memory."""
        shape = as_count(n, "n"), *(self.batch_shape if batch_shape is None else batch_shape)
        size = math.prod(shape) * getattr(self, "dim", 1) * float_type().itemsize
        devices = 1 if on_cpu() else max(jax.sharding.get_abstract_mesh().size, 1)
        require_memory(2 * size / devices, f"A sample of {shape[0]:,} rows", "Draw fewer rows at a time.")
        return shape

    def _broadcast_rows(self, rows: tuple[int, ...]) -> tuple[int, ...]:
        try:
            return np.broadcast_shapes(rows, self.batch_shape)
        except ValueError:
            raise ValueError(
                f"The rows have shape {rows} and the parameters have shape {self.batch_shape}, which do not "
                "broadcast. Give one parameter value for each row, or one for all."
            ) from None
