"""How XLA's programs are started, on a CPU and on an accelerator."""

import dataclasses
from collections.abc import Callable, Sequence

import jax

from jaxcop.execution.executor import TableExecutor
from jaxcop.execution.threads import map_threads


@dataclasses.dataclass(frozen=True)
class Launcher(TableExecutor):
    """On a CPU, small batches run side by side in threads. On an accelerator, wide ones run in turn."""

    on_cpu: bool

    def side_by_side[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """XLA runs a loop over cache-sized arrays on one core, so a CPU's cores must be fed by threads."""
        if not self.on_cpu or len(items) < 2:
            return [function(item) for item in items]
        return map_threads(lambda item: jax.block_until_ready(function(item)), items)

    def launch[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """For programs that may be new. On an accelerator too, threads then compile them side by side."""
        return self.side_by_side(function, items) if self.on_cpu else map_threads(function, items)
