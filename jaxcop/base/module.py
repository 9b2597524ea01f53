"""Immutable dataclasses that are pytrees.

Equinox has these too, but it hashes a bound method by its arrays, so `jax.jit(model.log_prob)` fails.
"""

import dataclasses
from typing import Any, ClassVar, Self, TypeAlias, dataclass_transform

import jax

# A field that holds an array, and for which the constructor takes any numbers.
Leaf: TypeAlias = jax.Array | Any


def static(**options: Any) -> Any:
    """Declare a field that is part of the pytree's structure. It must be hashable."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, eq_default=False)
class Module:
    """Subclasses become frozen dataclasses whose fields are pytree children, unless `static`."""

    _children: ClassVar[tuple[str, ...]] = ()
    _statics: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        decorated: Any = dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
        fields = dataclasses.fields(decorated)
        cls._statics = tuple(field.name for field in fields if field.metadata.get("static"))
        cls._children = tuple(field.name for field in fields if field.name not in cls._statics)
        keys = [jax.tree_util.GetAttrKey(name) for name in cls._children]

        def flatten(module: Module) -> tuple[list[Any], tuple[Any, ...]]:
            values = module.__dict__
            return [values[name] for name in cls._children], tuple(values[name] for name in cls._statics)

        def flatten_with_keys(module: Module) -> tuple[list[Any], tuple[Any, ...]]:
            children, statics = flatten(module)
            return list(zip(keys, children, strict=True)), statics

        def unflatten(statics: tuple[Any, ...], children: Any) -> Module:
            names = cls._statics + cls._children
            return cls._unchecked(**dict(zip(names, (*statics, *children), strict=True)))

        jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)

    @classmethod
    def _unchecked(cls, **fields: Any) -> Self:
        """Build without the constructor's checks, which gradients and placeholders would fail."""
        module = object.__new__(cls)
        module.__dict__.update(fields)
        return module

    def _replace(self, **changes: Any) -> Self:
        return self._unchecked(**(self.__getstate__() | changes))

    def __getstate__(self) -> dict[str, Any]:
        """The fields alone, without cached properties."""
        return {name: self.__dict__[name] for name in self._children + self._statics}
