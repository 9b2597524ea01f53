"""What every model has."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from jax import Array

from jaxcop.core import xp
from jaxcop.core.arrays import is_sharded, to_device, to_host
from jaxcop.core.module import Module
from jaxcop.core.unconstrained import flatten


class Model(Module, ABC):
    """A distribution with parameters."""

    @property
    @abstractmethod
    def batch_shape(self) -> tuple[int, ...]:
        """The shape of the rows that the parameters vary over; `()` if they do not."""

    @property
    @abstractmethod
    def num_params(self) -> float:
        """The number of parameters; for a kernel estimate, the effective number."""

    def log_prob(self, *data: Any, **options: Any) -> Array:
        raise NotImplementedError

    def pdf(self, *data: Any, **options: Any) -> Array:
        """The density, with the arguments of `log_prob`. It can overflow or underflow where that does not."""
        log_prob = self.log_prob(*data, **options)
        with np.errstate(over="ignore"):
            return to_device(xp.exp(log_prob if is_sharded(log_prob) else to_host(log_prob)))

    def unconstrained(self, grids: bool = False) -> tuple[Array, Callable[[Array], Self]]:
        """The parameters as one flat array, and the function that makes a model of any such array.

        Every array gives a valid model. Kernel grids stay frozen unless `grids` is true.
        """
        return flatten(self, grids)

    def _broadcast_rows(self, rows: tuple[int, ...]) -> tuple[int, ...]:
        _refuse_column_against_row(rows, self.batch_shape)
        try:
            return np.broadcast_shapes(rows, self.batch_shape)
        except ValueError:
            raise ValueError(
                f"The rows have shape {rows} and the parameters have shape {self.batch_shape}, which do not "
                "broadcast. Give one parameter value for each row, or one for all."
            ) from None


def _refuse_column_against_row(first: tuple[int, ...], second: tuple[int, ...]) -> None:
    """Shapes (n, 1) and (n,) broadcast to (n, n), which nobody who has a value for each of n rows wants."""
    for column, row in ((first, second), (second, first)):
        if row and row[-1] > 1 and column == (*row, 1):
            raise ValueError(
                f"Parameters and rows of shapes {column} and {row} would pair every one with every other. "
                f"Drop the last axis of the {column} array, as with x[..., 0]. For the whole table, give the "
                "other a first axis, as with y[None]."
            )


def broadcast_batches(*shapes: tuple[int, ...], names: Sequence[str] = ()) -> tuple[int, ...]:
    """The shape to which parameters of these shapes, and perhaps these `names`, broadcast."""
    for first, second in itertools.combinations(set(shapes), 2):
        _refuse_column_against_row(first, second)
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        shown = dict(zip(names, shapes, strict=True)) if names else list(shapes)
        raise ValueError(f"The parameters' shapes must broadcast together, but are {shown}.") from None
