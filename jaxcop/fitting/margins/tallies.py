"""A column as its distinct values."""

from typing import NamedTuple, Self

import numpy as np

from jaxcop.margins.moments import Moments

type Bounds = tuple[float, float]


class Tally(NamedTuple):
    """A column's sorted values, how many rows hold each, and those rows' weight, in effective rows."""

    values: np.ndarray
    counts: np.ndarray
    mass: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, weights: np.ndarray | None = None) -> Self:
        if weights is None:
            values, counts = np.unique(x, return_counts=True)
            return cls(values, counts, counts.astype(float))
        values, place, counts = np.unique(x, return_inverse=True, return_counts=True)
        return cls(values, counts, np.bincount(place, weights))

    @property
    def size(self) -> float:
        return float(self.mass.sum())

    def only(self, kept: np.ndarray | slice) -> Self:
        return type(self)(*(part[kept] for part in self))

    def mirrored(self) -> Self:
        """Of -x."""
        return self._replace(values=-self.values).only(np.s_[::-1])

    def quantile(self, p: float) -> float:
        running = self.mass.cumsum()
        return float(self.values[np.searchsorted(running, p * running[-1])])

    def moments(self) -> Moments:
        mean = np.average(self.values, weights=self.mass)
        return Moments(mean, np.average((self.values - mean) ** 2, weights=self.mass))

    def untied(self, widths: np.ndarray | float) -> Self:
        """With the copies of each value spread evenly over its width."""
        values, counts, mass = self
        place = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
        spread = np.repeat(widths / counts, counts) * (place - np.repeat(counts - 1, counts) / 2)
        x = np.repeat(values, counts) + spread
        return type(self)(x, np.ones(len(x), int), np.repeat(mass / counts, counts))
