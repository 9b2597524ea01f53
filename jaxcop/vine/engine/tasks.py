"""Turn a job on a vine into a list of tasks. All on the host.

A task reads two values and writes one. It either conditions (the second score given the first, with the
edge's log-density) or inverts that.

If any variable is discrete or kept to an interval, each value is an interval: the scores of F(x-) and F(x). A
sampler draws a discrete variable as a point, finds the atom around it, and conditions the later variables on
that atom.
"""

from typing import Literal, NamedTuple

import numpy as np
import scipy

from jaxcop.inference.evidence import FREE, GIVEN, INTERVAL, Output
from jaxcop.vine.layout import Layout


class Walk(NamedTuple):
    """Draw the variables that are not given, in the sampling order, and weigh the row by the evidence.

    It reads each variable's value, interval or noise, and then noise for each interval.
    """

    modes: tuple[int, ...]
    gives: Output  # What is wanted beside the log-weight.
    # With no atoms, and intervals that are all open below, as a cdf's are, points stand for them at half the
    # cost. The weight is then not divided by the intervals' probabilities.
    on_upper_ends: bool = False


class Locate(NamedTuple):
    """The inverse of a `Walk`. It reads each variable's score, and then each interval.

    It gives the Rosenblatt transform of both, in the same order.
    """

    modes: tuple[int, ...]


class FullConditional(NamedTuple):
    """The log-density as a function of one variable, up to a constant.

    The outer part reads rows, and gives the values that the target does not move. The inner part reads the
    target and then those values, and visits only the edges that involve the target. It also gives the
    residuals that the target moves.
    """

    target: int
    inner: bool


type Job = Literal["log_prob", "rosenblatt", "inverse"] | Walk | Locate | FullConditional
# In place of an edge: draw inside an interval or, if the task inverts, under an upper end.
DRAW = -1


