"""Immutable dataclasses that are pytrees.

Equinox has these too, but it hashes a bound method by its arrays, so `jax.jit(model.log_prob)` fails.
"""

import dataclasses
import sys
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Literal, Self, dataclass_transform

import jax

# A field that holds an array, and for which the constructor takes any numbers.
type Leaf = jax.Array | Any
# What can run a module's formulas: any executor; only one of them; or only its caller, as it stands.
type Needs = Literal["nothing", "numpy", "xla", "caller"]


def static(kept: Callable[[Any], Any] | None = None, **options: Any) -> Any:
    """Declare a field that is part of the pytree's structure. It must be hashable.

    `kept` gives the part of it that stays when the pytree is taken apart. The rest, such as the report of a
    fit, then neither tells two pytrees apart, nor passes from one to another in a cached trace.
    """
    return dataclasses.field(metadata={"static": True, "kept": kept}, **options)


@dataclass_transform(frozen_default=True, eq_default=False)
class Module:
    """Subclasses become frozen dataclasses whose fields are pytree children, unless `static`."""

    _children: ClassVar[tuple[str, ...]] = ()
    _statics: ClassVar[tuple[str, ...]] = ()
    # On NumPy, a formula that calls `jax.numpy` would be differenced in float32, and wrong in silence.
    _may_call_jax: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        decorated: Any = dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
        fields = dataclasses.fields(decorated)
        cls._statics = tuple(field.name for field in fields if field.metadata.get("static"))
        cls._children = tuple(field.name for field in fields if field.name not in cls._statics)
        is_ours = cls.__module__.startswith("jaxcop.") and "jnp" not in vars(sys.modules[cls.__module__])
        if not is_ours and "_may_call_jax" not in vars(cls):
            cls._may_call_jax = True
        trims = [field.metadata["kept"] for field in fields if field.name in cls._statics]
        trimmed = [(place, kept) for place, kept in enumerate(trims) if kept]
        keys = [jax.tree_util.GetAttrKey(name) for name in cls._children]

        def flatten(module: Module) -> tuple[list[Any], tuple[Any, ...]]:
            statics = [getattr(module, name) for name in cls._statics]
            for place, kept in trimmed:
                statics[place] = kept(statics[place])
            return module._fields(), tuple(statics)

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

    def _assign(self, **fields: Any) -> None:
        """For constructors, as the fields are frozen."""
        self.__dict__.update(fields)

    @property
    def _needs(self) -> Needs:
        return "xla" if self._may_call_jax else "nothing"

    def _fields(self) -> list[Any]:
        """The values of the fields that are not static."""
        return [self.__dict__[name] for name in self._children]

    def _replace(self, **changes: Any) -> Self:
        return self._unchecked(**(self.__getstate__() | changes))

    def __getstate__(self) -> dict[str, Any]:
        """The fields alone, without cached properties."""
        return {name: getattr(self, name) for name in self._children + self._statics}


class Deferred(Module):
    """A record that computes only the fields that are read.

    XLA drops the others when it compiles. On NumPy, a field waits until its first reader asks for it.
    """

    @classmethod
    def lazily(cls, like: Any, *fields: Any) -> Self:
        """Each field is its value, or a function that gives it. `like` is an array that they derive from."""
        if isinstance(like, jax.Array):
            return cls(*(field() if callable(field) else field for field in fields))
        return cls._unchecked(_pending=dict(zip(cls._children, fields, strict=True)))

    def map_fields(self, function: Callable[[Any], Any]) -> Self:
        """On NumPy: the record with `function` of each field, as that is read."""
        return self.lazily(
            None, *(lambda name=name: function(getattr(self, name)) for name in self._children)
        )

    @property
    def is_lazy(self) -> bool:
        return "_pending" in self.__dict__

    def __getattr__(self, name: str) -> Any:
        pending = self.__dict__.get("_pending", ())
        if name not in pending:
            raise AttributeError(name)
        field = pending[name]
        # Dropping the function frees the arrays that it holds.
        value = self.__dict__[name] = pending[name] = field() if callable(field) else field
        return value

    def __getitem__(self, place: int) -> Any:
        return getattr(self, self._children[place])

    def __iter__(self) -> Iterator[Any]:
        return (getattr(self, name) for name in self._children)
