"""Work on many devices: which mesh a call is for, and what crosses to the host."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

T = TypeVar("T")
# A fit lays all the devices of a user's mesh along this one axis.
AXIS = "jaxcop"
BY_JOB, BY_ROW, COPIED = PartitionSpec(AXIS), PartitionSpec(None, AXIS), PartitionSpec()


def is_sharded(array: Any) -> bool:
    """Whether a concrete array lies on several devices."""
    concrete = isinstance(array, jax.Array) and not isinstance(array, jax.core.Tracer)  # pyright: ignore
    return concrete and isinstance(array.sharding, NamedSharding) and array.sharding.num_devices > 1


def mesh_for(array: Any) -> Mesh | None:
    """Outside a transformation: the mesh of the array, or else of `jax.set_mesh`. None for one device."""
    mesh = array.sharding.mesh if is_sharded(array) else jax.sharding.get_mesh()
    return mesh if mesh.size > 1 else None


@contextlib.contextmanager
def spread(array: Any) -> Iterator[None]:
    """Within this, tables are sharded by row over the mesh for `array`, and batches of edges by job."""
    mesh = mesh_for(array)
    with contextlib.nullcontext() if mesh is None else jax.set_mesh(Mesh(mesh.devices.ravel(), (AXIS,))):
        yield


def off_mesh() -> contextlib.AbstractContextManager[Any]:
    """For arrays that outlive the current mesh."""
    return contextlib.nullcontext() if jax.sharding.get_abstract_mesh().empty else jax.set_mesh(None)


def devices() -> int:
    """How many devices the work is `spread` over."""
    return jax.sharding.get_abstract_mesh().shape.get(AXIS, 1)


def laid_out(tree: T, layout: PartitionSpec) -> T:
    """Under `jit`, arrays moved to this layout if the work is `spread`."""
    return jax.lax.with_sharding_constraint(tree, layout) if devices() > 1 else tree


def automatic(function: Callable[..., Any], axis: int | None) -> Callable[..., Any]:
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


def over_mesh(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """`function(chunks, shared)`, with a share of the chunks' first axis on each device."""
    each = PartitionSpec(axes := free_axes())
    return jax.shard_map(
        function, in_specs=(each, COPIED), out_specs=each, axis_names=set(axes), check_vma=False
    )


def fetch(tree: T) -> T:
    """Arrays on the host, whole in every process. All that a fit reads from a device passes through here."""

    def whole(leaf: Any) -> Any:
        if not is_sharded(leaf) or leaf.is_fully_addressable or leaf.is_fully_replicated:
            return leaf
        with jax.set_mesh(leaf.sharding.mesh):
            return jax.device_put(leaf, NamedSharding(leaf.sharding.mesh, COPIED))

    tree = jax.tree.map(whole, tree)
    # Starting every copy before waiting for any costs one round trip, but on a CPU it is only overhead.
    return jax.tree.map(np.asarray, tree if jax.default_backend() == "cpu" else jax.device_get(tree))
