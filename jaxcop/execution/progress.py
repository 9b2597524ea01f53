"""The progress bar of work that may be long. It shows on a terminal or in a notebook, and never in a log."""

import contextlib
import contextvars
import sys
import threading
from collections.abc import Callable, Iterator, Sequence

from tqdm import tqdm

# Work that takes less than this shows no bar.
_QUIET_SECONDS = 3


class _Bar(tqdm):
    """With a lock of its own. tqdm's is shared between processes, and starts a further one to track it."""


_Bar.set_lock(threading.RLock())
_outermost = contextvars.ContextVar[tqdm | None]("jaxcop.progress", default=None)


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def _bar(total: int, unit: str, done: int = 0, shown: bool = True) -> tqdm:
    hidden = not (shown and _is_watched())
    return _Bar(
        total=total, initial=done, unit=unit, delay=_QUIET_SECONDS, leave=False, miniters=0, disable=hidden
    )


@contextlib.contextmanager
def progress_bar(
    total: int, unit: str, done: int = 0, shown: bool = True
) -> Iterator[Callable[[int], object]]:
    """Gives the function that counts units as done. Within other work, it moves the outer bar's clock."""
    if _outermost.get() is not None:
        yield lambda _: tick()
        return
    with _bar(total, unit, done, shown) as bar:
        token = _outermost.set(bar)
        try:
            yield bar.update
        finally:
            _outermost.reset(token)


def tick() -> None:
    """Show that the work goes on, within a unit that is long."""
    if (bar := _outermost.get()) is not None:
        bar.update(0)


def counted[T](items: Sequence[T], unit: str) -> Iterator[T]:
    """The items, with a bar that counts them. It claims no later work, as a loop can be left at any time."""
    with _bar(len(items), unit, shown=_outermost.get() is None) as bar:
        for item in items:
            yield item
            bar.update(1)
            tick()


def shown_if(wanted: bool) -> contextlib.AbstractContextManager[object]:
    """Unless it is `wanted`, no work within this shows a bar."""
    return contextlib.nullcontext() if wanted else progress_bar(0, "", shown=False)
