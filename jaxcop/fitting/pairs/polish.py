"""Maximise one edge's exact likelihood over the parameters of one family."""

from collections.abc import Callable
from typing import NamedTuple

from jax import Array

from jaxcop.core import xp
from jaxcop.execution.executor import RowWeights
from jaxcop.execution.likelihood import Observations
from jaxcop.fitting.bounded import maximise
from jaxcop.fitting.pairs.group import mask_missing
from jaxcop.numerics.normal import Score, ScoreInterval
from jaxcop.numerics.solver import Optimizer
from jaxcop.pairs import PairCopula
from jaxcop.pairs.intervals import Rule
from jaxcop.pairs.oriented import Oriented

# Stop when the log-likelihood is this close to its maximum: about 0.004 standard errors.
_TOLERANCE = 1e-5


class Polished(NamedTuple):
    pair: PairCopula
    log_likelihood: Array
    converged: Array


def _maximise(
    optimizer: Optimizer | None, start: PairCopula, log_prob: Callable[..., Array], data: Observations
) -> Polished:
    """A fit that stops short is still a valid pair, and competes on the likelihood that it reached."""
    total = xp.maximum(data.shares.values.sum(), 1e-30)
    data = data._replace(shares=data.shares.narrowed_to(data.shares.values / total))
    fit = maximise(start, log_prob, data, total, _TOLERANCE, optimizer)
    return Polished(fit.member, fit.log_likelihood, fit.has_converged(total))


def polish(optimizer: Optimizer | None, scores: Array, start: Oriented, weights: RowWeights) -> Polished:
    """The maximum-likelihood pair near `start`, and its log-likelihood. `scores` is (2, rows)."""
    z1, z2, mass = mask_missing(scores, weights.values)
    # Exchanging the data instead of the parameters leaves the loop nothing to decide.
    first = start.sign1 * z1
    second = start.sign2 * z2
    columns = xp.where(start.swap > 0, second, first), xp.where(start.swap > 0, first, second)

    def log_prob(pair: PairCopula, a: Score, b: Score) -> Array:
        return pair._conditional(a, b)[0]

    data = Observations(columns, weights.narrowed_to(mass), lambda a, b: (Score.of(a), Score.of(b)))
    return _maximise(optimizer, start.pair, log_prob, data)


def polish_intervals(
    optimizer: Optimizer | None, ends: Array, job: tuple[Oriented, Rule], weights: RowWeights
) -> Polished:
    """`polish` on the (4, rows) ends of two intervals. The `job`'s rule runs across the first."""
    start, rule = job
    *columns, mass = mask_missing(ends, weights.values)

    def log_prob(pair: PairCopula, *rows: Array) -> Array:
        return start._replace(pair=pair).between(ScoreInterval(*rows[:2]), ScoreInterval(*rows[2:]), rule)[0]

    # The work on a row holds a number for each end of the second interval.
    return _maximise(
        optimizer, start.pair, log_prob, Observations(columns, weights.narrowed_to(mass), row_size=2)
    )
