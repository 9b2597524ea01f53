"""The choice of an executor, from the user's mode and a call's own arguments."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Any, Literal

import jax
import jax.core

from jaxcop.core.arrays import is_sharded, is_traced, refuse_forked_process, untraced
from jaxcop.core.inputs import as_choice
from jaxcop.core.module import Module
from jaxcop.core.primitives import on_cpu
from jaxcop.execution import costs
from jaxcop.execution.executor import Executor, TableExecutor
from jaxcop.execution.on_numpy import NUMPY
from jaxcop.execution.on_xla import CALLER, TRACED, XlaExecutor
from jaxcop.execution.sharding import free_devices
from jaxcop.numerics.random import is_key, is_threefry

type Mode = Literal["auto", "numpy", "xla"]

_setting = contextvars.ContextVar[Mode | Executor]("jaxcop.execution", default="auto")


def execution(mode: Mode | Executor) -> contextlib.AbstractContextManager[None]:
    """Within a `with` block, choose how calls run. It holds for this thread and the work that jaxcop starts.

    Whatever the mode, XLA runs all that is under `jit`, `vmap` or `grad`, and your own families.

    Args:
        mode: `"numpy"` compiles nothing. `"xla"` compiles for seconds, and is then several times faster,
            which suits a long loop. `"auto"`, the default, takes whichever finishes a first call sooner.

    Example:
        ```python
        import jaxcop as jc

        with jc.execution("xla"):
            density = jc.pairs.Clayton(2.0).pdf([0.3, 0.4])
        ```
    """
    if not isinstance(mode, Executor):
        as_choice(mode, "mode", ("auto", "numpy", "xla"))
    return _set_to(mode)


@contextlib.contextmanager
def _set_to(setting: Mode | Executor) -> Iterator[None]:
    token = _setting.set(setting)
    try:
        yield
    finally:
        _setting.reset(token)


def _needs(arguments: Any) -> set[str]:
    """What the arguments ask of an executor."""
    needs = set()

    def note(node: object) -> bool:
        if isinstance(node, Module):
            needs.add(node._needs)
        elif isinstance(node, jax.core.Tracer):
            needs.add("trace")
        elif is_sharded(node):
            needs.add("mesh")
        elif is_key(node) and not is_threefry(node):  # pyright: ignore[reportArgumentType]
            needs.add("xla")
        return False

    jax.tree.leaves(arguments, is_leaf=note)
    return needs


def xla() -> XlaExecutor:
    """For work that only XLA can do."""
    setting = _setting.get()
    return setting if isinstance(setting, XlaExecutor) else XlaExecutor(on_cpu())


def choose(load: float, *arguments: Any) -> Executor:
    """The executor for a call with this `load` (see `costs`) on these arguments."""
    needs = _needs(arguments)
    if "caller" in needs:
        return CALLER
    return TRACED if "trace" in needs else _for_concrete(load, needs)


def choose_for_fit(load: float, *arguments: Any, needs_xla: bool = False) -> TableExecutor:
    """`choose`, for concrete arguments."""
    return xla() if needs_xla else _for_concrete(load, _needs(arguments))


def _for_concrete(load: float, needs: set[str]) -> TableExecutor:
    refuse_forked_process()
    setting = _setting.get()
    if "xla" in needs:
        return xla()
    if "numpy" in needs or setting in ("numpy", NUMPY):
        return NUMPY
    if setting != "auto" or load > costs.BREAK_EVEN or "mesh" in needs or free_devices() > 1:
        return xla()
    return NUMPY


def on_the_host[**P, R](task: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Mark a function that makes choices from its arguments' values, and so refuses traced ones."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(function)
        def checked(*arguments: P.args, **options: P.kwargs) -> R:
            if is_traced(arguments, options):
                raise TypeError(
                    f"{task} runs on the host, so it cannot be under jit, vmap or grad. Fit once outside, "
                    "and call jaxcop.refit(model, u) inside."
                )
            with untraced():
                return function(*arguments, **options)

        return checked

    return decorate
