"""Conditioning and regression on a vine, as jobs for its machine."""

import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy

from jaxcop.copulas import Gaussian
from jaxcop.core import xp
from jaxcop.core.arrays import is_traced, to_host
from jaxcop.core.precision import float_type
from jaxcop.core.primitives import certainly
from jaxcop.execution.choice import execution
from jaxcop.execution.maps import map_values
from jaxcop.execution.on_numpy import NUMPY
from jaxcop.inference.evidence import FREE, GIVEN, INTERVAL, Modes, Output, SequentialSampler, rows_of
from jaxcop.numerics import normal
from jaxcop.numerics.normal import ScoreInterval
from jaxcop.pairs import Gaussian as GaussianPair
from jaxcop.vine.engine.machine import Rows
from jaxcop.vine.engine.tasks import FullConditional, Job, Locate, Walk, tasks_for, uses_intervals
from jaxcop.vine.layout import Layout

if TYPE_CHECKING:
    from jaxcop.vine.model import Vine

_LARGEST_MATRIX = 512
# A normal approximation's edges are no stronger than this, so that its matrix can be inverted.
_MOST_RHO = 0.9999
# A vine keeps so many of its plans, for the next questions of the same kinds.
_PLANS_KEPT = 32


def _run(vine: "Vine", job: Job, rows: ScoreInterval) -> Any:
    intervals = uses_intervals(vine.layout, job)
    values = xp.stack(rows, axis=-1).reshape(*rows.high.shape[:-1], -1) if intervals else rows.high
    return to_host(vine._run(job, Rows(values, True, intervals), values.shape[:-1], True))


def _weighed(vine: "Vine", job: Job, rows: ScoreInterval) -> tuple[Any, Any]:
    """The log-weight, and the other results, of which there may be none."""
    result = _run(vine, job, rows)
    return (
        (result[..., 0], result[..., 1:]) if result.ndim == rows.high.ndim else (result, rows.high[..., :0])
    )


def as_gaussian(vine: "Vine") -> Gaussian | None:
    """The same copula by its correlation matrix, in which any variables can come first."""
    if is_traced(vine) or vine.discrete or vine.dim > _LARGEST_MATRIX:
        return None
    if [type(stack) for stack in vine.stacks] != [GaussianPair]:
        return None
    root = to_host(vine._transform("inverse", np.eye(vine.dim), "normal"))
    matrix = root.T @ root
    resolved = np.linalg.eigvalsh(matrix)[0] > 1000 * np.finfo(matrix.dtype).eps * vine.dim
    return Gaussian._unchecked(correlation=matrix) if resolved else None


def precision(vine: "Vine") -> np.ndarray:
    """Of the Gaussian vine whose edges have the same Kendall's taus."""
    layout = vine.layout
    tau = np.zeros(len(layout.stack))
    for number, stack in enumerate(vine.stacks):
        tau[layout.stack == number] = stack.tau()
    rho = np.sin(np.pi / 2 * np.where(layout.rotation % 180, -tau, tau))[layout.stack >= 0]
    stacks = (GaussianPair._unchecked(rho=np.clip(rho, -_MOST_RHO, _MOST_RHO).astype(float_type())),)
    layout = Layout(layout.structure, np.minimum(layout.stack, 0), 0 * layout.rotation)
    with execution(NUMPY):
        gaussian = vine._replace(layout=layout, stacks=stacks[: len(rho)], atoms=None)
        root = np.asarray(gaussian._transform("rosenblatt", np.eye(vine.dim), "normal"), float)
    return root @ root.T


def _reordered(vine: "Vine", modes: Modes, wanted: np.ndarray) -> "Vine":
    """In the order nearest to the `wanted` one. Each has its own schedules, which go when it does."""
    key = modes, wanted.tobytes()
    plans = {} if is_traced(vine) else vine._plans
    if (plan := plans.pop(key, None)) is None:
        layout = dataclasses.replace(vine.layout, structure=vine.structure.with_last(wanted))
        plan = vine._replace(layout=layout if vine.atoms else layout.with_discrete(()))
    plans[key] = plan
    for old in list(plans)[:-_PLANS_KEPT]:
        plans.pop(old, None)
    return plan


def _noise_inside(interval: ScoreInterval, z: Any) -> Any:
    """The inverse of `normal.within`."""
    z = normal.confined(z, interval)
    below = normal.log_mass(ScoreInterval(interval.low, z))
    return normal.from_tails(below, normal.log_mass(ScoreInterval(z, interval.high)))


