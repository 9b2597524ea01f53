"""Copula densities that are bilinear in u between knots, which lie at normal scores.

The h-functions, their inverses and the cdf are then exact integrals of the density.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from jax import Array
from scipy import special

from jaxcop.core import xp
from jaxcop.core.family import total
from jaxcop.core.inputs import as_count
from jaxcop.core.module import Leaf, static
from jaxcop.core.parameters import Interval, at_least
from jaxcop.core.primitives import certainly, fori_loop, fusion_barrier, read
from jaxcop.numerics import normal
from jaxcop.numerics.elementary import magnitude
from jaxcop.numerics.normal import Conditioned, Score, ScoreInterval
from jaxcop.pairs.base import PairCopula
from jaxcop.pairs.intervals import Rule
from jaxcop.pairs.oriented import Oriented

if TYPE_CHECKING:
    from jaxcop.pairs.smoothing import Estimate

# Past this score the density is constant to the last bit, so probabilities are scaled, not computed.
_FLAT = 11.0
# The score of the last of the tail knots.
_FAR = 8.75
# Given the first variable, a reader of the `_lines` at a column plus each of some offsets.
_Section = Callable[..., list[Array]]


class Knots(NamedTuple):
    """The knots of one axis. Each carries a hat function: 1 there, 0 at the other knots."""

    scores: np.ndarray
    u: np.ndarray
    widths: np.ndarray
    below: np.ndarray  # [k, j] is the integral of hat k up to knot j.

    @property
    def masses(self) -> np.ndarray:
        return self.below[:, -1]


class Axis(NamedTuple):
    """So many knots: evenly spaced scores up to the `reach`, and then so many `tail_knots` on each side.

    Tail knot k lies at reach + step · k + growth · k². The outermost knots are moved to u = 0 and 1.
    """

    size: int
    reach: float
    tail_knots: int = 0

    @property
    def step(self) -> float:
        return 2 * self.reach / (self.size - 2 * self.tail_knots - 1)

    @property
    def growth(self) -> float:
        return self.tail_knots and (_FAR - self.reach - self.step * self.tail_knots) / self.tail_knots**2

    def place(self, depth: Array) -> Array:
        """Of the score -depth, counted in knots from the first."""
        past = depth - self.reach
        if not self.tail_knots:
            return past * (-1 / self.step)
        return self.tail_knots - 2 * past / (
            self.step + xp.sqrt(self.step**2 + 4 * self.growth * xp.maximum(past, 0))
        )


@functools.cache
def knots(axis: Axis, dtype: np.dtype) -> Knots:
    size, k = axis.size, np.arange(1, axis.tail_knots + 1)
    tail = axis.reach + axis.step * k + axis.growth * k**2
    scores = np.r_[-tail[::-1], np.linspace(-axis.reach, axis.reach, size - 2 * len(k)), tail]
    u = np.r_[0, special.ndtr(scores[1:-1]), 1]
    widths = np.where(scores[1:] < 0, np.diff(u), np.diff(u)[::-1])
    halves = (np.eye(size, size - 1) + np.eye(size, size - 1, -1)) * widths / 2
    below = np.c_[np.zeros(size), halves.cumsum(axis=1)]
    return Knots(*(part.astype(dtype) for part in (scores, u, widths, below)))


class _Place(NamedTuple):
    """A cell, and the distances in u to its two knots."""

    cell: Array
    left: Array
    right: Array


def _take(table: Any, index: Array, *offsets: int) -> Sequence[Array]:
    """The flat table at `index` plus each offset.

    One gather with several readers stays a kernel of its own. Fused into the arithmetic, it would make all
    of that scalar code.
    """
    shifts = np.reshape(np.array(offsets, np.int32), (-1, *[1] * index.ndim))
    return xp.unstack(fusion_barrier(read(xp.ravel(table), index + shifts)))


class GridCopula(PairCopula):
    """`grid[i, j]` is the density at the knots (i, j), and `dof` the effective number of parameters.

    The knots are evenly spaced scores, but for so many `tail_knots` at each end, which reach far further.
    """

    grid: Leaf
    dof: Leaf = None
    tail_knots: int = static(default=0)

    # The score of the last evenly spaced knot.
    _reach: ClassVar[float]
    _own_axes: ClassVar[dict[str, int]] = {"grid": 2}

    def __post_init__(self) -> None:
        if self.dof is None:
            self._assign(dof=math.prod(size - 1 for size in np.shape(self.grid)))
        super().__post_init__()

    @classmethod
    def _domains(cls) -> dict[str, Interval]:
        return {"grid": at_least(0), "dof": at_least(0)}

    def _check_shapes(self) -> None:
        name, shape = type(self).__name__, self.grid.shape
        if len(shape) != 2 or shape[0] != shape[1] or shape[0] < 3:
            raise ValueError(f"{name}'s grid must be a square of side 3 or more, but has shape {shape}.")
        if as_count(self.tail_knots, "tail_knots") > shape[0] / 4:
            raise ValueError(f"{name}'s tail_knots must be at most a quarter of its {shape[0]} knots.")
        if self.dof.ndim:
            raise ValueError(f"{name}'s dof must be one number, but has shape {self.dof.shape}.")

    @classmethod
    def _of(cls, estimate: "Estimate", dof: Array, axis: Axis) -> Self:
        masses = knots(axis, estimate.binned.dtype).masses
        grid = with_uniform_margins(estimate.on(axis), masses)
        return cls._unchecked(grid=grid, dof=dof, tail_knots=axis.tail_knots)

    def _free(self, grids: bool) -> dict[str, Array]:
        return {"grid": xp.log(self.grid + np.finfo(self.grid.dtype).tiny)} if grids else {}

    def _from_free(self, free: dict[str, Array]) -> Self:
        if not free:
            return self
        values = xp.exp(xp.clip(free["grid"], -40, 40))
        return self._replace(grid=with_uniform_margins(values, self._knots.masses))

    @property
    def num_params(self) -> float:
        return total(self.dof)

    @property
    def _axis(self) -> Axis:
        return Axis(self.grid.shape[-1], self._reach, self.tail_knots)

    @property
    def _knots(self) -> Knots:
        return knots(self._axis, self.grid.dtype)

    def _locate(self, z: Array) -> _Place:
        """Measured from the nearer end of (0, 1), so that both tails keep their digits."""
        if self.batch_shape:
            raise ValueError("These are many kernel copulas at once. Evaluate them with jax.vmap.")
        size, u = len(self.grid), self._knots.u
        depth = xp.minimum(magnitude(z), _FLAT)
        cell = xp.clip(self._axis.place(depth), 0, size - 2).astype(np.int32)
        p = normal.tail(depth).value
        (outer, inner), lower = _take(u, cell, 0, 1), z < 0
        return _Place(xp.where(lower, cell, size - 2 - cell), *_ordered(lower, p - outer, inner - p))

    def _lines(self) -> Array:
        """For each knot of the first axis, three lists end to end: the density, the mass below and above."""
        below = self._knots.below
        grid = self.grid + float(np.finfo(self.grid.dtype).tiny) ** 0.4  # A zero would have no logarithm.
        return xp.concatenate([grid, xp.matmul(grid, np.c_[below, below[::-1, ::-1]])], axis=1)

    def _section(self, a: Score) -> _Section:
        row, left, right = self._locate(a.z)
        size, table, share = len(self.grid), self._lines(), left / (left + right)

        def at(column: Array | int, *offsets: int) -> list[Array]:
            both = [offset + line * 3 * size for offset in offsets for line in (0, 1)]
            values = _take(table, row * 3 * size + column, *both)
            return [(1 - share) * x + share * y for x, y in zip(values[::2], values[1::2], strict=True)]

        return at

    def _mean_section(self, a: ScoreInterval) -> _Section:
        """The exact mean of the sections across an interval: part of a cell, whole cells, part of another."""
        first, last, size, axis = self._locate(a.low), self._locate(a.high), len(self.grid), self._knots
        same, whole = first.cell == last.cell, last.cell > first.cell + 1
        lengths = (
            xp.where(same, 1, first.right + np.finfo(axis.u.dtype).tiny ** 0.5),
            xp.where(same, 0, last.left),
        )
        shares = (
            (first.left + xp.where(same, last.left, first.left + first.right))
            / (2 * (first.left + first.right)),
            last.left / (2 * (last.left + last.right)),
        )
        # Running integrals from both ends, so that the whole cells are a difference of the smaller ones.
        lines = self._lines()
        table = xp.concatenate([lines, xp.matmul(np.r_[axis.below.T, axis.below[::-1, ::-1].T], lines)])
        outer = np.r_[axis.u, axis.u[::-1]]

        def whole_cells(starts: Sequence[Array], ends: Sequence[Array]) -> Array:
            inner = xp.where(ends[0] < starts[1], ends[0] - starts[0], starts[1] - ends[1])
            return xp.where(whole, xp.maximum(inner, 0), 0)

        width = sum(lengths) + whole_cells(
            _take(outer, first.cell + 1, 0, size), _take(outer, last.cell, 0, size)
        )

        def at(column: Array | int, *offsets: int) -> list[Array]:
            def near(cell: Array, *lines: int) -> list[Sequence[Array]]:
                places = (offset + line * 3 * size for offset in offsets for line in lines)
                values = _take(table, cell * 3 * size + column, *places)
                return [values[start : start + 4] for start in range(0, len(values), 4)]

            def mean(*ends: Sequence[Array]) -> Array:
                parts = zip(lengths, shares, ends, strict=True)
                partial = sum(length * ((1 - share) * x[0] + share * x[1]) for length, share, x in parts)
                return (partial + whole_cells(ends[0][2:], ends[1][2:])) / width

            return list(
                map(
                    mean,
                    near(first.cell, 0, 1, size + 1, 2 * size + 1),
                    near(last.cell, 0, 1, size, 2 * size),
                )
            )

        return at

    def _conditional(self, a: Score, b: Score) -> Conditioned:
        return self._along(self._section(a), b)

    def _inverse(self, a: Score, p: Score) -> Array:
        return self._back_along(self._section(a), p)

    def _averaged(self, a: ScoreInterval, b: Score, rule: Rule) -> Conditioned:
        return self._along(self._mean_section(a), b)

    def _averaged_inverse(self, a: ScoreInterval, p: Score, rule: Rule) -> Array:
        return self._back_along(self._mean_section(a), p)

    def _along(self, at: _Section, b: Score) -> Conditioned:
        size, (cell, left, right) = len(self.grid), self._locate(b.z)
        start, end, before, after = at(cell, 0, 1, size, 2 * size + 1)
        density = (start * right + end * left) / (left + right)
        below = before + left * (start + density) / 2
        above = after + right * (end + density) / 2

        def score() -> Array:
            lower = fusion_barrier(below - above) < 0
            return normal.signed(
                lower, xp.log(xp.where(lower, below, above) / (below + above)) + _beyond(b.z)
            )

        return Conditioned.lazily(density, lambda: xp.log(density), score)

    def _back_along(self, at: _Section, p: Score) -> Array:
        size, lower = len(self.grid), p.z < 0

        def mass_column(count: Array) -> Array:
            """Work inward from the end that p is nearer to, `count` knots."""
            return xp.where(lower, size + count, 3 * size - 1 - count)

        target = fusion_barrier(normal.tail(xp.minimum(magnitude(p.z), _FLAT)).value * at(2 * size, 0)[0])

        def halve(bit: Array, cell: Array) -> Array:
            further = xp.minimum(cell + (top >> bit).astype(np.int32), size - 2)
            return xp.where(at(mass_column(further), 0)[0] <= target, further, cell)

        bits = (size - 2).bit_length()
        top = 2 ** (bits - 1)
        cell = fori_loop(0, bits, halve, xp.zeros_like(target, np.int32))
        rest = target - at(mass_column(cell), 0)[0]
        start, end = _ordered(lower, *at(xp.where(lower, cell, size - 2 - cell), 0, 1))
        axis = self._knots
        width, outside, opposite = _take(
            np.r_[axis.widths, axis.u[:-1], axis.u[-2::-1]], cell, 0, size - 1, 2 * size - 2
        )
        density = xp.sqrt(
            xp.maximum(start**2 + 2 * rest * (end - start) / width, xp.minimum(start, end) ** 2)
        )
        into = 2 * rest / (start + density)
        behind = outside + into
        ahead = opposite + xp.maximum(width - into, 1e-7 * width)
        near = fusion_barrier(behind - ahead) < 0
        # In the outermost cell a small mass over a great density would underflow.
        is_outermost = near & (cell == 0)
        numerator = xp.where(is_outermost, 2 * rest, xp.where(near, behind, ahead))
        log_tail = xp.log(numerator) - xp.log(xp.where(is_outermost, start + density, 1))
        return normal.signed(near == lower, log_tail + _beyond(p.z))

    def _cdf(self, oriented: Oriented, z1: Array, z2: Array) -> Array:
        def integrals(z: Array) -> Array:
            cell, left, right = (part[..., None] for part in self._locate(z))
            hat, moved = np.arange(len(self.grid), dtype=np.int32) - cell, left**2 / (left + right) / 2
            within = xp.where(hat == 0, left - moved, xp.where(hat == 1, moved, 0))
            whole = read(self._knots.below.T, cell[..., 0])
            return (whole + within) * xp.exp(_beyond(xp.minimum(z, 0)))[..., None]

        facing = oriented.facing()
        assert isinstance(facing, GridCopula)
        return xp.sum(xp.matmul(integrals(z1), facing.grid) * integrals(z2), axis=-1)

    def _transposed(self) -> Self:
        return self._replace(grid=xp.swapaxes(self.grid, -1, -2))

    def _tau(self) -> Array:
        overlap = _moments(self._knots)[0]
        return 4 * xp.sum(xp.matmul(self.grid, overlap) * xp.matmul(overlap, self.grid), (-2, -1)) - 1

    def _spearman(self) -> Array:
        centred = _moments(self._knots)[1]
        return 12 * xp.matmul(xp.matmul(self.grid, centred), centred)

    def _describe(self) -> list[str]:
        return [f"grid=<array of shape {np.shape(self.grid)}>", *self._shown("dof")]


def _ordered(keep: Array, first: Array, second: Array) -> tuple[Array, Array]:
    return xp.where(keep, first, second), xp.where(keep, second, first)


def _beyond(z: Array) -> Array:
    """The log of the factor by which the tail at z is smaller than the tail at `_FLAT`."""
    if certainly(magnitude(z) <= _FLAT):
        return xp.zeros_like(z)
    return xp.where(magnitude(z) > _FLAT, normal.tail(z).log - float(special.log_ndtr(-_FLAT)), 0)


def _moments(axis: Knots) -> tuple[np.ndarray, np.ndarray]:
    """[k, l] is the integral of hat k times the running integral of hat l; and each hat's of u - 1/2."""
    size = len(axis.u)
    left, right = np.eye(size, size - 1), np.eye(size, size - 1, -1)
    overlap, centred = np.zeros((size, size)), np.zeros(size)
    for t in (0.5 - 12**-0.5, 0.5 + 12**-0.5):  # Gauss's two points are exact for cubics.
        weighted = (left * (1 - t) + right * t) * axis.widths / 2
        running = axis.below[:, :-1] + (left * (t - t**2 / 2) + right * t**2 / 2) * axis.widths
        overlap += weighted @ running.T
        centred += weighted @ (axis.u[:-1] + t * axis.widths - 0.5)
    return overlap.astype(axis.u.dtype), centred.astype(axis.u.dtype)


