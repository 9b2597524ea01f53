"""Pack a job's tasks into blocks of one operation, and give their values slots. All on the host."""

import itertools
from collections import deque
from typing import Any, NamedTuple

import numpy as np

from jaxcop.core.precision import float_type
from jaxcop.execution.padding import bucket
from jaxcop.pairs.intervals import SAMPLING_NODES, full_nodes
from jaxcop.pairs.oriented import orientation
from jaxcop.vine.engine.tasks import DRAW, Job, Tasks, result_rows, tasks_for
from jaxcop.vine.layout import Layout

# Blocks are narrowed when fewer than one of so many lanes would be real.
_EMPTIEST = 8
# The numbers in a block, and the variables for each lane: on a CPU, and on an accelerator.
_CPU_BLOCK = 2048, 16
_ACCELERATOR_BLOCK = 2**21, 2


class Operation(NamedTuple):
    stack: int  # One past the last means finding atoms, and `DRAW` drawing inside an interval.
    inverts: bool
    nodes: int = 1  # Of the quadrature across the given interval; 1 if that is a point.
    gives_atoms: bool = False


class Schedule(NamedTuple):
    """Steps of `width` tasks that share an operation and do not depend on each other.

    Input j starts in slot j. Each lane has a last slot of its own for results that nobody reads.
    """

    operations: tuple[Operation, ...]
    operation: np.ndarray  # (steps,)
    places: (
        np.ndarray
    )  # (steps, 4, width): the slots of the two inputs and the output; the place in the stack.
    settings: np.ndarray  # (steps, 4, width): swap, sign1, sign2, and 1 where the log-density counts.
    results: np.ndarray  # The buffer's rows that hold the results, counting both ends of each interval.
    slots: int
    lanes: np.ndarray  # (steps,): how many tasks are real.

    @property
    def width(self) -> int:
        return self.places.shape[-1]

    def runs(self) -> list[tuple[Operation, int, int]]:
        """Each stretch of steps that share their operation, with its start and its end."""
        starts = np.flatnonzero(np.diff(self.operation, prepend=-1, append=-1)).tolist()
        return [
            (self.operations[self.operation[start]], start, end) for start, end in itertools.pairwise(starts)
        ]


def _blocks(tasks: Tasks, kinds: list[int], width: int) -> list[list[int]]:
    """List scheduling: stay with an operation while it fills blocks, then take the one with most ready."""
    readers: dict[int, list[int]] = {}
    initial, values = set(tasks.initial.tolist()), tasks.values.tolist()
    waiting = [0] * len(kinds)
    ready: dict[int, deque[int]] = {kind: deque() for kind in sorted(set(kinds))}
    for task, (first, second, _) in enumerate(values):
        for value in {first, second} - initial:
            readers.setdefault(value, []).append(task)
            waiting[task] += 1
        if not waiting[task]:
            ready[kinds[task]].append(task)
    blocks: list[list[int]] = []
    queue: deque[int] = deque()
    while len(queue) >= width or (queue := max(ready.values(), key=len, default=queue)):
        blocks.append([queue.popleft() for _ in range(min(width, len(queue)))])
        for task in blocks[-1]:
            for reader in readers.get(values[task][2], ()):
                waiting[reader] -= 1
                if not waiting[reader]:
                    ready[kinds[reader]].append(reader)
    return blocks


def _allocate(tasks: Tasks, blocks: list[list[int]]) -> tuple[np.ndarray, int]:
    """A slot for each value, reused once the value's last reader has run; and the number of slots."""
    values = tasks.values.tolist()
    size = max(tasks.values.max(initial=0), tasks.initial.max()) + 1
    unread = np.bincount(np.r_[tasks.values[:, :2].ravel(), tasks.results], minlength=size).tolist()
    slot = np.full(size, -1)
    slot[tasks.initial] = np.arange(count := len(tasks.initial))
    free: list[int] = []
    for block in blocks:
        for value in (value for task in block for value in values[task][:2]):
            unread[value] -= 1
            if not unread[value]:
                free.append(int(slot[value]))
        for value in (values[task][2] for task in block):
            if unread[value]:
                slot[value] = free.pop() if free else count
                count = max(count, slot[value] + 1)
    return slot, int(count)


def most_steps(tasks: int, width: int) -> int:
    """The most steps that a schedule takes for so many tasks."""
    return tasks if width <= _EMPTIEST else _EMPTIEST * tasks // width


def block_width(dim: int, rows: int, on_cpu: bool) -> int:
    """On XLA: enough lanes to fill a CPU's cache or an accelerator, but not so many that they stay empty."""
    numbers, share = _CPU_BLOCK if on_cpu else _ACCELERATOR_BLOCK
    return 2 ** int(np.log2(max(1, min(numbers // rows, bucket(dim) // share))))


def noise_tile(n: int) -> int:
    """Of n rows, how many are drawn with one key. Every chunk is a multiple of it."""
    return 8 if n <= 8 else 64 if n <= 64 else 256


def schedule(layout: Layout, job: Job, width: int) -> Schedule:
    key = job, width, float_type()
    if key not in layout.memo:
        layout.memo[key] = _schedule(layout, job, width)
    return layout.memo[key]


def _schedule(layout: Layout, job: Job, width: int) -> Schedule:
    tasks = tasks_for(layout, job)
    atom_lookups = np.arange(len(layout.discrete))

    def by_task(of_edges: np.ndarray, of_atom_lookups: Any, of_draws: int) -> np.ndarray:
        return np.concatenate([of_edges, 0 * atom_lookups + of_atom_lookups, [of_draws]])[tasks.edge]

    stack = by_task(layout.stack, layout.stack.max(initial=-1) + 1, DRAW)
    first, second = (by_task(np.isin(side, layout.discrete), 0, 0) for side in layout.variables.T)
    given, own = np.where(tasks.side, first, second), np.where(tasks.side, second, first)
    traits = tasks.inverts, given, (own & ~tasks.inverts) | tasks.on_interval
    present, kinds = np.unique(8 * stack + np.dot([4, 2, 1], traits), return_inverse=True)
    blocks = _blocks(tasks, kinds.tolist(), width)
    if len(blocks) > most_steps(len(kinds), width):  # Few tasks are ready at once, as along a path.
        return _schedule(layout, job, width // _EMPTIEST)
    slot, slots = _allocate(tasks, blocks)
    # A block is filled up with copies of its first task, which keep nothing.
    task = np.array([block + block[:1] * (width - len(block)) for block in blocks], int).reshape(-1, width)
    real = np.arange(width) < np.array([len(block) for block in blocks], int)[:, None]
    first, second, output = np.moveaxis(slot[tasks.values[task]], -1, 0)
    output = np.where(real & (output >= 0), output, slots + np.arange(width))
    places = np.stack([first, second, output, by_task(layout.index, atom_lookups, 0)[task]], axis=1)
    swap, sign1, sign2 = orientation(by_task(layout.rotation, 0, 0)[task], tasks.side[task] == 0)
    settings = np.stack([swap, sign1, sign2, (real & tasks.in_density[task]).astype(swap.dtype)], axis=1)
    nodes = SAMPLING_NODES if job == "inverse" or not isinstance(job, str) else full_nodes()
    operations = tuple(
        Operation(kind // 8, bool(kind & 4), nodes if kind & 2 else 1, bool(kind & 1))
        for kind in present.tolist()
    )
    results = result_rows(layout, job, slot[tasks.results])
    operation = kinds[task[:, 0]].astype(np.int32)
    return Schedule(
        operations, operation, places.astype(np.int32), settings, results, slots + width, real.sum(axis=1)
    )
