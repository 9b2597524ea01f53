"""Conditioning and regression on a vine, as jobs for its machine."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcop.copulas import Gaussian
from jaxcop.core import xp
from jaxcop.core.arrays import is_traced, to_host
from jaxcop.inference.evidence import FREE, GIVEN, INTERVAL, SequentialSampler
from jaxcop.numerics.normal import ScoreInterval
from jaxcop.pairs import Gaussian as GaussianPair
from jaxcop.vine.engine.machine import Rows
from jaxcop.vine.engine.tasks import FullConditional, Job, Walk, tasks_for, uses_intervals

if TYPE_CHECKING:
    from jaxcop.vine.model import Vine

_LARGEST_MATRIX = 512


def _run(vine: "Vine", job: Job, rows: ScoreInterval) -> Any:
    intervals = uses_intervals(vine.layout, job)
    values = xp.stack(rows, axis=-1).reshape(*rows.high.shape[:-1], -1) if intervals else rows.high
    return to_host(vine._run(job, Rows(values, True, intervals), values.shape[:-1], True))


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


def sequential_sampler(vine: "Vine", modes: tuple[int, ...], widths: np.ndarray) -> SequentialSampler:
    if (gaussian := as_gaussian(vine)) is not None:
        return gaussian._sequential_sampler(modes, widths)
    kinds = np.array(modes)
    layout = dataclasses.replace(
        vine.layout, structure=vine.structure.with_last(np.lexsort((widths, -kinds)))
    )
    vine = vine._replace(layout=layout if vine.atoms else layout.with_discrete(()))
    intervals, tasks = np.flatnonzero(kinds == INTERVAL), tasks_for(vine.layout, Walk(modes, False))
    matters = tasks.upstream(tasks.results)[tasks.initial]
    active = matters[: vine.dim] & (kinds == FREE)
    active[intervals] = matters[vine.dim :]

    def walk(box: ScoreInterval, noise: Any, draws: bool) -> tuple[Any, Any]:
        ends = (
            xp.concatenate([xp.where(kinds == FREE, noise, end), noise[..., intervals]], axis=-1)
            for end in box
        )
        result = _run(vine, Walk(modes, draws), ScoreInterval(*ends))
        return (
            (result[..., 0], xp.where(kinds == GIVEN, box.high, result[..., 1:])) if draws else (result, None)
        )

    return SequentialSampler(walk, active)


def markov_blanket(vine: "Vine", target: int) -> np.ndarray:
    """For each variable, whether the target's distribution given all the others depends on it."""
    outer = tasks_for(vine.layout, FullConditional(target, False))
    return outer.upstream(outer.results)[: vine.dim]


def full_conditional(vine: "Vine", rows: ScoreInterval, target: int) -> Callable[[Any, ScoreInterval], Any]:
    """For some of the `rows`, the log-density up to a constant at each of the target's intervals."""
    if len(tasks_for(vine.layout, FullConditional(target, False)).results):
        values = _run(vine, FullConditional(target, False), rows)
        fixed = (
            ScoreInterval(values[..., ::2], values[..., 1::2])
            if vine.discrete
            else ScoreInterval(values, values)
        )
    else:
        fixed = ScoreInterval(rows.low[..., :0], rows.high[..., :0])

    def log_density(which: Any, intervals: ScoreInterval) -> Any:
        def joined(own: Any, others: Any) -> Any:
            shape = np.broadcast_shapes(own.shape, (*others.shape[:-1], 1))
            parts = own[..., None], others[..., None, :]
            return xp.concatenate(
                [xp.broadcast_to(part, (*shape, part.shape[-1])) for part in parts], axis=-1
            )

        high = joined(intervals.high, fixed.high[which])
        return _run(
            vine,
            FullConditional(target, True),
            ScoreInterval(joined(intervals.low, fixed.low[which]) if vine.discrete else high, high),
        )

    return log_density
