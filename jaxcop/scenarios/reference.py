"""What scenarios are to resemble: data, a copula, a joint model or a conditioned one, all in one form."""

import dataclasses
import functools
from typing import Any

import numpy as np
from jax import Array
from scipy import special

from jaxcop import pairs
from jaxcop.copulas import Copula
from jaxcop.copulas.archimedean import Archimedean
from jaxcop.data.columns import Column, Schema
from jaxcop.data.ranks import strict_ranks
from jaxcop.fitting.margins.profiles import are_whole, has_few_levels
from jaxcop.fitting.margins.tallies import Tally
from jaxcop.inference.conditional import Conditional
from jaxcop.joint import stacking
from jaxcop.joint.model import Joint, as_copula
from jaxcop.joint.table import read_table
from jaxcop.margins import Margin
from jaxcop.numerics import random
from jaxcop.numerics.random import host_generator
from jaxcop.scenarios.coupling import SampleTarget, TableTarget, Target
from jaxcop.vine.model import Vine

# A model stands in as so many draws for each scenario, within these limits.
_DRAWS_EACH, _FEWEST_DRAWS, _MOST_DRAWS = 64, 2**14, 2**17


@dataclasses.dataclass(frozen=True, eq=False)
class Reference:
    """`rows` are float64, with categories as places. `keys` order each column, and break its ties."""

    schema: Schema
    rows: np.ndarray
    keys: np.ndarray
    margins: tuple[Any, ...]  # For each column a `Margin`, "uniform", or None where only the rows are known.
    copula: Any = None

    @functools.cached_property
    def ranks(self) -> np.ndarray:
        return self.keys.argsort(axis=0).argsort(axis=0)

    def is_discrete(self, j: int) -> bool:
        if isinstance(margin := self.margins[j], Margin):
            return margin._lattice or self.schema.columns[j].whole
        tally = Tally.of(self.rows[:, j])
        return self.schema.columns[j].labels is not None or are_whole(tally.values) or has_few_levels(tally)

    def target(self, size: int) -> Target:
        """Exact where all pairs share a cdf in closed form."""
        if (pair := _shared_pair(self.copula)) is None:
            return SampleTarget(self.ranks, size)
        u = np.arange(1, size + 1) / size
        table = np.array(pair.cdf(np.stack(np.meshgrid(u, u, indexing="ij"), axis=-1)), float)
        table[-1], table[:, -1] = u, u
        return TableTarget(table, len(self.margins))


def _shared_pair(copula: Any) -> Any:
    if isinstance(copula, Archimedean):
        return getattr(pairs, type(copula).__name__)(copula.theta)
    if isinstance(copula, Vine) and not copula.stacks:
        return pairs.Independence()
    if isinstance(copula, Vine) and copula.dim == 2:
        return copula.pair(0, 0).transpose() if copula.structure.edge(0, 0).first else copula.pair(0, 0)
    return None


def numbered(dim: int) -> Schema:
    return Schema(tuple(map(Column, range(dim))))


def of_rows(key: Array, schema: Schema, rows: np.ndarray) -> Reference:
    """Ties are broken at random in each column: by the order of the rows, they would invent dependence."""
    keys = strict_ranks(rows, host_generator(key).random(rows.T.shape).T)
    return Reference(schema, rows, keys, (None,) * rows.shape[1])


def reference(key: Array, source: Any, size: int) -> Reference:
    if isinstance(source, Reference):
        return source
    draws = int(np.clip(2 ** np.ceil(np.log2(_DRAWS_EACH * size)), _FEWEST_DRAWS, _MOST_DRAWS))
    if getattr(source, "batch_shape", ()):
        raise ValueError(
            "Scenarios come from one distribution, and this source is a batch of them. Pick one."
        )
    if isinstance(source, Conditional):
        schema = getattr(source.model, "schema", None) or numbered(source.model.dim)
        return of_rows(
            key, schema, np.column_stack(schema.read(source.sample(random.derived(key, 1), draws)))
        )
    if isinstance(source, Joint):
        z = np.asarray(source._sampler().sample(key, draws, method="sobol", scale="normal"))
        values = zip(
            source.schema.columns, stacking.values(source.parts, z).T, source._placements, strict=True
        )
        rows = np.column_stack(
            [column._replace(labels=None).decoded(x, placement) for column, x, placement in values]
        )
        return Reference(source.schema, rows, z, source.parts, source.copula)
    if isinstance(source, Vine | Copula | pairs.PairCopula):
        z = np.asarray(
            (copula := as_copula(source)).sample(key, draws, method="sobol", scale="normal"), float
        )
        return Reference(numbered(copula.dim), special.ndtr(z), z, ("uniform",) * copula.dim, copula)
    table = read_table(source, {})
    for name, column in zip(table.schema.names, table.values, strict=True):
        if (gaps := np.isnan(column)).any():
            raise ValueError(
                f"column {name!r} has {gaps.sum()} missing values. Pass jaxcop.fit(data), which uses the "
                "rows that each column has, or drop the incomplete rows."
            )
    return of_rows(key, table.schema, np.column_stack(table.values))
