"""Independent pieces of work on every core."""

import contextvars
import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax

from jaxcop.core.precision import float_type

# A NumPy call frees the interpreter for other threads only while it computes. A thread pays for each so many
# numbers in a call.
_NUMBERS_FOR_A_THREAD = 2**14


@functools.cache
def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since a fork copies no thread."""
    return ThreadPoolExecutor(cores(), thread_name_prefix="jaxcop")


def map_threads[T, R](function: Callable[[T], R], items: Sequence[T], numbers: int | None = None) -> list[R]:
    """`function` of each item, side by side, under the caller's settings.

    For NumPy work, give the `numbers` in a typical array, so that only as many threads run as pay.
    """
    threads = min(cores(), len(items))
    if numbers is not None:
        threads = min(threads, numbers // _NUMBERS_FOR_A_THREAD)
    # Devices that work together must meet their programs in one order.
    if threads < 2 or not jax.sharding.get_abstract_mesh().empty:
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    waiting = iter(enumerate(items))

    def work() -> None:
        try:
            for index, item in waiting:
                results[index] = function(item)
        finally:
            list(waiting)  # After an error or an interrupt, leave nothing for the others.

    # JAX keeps its settings by thread, outside Python's context.
    x64 = float_type().itemsize == 8
    device = jax.config.jax_default_device  # pyright: ignore[reportAttributeAccessIssue]

    def assist() -> None:
        with jax.enable_x64(x64), jax.default_device(device):
            work()

    pool = _pool(os.getpid())
    assistants = [pool.submit(contextvars.copy_context().run, assist) for _ in range(threads - 1)]
    work()
    for assistant in assistants:
        if not assistant.cancel():
            assistant.result()
    return results
