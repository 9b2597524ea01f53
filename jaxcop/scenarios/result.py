"""A set of scenarios, and how far it is from its target."""

import dataclasses
import functools
from collections.abc import Hashable
from typing import Any

import numpy as np

from jaxcop.core.tables import Shown, Summary, Table
from jaxcop.data.columns import Column, Schema
from jaxcop.margins.wrappers import Placement
from jaxcop.scenarios import coupling
from jaxcop.scenarios.moments import Moments, correlation_of
from jaxcop.scenarios.reference import Reference


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Distance(Shown):
    """`deviation` is the mean absolute error of the bivariate copula cdfs, and NaN if no copula was the
    target.
    """

    names: tuple[Hashable, ...]
    deviation: float
    moments: Moments
    target_moments: Moments
    correlation: np.ndarray
    target_correlation: np.ndarray

    @property
    def correlation_error(self) -> float:
        """The greatest."""
        return float(np.abs(self.correlation - self.target_correlation).max())

    def summary(self) -> Summary:
        rows = [["column", *(f"{name} (target)" for name in Moments._fields)]]
        for j, name in enumerate(self.names):
            both = zip(self.moments, self.target_moments, strict=True)
            rows.append([str(name), *(f"{found[j]:.4g} ({wanted[j]:.4g})" for found, wanted in both)])
        head = (
            f"Copula deviation {self.deviation:.5f}; correlations off by at most {self.correlation_error:.3f}"
        )
        return Summary.of(head, Table(rows, "<>>>>"))


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Scenarios:
    """Equally likely rows. `ranks` are the places of their values in each column, counted from 1."""

    _rows: np.ndarray
    ranks: np.ndarray
    _schema: Schema
    _reference: Reference | None = None
    _targets: Any = None  # A function that gives the target's moments and correlations.

    @functools.cached_property
    def values(self) -> np.ndarray:
        """Of shape `(n, d)`, in float64. Categories are as in a model's `sample(as_array=True)`."""
        return np.column_stack(
            [c.as_numbers(x) for c, x in zip(self._schema.columns, self._rows.T, strict=True)]
        )

    @property
    def probabilities(self) -> np.ndarray:
        return np.full(len(self), 1 / len(self))

    @property
    def names(self) -> tuple[Hashable, ...]:
        return self._schema.names

    @functools.cached_property
    def report(self) -> Distance:
        """The distance from the target: of the copula, the moments and the correlations."""
        if self._targets is None:
            raise ValueError(
                "These scenarios were combined by hand, so they have no target. See scenarios.deviation."
            )
        moments, correlation = self._targets()
        missed = (
            np.nan
            if self._reference is None
            else coupling.deviation(self.ranks - 1, self._reference.target(len(self)))
        )
        return Distance(
            self.names, missed, Moments.of(self._rows), moments, correlation_of(self._rows), correlation
        )

    def to_frame(self) -> Any:
        """A frame of the source's kind, or a pandas one if the source was not a frame."""
        library, schema = self._schema.library or "pandas", self._schema
        columns = [
            x if c.labels is None else c.decoded(x, Placement())
            for c, x in zip(schema.columns, self._rows.T, strict=True)
        ]
        # A corrected or hand-given column of an integer dtype must not be rounded.
        kept = (
            c if c.labels is not None or not c.storage.integer or (x == np.round(x)).all() else Column(c.name)
            for c, x in zip(schema.columns, self._rows.T, strict=True)
        )
        return Schema(tuple(kept), library).frame(columns)

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        return f"Scenarios({len(self)} scenarios of {len(self.names)} columns)"
