"""Turn a vine into a list of tasks, and pack them into blocks of one operation. All on the host.

A task reads two rows of a buffer of normal scores and writes one. It either conditions (the second score
given the first, with the edge's log-density) or inverts that.

If any variable is discrete, each row of the buffer is a span: the scores of F(x-) and F(x). A sampler then
draws a discrete variable as a point, finds the atom around it, and conditions the later variables on that
atom.
"""

from collections import deque
from typing import Literal, NamedTuple

import numpy as np

from jaxcop.base.runtime import bucket, float_type, on_cpu
from jaxcop.pairs.oriented import orientation
from jaxcop.pairs.spans import SAMPLING_NODES, full_nodes
from jaxcop.vine.layout import Layout
from jaxcop.vine.structure import Structure

Job = Literal["log_prob", "rosenblatt", "inverse"]


class Operation(NamedTuple):
    stack: int  # One past the last means finding atoms.
    inverts: bool
    nodes: int = 1  # Of the quadrature across the given span; 1 if that is a point.
    gives_atoms: bool = False


class Schedule(NamedTuple):
    """Steps of `width` tasks that share an operation and do not depend on each other.

    Variable j starts in slot j. Each lane has a last slot of its own for results that nobody reads.
    """

    operations: tuple[Operation, ...]
    operation: np.ndarray  # (steps,)
    places: (
        np.ndarray
    )  # (steps, 4, width): the slots of the two inputs and the output; the place in the stack.
    settings: np.ndarray  # (steps, 4, width): swap, sign1, sign2, and 1 where the log-density counts.
    results: np.ndarray  # The buffer's rows that hold the results, counting both ends of each span.
    slots: int


class _Tasks(NamedTuple):
    """Tasks on numbered values: first the variables, then two outputs for each edge."""

    edge: np.ndarray  # Past the last edge: the discrete variable whose atom to find.
    side: np.ndarray  # The side of the edge whose variable the task computes.
    inverts: np.ndarray
    values: np.ndarray  # (tasks, 3): the two inputs and the output.
    counted: np.ndarray
    seeds: np.ndarray
    results: np.ndarray


def _values(layout: Layout) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each edge's input and output values and later side, and each variable's Rosenblatt value.

    An independence edge passes its inputs on, so it needs no task.
    """
    structure = layout.structure
    previous, ends = np.arange(structure.dim), np.arange(structure.dim)
    inputs, outputs = np.zeros((2, len(layout.stack), 2), int)
    later = np.concatenate([np.zeros(0, int), *structure.later_sides])
    for t, joined in enumerate(structure.inputs):
        local = np.arange(len(joined))
        edges = structure.position(t, 0) + local
        inputs[edges] = previous[joined]
        fresh = structure.dim + 2 * edges[:, None] + [0, 1]
        outputs[edges] = np.where(layout.stack[edges, None] >= 0, fresh, inputs[edges])
        ends[structure.variables[t][local, later[edges]]] = outputs[edges, later[edges]]
        previous = outputs[edges].ravel()
    return inputs, outputs, later, ends


def _atomic(layout: Layout) -> np.ndarray:
    """For both sides of each edge, whether the variable is discrete."""
    return np.isin(np.concatenate([np.zeros((0, 2), int), *layout.structure.variables]), layout.discrete)


def _tasks(layout: Layout, job: Job) -> _Tasks:
    inputs, outputs, later, ends = _values(layout)
    edges, variables = np.flatnonzero(layout.stack >= 0), np.arange(layout.structure.dim)
    # Every edge has a task for its later variable, and one for the other if a further edge reads it.
    # The density may come from either, and is cheaper given a point.
    read = np.isin(outputs[edges], inputs[edges])
    own = later[edges] if job != "log_prob" else (2 * read + _atomic(layout)[edges]).argmax(axis=1)
    extra = read[np.arange(len(edges)), 1 - own]
    edge, side = np.r_[edges, edges[extra]], np.r_[own, 1 - own[extra]]
    main = np.arange(len(edge)) < len(edges)
    values = np.c_[inputs[edge, 1 - side], inputs[edge, side], outputs[edge, side]]
    none = np.zeros_like(main)
    if job == "log_prob":
        return _Tasks(edge, side, none, values, main, variables, ends[:0])
    if job == "rosenblatt":
        return _Tasks(edge, side, none, values, none, variables, ends)
    inverted = np.where(main[:, None], values[:, [0, 2, 1]], values)
    tasks = _Tasks(edge, side, main, inverted, none, ends, variables)
    return _with_atoms(layout, tasks) if layout.discrete else tasks


def _with_atoms(layout: Layout, tasks: _Tasks) -> _Tasks:
    """Give the points that are drawn for discrete variables values of their own, apart from their atoms'."""
    discrete, shift = np.array(layout.discrete), layout.structure.dim + 2 * len(layout.stack)
    drawn = tasks.inverts & _atomic(layout)[tasks.edge, tasks.side]
    moved = shift * np.isin(tasks.results, discrete)
    values = np.r_[
        tasks.values + shift * np.outer(drawn, [0, 1, 1]),
        tasks.values[drawn][:, [0, 2, 1]],
        np.c_[discrete + shift, discrete + shift, discrete],
    ]
    edge = np.r_[tasks.edge, tasks.edge[drawn], len(layout.stack) + np.arange(len(discrete))]
    side = np.r_[tasks.side, tasks.side[drawn], 0 * discrete]
    inverts = np.pad(tasks.inverts, (0, len(edge) - len(tasks.edge)))
    kept = np.ones(len(edge), bool)
    while not np.array_equal(kept, needed := inverts | np.isin(values[:, 2], values[kept, :2])):
        kept = needed
    inverts, seeds, results = inverts[kept], tasks.seeds + moved, tasks.results + moved
    return _Tasks(edge[kept], side[kept], inverts, values[kept], np.zeros_like(inverts), seeds, results)


