"""The data of a vine's fit, as a table of scores on the executor that suits it."""

from typing import Any, NamedTuple, Self

import numpy as np
from jax import Array

from jaxcop.core.inputs import Scale, check_table
from jaxcop.execution import costs
from jaxcop.execution.choice import choose_for_fit
from jaxcop.execution.executor import Formula, Table, TableExecutor
from jaxcop.execution.memory import require_memory
from jaxcop.execution.on_numpy import NUMPY
from jaxcop.execution.sharding import checked_shards
from jaxcop.fitting.arguments import as_weights
from jaxcop.numerics import normal
from jaxcop.numerics.scale import checked_intervals
from jaxcop.vine.atoms import Atoms, observed_atoms
from jaxcop.vine.structure import count_edges

# The host's records of an edge, its schedule included, when it has no grid.
_EDGE_BYTES = 600
# Intervals need two lines, two of latent draws, and copies on the host.
_TABLES_FOR_INTERVALS = 4


class Data(NamedTuple):
    """Scores with a line for each variable or, if any is discrete, for each end of its interval."""

    scores: Table
    dim: int
    discrete: tuple[int, ...] = ()
    atoms: Atoms | None = None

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
    """Users' rows: a column for each variable or, if any is discrete, for each end of its interval."""

    values: Any
    are_scores: bool
    weights: np.ndarray
    dim: int
    discrete: tuple[int, ...] = ()
    atoms: Atoms | None = None

    @classmethod
    def of(cls, u: Any, lower: Any, width: int | None, weights: Any, scale: Scale) -> Self:
        if lower is None:
            rows, are_scores = checked_shards(u, width, scale)
            check_table(rows)
            return cls(rows, are_scores, as_weights(weights, len(rows)), rows.shape[1])
        low, high = checked_intervals(u, lower, width, scale)
        check_table(high)
        points = cls(high, True, as_weights(weights, len(high)), high.shape[1])
        discrete = tuple(np.flatnonzero((low < high).any(axis=0)).tolist())
        if not discrete:
            return points
        atoms = Atoms(np.array([observed_atoms(low[:, j], high[:, j]) for j in discrete]))
        ends = np.stack([low, high], axis=-1).reshape(len(high), -1)
        return points._replace(values=ends, discrete=discrete, atoms=atoms)

    def load(self, edges: int) -> float:
        """Of fitting so many edges."""
        return costs.edge_fits(edges, len(self.weights), bool(self.discrete))

    def on(self, executor: TableExecutor) -> Data:
        table = executor.table(self.values, self.weights, Formula(_as_scores, self.are_scores), grows=True)
        return Data(table, self.dim, self.discrete, self.atoms)


def _as_scores(are_scores: bool, values: Array) -> Array:
    return normal.as_scores(values, are_scores)
