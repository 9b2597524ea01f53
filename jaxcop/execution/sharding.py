"""Work on many devices: which mesh a call is for, and how arrays are laid out on it."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, PartitionSpec

from jaxcop.core.arrays import is_sharded, to_host, untraced
from jaxcop.core.inputs import Scale, Width, is_normal, matched
from jaxcop.core.precision import float_type
from jaxcop.execution.programs import programs
from jaxcop.numerics.scale import checked_rows

# A fit lays all the devices of a user's mesh along this one axis.
AXIS = "jaxcop"
BY_JOB, BY_ROW, COPIED = PartitionSpec(AXIS), PartitionSpec(None, AXIS), PartitionSpec()


def mesh_for(array: Any) -> Mesh | None:
    """Outside a transformation: the mesh of the array, or else of `jax.set_mesh`. None for one device."""
    mesh = array.sharding.mesh if is_sharded(array) else jax.sharding.get_mesh()
    return mesh if mesh.size > 1 else None


@contextlib.contextmanager
def on_mesh_of(array: Any) -> Iterator[None]:
    """Within this, tables are sharded by row over the mesh for `array`, and batches of edges by job."""
    mesh = mesh_for(array)
    with contextlib.nullcontext() if mesh is None else jax.set_mesh(Mesh(mesh.devices.ravel(), (AXIS,))):
        yield


def off_mesh() -> contextlib.AbstractContextManager[Any]:
    """For arrays that outlive the current mesh."""
    return contextlib.nullcontext() if jax.sharding.get_abstract_mesh().empty else jax.set_mesh(None)


def devices() -> int:
    """How many devices the work of `on_mesh_of` is spread over."""
    return jax.sharding.get_abstract_mesh().shape.get(AXIS, 1)


def laid_out[T](tree: T, layout: PartitionSpec) -> T:
    """Under `jit`, arrays moved to this layout if the work is spread over a mesh."""
    return jax.lax.with_sharding_constraint(tree, layout) if devices() > 1 else tree


def with_free_layouts(function: Callable[..., Any], axis: int | None) -> Callable[..., Any]:
    """Under `jit`: the function with XLA choosing the layouts inside it, whatever the types of the mesh's
    axes.

    The result is sharded over the whole mesh along `axis`, or copied to every device if that is None.
    """
    mesh = jax.sharding.get_abstract_mesh()

    def layout(axes: tuple[Any, ...]) -> PartitionSpec:
        return COPIED if axis is None or not axes else PartitionSpec(*[None] * axis, axes)

    def inner(*arguments: Any) -> Any:
        return jax.lax.with_sharding_constraint(function(*arguments), layout(free_axes()))

    return (
        jax.sharding.auto_axes(inner, out_sharding=layout(mesh.explicit_axes))
        if mesh.explicit_axes
        else inner
    )


def free_axes() -> tuple[Any, ...]:
    """The axes of the current mesh that no `shard_map` has claimed."""
    mesh = jax.sharding.get_abstract_mesh()
    return tuple(name for name in mesh.axis_names if name not in mesh.manual_axes)


def free_devices() -> int:
    """How many devices of the current mesh can share a call's rows."""
    mesh = jax.sharding.get_abstract_mesh()
    return math.prod(mesh.shape[axis] for axis in free_axes())


def over_mesh(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """`function(chunks, shared)`, with a share of the chunks' first axis on each device."""
    each = PartitionSpec(axes := free_axes())
    return jax.shard_map(
        function, in_specs=(each, COPIED), out_specs=each, axis_names=set(axes), check_vma=False
    )


def checked_shards(data: Any, width: Width, scale: Scale) -> tuple[Any, bool]:
    """`checked_rows`, except that a sharded array stays where it is."""
    if not is_sharded(data):
        return checked_rows(data, width, scale)
    width = matched(data, width)[1]
    with untraced(), jax.set_mesh(mesh_for(data)):
        fits = data.ndim and data.size and width in (None, data.shape[-1])
        if not (fits and to_host(_in_range(data, is_normal(scale)))):
            checked_rows(data, width, scale)  # Gathers the rows, to name the culprit.
        return data.astype(float_type()), is_normal(scale)


def sampled_rows(data: Any, rows: Any) -> np.ndarray:
    """Some rows of a table, on the host. The others of a sharded one stay where they are."""
    if not is_sharded(data) or isinstance(rows, slice):
        return to_host(data)[rows]
    with untraced(), jax.set_mesh(mesh_for(data)):
        return to_host(_taken(data, rows))


@programs()
def _taken(data: Array, rows: Array) -> Array:
    return with_free_layouts(lambda data, rows: data[rows], None)(data, rows)


@programs(static_argnums=1)
def _in_range(data: Array, are_scores: bool) -> Array:
    return ~jnp.any(jnp.isinf(data) if are_scores else (data < 0) | (data > 1))
