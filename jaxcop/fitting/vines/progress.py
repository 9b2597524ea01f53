"""The progress bar of a long fit."""

import threading

from tqdm import tqdm

# A fit that takes less than this shows no bar.
_QUIET_SECONDS = 3


class _Bar(tqdm):
    """With a lock of its own. tqdm's is shared between processes, and starts a further one to track it."""


_Bar.set_lock(threading.RLock())


def edge_bar(total: int, done: int, shown: bool) -> tqdm:
    return _Bar(total=total, initial=done, unit="edge", delay=_QUIET_SECONDS, leave=False, disable=not shown)
