"""Refuse work that cannot fit in memory, before any of it is done."""

import jax

from jaxcop.base.runtime import on_cpu

# Asking the system takes longer than a small job does.
_TRIFLE = 2**28


def free_bytes() -> int:
    """Of one device; for a CPU, of the machine."""
    if not on_cpu() and (stats := jax.local_devices()[0].memory_stats()):
        return stats["bytes_limit"] - stats["bytes_in_use"]
    import psutil

    return psutil.virtual_memory().available


def require_memory(needed: float, work: str, remedy: str) -> None:
    if needed > _TRIFLE and needed > (free := free_bytes()):
        raise MemoryError(
            f"{work} needs about {needed / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free. {remedy}"
        )
