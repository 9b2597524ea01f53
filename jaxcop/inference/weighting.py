"""A conditional distribution as a weight on standard normal noise."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxcop.execution.memory import blocks
from jaxcop.execution.progress import tick
from jaxcop.inference.evidence import Output, SequentialSampler, walk_rows
from jaxcop.numerics import normal
from jaxcop.numerics.normal import ScoreInterval


class Weighting(NamedTuple):
    """For each of m rows of evidence, a weight whose mean is the copula's mean density over the row's box.

    Attributes:
        evaluate: From `data`, noise (m, n, k or more) and an `Output`: the log-weights and that output.
        data: Arrays with the rows on their first axis.
        dim: The columns of noise that move the weight.
        spare: Those that only move the scores.
        variables: Of the model.
    """

    evaluate: Callable[[Any, np.ndarray, Output], tuple[np.ndarray, Any]]
    data: Any
    dim: int
    spare: int
    variables: int

    @classmethod
    def of(cls, sampler: SequentialSampler, box: ScoreInterval) -> "Weighting":
        columns = sampler.active_first
        dim = int(sampler.active.sum())

        def evaluate(box: ScoreInterval, x: np.ndarray, gives: Output) -> tuple[np.ndarray, Any]:
            noise = np.zeros((*x.shape[:2], len(columns)), box.high.dtype)
            noise[..., columns[: x.shape[-1]]] = x
            return walk_rows(sampler, box, noise, gives)

        return cls(evaluate, box, dim, len(columns) - dim, len(columns))

    def only(self, rows: np.ndarray | slice) -> "Weighting":
        return self._replace(data=jax.tree.map(lambda leaf: leaf[rows], self.data))

    def __call__(self, x: np.ndarray, gives: Output = "weight") -> tuple[np.ndarray, Any]:
        """`evaluate` in bounded memory. A weight of 0 has the logarithm -inf, however a formula wrote it."""
        parts = []
        for part in blocks(x.shape[1], len(x) * self.variables):
            parts.append(self.evaluate(self.data, x[:, part], gives))
            tick()
        found = parts[0] if len(parts) == 1 else jax.tree.map(lambda *each: np.concatenate(each, 1), *parts)
        log_weights = np.asarray(found[0], float)
        return np.where(log_weights > -normal.max_score(), log_weights, -np.inf), found[1]

    def scores(self, noise: np.ndarray) -> np.ndarray:
        """Of all the variables, from `dim + spare` columns of noise."""
        return self(noise, "scores")[1]

    def drawn(self, rng: np.random.Generator, x: np.ndarray) -> np.ndarray:
        """`scores`, with the spare noise drawn at random."""
        return self.scores(np.concatenate([x, rng.standard_normal((*x.shape[:2], self.spare))], axis=-1))


def shares_of(log_weights: np.ndarray) -> np.ndarray:
    """Weights that sum to 1 along the last axis. If all are 0, they are equal."""
    finite = np.maximum(log_weights, -1e300)
    weights = np.exp(finite - finite.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def effective_size(log_weights: np.ndarray) -> np.ndarray:
    """Kish's (Σ w)² / Σ w²."""
    return np.isfinite(log_weights).any(axis=-1) / np.square(shares_of(log_weights)).sum(axis=-1)


def resampled(rng: np.random.Generator, log_weights: np.ndarray, count: int) -> np.ndarray:
    """For each row, so many places in order, by systematic resampling."""
    ends = np.floor(count * shares_of(log_weights).cumsum(axis=1) + rng.random((len(log_weights), 1)))
    ends[:, -1] = count
    copies = np.diff(np.minimum(ends, count).astype(int), prepend=0)
    return np.repeat(np.arange(copies.size), copies.ravel()).reshape(-1, count) % log_weights.shape[1]
