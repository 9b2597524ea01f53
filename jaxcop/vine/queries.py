"""Conditioning and regression on a vine, as jobs for its machine."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcop.base.runtime import array_module, is_eager
from jaxcop.copulas import Gaussian
from jaxcop.inference.evidence import FREE, GIVEN, INTERVAL, Walker
from jaxcop.numerics.normal import Span
from jaxcop.pairs import Gaussian as GaussianPair
from jaxcop.vine.machine import Rows
from jaxcop.vine.tasks import Job, Slice, Walk, tasks_for, uses_spans

if TYPE_CHECKING:
    from jaxcop.vine.model import Vine

_LARGEST_MATRIX = 512


def _run(vine: "Vine", job: Job, rows: Span) -> Any:
    xp, spans = array_module(), uses_spans(vine.layout, job)
    values = xp.stack(rows, axis=-1).reshape(*rows.high.shape[:-1], -1) if spans else rows.high
    return vine._compute(job, Rows(values, True, spans), values.shape[:-1], True)


def as_gaussian(vine: "Vine") -> Gaussian | None:
    """The same copula by its correlation matrix, in which any variables can come first."""
    if not is_eager() or vine.discrete or vine.dim > _LARGEST_MATRIX:
        return None
    if [type(stack) for stack in vine.stacks] != [GaussianPair]:
        return None
    root = np.asarray(vine.inverse_rosenblatt(np.eye(vine.dim), scale="normal"))
    matrix = root.T @ root
    resolved = np.linalg.eigvalsh(matrix)[0] > 1000 * np.finfo(matrix.dtype).eps * vine.dim
    return Gaussian._unchecked(correlation=matrix) if resolved else None


def walker(vine: "Vine", modes: tuple[int, ...], looseness: np.ndarray) -> Walker:
    if (gaussian := as_gaussian(vine)) is not None:
        return gaussian._walker(modes, looseness)
    kinds = np.array(modes)
    layout = dataclasses.replace(
        vine.layout, structure=vine.structure.with_last(np.lexsort((looseness, -kinds)))
    )
    vine = vine._replace(layout=layout if vine.atoms else layout.with_discrete(()))
    intervals, tasks = np.flatnonzero(kinds == INTERVAL), tasks_for(vine.layout, Walk(modes, False))
    matters = tasks.upstream(tasks.results)[tasks.seeds]
    active = matters[: vine.dim] & (kinds == FREE)
    active[intervals] = matters[vine.dim :]

    def walk(box: Span, noise: Any, draws: bool) -> tuple[Any, Any]:
        xp = array_module()
        ends = (
            xp.concatenate([xp.where(kinds == FREE, noise, end), noise[..., intervals]], axis=-1)
            for end in box
        )
        result = _run(vine, Walk(modes, draws), Span(*ends))
        return (
            (result[..., 0], xp.where(kinds == GIVEN, box.high, result[..., 1:])) if draws else (result, None)
        )

    return Walker(walk, active)


def bearing_on(vine: "Vine", target: int) -> np.ndarray:
    """For each variable, whether the target's distribution given all the others depends on it."""
    outer = tasks_for(vine.layout, Slice(target, False))
    return outer.upstream(outer.results)[: vine.dim]


def along(vine: "Vine", rows: Span, target: int) -> Callable[[Any, Span], Any]:
    """For some of the `rows`, the log-density up to a constant at each of the target's spans."""
    xp = array_module()
    if len(tasks_for(vine.layout, Slice(target, False)).results):
        values = _run(vine, Slice(target, False), rows)
        fixed = Span(values[..., ::2], values[..., 1::2]) if vine.discrete else Span(values, values)
    else:
        fixed = Span(rows.low[..., :0], rows.high[..., :0])

    def log_density(which: Any, spans: Span) -> Any:
        def joined(own: Any, others: Any) -> Any:
            shape = np.broadcast_shapes(own.shape, (*others.shape[:-1], 1))
            parts = own[..., None], others[..., None, :]
            return xp.concatenate(
                [xp.broadcast_to(part, (*shape, part.shape[-1])) for part in parts], axis=-1
            )

        high = joined(spans.high, fixed.high[which])
        return _run(
            vine,
            Slice(target, True),
            Span(joined(spans.low, fixed.low[which]) if vine.discrete else high, high),
        )

    return log_density
