"""Adaptive quadrature of many densities on the line, which cannot step over a ridge.

Between two nodes the log-density is taken to be a parabola, which is exact for a normal one. A cell is split
where that is in doubt. But a ridge may be so narrow that no node feels it. So the integrand also gives
residuals: normal scores of the evidence, one of which jumps across any cell that hides a ridge.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxcop.core import xp
from jaxcop.core.arrays import is_traced
from jaxcop.core.precision import float_type
from jaxcop.core.primitives import stop_gradient

# For some of the lines, and nodes (lines, n): the log-density (lines, n), and the residuals (lines, n, r).
type Integrand = Callable[[Any, Any], tuple[Any, Any]]

# The first nodes are even out to here. Mass beyond is sought so many times as far out at each pass.
REACH = 5.6
_OUTREACH = 2.5
# Outside this range a residual leaves hardly any mass.
_RESIDUAL_RANGE = 2.5
# Log-densities this far under a line's greatest are all the same, and a parabola may rise by so much.
_FLOOR = 1e4
_HIGHEST_BUMP = 30.0
# The share of the mass that may lie beyond an end, as a multiple of the tolerance.
_BEYOND = 1e-3
# Under a transformation every line takes so many passes, which split a cell in so many parts.
_TRACED_PASSES = 3
_TRACED_PARTS = 8


class Effort(NamedTuple):
    """How closely to integrate."""

    tolerance: float  # On a bound of the relative error, which is some ten times the error itself.
    jump: float  # By which a residual may change across a cell.
    splits: int  # The cells that a pass splits,
    parts: int  # and into how many.
    passes: int  # At most.


# For an answer; and for the proposal of a sampler, whose weights mend its errors.
FINE = Effort(tolerance=5e-3, jump=1.0, splits=8, parts=4, passes=60)
ROUGH = Effort(tolerance=0.08, jump=1.0, splits=4, parts=4, passes=12)


def even_nodes(count: int, nodes: int) -> np.ndarray:
    """The first nodes of so many lines, of which nothing is known."""
    return np.broadcast_to(np.linspace(-REACH, REACH, nodes, dtype=float_type()), (count, nodes))


class Cells(NamedTuple):
    """Distributions of a normal score, one for each row, by their masses on cells."""

    edges: Any  # (rows or 1, cells + 1)
    mass: Any  # (rows, cells), which sum to 1.
    log_total: Any  # (rows,): the log of the integral by which the density was divided.

    @classmethod
    def of_draws(cls, z: np.ndarray, shares: np.ndarray) -> "Cells":
        """From weighted draws (rows, n), each of which reaches halfway to its neighbours."""
        order = z.argsort(axis=1)
        z = np.take_along_axis(z, order, 1)
        edges = np.concatenate([z[:, :1], (z[:, 1:] + z[:, :-1]) / 2, z[:, -1:]], axis=1)
        return cls(edges, np.take_along_axis(shares, order, 1), np.zeros(len(z)))

    def cdf(self, z: Any) -> Any:
        low = self.edges[:, :-1]
        width = xp.maximum(xp.diff(self.edges, axis=1), 1e-30)
        return xp.minimum(xp.sum(self.mass * xp.clip((z[:, None] - low) / width, 0, 1), axis=1), 1)

    def quantiles(self, q: Any) -> Any:
        """Scores of shape (rows, len(q)), which cannot cross."""
        running = xp.cumsum(self.mass, axis=1)
        cell = xp.minimum(xp.searchsorted_rows(running, q), self.mass.shape[1] - 1)
        edges = xp.broadcast_to(self.edges, (len(cell), self.edges.shape[1]))
        low, high, mass, end = (
            xp.take_along_axis(x, cell, 1) for x in (edges, edges[:, 1:], self.mass, running)
        )
        # Strictly inside the cell, so that it falls on the cell's own atom.
        return high - (high - low) * xp.clip((end - q) / (mass + 1e-30), 1e-3, 1 - 1e-3)


class Lines(NamedTuple):
    """Some of the lines, with their nodes in order."""

    rows: Any
    nodes: Any
    log_density: Any
    residuals: Any

    def only(self, kept: np.ndarray) -> "Lines":
        return Lines(*(part[kept] for part in self))

    def joined(self, other: "Lines") -> "Lines":
        order = xp.argsort(xp.concatenate([self.nodes, other.nodes], axis=1), axis=1)
        line = np.arange(len(order))[:, None]
        parts = (xp.concatenate(both, axis=1)[line, order] for both in zip(self[1:], other[1:], strict=True))
        return Lines(self.rows, *parts)

    def _relative(self) -> tuple[Any, Any]:
        """Each line's greatest log-density, and the others' beside it."""
        top = stop_gradient(self.log_density.max(axis=1, keepdims=True))
        return top[:, 0], xp.maximum(self.log_density - xp.where(top == -np.inf, 0, top), -_FLOOR)

    def _bumps(self, levels: Any) -> tuple[Any, Any]:
        """How far each cell's parabola rises above its chord; and the gap between two estimates of that."""
        width = xp.maximum(xp.diff(self.nodes, axis=1), 1e-15)
        bends = xp.diff(xp.diff(levels, axis=1) / width, axis=1) / (width[:, 1:] + width[:, :-1])
        bends = xp.concatenate([bends[:, :1], bends, bends[:, -1:]], axis=1)
        left = -bends[:, :-1] * width**2 / 4
        right = -bends[:, 1:] * width**2 / 4
        # Their harmonic mean keeps a kink or a step from throwing its neighbours.
        alike = left * right > 1e-12
        bump = xp.where(alike, 2 * left * right / xp.where(alike, left + right, 1), 0)
        return xp.clip(bump, -_HIGHEST_BUMP, _HIGHEST_BUMP), xp.abs(left - right)

    def cells(self, parts: int = 4) -> Cells:
        """With so many cells between two nodes."""
        top, levels = self._relative()
        bump = self._bumps(levels)[0][..., None]
        share = np.linspace(0, 1, parts + 1, dtype=float_type())
        width = xp.diff(self.nodes, axis=1)[..., None]
        inner = levels[:, :-1, None] + xp.diff(levels, axis=1)[..., None] * share
        inner = inner + 4 * bump * share * (1 - share)
        # The mean of exp over a chord, with the mean height of the parabola above it.
        fall = xp.maximum(xp.abs(xp.diff(inner, axis=2)), 1e-6)
        peak = xp.maximum(inner[..., 1:], inner[..., :-1]) + 2 / 3 * bump / parts**2
        mass = (width / parts * xp.exp(peak) * -xp.expm1(-fall) / fall).reshape(len(top), -1)
        starts = (self.nodes[:, :-1, None] + width * share[:-1]).reshape(mass.shape)
        total = xp.maximum(mass.sum(axis=1), 1e-30)
        edges = xp.concatenate([starts, self.nodes[:, -1:]], axis=1)
        return Cells(edges, mass / total[:, None], top + xp.log(total))

    def doubts(self, effort: Effort) -> Any:
        """For each cell, and for the stretch beyond each end, the share of the mass that is in doubt."""
        levels = self._relative()[1]
        bump, gap = self._bumps(levels)
        width = xp.diff(self.nodes, axis=1)
        most = width * xp.exp(xp.maximum(levels[:, 1:], levels[:, :-1]) + xp.maximum(bump, 0))
        total = xp.maximum(most.sum(axis=1, keepdims=True), 1e-30)
        doubt = most / total * xp.minimum(gap / 2 + bump**2, 1)
        if self.residuals.shape[-1]:
            inside = xp.clip(self.residuals, -_RESIDUAL_RANGE, _RESIDUAL_RANGE)
            jump = xp.abs(xp.diff(inside, axis=1)).max(axis=-1)
            doubt = doubt + xp.where(jump > effort.jump, jump, 0)
        # A cell this narrow holds a true step.
        narrowest = max(1e-7, 100 * float(np.finfo(float_type()).eps)) * (1 + xp.abs(self.nodes[:, 1:]))
        before, after = (
            self._beyond(levels - xp.log(total), *ends, effort.tolerance)[:, None]
            for ends in ((0, 1), (-1, -2))
        )
        return xp.concatenate([before, xp.where(width > narrowest, doubt, 0), after], axis=1)

    def _beyond(self, levels: Any, end: int, inner: int, tolerance: float) -> Any:
        """1 if mass may lie past an end: the density rises there, or would as residuals come back to 0."""
        last = xp.abs(self.residuals[:, end])
        closes_in = last < 0.999 * xp.abs(self.residuals[:, inner])
        recovery = xp.where(closes_in, xp.maximum(last**2 - _RESIDUAL_RANGE**2, 0), 0).sum(axis=-1) / 2
        may_hold = levels[:, end] + recovery > np.log(_BEYOND * tolerance).item()
        rises = levels[:, end] > levels[:, inner]
        # Further out, even the normal density leaves the floor.
        is_near = self.nodes[:, end] ** 2 < 2 * _FLOOR * 100
        return xp.where((may_hold | rises) & is_near, 1.0, 0.0)

    def following(self, doubts: Any, splits: int, parts: int) -> Any:
        """New nodes, in the cells that are most in doubt."""
        ends = xp.concatenate(
            [_OUTREACH * self.nodes[:, :1], self.nodes, _OUTREACH * self.nodes[:, -1:]], axis=1
        )
        # Of cells that are beyond doubt, take wide ones: splitting the narrowest would give equal nodes.
        worst = xp.argsort(-doubts - 1e-12 * xp.minimum(xp.diff(ends, axis=1), 0.1), axis=1)[:, :splits]
        low = xp.take_along_axis(ends, worst, 1)[..., None]
        high = xp.take_along_axis(ends, worst + 1, 1)[..., None]
        share = np.arange(1, parts, dtype=float_type()) / parts
        return (low + (high - low) * share).reshape(len(ends), splits * (parts - 1))


def resolve(integrand: Integrand, first: np.ndarray, effort: Effort) -> Iterator[tuple[Lines, Any]]:
    """From each line's `first` nodes: groups of lines as they are finished, and which met the tolerance."""

    def evaluated(rows: Any, nodes: Any) -> Lines:
        log_density, residuals = integrand(rows, nodes)
        return Lines(rows, nodes, log_density, stop_gradient(residuals))

    lines = evaluated(np.arange(len(first)), first)
    is_fixed = is_traced(lines)
    passes = _TRACED_PASSES if is_fixed else effort.passes
    for left in range(passes, -1, -1):
        doubts = stop_gradient(lines).doubts(effort)
        holds = ~(doubts.sum(axis=1) > effort.tolerance)
        if not left or (not is_fixed and holds.all()):
            yield lines, holds
            return
        if not is_fixed and holds.any():
            yield lines.only(holds), holds[holds]
            lines = lines.only(~holds)
            doubts = doubts[~holds]
        nodes = lines.following(doubts, effort.splits, _TRACED_PARTS if is_fixed else effort.parts)
        lines = lines.joined(evaluated(lines.rows, nodes))
