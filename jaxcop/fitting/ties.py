"""Ties on the copula scale. A tied group stands for an interval of ranks, and a repeated row for a weight."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from scipy import special

from jaxcop.core import xp
from jaxcop.execution.threads import map_threads
from jaxcop.fitting.arguments import effective
from jaxcop.numerics import normal
from jaxcop.numerics.normal import ScoreInterval
from jaxcop.vine.model import Vine

# Ties that hide less than this share of the scores' variance are left as points, which cost less to fit.
_LEAST_HIDDEN = 5e-3
# Whether a table has ties or repeated rows is judged on so many of its rows.
_ROWS_TO_JUDGE = 2**14
# Equal rows are copies if they are at most so many, or this share of all. More are an atom.
_MOST_COPIES = 8
_MOST_COPIED_SHARE = 0.01
_FEWEST_DISTINCT = 5
# Under a transformation, a value of one of so many rows that holds this share of its column is a heavy tie.
_PROBES = 32
_HEAVY_SHARE = 0.2


class Untied(NamedTuple):
    """Rows of scores, with intervals for the ties of the `tied` columns, and weights for repeated rows."""

    rows: ScoreInterval
    weights: np.ndarray
    tied: tuple[int, ...]


def some_rows(n: int) -> np.ndarray | slice:
    """Those on which to call `has_repeats`."""
    if n <= _ROWS_TO_JUDGE:
        return slice(None)
    return np.sort(np.random.default_rng(0).choice(n, _ROWS_TO_JUDGE, replace=False))


def has_repeats(rows: np.ndarray) -> bool:
    """Whether there may be anything for `untied` to do."""
    ordered = np.sort(rows, axis=0)
    repeats = np.sum(ordered[1:] == ordered[:-1], axis=0)
    # Among many rows in float32, a few values of every column meet by chance.
    return bool(np.any(repeats > 2 * len(rows) ** 2 * np.finfo(rows.dtype).eps))


def _merged(rows: ScoreInterval, weights: np.ndarray) -> np.ndarray:
    """The weights, with those of a row's copies given to the first.

    Equal rows are copies only if they have a point that no other row has. Otherwise they meet as discrete
    values do.
    """
    kept = np.flatnonzero(weights)
    low, high = (np.where(np.isnan(end[kept]), np.inf, end[kept] + 0.0) for end in rows)
    whole_rows = np.ascontiguousarray(high).view(np.dtype((np.void, high.itemsize * high.shape[1]))).ravel()
    _, first, place, counts = np.unique(
        whole_rows, return_index=True, return_inverse=True, return_counts=True
    )
    if not _FEWEST_DISTINCT <= len(first) < len(kept):
        return weights
    has_own_point = np.zeros(len(first), bool)
    for start, end in zip(low[first].T, high[first].T, strict=True):
        _, value, holders = np.unique(end, return_inverse=True, return_counts=True)
        has_own_point |= (holders[value] == 1) & (start == end) & (end < np.inf)
    are_copies = has_own_point & (counts <= max(_MOST_COPIES, _MOST_COPIED_SHARE * len(kept)))
    # A few discrete rows have a value to themselves by chance. Copies come with a continuous column.
    if has_own_point.mean() < 0.5 or not (counts[are_copies] > 1).any():
        return weights
    owners = np.where(are_copies[place], kept[first][place], kept)
    return effective(np.bincount(owners, weights[kept], len(weights)))


def tie_intervals(z: Array, weights: Array) -> ScoreInterval:
    """For one column of scores: each tied value's interval of ranks.

    The interval is that of the empirical cdf if this holds the value, as it does for ranks of any kind.
    Otherwise it is as wide, and centred on the value.
    """
    weights = xp.where(xp.isnan(z), 0, weights)
    order = xp.argsort(z)
    running, count = (xp.cumsum(xp.join(0, each[order])) for each in (weights, 1 * (weights > 0)))
    places = [xp.searchsorted(z[order], z, side) for side in ("left", "right")]
    below, above = (running[place] / running[-1] for place in places)
    is_tied = (count[places[1]] - count[places[0]] > 1) & ~xp.isnan(z)
    u, width = normal.cdf(z), above - below
    # Ranks are over n + 1, so they miss the empirical cdf by up to one row.
    holds = (below - 1 / count[-1] <= u) & (u <= above + 1 / count[-1])
    middle = xp.clip(u, width / 2, 1 - width / 2)
    low, high = xp.where(holds, below, middle - width / 2), xp.where(holds, above, middle + width / 2)
    ends = (
        xp.where(is_open, sign * normal.max_score(), normal.from_unit(xp.clip(end, 0, 1)))
        for end, is_open, sign in ((low, low <= 0, -1), (high, high >= 1, 1))
    )
    return ScoreInterval(*(xp.where(is_tied, end, z) for end in ends))


def _hidden_variance(z: np.ndarray, weights: np.ndarray) -> float:
    """Of the normal scores within the groups of equal values. A constant hides nothing that a fit needs."""
    kept = ~np.isnan(z) & (weights > 0)
    _, group, counts = np.unique(z[kept], return_inverse=True, return_counts=True)
    if not 1 < len(counts) < len(group):
        return 0.0
    shares = np.bincount(group, weights[kept]) / weights[kept].sum()
    ends = np.clip(special.ndtri(np.r_[0, shares.cumsum()].clip(0, 1)), -40, 40)
    density = np.exp(-(ends**2) / 2 - normal.LOG_SQRT_2PI)
    # The truncated normal's variance, times its probability.
    within = shares - np.diff(ends * density) - np.diff(density) ** 2 / shares
    return float(within[counts > 1].sum())


def with_intervals(rows: ScoreInterval, weights: Any, tied: Sequence[int]) -> ScoreInterval:
    """The rows with intervals for the ties of these columns."""
    low, high = (list(xp.unstack(end, axis=1)) for end in rows)
    for j in tied:
        low[j], high[j] = (end.astype(rows.high.dtype) for end in tie_intervals(high[j], weights))
    return ScoreInterval(xp.stack(low, axis=1), xp.stack(high, axis=1))


@np.errstate(all="ignore")
def untied(rows: ScoreInterval, weights: np.ndarray, least_hidden: float = _LEAST_HIDDEN) -> Untied:
    """On the host. Columns that have intervals already are left as they are."""
    points = np.flatnonzero(~(rows.low < rows.high).any(axis=0))
    if not has_repeats(rows.high[some_rows(len(weights))][:, points]):
        return Untied(rows, weights, ())
    weights = _merged(rows, weights)
    hidden = map_threads(lambda j: _hidden_variance(rows.high[:, j], weights), points.tolist(), len(weights))
    tied = tuple(points[np.array(hidden) > least_hidden].tolist())
    return Untied(with_intervals(rows, weights, tied) if tied else rows, weights, tied)


def has_heavy_ties(z: Array) -> Array:
    """For each line of traced scores, with no sort: whether some value, but not the only one, holds many."""
    n = z.shape[-1]
    probes = z[:, np.linspace(0, n - 1, min(_PROBES, n)).astype(int)]
    counts = xp.sum(z[:, None] == probes[..., None], axis=-1).max(axis=-1)
    present = xp.sum(~xp.isnan(z), axis=-1)
    return (counts > xp.maximum(_HEAVY_SHARE * present, _MOST_COPIES)) & (counts < present)


def for_density[M](model: M, rows: ScoreInterval) -> tuple[M, np.ndarray]:
    """A model that expects these rows' intervals when it is traced, and the rows as `density` takes them."""
    wide = np.flatnonzero((rows.low < rows.high).any(axis=0))
    if isinstance(model, Vine):
        model = model._replace(layout=model.layout.with_discrete(wide))
    return model, np.stack(rows, axis=1) if len(wide) else rows.high


def density(model: Any, rows: Array, points_ndim: int = 2) -> Array:
    """A copula's log-density at scores, or at both ends of their intervals along a further axis."""
    ends = (rows,) if rows.ndim == points_ndim else (rows[..., 1, :], rows[..., 0, :])
    return model.log_prob(*ends, scale="normal")
