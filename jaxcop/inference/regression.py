"""The distribution of one variable given the others, as masses on cells of its normal score."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy

from jaxcop.core import xp
from jaxcop.core.arrays import is_traced
from jaxcop.core.precision import float_type
from jaxcop.core.primitives import stop_gradient
from jaxcop.numerics.normal import ScoreInterval

NODES = 64
_SPLIT, _REACH, _MOST_PASSES = 4, 6.0, 6
# A row's nodes are moved until its mass is spread over this many.
_LEAST_SPREAD = 8

# For some rows, and intervals of shape (rows, 1, nodes): the log-density for each completion of each row.
type Along = Callable[[Any, ScoreInterval], Any]


class Cells(NamedTuple):
    """Each row's distribution is a mixture over the ways to complete its missing values."""

    edges: Any  # (rows or 1, cells + 1)
    mass: Any  # (rows, cells)
    log_scale: Any  # (rows, completions): what turns `along` into weighted conditional densities.

    def cdf(self, z: Any) -> Any:
        low, width = self.edges[:, :-1], xp.diff(self.edges, axis=1)
        return xp.minimum(xp.sum(self.mass * xp.clip((z[:, None] - low) / width, 0, 1), axis=1), 1)

    def quantiles(self, q: Any) -> Any:
        """Scores of shape (rows, len(q)), which cannot cross."""
        running = xp.cumsum(self.mass, axis=1)
        cell = xp.minimum(xp.sum(running[:, None] < q[:, None], axis=-1), self.mass.shape[1] - 1)
        edges = xp.broadcast_to(self.edges, (len(cell), self.edges.shape[1]))
        low, high, mass, end = (
            xp.take_along_axis(x, cell, 1) for x in (edges, edges[:, 1:], self.mass, running)
        )
        # Strictly inside the cell, so that it falls on the cell's own atom.
        return high - (high - low) * xp.clip((end - q) / (mass + 1e-30), 1e-3, 1 - 1e-3)


def _mixed(logs: Any, log_weights: Any) -> tuple[Any, Any]:
    """From log-masses (rows, completions, nodes): the mixture's masses, and `log_scale`."""
    totals = xp.logsumexp(logs)
    log_scale = xp.where(totals == -np.inf, -np.inf, log_weights - xp.where(totals == -np.inf, 0, totals))
    return xp.exp(logs + log_scale[..., None]).sum(axis=1), log_scale


def on_intervals(along: Along, log_weights: Any, edges: Any, log_widths: Any) -> Cells:
    """For a discrete variable, whose cells lie between the given `edges`."""
    logs = along(slice(None), ScoreInterval(edges[None, None, :-1], edges[None, None, 1:]))
    mass, log_scale = _mixed(logs + log_widths, log_weights)
    return Cells(xp.clip(edges, -9, 9)[None], mass, log_scale)


@functools.cache
def _splitting() -> np.ndarray:
    """From values at the nodes to those in the middles of finer cells."""
    middles = (np.arange(_SPLIT * (NODES - 1)) + 0.5) / _SPLIT
    return scipy.interpolate.make_interp_spline(np.arange(NODES), np.eye(NODES), k=5)(middles).T


def _stretched(centre: Any, knee: Any, count: int) -> tuple[Any, Any]:
    """Nodes that are even within `knee` of the centre and thin out beyond, and the spacing at each."""
    ends = xp.minimum(-_REACH - centre, -4 * knee), xp.maximum(_REACH - centre, 4 * knee)
    start, end = (
        xp.arcsinh(xp.where(knee < 3, far, side * _REACH) / knee)[:, None]
        for side, far in zip((-1, 1), ends, strict=True)
    )
    growth = xp.exp(start + (end - start) * np.linspace(0, 1, count, dtype=float_type()))
    half = knee[:, None] / 2
    return centre[:, None] + half * (growth - 1 / growth), half * (growth + 1 / growth) * (end - start) / (
        count - 1
    )


def on_nodes(along: Along, log_weights: Any) -> Cells:
    """For a continuous variable. Each row's nodes close in on its mass; under a transformation, once."""
    n = len(log_weights)

    def evaluate(rows: Any, centre: Any, knee: Any) -> tuple[Any, ...]:
        z, spacing = _stretched(centre, knee, NODES)
        log_prior = xp.log(spacing) - (z * z + np.log(2 * np.pi).item()) / 2
        mass, log_scale = _mixed(
            along(rows, ScoreInterval(z[:, None], z[:, None])) + log_prior[:, None], log_weights[rows]
        )
        peak, spread = mass.argmax(axis=1)[:, None], 1 / (xp.sum(mass**2, axis=1) + 1e-30)
        at, step = (xp.take_along_axis(each, peak, 1)[:, 0] for each in (z, spacing))
        cut_off = mass[:, 0] + mass[:, -1] > 1e-5
        better = at, xp.where(cut_off, 2.9, xp.clip(0.6 * step * spread, 1e-6, 2.9))
        return mass, log_scale, (spread < _LEAST_SPREAD) | cut_off, *better

    centre = np.zeros(n, float_type())
    knee = np.full(n, 3.0, float_type())
    mass, log_scale, poor, *better = evaluate(slice(None), centre, knee)
    traced = is_traced(mass)
    if traced:
        centre, knee = (
            stop_gradient(xp.where(poor, *both)) for both in zip(better, (centre, knee), strict=True)
        )
        mass, log_scale, *_ = evaluate(slice(None), centre, knee)
    rows = np.arange(n)
    for _ in range(0 if traced else _MOST_PASSES):
        if not len(rows := rows[poor]):
            break
        centre[rows], knee[rows] = (each[poor] for each in better)
        mass[rows], log_scale[rows], poor, *better = evaluate(rows, centre[rows], knee[rows])
    fine = xp.maximum(xp.matmul(mass, _splitting().astype(mass.dtype)), 0)
    return Cells(
        _stretched(centre, knee, fine.shape[1] + 1)[0],
        fine / (fine.sum(axis=1, keepdims=True) + 1e-30),
        log_scale,
    )