def with_uniform_margins(values: Array, masses: np.ndarray) -> Array:
    """Scale the rows and columns of a positive grid until its margins are uniform. It commutes with
    transposition, and is smooth.

    Sinkhorn's iteration does nearly all the work. To make the result exact, every row and column is then
    shrunk to just under its share, and the missing mass is added as a product.
    """

    def margins(rows: Array, columns: Array) -> tuple[Array, Array]:
        by_row = xp.matmul(values, (columns * masses)[..., None])[..., 0]
        return rows * by_row, columns * xp.matmul((rows * masses)[..., None, :], values)[..., 0, :]

    def step(_: Any, scales: tuple[Array, Array]) -> tuple[Array, Array]:
        by_row, by_column = margins(*scales)
        # Powers above 1/2 hasten the slow modes; at 1, scaling both sides at once would oscillate.
        return scales[0] * _three_quarters(1 / by_row), scales[1] * _three_quarters(1 / by_column)

    scales = fori_loop(0, 16, step, (xp.ones_like(values[..., 0]),) * 2)
    slack = float(np.finfo(values.dtype).eps) ** 0.5 * 0.03 + 1e-6
    rows, columns = (
        scale * 2 / (1 + margin + xp.sqrt((margin - 1) ** 2 + slack**2))
        for scale, margin in zip(scales, margins(*scales), strict=True)
    )
    short_rows, short_columns = (xp.maximum(1 - margin, 1e-3 * slack) for margin in margins(rows, columns))
    missing = xp.sum((short_rows + short_columns) * masses, axis=-1)[..., None, None] / 2
    added = short_rows[..., None] * short_columns[..., None, :] / missing
    return values * (rows[..., None] * columns[..., None, :]) + added


def _three_quarters(x: Array) -> Array:
    return xp.sqrt(x * xp.sqrt(x))
