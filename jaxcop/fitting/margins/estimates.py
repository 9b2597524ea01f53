"""Maximum likelihood for one family of margins on many columns at once."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from jax import Array

from jaxcop.core import xp
from jaxcop.core.precision import float_type, to_working_dtype
from jaxcop.execution.choice import choose_for_fit
from jaxcop.execution.executor import Formula, RowWeights, Work
from jaxcop.execution.likelihood import Observations, mean_over
from jaxcop.execution.threads import map_threads
from jaxcop.fitting.bounded import maximise
from jaxcop.fitting.margins.tallies import Tally
from jaxcop.margins.base import Margin, Sample
from jaxcop.margins.transformed import Transform, Transformed

# A fit aims to end this close to the greatest log-likelihood.
_TOLERANCE = 1e-7


class Estimates(NamedTuple):
    """For each column. The log-likelihood is NaN where the fit did not converge."""

    parameters: dict[str, np.ndarray]
    log_likelihood: np.ndarray


def _fit(lines: Array, job: tuple[Margin, Array, Array], weights: RowWeights) -> tuple[Margin, Array]:
    """One column's estimate and its mean log-likelihood. `lines` holds its values and their shares."""
    start, distinct, rows = job
    x, shares = lines
    # A row with no share must still hold a value in the support.
    data = Observations([xp.where(shares > 0, x, x[0])], weights.narrowed_to(shares, distinct))
    if start._solved:
        return start, mean_over(start._log_prob, data)
    fit = maximise(start, type(start)._log_prob, data, rows, _TOLERANCE)
    return fit.member, xp.where(fit.has_converged(rows), fit.log_likelihood / rows, np.nan)


def _sample(tallies: Sequence[Tally]) -> Sample:
    size = max(len(tally.values) for tally in tallies)
    x, share = np.empty((len(tallies), size)), np.zeros((len(tallies), size))
    for row, (values, _, mass) in enumerate(tallies):
        x[row, : len(values)], x[row, len(values) :] = values, values[-1]
        share[row, : len(values)] = mass / mass.sum()
    return Sample(x, share)


class _View(NamedTuple):
    """Some columns under a family's transform, and the transform's mean log-slope in each."""

    sample: Sample
    log_slope: Any

    @classmethod
    def of(cls, whole: Sample, transform: Transform | None, columns: Sequence[int]) -> Self:
        sample = whole if len(columns) == len(whole.x) else Sample(*(part[list(columns)] for part in whole))
        if transform is None:
            return cls(sample, 0.0)
        return cls(sample.of(transform.forward(sample.x)), sample.mean(transform.log_slope(sample.x)))


def _start(family: type[Margin], sample: Sample) -> Margin:
    """A transformed family is fitted as its plain one."""
    plain = family._plain if issubclass(family, Transformed) else family
    guess = zip(plain._parameters(), plain._guess(sample), strict=True)
    return plain._unchecked(**{name: to_working_dtype(values) for name, values in guess})


def _estimates(family: type[Margin], fitted: Margin, log_likelihood: np.ndarray) -> Estimates:
    values = tuple(np.asarray(getattr(fitted, name), float) for name in fitted._parameters())
    if issubclass(family, Transformed):
        values = family._own_parameters(*values)
    parameters = dict(zip(family._parameters(), map(to_working_dtype, values), strict=True))
    valid = np.isfinite(log_likelihood)
    for name, domain in family._domains().items():
        valid &= domain.contains(parameters[name]) & (np.abs(parameters[name]) < np.finfo(float_type()).max)
    return Estimates(parameters, np.where(valid, log_likelihood, np.nan))


# A family that overflows on a column is reported as not converging.
@np.errstate(all="ignore")
def estimate(
    tallies: Sequence[Tally], wanted: dict[type[Margin], list[int]], load: float
) -> dict[type[Margin], Estimates]:
    """Fit each family to the columns that are listed for it, which must lie in its support.

    The `load` is that of all the columns of the call, of which these may be some.
    """
    if not wanted:
        return {}
    whole = _sample(tallies)
    rows = np.array([tally.size for tally in tallies])
    distinct = np.array([len(tally.values) for tally in tallies], np.int32)
    keys = {
        family: (getattr(family, "_transform", None), tuple(columns)) for family, columns in wanted.items()
    }
    unique = list(dict.fromkeys(keys.values()))
    views = dict(
        zip(unique, map_threads(lambda key: _View.of(whole, *key), unique, whole.x.size), strict=True)
    )

    # The table has the columns' shares, and then their values in each view.
    lines = [whole.share, *(view.sample.x for view in views.values())]
    first_line = dict(zip(views, np.cumsum([len(part) for part in lines]), strict=False))
    executor = choose_for_fit(load, needs_xla=any(family._may_call_jax for family in wanted))
    table = executor.table(np.concatenate(lines).T, np.ones(whole.x.shape[1]))

    def work(family: type[Margin]) -> Work:
        columns = wanted[family]
        picks = np.c_[first_line[keys[family]] + np.arange(len(columns)), columns]
        job = _start(family, views[keys[family]].sample), distinct[columns], to_working_dtype(rows[columns])
        return Work(Formula(_fit), picks, job, solves=True, quick=True)

    results = table.map_jobs(map_threads(work, list(wanted), whole.x.size))
    return {
        family: _estimates(family, fitted, (mean + views[keys[family]].log_slope) * rows[wanted[family]])
        for family, (fitted, mean) in zip(wanted, results, strict=True)
    }
