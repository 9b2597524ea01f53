"""The data of a vine's fit, as a table of scores on the executor that suits it."""

from typing import Any, NamedTuple, Self

import numpy as np
from jax import Array

from jaxcop.core.arrays import to_host
from jaxcop.core.inputs import Scale, Width, check_table
from jaxcop.execution import costs
from jaxcop.execution.choice import choose_for_fit
from jaxcop.execution.executor import Formula, Table, TableExecutor
from jaxcop.execution.maps import map_values
from jaxcop.execution.memory import require_memory
from jaxcop.execution.on_numpy import NUMPY
from jaxcop.execution.sharding import checked_shards, sampled_rows
from jaxcop.fitting.arguments import as_weights
from jaxcop.fitting.ties import has_repeats, some_rows, untied
from jaxcop.numerics import normal
from jaxcop.numerics.normal import ScoreInterval
from jaxcop.numerics.scale import checked_intervals
from jaxcop.vine.atoms import Atoms, observed_atoms
from jaxcop.vine.structure import count_edges

# The host's records of an edge, its schedule included, when it has no grid.
_EDGE_BYTES = 600
# Intervals need two lines, two of latent draws, and copies on the host.
_TABLES_FOR_INTERVALS = 4


class Data(NamedTuple):
    """Scores with a line for each variable or, if any value lies in an interval, for each end of that.

    The intervals of a `discrete` variable are its atoms. Those of a `tied` one only hide a continuous value.
    """

    scores: Table
    dim: int
    discrete: tuple[int, ...] = ()
    tied: tuple[int, ...] = ()
    atoms: Atoms | None = None

    @property
    def has_intervals(self) -> bool:
        return bool(self.discrete or self.tied)

    @property
    def rows(self) -> int:
        return len(self.scores.weights)

    def with_lines(self, lines: np.ndarray, executor: TableExecutor | None = None) -> Self:
        """Other scores for the same rows, from the host."""
        table = (executor or self.scores.executor).table(lines.T, self.scores.weights, grows=True)
        return self._replace(scores=table)


def check_memory(u: Any, discrete: bool, trees: int | None) -> None:
    """From the shape of `u` alone. `trees` is how many are sure to be fitted, or None for all."""
    if len(shape := getattr(u, "shape", ())) != 2:
        return
    n, dim = shape
    executor = choose_for_fit(costs.edge_fits(dim, n))
    require_memory(
        executor.table_bytes(n, dim) * (_TABLES_FOR_INTERVALS if discrete else 1),
        f"A fit to {n:,} rows of {dim:,} variables",
        "Fit to a sample of the rows, use float32, or shard the rows over more devices.",
        on_host=executor is NUMPY,
    )
    edges = count_edges(dim, dim - 1 if trees is None else min(trees, dim - 1))
    remedy = "Pass truncate='auto', or fewer trees."
    require_memory(edges * _EDGE_BYTES, f"A vine of {edges:,} edges", remedy, on_host=True)


class CheckedRows(NamedTuple):
    """Users' rows: a column for each variable or, as in `Data`, for each end of its interval."""

    values: Any
    are_scores: bool
    weights: np.ndarray
    dim: int
    discrete: tuple[int, ...] = ()
    tied: tuple[int, ...] = ()
    atoms: Atoms | None = None

    @classmethod
    def of(cls, u: Any, lower: Any, width: Width, weights: Any, scale: Scale) -> Self:
        """With ties as intervals, and repeated rows as weights."""
        if lower is None:
            rows, are_scores = checked_shards(u, width, scale)
            check_table(rows)
            if not has_repeats(sampled_rows(rows, some_rows(len(rows)))):
                return cls(rows, are_scores, as_weights(weights, len(rows)), rows.shape[1])
        intervals = checked_intervals(u, u if lower is None else lower, width, scale)
        check_table(intervals.high)
        return cls.of_scores(*untied(intervals, as_weights(weights, len(intervals.high))))

    @classmethod
    def of_scores(
        cls, rows: ScoreInterval, weights: np.ndarray | None = None, tied: tuple[int, ...] = ()
    ) -> Self:
        """The rows as they are. Intervals are atoms, but for those of the `tied` variables."""
        (low, high), (n, dim) = rows, rows.high.shape
        points = cls(high, True, np.ones(n) if weights is None else weights, dim)
        discrete = tuple(np.setdiff1d(np.flatnonzero((low < high).any(axis=0)), tied).tolist())
        if not (discrete or tied):
            return points
        tables = [observed_atoms(low[:, j], high[:, j]) for j in discrete]
        ends = np.stack([low, high], axis=-1).reshape(n, -1)
        atoms = Atoms(np.array(tables)) if discrete else None
        return points._replace(values=ends, discrete=discrete, tied=tied, atoms=atoms)

    def intervals(self) -> ScoreInterval:
        """On the host."""
        z = to_host(self.values if self.are_scores else map_values(normal.from_unit, to_host(self.values)))
        return ScoreInterval(z[:, ::2], z[:, 1::2]) if self.discrete or self.tied else ScoreInterval(z, z)

    def load(self, edges: int) -> float:
        """Of fitting so many edges."""
        return costs.edge_fits(edges, len(self.weights), bool(self.discrete or self.tied))

    def on(self, executor: TableExecutor) -> Data:
        table = executor.table(self.values, self.weights, Formula(_as_scores, self.are_scores), grows=True)
        return Data(table, self.dim, self.discrete, self.tied, self.atoms)


def _as_scores(are_scores: bool, values: Array) -> Array:
    return normal.as_scores(values, are_scores)