def sequential_sampler(vine: "Vine", modes: Modes, wanted: np.ndarray) -> SequentialSampler:
    vine = _reordered(vine, modes, wanted)
    kinds = np.array(modes)
    intervals = np.flatnonzero(kinds == INTERVAL)
    tasks = tasks_for(vine.layout, Walk(modes, "weight"))
    matters = tasks.upstream(tasks.results)[tasks.initial]
    active = matters[: vine.dim] & (kinds == FREE)
    active[intervals] = matters[vine.dim :]

    def walk(box: ScoreInterval, noise: Any, gives: Output) -> tuple[Any, Any]:
        ends = (
            xp.concatenate([xp.where(kinds == FREE, noise, end), noise[..., intervals]], axis=-1)
            for end in box
        )
        is_open = certainly(box.low[..., intervals] <= -normal.max_score())
        job = Walk(modes, gives, bool(len(intervals)) and is_open and not vine.discrete)
        log_weight, output = _weighed(vine, job, ScoreInterval(*ends))
        if job.on_upper_ends:
            log_weight = log_weight - to_host(map_values(normal.log_cdf, box.high[..., intervals])).sum(
                axis=-1
            )
        return log_weight, xp.where(kinds == GIVEN, box.high, output) if gives == "scores" else output

    def locate(box: ScoreInterval, z: np.ndarray) -> np.ndarray:
        ends = (
            np.concatenate(
                [np.where(kinds == GIVEN, end, z), np.broadcast_to(end, z.shape)[..., intervals]], -1
            )
            for end in box
        )
        found = _run(vine, Locate(modes), ScoreInterval(*ends))
        if not uses_intervals(vine.layout, Locate(modes)):
            return found
        noise = found[..., 1::2][..., : vine.dim].copy()
        given = rows_of(ScoreInterval(found[..., ::2], found[..., 1::2]), np.s_[..., vine.dim :])
        noise[..., intervals] = map_values(_noise_inside, given, noise[..., intervals])
        return noise

    return SequentialSampler(walk, np.array(vine.structure.order), active, locate)


def completed(vine: "Vine", rows: ScoreInterval, drawn: np.ndarray, gives: Output) -> tuple[np.ndarray, Any]:
    if vine.atoms is not None:
        rows = ScoreInterval(rows.low.copy(), rows.high.copy())
        for j in vine.discrete:
            holes = (*np.nonzero(np.broadcast_to(drawn[..., j], rows.high.shape[:-1])), j)
            rows.low[holes], rows.high[holes] = vine._atoms_of(j).around(rows.high[holes])
    modes = (GIVEN,) * vine.dim
    return _weighed(_reordered(vine, modes, np.array(vine.structure.order)), Walk(modes, gives), rows)


def exact_cdf(vine: "Vine", z: Any, bounded: np.ndarray) -> Any:
    """A product of margins and pairs, if the `bounded` variables fall apart into such."""
    layout = vine.layout
    first, second = layout.variables[layout.stack >= 0].T
    links = scipy.sparse.coo_array((np.ones(len(first)), (first, second)), shape=(vine.dim, vine.dim))
    blocks = scipy.sparse.csgraph.connected_components(links, directed=False)[1][bounded]
    sizes = np.bincount(blocks)[blocks]
    if (sizes > 2).any():
        return None
    tasks = tasks_for(layout, "log_prob")
    # An edge that reads two variables themselves holds their copula.
    edges = tasks.edge[tasks.in_density & np.isin(tasks.values[:, :2], bounded).all(axis=1)]
    if 2 * len(edges) != np.count_nonzero(sizes == 2):
        return None
    factors = [
        to_host(vine.pair(*vine.structure.locate(edge)).cdf(z[..., layout.variables[edge]], scale="normal"))
        for edge in edges
    ]
    margins = to_host(map_values(normal.cdf, z[..., bounded[sizes == 1]]))
    return functools.reduce(lambda a, b: a * b, factors, margins.prod(axis=-1))


def _with_last(vine: "Vine", target: int) -> "Vine":
    """The later the target comes, the fewer edges it moves."""
    order = np.array(vine.structure.order)
    return _reordered(vine, (), np.r_[order[order != target], target])


def markov_blanket(vine: "Vine", target: int) -> np.ndarray:
    """For each variable, whether the target's distribution given all the others depends on it."""
    outer = tasks_for(_with_last(vine, target).layout, FullConditional(target, False))
    return outer.upstream(outer.results)[: vine.dim]


def full_conditional(
    vine: "Vine", rows: ScoreInterval, target: int
) -> Callable[[Any, ScoreInterval], tuple[Any, Any]]:
    """For some of the `rows`, at each of the target's intervals: the log-density up to a constant, and the
    residuals that the target moves.
    """
    vine = _with_last(vine, target)
    fixed = rows_of(rows, np.s_[..., :0])
    if len(tasks_for(vine.layout, FullConditional(target, False)).results):
        values = _run(vine, FullConditional(target, False), rows)
        ends = (values[..., ::2], values[..., 1::2]) if vine.discrete else (values, values)
        fixed = ScoreInterval(*ends)

    def joined(own: Any, others: Any) -> Any:
        shape = np.broadcast_shapes(own.shape, (*others.shape[:-1], 1))
        parts = own[..., None], others[..., None, :]
        return xp.concatenate([xp.broadcast_to(part, (*shape, part.shape[-1])) for part in parts], axis=-1)

    def along(which: Any, intervals: ScoreInterval) -> tuple[Any, Any]:
        high = joined(intervals.high, fixed.high[which])
        low = joined(intervals.low, fixed.low[which]) if vine.discrete else high
        return _weighed(vine, FullConditional(target, True), ScoreInterval(low, high))

    return along
