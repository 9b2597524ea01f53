"""Where an array lies: on the host, on one device or several, or in a JAX transformation."""

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager

import jax
import jax.core
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec


def is_traced(*trees: object) -> bool:
    """Whether any leaf is a tracer, whose value cannot be read."""
    # JAX sorts a dictionary's keys, and users' column names may have no order.
    for leaf in jax.tree.leaves(trees, is_leaf=lambda node: isinstance(node, dict)):
        if isinstance(leaf, jax.core.Tracer) or (isinstance(leaf, dict) and is_traced(*leaf.values())):
            return True
    return False


def is_sharded(array: object) -> bool:
    """Whether a concrete array lies on several devices."""
    if not isinstance(array, jax.Array) or isinstance(array, jax.core.Tracer):
        return False
    return isinstance(array.sharding, NamedSharding) and array.sharding.num_devices > 1


@functools.cache
def _first_process() -> int:
    return os.getpid()


def refuse_forked_process() -> None:
    """JAX's threads do not survive a fork, and a child that calls on them waits for ever."""
    if _first_process() != os.getpid():
        raise RuntimeError(
            "This process was forked from one that had used JAX, which cannot run in such a copy. Start "
            'workers with multiprocessing.get_context("spawn") or "forkserver".'
        )


@contextmanager
def untraced() -> Iterator[None]:
    """Within this, work on concrete arrays is done at once, even if the caller is under `jit`."""
    refuse_forked_process()
    with jax.core.eval_context():
        yield


def to_device[T](tree: T) -> T:
    """NumPy leaves as JAX arrays, as users get them. Unlike `jnp.asarray`, it compiles nothing."""

    def put(leaf: object) -> object:
        return jax.device_put(np.asarray(leaf)) if isinstance(leaf, np.ndarray | np.generic) else leaf

    with untraced():
        return jax.tree.map(put, tree)


def to_host[T](tree: T) -> T:
    """Concrete JAX leaves as NumPy arrays, whole in every process. Tracers stay as they are."""
    leaves, structure = jax.tree.flatten(tree)
    places = [i for i, leaf in enumerate(leaves) if _is_concrete(leaf)]
    arrays = [_addressable(leaves[i]) for i in places]
    # Starting every copy before waiting for any costs one round trip, but on a CPU it is only overhead.
    if len(arrays) > 1 and jax.default_backend() != "cpu":
        arrays = jax.device_get(arrays)
    for i, array in zip(places, arrays, strict=True):
        leaves[i] = np.asarray(array)
    return structure.unflatten(leaves)


def _is_concrete(leaf: object) -> bool:
    return isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer)


def _addressable(array: jax.Array) -> jax.Array:
    sharding = array.sharding
    if array.is_fully_addressable or array.is_fully_replicated or not isinstance(sharding, NamedSharding):
        return array
    with jax.set_mesh(sharding.mesh):  # pyright: ignore[reportArgumentType]
        return jax.device_put(array, NamedSharding(sharding.mesh, PartitionSpec()))
