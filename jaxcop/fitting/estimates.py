"""Maximum likelihood for one family of margins on many columns at once."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcop.base.runtime import float_type, narrowed, parallel_map
from jaxcop.fitting.batches import TILE, Work, gathered, padded_rows, run_batches
from jaxcop.fitting.likelihood import RowWeights, evaluate, room_for, sum_terms
from jaxcop.margins.base import Margin, Sample
from jaxcop.margins.transformed import Transformed
from jaxcop.numerics.solver import minimise, shortfall

# A fit aims to end this close to the greatest log-likelihood, and has failed if it ends further than that.
_TOLERANCE, _FAILURE = 1e-7, 0.02


class Tally(NamedTuple):
    """A column's sorted values, and how often each occurs."""

    values: np.ndarray
    counts: np.ndarray


class Estimates(NamedTuple):
    """For each column. The log-likelihood is NaN where the fit did not converge."""

    parameters: dict[str, np.ndarray]
    log_likelihood: np.ndarray


def _fit(rows: Array, job: tuple[Margin, Array, Array], _: Any) -> tuple[Margin, Array]:
    """One column's estimate and mean log-likelihood. `rows` holds its values and their shares."""
    (start, _, n), shares = job, RowWeights(rows[1], job[1])
    if start._solved:
        return start, sum_terms(lambda x: [start._log_prob(x)], [rows[0]], shares)[0]
    names = list(start._parameters())

    def coordinates(margin: Margin) -> Array:
        free = margin._free(False)
        return jnp.stack([free[name] for name in names])

    def member(x: Array) -> Margin:
        return start._from_free(dict(zip(names, x, strict=True)))

    ends = np.array([spec.bounds for spec in start._parameters().values()], rows.dtype).T
    low, high = (
        jnp.stack(
            [
                spec.warp.forward(end)
                for spec, end in zip(start._parameters().values(), jnp.asarray(side), strict=True)
            ]
        )
        for side in ends
    )
    at = functools.partial(evaluate, lambda x, values: member(x)._log_prob(values), [rows[0]], shares)
    best = minimise(at, jnp.clip(coordinates(start), low, high), (low, high), _TOLERANCE / n)
    slack = _FAILURE / n + 10 * np.finfo(rows.dtype).eps
    return member(best.x), jnp.where(shortfall(best, (low, high)) < slack, -best.value, jnp.nan)


def _sample(tallies: Sequence[Tally]) -> Sample:
    size = padded_rows(max(len(tally.values) for tally in tallies))
    x, share = np.empty((len(tallies), size)), np.zeros((len(tallies), size))
    for row, (values, counts) in enumerate(tallies):
        x[row, : len(values)], x[row, len(values) :] = values, values[-1]
        share[row, : len(values)] = counts / counts.sum()
    return Sample(x, share)


def estimate(
    tallies: Sequence[Tally], wanted: dict[type[Margin], list[int]]
) -> dict[type[Margin], Estimates]:
    """Fit each family to the columns that are listed for it, which must lie in its support."""
    if not wanted:
        return {}
    whole, sizes = _sample(tallies), np.array([tally.counts.sum() for tally in tallies], float)
    tiles = np.array([-(-len(tally.values) // TILE) for tally in tallies], np.int32)

    def view(key: tuple[Any, tuple[int, ...]]) -> tuple[Sample, Array, Any]:
        """Some columns under a link: on the host and on the device, and the link's mean log-slope."""
        link, columns = key
        sample = whole if len(columns) == len(tallies) else Sample(*(part[list(columns)] for part in whole))
        with np.errstate(all="ignore"):
            log_slope = sample.mean(link.log_slope(np, sample.x)) if link else 0.0
            sample = sample.of(link.forward(np, sample.x)) if link else sample
            return (
                sample,
                jax.device_put(np.concatenate(sample, dtype=float_type(), casting="same_kind")),
                log_slope,
            )

    keys = {family: (getattr(family, "_link", None), tuple(columns)) for family, columns in wanted.items()}
    distinct = list(dict.fromkeys(keys.values()))
    views = dict(zip(distinct, parallel_map(view, distinct), strict=True))

    def prepare(family: type[Margin]) -> Work:
        (sample, table, _), columns = views[keys[family]], wanted[family]
        plain = family._plain if issubclass(family, Transformed) else family
        with np.errstate(all="ignore"):  # A family that overflows on a column is reported as not converging.
            guess = zip(plain._parameters(), plain._guess(sample), strict=True)
        start = plain._unchecked(**{name: narrowed(values) for name, values in guess})
        picks, job = np.arange(len(table)).reshape(2, -1).T, (start, tiles[columns], narrowed(sizes[columns]))
        return Work(_fit, (), table, picks, job, (), room_for(table.shape[-1]), light=True)

    found = {}
    results = gathered(*run_batches(parallel_map(prepare, list(wanted))))
    for family, (stack, mean) in zip(wanted, results, strict=True):
        log_slope = views[keys[family]][-1]
        values = tuple(np.asarray(getattr(stack, name), float) for name in stack._parameters())
        with np.errstate(all="ignore"):
            values = family._own_parameters(np, *values) if issubclass(family, Transformed) else values
        parameters, valid = (
            dict(zip(family._parameters(), map(narrowed, values), strict=True)),
            np.isfinite(mean),
        )
        for name, domain in family._domains().items():
            valid &= domain.contains(parameters[name]) & (
                np.abs(parameters[name]) < np.finfo(float_type()).max
            )
        found[family] = Estimates(
            parameters, np.where(valid, (mean + log_slope) * sizes[wanted[family]], np.nan)
        )
    return found
