"""Keep work inside the memory: take it in blocks, or refuse it before any of it is done."""

import math
from typing import Any

import jax

from jaxcop.core.inputs import as_count
from jaxcop.core.precision import float_type
from jaxcop.core.primitives import on_cpu

# Asking the system takes longer than a small job does.
_TRIFLE = 2**28
# The numbers in a block of work whose memory must not grow with the problem.
NUMBERS_IN_A_BLOCK = 2**22


def free_bytes(on_host: bool = False) -> int:
    """Of one device; for a CPU or `on_host`, of the machine."""
    if not (on_host or on_cpu()) and (stats := jax.local_devices()[0].memory_stats()):
        return stats["bytes_limit"] - stats["bytes_in_use"]
    import psutil

    return psutil.virtual_memory().available


def require_memory(needed: float, work: str, remedy: str, on_host: bool = False) -> None:
    if needed > _TRIFLE and needed > (free := free_bytes(on_host)):
        raise MemoryError(
            f"{work} needs about {needed / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free. {remedy}"
        )


def blocks(count: int, numbers_each: int, numbers: int = NUMBERS_IN_A_BLOCK) -> list[slice]:
    """Which of so many items to take together."""
    step = max(numbers // max(numbers_each, 1), 1)
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def sample_shape(n: Any, batch_shape: tuple[int, ...], dim: int = 1) -> tuple[int, ...]:
    """The shape of n draws, without the variables, once they are known to fit in memory."""
    shape = as_count(n, "n"), *batch_shape
    size = math.prod(shape) * dim * float_type().itemsize
    sharing = 1 if on_cpu() else max(jax.sharding.get_abstract_mesh().size, 1)
    require_memory(2 * size / sharing, f"A sample of {shape[0]:,} rows", "Draw fewer rows at a time.")
    return shape
