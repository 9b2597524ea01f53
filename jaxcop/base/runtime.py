"""Where and how work runs: precision, tracing, padded sizes and CPU threads."""

import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import jax.core
import jax.extend.core
import jax.numpy as jnp
import numpy as np

T = TypeVar("T")
R = TypeVar("R")

with jax.core.eval_context():
    _UNTRACED = jax.extend.core.get_opaque_trace_state()


def float_type() -> np.dtype:
    """JAX's default float, in which jaxcop computes everything."""
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float64))


def cast(tree: T) -> T:
    """A model may have been built under another precision than it is used in."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, float_type()), tree)


def narrowed(values: Any) -> Any:
    """Host or traced numbers in the working precision. What is finite stays finite."""
    if is_traced(values):
        return values.astype(float_type())
    most, values = float(np.finfo(float_type()).max), np.asarray(values, float)
    return np.where(np.isinf(values), values, np.clip(values, -most, most)).astype(float_type())


def is_traced(*trees: Any) -> bool:
    """Whether any leaf is a tracer, whose value cannot be read."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def is_eager() -> bool:
    """Whether the caller is outside every JAX transformation."""
    return jax.extend.core.get_opaque_trace_state() == _UNTRACED


def array_module() -> Any:
    """For the bookkeeping around compiled programs: NumPy outside a transformation, where it compiles
    nothing.
    """
    return np if is_eager() else jnp


def on_cpu() -> bool:
    device = jax.config.jax_default_device  # pyright: ignore[reportAttributeAccessIssue]
    return (getattr(device, "platform", device) or jax.default_backend()) == "cpu"


def bucket(size: int, smallest: int = 1) -> int:
    """Round up to 2^k or 1.5 * 2^k, so that similar sizes share a compiled program."""
    size = max(size, smallest, 1)
    power = 1 << (size - 1).bit_length()
    return 3 * power // 4 if 4 * size <= 3 * power else power


def padded(array: Any, shape: Sequence[int], fill: float = 0) -> np.ndarray:
    """Extend the leading axes of a host array to `shape`."""
    array = np.asarray(array)
    result = np.full((*shape, *array.shape[len(shape) :]), fill, array.dtype)
    result[tuple(slice(size) for size in array.shape)] = array
    return result


def in_chunks(function: Callable[..., Any], *arrays: Any, sizes: Sequence[int] = (256, 4096, 65536)) -> Any:
    """Apply a function of rows to host arrays, in pieces of a few `sizes` only, since each is compiled."""
    n, sizes = len(arrays[0]), sizes if on_cpu() else [16 * size for size in sizes]
    size = next((size for size in sizes if n <= 4 * size), sizes[-1])

    def piece(start: int) -> Any:
        result = function(*(padded(array[start : start + size], [size], 0.5) for array in arrays))
        return jax.tree.map(lambda leaf: np.asarray(leaf)[: n - start], result)

    return jax.tree.map(lambda *parts: np.concatenate(parts), *parallel_map(piece, range(0, n or 1, size)))


def jit_for_threads(function: Callable[..., R], hasty: bool = False, **options: Any) -> Callable[..., R]:
    """`jax.jit` for the pieces of a `parallel_map`, which cannot be called under a transformation.

    Such a piece has a core to itself, so XLA must not split its kernels further. Its long chains of
    arithmetic also run 1.4 times faster on 512-bit vectors, where the processor has them. If `hasty`, JAX
    0.10 takes its older emitters, which compile a third sooner and run up to a quarter slower.
    """
    tuning = {"xla_cpu_prefer_vector_width": 512, "xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
    tuning |= {"xla_cpu_use_fusion_emitters": False} if hasty and jax.__version_info__ < (0, 11) else {}
    return jax.jit(function, compiler_options=tuning, **options)


@functools.cache
def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(cores(), thread_name_prefix="jaxcop")


def parallel_map(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Map over independent pieces of work, on every core when the device is a CPU.

    XLA runs a loop over cache-sized arrays on one core, so the cores must be fed by threads.
    """
    # Devices that work together must meet their programs in one order.
    if len(items) < 2 or not on_cpu() or not jax.sharding.get_abstract_mesh().empty:
        return [function(item) for item in items]
    # JAX's context managers are thread-local, so the workers need the caller's.
    x64 = float_type() == np.float64
    device = jax.config.jax_default_device  # pyright: ignore[reportAttributeAccessIssue]
    results: list[Any] = [None] * len(items)
    waiting = iter(enumerate(items))

    def work() -> None:
        try:
            for index, item in waiting:
                results[index] = jax.block_until_ready(function(item))
        finally:
            list(waiting)  # After an error or an interrupt, leave nothing for the others.

    def assist() -> None:
        with jax.enable_x64(x64), jax.default_device(device):
            work()

    assistants = [_pool().submit(assist) for _ in range(min(cores(), len(items)) - 1)]
    work()
    for assistant in assistants:
        if not assistant.cancel():
            assistant.result()
    return results