class Tasks(NamedTuple):
    """Tasks on numbered values: the variables, then two outputs for each edge, then a walk's copies."""

    edge: np.ndarray  # Past the last edge: the discrete variable whose atom to find.
    side: np.ndarray  # The side of the edge whose variable the task computes.
    values: np.ndarray  # (tasks, 3): the two inputs and the output.
    inverts: np.ndarray
    in_density: np.ndarray  # Whether the task's log-density adds to the row's.
    on_interval: np.ndarray  # Whether the second input is an interval.
    initial: np.ndarray  # The values that are there from the start.
    results: np.ndarray

    def only(self, kept: np.ndarray) -> "Tasks":
        return self._replace(**{name: getattr(self, name)[kept] for name in self._fields[:6]})

    def upstream(self, values: np.ndarray) -> np.ndarray:
        """For each value, whether the tasks in the density or these `values` depend on it."""
        return self._reach(
            np.r_[values, self.values[self.in_density, :2].ravel()], self.values[:, 2:], self.values[:, :2]
        )

    def downstream(self, values: np.ndarray) -> np.ndarray:
        return self._reach(values, self.values[:, :2], self.values[:, 2:])

    def _reach(self, start: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        size = max(self.values.max(initial=0), self.initial.max()) + 1
        sources, targets = (part.ravel() for part in np.broadcast_arrays(before, after))
        links = np.r_[sources, np.full(len(start), size)], np.r_[targets, start]
        graph = scipy.sparse.csr_array((np.ones(len(links[0])), links), (size + 1, size + 1))
        return (
            np.bincount(scipy.sparse.csgraph.breadth_first_order(graph, size)[0], minlength=size + 1)[:size]
            > 0
        )

    def pruned(self) -> "Tasks":
        return self.only(self.in_density | self.upstream(self.results)[self.values[:, 2]])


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


def tasks_for(layout: Layout, job: Job) -> Tasks:
    if ("tasks", job) not in layout.memo:
        layout.memo["tasks", job] = _tasks(layout, job)
    return layout.memo["tasks", job]


def _tasks(layout: Layout, job: Job) -> Tasks:
    if isinstance(job, FullConditional):
        return _slice(tasks_for(layout, Walk((GIVEN,) * layout.structure.dim, "residuals")), job)
    inputs, outputs, later, ends = _values(layout)
    edges, variables = np.flatnonzero(layout.stack >= 0), np.arange(layout.structure.dim)
    # Every edge has a task for its later variable, and one for the other if a further edge reads it.
    # The density may come from either, and is cheaper given a point.
    read, atomic = np.isin(outputs[edges], inputs[edges]), np.isin(layout.variables[edges], layout.discrete)
    own = later[edges] if job != "log_prob" else (2 * read + atomic).argmax(axis=1)
    extra = read[np.arange(len(edges)), 1 - own]
    edge, side = np.r_[edges, edges[extra]], np.r_[own, 1 - own[extra]]
    main, none = np.arange(len(edge)) < len(edges), np.zeros(len(edge), bool)
    values = np.c_[inputs[edge, 1 - side], inputs[edge, side], outputs[edge, side]]
    forward = Tasks(edge, side, values, none, main, none, variables, ends)
    if job == "log_prob":
        return forward._replace(results=ends[:0])
    if job == "rosenblatt":
        return forward._replace(in_density=none)
    if job == "inverse":
        job = Walk((FREE,) * len(ends), "scores")
    copies = _Copies(layout, forward, np.array(job.modes))
    return (copies.locate() if isinstance(job, Locate) else copies.walk(job)).pruned()


class _Copies:
    """The tasks that work on copies of the values: the points drawn for a discrete variable, an interval's
    conditional intervals, and its noise.

    Those of the `forward` tasks that are in the density lead each variable up to its Rosenblatt value.
    """

    def __init__(self, layout: Layout, forward: Tasks, modes: np.ndarray) -> None:
        size = layout.structure.dim + 2 * len(layout.stack)
        self.layout = layout
        self.forward = forward
        self.modes = modes
        self.variables = forward.initial
        self.ends = forward.results
        self.discrete = np.isin(self.variables, layout.discrete)
        self.intervals = np.flatnonzero(modes == INTERVAL)
        self.owner = layout.variables[forward.edge, forward.side]
        self.down = forward.in_density & (modes[self.owner] != GIVEN)
        # What to add to a value's number for each of its copies.
        self.drawn = size * (self.discrete & (modes != GIVEN))
        self.box = 2 * size
        self.noise = 3 * size

    def _without_edges(self, edge: np.ndarray, *values: np.ndarray) -> Tasks:
        none = np.zeros(len(edge), bool)
        return Tasks(edge, 0 * edge, np.column_stack(values), none, none, none, self.variables, self.ends)

    def _on_points(self) -> Tasks:
        """From each unknown variable's point up to its Rosenblatt value."""
        values = self.forward.values + np.outer(self.drawn[self.owner], [0, 1, 1])
        return self.forward._replace(values=values, in_density=np.zeros_like(self.down)).only(self.down)

    def _shared(self, on_upper_ends: bool = False) -> list[Tasks]:
        """The other forward tasks, those on intervals, and those that find atoms."""
        forward = self.forward
        inside = forward.in_density & (self.modes[self.owner] == INTERVAL)
        on_boxes = forward.values + np.array([0, self.box, self.box])
        found = np.flatnonzero(self.drawn)
        points = found + self.drawn[found]
        lookups = len(self.layout.stack) + np.cumsum(self.discrete)[found] - 1
        up = forward._replace(in_density=forward.in_density & ~self.down)
        boxes = forward._replace(values=on_boxes, on_interval=inside).only(inside)
        none = ~boxes.on_interval
        return [
            up.only(~self.down | self.discrete[self.owner]),
            boxes._replace(in_density=none, on_interval=none) if on_upper_ends else boxes,
            self._without_edges(lookups, points, points, found),
        ]

    def walk(self, job: Walk) -> Tasks:
        kept = self.intervals
        points = self._on_points()
        inverses = points._replace(values=points.values[:, [0, 2, 1]], inverts=~points.inverts)
        starts = self.ends + self.drawn
        draws = self._without_edges(
            np.full(len(kept), DRAW), self.ends[kept] + self.box, kept + self.noise, starts[kept]
        )
        if job.on_upper_ends:
            draws = draws._replace(inverts=~draws.inverts, in_density=~draws.in_density)
        is_mode = [self.modes == GIVEN, self.modes == INTERVAL]
        initial = np.select(is_mode, [self.variables, self.variables + self.box], starts)
        results = {
            "weight": self.ends[:0],
            "scores": self.variables + self.drawn,
            "residuals": np.r_[self.ends[self.modes == GIVEN], self.ends[kept] + self.box],
        }
        return _joined(
            [inverses, *self._shared(job.on_upper_ends), draws],
            np.r_[initial, kept + self.noise],
            results[job.gives],
        )

    def locate(self) -> Tasks:
        kept = self.intervals
        tasks = _joined(
            [self._on_points(), *self._shared()],
            np.r_[self.variables + self.drawn, kept + self.box],
            np.r_[self.ends + self.drawn, self.ends[kept] + self.box],
        )
        return tasks._replace(in_density=np.zeros_like(tasks.in_density))


def _joined(parts: list[Tasks], initial: np.ndarray, results: np.ndarray) -> Tasks:
    fields = {name: np.concatenate([getattr(part, name) for part in parts]) for name in Tasks._fields[:6]}
    return Tasks(**fields, initial=initial, results=results)


def _slice(density: Tasks, job: FullConditional) -> Tasks:
    moved = density.downstream(np.array([job.target]))
    inner = density.only(involved := moved[density.values[:, 2]])
    fixed = np.unique(inner.values[:, :2][~moved[inner.values[:, :2]]])
    if job.inner:
        return inner._replace(initial=np.r_[job.target, fixed], results=inner.results[moved[inner.results]])
    return density._replace(in_density=density.inverts, results=fixed).only(~involved).pruned()


def uses_intervals(layout: Layout, job: Job) -> bool:
    if isinstance(job, Walk) and job.on_upper_ends:
        return False
    return bool(layout.discrete) or (isinstance(job, Walk | Locate) and INTERVAL in job.modes)


def is_weighted(job: Job) -> bool:
    """Whether the job gives a log-weight, before any other results."""
    return isinstance(job, Walk) or (isinstance(job, FullConditional) and job.inner)


def result_rows(layout: Layout, job: Job, slots: np.ndarray) -> np.ndarray:
    """The results' rows in the buffer, counting both ends of each interval. Draws and residuals need one."""
    if not uses_intervals(layout, job):
        return slots
    return (2 * slots[:, None] + ([1] if job == "inverse" or is_weighted(job) else [0, 1])).ravel()


def result_width(layout: Layout, job: Job) -> int:
    """The numbers that a row gets, or 0 for the log-density alone."""
    if job in ("log_prob", "inverse"):
        return layout.structure.dim * (job == "inverse")
    width = len(result_rows(layout, job, tasks_for(layout, job).results))
    return width + (is_weighted(job) and width > 0)
