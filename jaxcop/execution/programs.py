"""Compiled programs, of which a process keeps only those that it used last.

A solver's program takes about 10 MB and 300 memory maps, and Linux allows a process 65,530 maps.
"""

import functools
import itertools
import threading
from collections.abc import Callable
from typing import Any

import jax

from jaxcop.core.precision import cast
from jaxcop.execution.executor import Formula

# More than twice what the largest single job needs: a fit to a mixed table, with all families.
MOST_PROGRAMS = 300

# A program that has a core to itself must not split its kernels further. Its long chains of arithmetic also
# run 1.4 times faster on 512-bit vectors, where the processor has them.
_ON_ONE_CORE = {"xla_cpu_prefer_vector_width": 512, "xla_disable_hlo_passes": "cpu-parallel-task-assigner"}

_clock = itertools.count()
_lock = threading.Lock()
_kept: set["Programs"] = set()


class Programs:
    """`jax.jit` of one function: a program for each shape, all of which are dropped together.

    Those for `one_core` run as the pieces of a `map_threads`, and cannot be under a transformation.
    """

    def __init__(self, function: Callable[..., Any], one_core: bool = False, **options: Any) -> None:
        self._function = function
        self._options: dict[str, Any] = options | ({"compiler_options": _ON_ONE_CORE} if one_core else {})
        self._last_use = 0
        self._forget()

    def _forget(self) -> None:
        # JAX's caches hold a program for as long as the function that it was traced from.
        def counted(*arguments: Any) -> Any:
            self._count += 1
            return self._function(*arguments)

        counted.__name__ = getattr(self._function, "__name__", "formula")
        self._count = 0
        self._jitted = jax.jit(counted, **self._options)

    def __call__(self, *arguments: Any) -> Any:
        self._last_use = next(_clock)
        before = self._count
        result = self._jitted(*arguments)
        if self._count > before:
            self._make_room()
        return result

    def _make_room(self) -> None:
        with _lock:
            _kept.add(self)
            while kept_programs() > MOST_PROGRAMS:
                oldest = min(_kept, key=lambda each: each._last_use)
                oldest._forget()
                _kept.remove(oldest)


def kept_programs() -> int:
    return sum(each._count for each in _kept)


def programs(one_core: bool = False, **options: Any) -> Callable[[Callable[..., Any]], Programs]:
    """`Programs` as a decorator. The `options` are those of `jax.jit`."""
    return functools.partial(Programs, one_core=one_core, **options)


@functools.lru_cache(maxsize=4 * MOST_PROGRAMS)
def compiled(formula: Formula, one_core: bool = False, casts: bool = True) -> Programs:
    """A formula's programs. If it `casts`, it gets its float arguments in the working precision."""

    def program(*arguments: Any) -> Any:
        return formula(*(cast(arguments) if casts else arguments))

    program.__name__ = formula.function.__name__
    return Programs(program, one_core)