def _blocks(tasks: _Tasks, kinds: list[int], width: int) -> list[list[int]]:
    """List scheduling: stay with an operation while it fills blocks, then take the one with most ready."""
    readers: dict[int, list[int]] = {}
    seeds, values = set(tasks.seeds.tolist()), tasks.values.tolist()
    waiting = [0] * len(kinds)
    ready: dict[int, deque[int]] = {kind: deque() for kind in sorted(set(kinds))}
    for task, (first, second, _) in enumerate(values):
        for value in {first, second} - seeds:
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


def _allocate(tasks: _Tasks, blocks: list[list[int]]) -> tuple[np.ndarray, int]:
    """A slot for each value, reused once the value's last reader has run; and the number of slots."""
    values = tasks.values.tolist()
    size = max(tasks.values.max(initial=0), tasks.seeds.max()) + 1
    unread = np.bincount(np.r_[tasks.values[:, :2].ravel(), tasks.results], minlength=size).tolist()
    slot = np.full(size, -1)
    slot[tasks.seeds] = np.arange(count := len(tasks.seeds))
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


def block_width(structure: Structure, rows: int) -> int:
    """Enough tasks to fill a CPU's cache or an accelerator, but not so many that blocks stay empty."""
    elements, share = (2048, 16) if on_cpu() else (2**21, 2)
    return 2 ** int(np.log2(max(1, min(elements // rows, bucket(structure.dim) // share))))


def noise_tile(n: int) -> int:
    """Of n rows, how many are drawn with one key. Every chunk is a multiple of it."""
    return 8 if n <= 8 else 64 if n <= 64 else 256


def schedule(layout: Layout, job: Job, width: int) -> Schedule:
    key = job, width, float_type()
    if key not in layout.memo:
        layout.memo[key] = _schedule(layout, job, width)
    return layout.memo[key]


def _schedule(layout: Layout, job: Job, width: int) -> Schedule:
    tasks = _tasks(layout, job)
    finders = np.arange(len(layout.discrete))
    stack = np.r_[layout.stack, 0 * finders + layout.stack.max(initial=-1) + 1][tasks.edge]
    atomic = np.r_[_atomic(layout), np.zeros((len(finders), 2), bool)]
    traits = (
        tasks.inverts,
        atomic[tasks.edge, 1 - tasks.side],
        atomic[tasks.edge, tasks.side] & ~tasks.inverts,
    )
    present, kinds = np.unique(8 * stack + np.dot([4, 2, 1], traits), return_inverse=True)
    blocks = _blocks(tasks, kinds.tolist(), width)
    slot, slots = _allocate(tasks, blocks)
    # A block is filled up with copies of its first task, which keep nothing.
    task = np.array([block + block[:1] * (width - len(block)) for block in blocks], int).reshape(-1, width)
    real = np.arange(width) < np.array([len(block) for block in blocks], int)[:, None]
    first, second, output = np.moveaxis(slot[tasks.values[task]], -1, 0)
    edge = tasks.edge[task]
    output = np.where(real & (output >= 0), output, slots + np.arange(width))
    places = np.stack([first, second, output, np.r_[layout.index, finders][edge]], axis=1)
    swap, sign1, sign2 = orientation(np.r_[layout.rotation, 0 * finders][edge], tasks.side[task] == 0)
    settings = np.stack([swap, sign1, sign2, (real & tasks.counted[task]).astype(swap.dtype)], axis=1)
    nodes = SAMPLING_NODES if job == "inverse" else full_nodes()
    operations = tuple(
        Operation(kind // 8, bool(kind & 4), nodes if kind & 2 else 1, bool(kind & 1))
        for kind in present.tolist()
    )
    results = slot[tasks.results]
    if layout.discrete:
        results = (2 * results[:, None] + ([1] if job == "inverse" else [0, 1])).ravel()
    operation = kinds[task[:, 0]].astype(np.int32)
    return Schedule(operations, operation, places.astype(np.int32), settings, results, slots + width)
