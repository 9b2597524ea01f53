"""Models that declare their parameters, and so get checks, batch shapes and free coordinates."""

import dataclasses
import functools
from dataclasses import KW_ONLY
from typing import Any, ClassVar, Self

import numpy as np
from jax import Array

from jaxcop.core import xp
from jaxcop.core.arrays import is_traced
from jaxcop.core.model import Model, broadcast_batches
from jaxcop.core.module import static
from jaxcop.core.parameters import Interval, Parameter
from jaxcop.core.unconstrained import from_free, to_free

# Logits of a place between two bounds: within 1e-6 of one, and within 1e-3.
_LOGIT_ON_BOUND = 14
_LOGIT_INSIDE = 7


class Family(Model):
    """A model whose fields are declared with `parameter`.

    Its `status` is what a fit had to say of it, such as that an estimate lies on a bound, or nothing.
    """

    _: KW_ONLY
    status: str = static(kept=lambda _: "", default="")
    # The fields that are arrays even for one member, and their numbers of axes.
    _own_axes: ClassVar[dict[str, int]] = {}

    def __post_init__(self) -> None:
        self._assign(**self._checked(self.__getstate__()))
        self._check_shapes()

    def _construct(self, **fields: Any) -> None:
        """For a constructor whose arguments are the fields' public names."""
        self._assign(**fields)
        self.__post_init__()

    @classmethod
    @functools.cache
    def _parameters(cls) -> dict[str, Parameter]:
        fields = dataclasses.fields(cls)
        return {field.name: field.metadata["parameter"] for field in fields if "parameter" in field.metadata}

    @classmethod
    def _domains(cls) -> dict[str, Interval]:
        return {name: spec.domain for name, spec in cls._parameters().items()}

    @classmethod
    def _checked(cls, values: dict[str, Any]) -> dict[str, Array]:
        domains = cls._domains().items()
        return {
            name: domain.check(values[name], f"{cls.__name__}'s {public_name(name)}", cls._advice(name))
            for name, domain in domains
        }

    @classmethod
    def _advice(cls, name: str) -> str:
        """What to add to the error for an invalid parameter."""
        return ""

    def _check_shapes(self) -> None:
        names = list(self._parameters())
        broadcast_batches(*(getattr(self, name).shape for name in names), names=names)

    def _valid(self) -> Array:
        """Whether the parameters are valid, over the batch. Traced ones escape the constructor's check."""
        valid: Any = np.True_
        for name, domain in self._domains().items():
            own_axes = tuple(range(-self._own_axes.get(name, 0), 0))
            valid = valid & domain.contains(getattr(self, name)).all(axis=own_axes)
        return valid

    def _validity(self) -> Array:
        """1, or NaN where the parameters are invalid."""
        return xp.where(self._valid(), 1.0, np.nan)

    def _units(self) -> dict[str, Any]:
        """The unit of each parameter's link, such that the likelihood is about equally curved in all."""
        return dict.fromkeys(self._parameters(), 1)

    def _linked(self) -> dict[str, Array]:
        """The parameters on their links, in their units: the coordinates of a fit."""
        units = self._units()
        return {
            name: spec.link.forward(getattr(self, name)) / units[name]
            for name, spec in self._parameters().items()
        }

    def _from_linked(self, coordinates: dict[str, Array]) -> Self:
        specs = self._parameters()
        units = self._units()
        return self._replace(
            **{name: specs[name].link.back(t * units[name]) for name, t in coordinates.items()}
        )

    def _free(self, grids: bool) -> dict[str, Any]:
        return {name: to_free(spec, getattr(self, name)) for name, spec in self._parameters().items()}

    def _from_free(self, free: dict[str, Any]) -> Self:
        specs = self._parameters()
        return self._replace(
            **{name: from_free(specs[name], getattr(self, name), free[name]) for name in free}
        )

    def _off_bounds(self) -> Self:
        """A parameter on a bound has no gradient in the free coordinates, so move it a little inside."""
        free = Family._free(self, False)
        moved = {
            name: xp.where(abs(t) > _LOGIT_ON_BOUND, _LOGIT_INSIDE * xp.sign(t), t)
            for name, t in free.items()
        }
        return Family._from_free(self, moved)  # pyright: ignore[reportReturnType]

    @property
    def family(self) -> str:
        """The family's lower-case name."""
        return type(self).__name__.lower()

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The shape to which the parameters broadcast; `()` for one member."""
        shapes = {name: np.shape(getattr(self, name)) for name in self._domains()}
        return np.broadcast_shapes(*(s[: len(s) - self._own_axes.get(name, 0)] for name, s in shapes.items()))

    @property
    def num_params(self) -> float:
        return sum(np.size(getattr(self, name)) for name in self._parameters())

    def _describe(self) -> list[str]:
        return self._shown(*self._parameters())

    def _shown(self, *names: str) -> list[str]:
        return [f"{public_name(name)}={_show(getattr(self, name))}" for name in names]

    def __repr__(self) -> str:
        status = [f"status={self.status!r}"] if self.status else []
        return f"{type(self).__name__}({', '.join([*self._describe(), *status])})"


def public_name(field: str) -> str:
    """A field ends in an underscore if a method has its name. Constructors, text and files leave that off."""
    return field.removesuffix("_")


def total(values: Any) -> Any:
    """The sum as a Python number, unless it is traced."""
    return values.sum() if is_traced(values) else float(np.asarray(values).sum())


def _show(value: Any) -> str:
    if is_traced(value) or not hasattr(value, "shape"):
        return repr(value)
    if value.ndim == 1 and len(value) <= 4:
        return f"[{', '.join(f'{each:.6g}' for each in value.tolist())}]"
    return f"<array of shape {value.shape}>" if value.shape else f"{float(value):.6g}"
