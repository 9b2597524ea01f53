"""What a column's values say before any fit: its levels, atoms, bounds and offset."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np
from scipy import special

from jaxcop.core.precision import float_type, to_working_dtype
from jaxcop.fitting.margins.estimates import Tally
from jaxcop.margins.smoothing import Bounds, untied

_FEW_LEVELS, _MOST_ATOMS = 20, 32
# Whole numbers that spread wider than this are as good as continuous.
_WIDEST_LATTICE = 1000
# The working precision must resolve this share of a column's spread, or its offset is taken off.
_RESOLUTION = 1e-4


@dataclasses.dataclass(frozen=True)
class Profile:
    """The tallies and the bounds are relative to the `offset`."""

    whole: Tally
    rest: Tally  # What is left for a continuous family.
    atoms: Tally
    rounded: bool  # Whether that family is to be rounded to whole numbers.
    bounds: Bounds
    offset: float
    spread: float
    narrow: Callable[[float], float]  # Rounds a value to the working precision.

    @functools.cached_property
    def rows(self) -> int:
        return int(self.whole.counts.sum())

    @functools.cached_property
    def atoms_fit(self) -> tuple[int, float]:
        """The parameters and the log-likelihood of falling on each atom or on none."""
        counts = np.append(self.atoms.counts, self.rest.counts.sum())
        return len(counts) - 1, float(np.sum(special.xlogy(counts, counts / self.rows)))


def are_whole(values: np.ndarray) -> bool:
    return bool(np.all(values == np.floor(values)))


def quantile(tally: Tally, p: float) -> float:
    running = tally.counts.cumsum()
    return float(tally.values[np.searchsorted(running, p * running[-1])])


def has_few_levels(tally: Tally) -> bool:
    """Whether the values seen are nearly all that there are."""
    levels, lone = len(tally.counts), int(np.sum(tally.counts == 1))
    return levels <= _FEW_LEVELS and tally.counts.sum() >= 3 * levels and lone <= max(levels / 4, 1)


def _heaps(tally: Tally, whole: bool) -> np.ndarray:
    """Where values are far more common than their neighbours, which rounding would tie as well."""
    (values, counts), n = tally, tally.counts.sum()
    place = np.arange(len(values))
    # An exact zero, or a heap at either end, is seldom a coincidence.
    special = (values == 0) | (place == 0) | (place == len(values) - 1)
    least = np.where(special, max(0.002 * n, 3), max((0.005 if whole else 0.03) * n, 5))
    found = []
    for i in np.flatnonzero(counts >= least):
        near = np.r_[max(i - 2, 0) : i, i + 1 : min(i + 3, len(values))]
        usual = (
            np.median(counts[near])
            if not whole
            else counts[near] @ (np.abs(values[near] - values[i]) <= 2) / len(near)
        )
        if counts[i] >= 2 * usual + 4 * np.sqrt(usual) or (values[i] == 0 and usual <= 1):
            found.append(i)
    return np.sort(np.array(sorted(found, key=lambda i: -counts[i])[:_MOST_ATOMS], int))


def _natural_bounds(values: np.ndarray, atoms: np.ndarray) -> Bounds:
    """Zero, if the values keep to one side of it; 1 or 100, if they crowd it; or an atom at either end."""
    low, high = values[0], values[-1]
    top = next((top for top in (1, 100) if low >= 0 and 0.98 * top <= high <= top), np.inf)
    return (
        float(low if low in atoms and low <= 0 else 0 if low >= 0 else -np.inf),
        float(0 if high <= 0 else high if high in atoms else top),
    )


def profile(
    x: np.ndarray, automatic: bool, kind: str | None, atoms: Sequence[float] | None, bounds: Bounds | None
) -> Profile:
    """`x` is finite, and not empty. What is not given is inferred if the choice is `automatic`."""
    values, counts = tally = Tally(*np.unique(x, return_counts=True))
    centre = quantile(tally, 0.5)
    spread = quantile(tally, 0.75) - quantile(tally, 0.25) or float(np.median(np.abs(values - centre)))
    whole = kind == "integer" or (
        automatic and kind is None and are_whole(values) and spread < _WIDEST_LATTICE
    )
    if atoms is not None:
        heaps = np.flatnonzero(np.isin(values, atoms))
    else:
        heaps = (
            _heaps(tally, whole)
            if automatic and kind != "continuous" and len(values) > 2
            else np.zeros(0, int)
        )
    others = np.delete(np.arange(len(values)), heaps)
    if bounds is None:
        bounds = (
            _natural_bounds(values, values[heaps])
            if automatic
            else (0 if values[0] >= 0 else -np.inf, np.inf)
        )
    resolution = min(spread, 1e3) if whole else spread
    # Where the families allow it, prepare for float32 even in float64: the model may be loaded there.
    eps = np.finfo(np.float32 if automatic else float_type()).eps
    is_far = len(values) > 1 and eps * abs(centre) > _RESOLUTION * resolution
    offset = _round_offset(centre, max(resolution, whole)) if is_far else 0.0
    values, low, high = values - offset, bounds[0] - offset - whole / 2, bounds[1] - offset + whole / 2
    rest = Tally(values[others], counts[others])
    if whole and len(others):
        # The density of values that are spread over their cells bounds the cells' probability from below.
        rest = Tally(spread_out := untied(*rest, 1.0), np.ones(len(spread_out), int))
    return Profile(
        Tally(values, counts),
        rest,
        Tally(values[heaps], counts[heaps]),
        whole,
        (low, high),
        offset,
        spread,
        float_type().type,
    )


def are_distinct(values: np.ndarray) -> bool:
    """In the working precision."""
    return bool(np.all(np.diff(to_working_dtype(values)) > 0))


def unrounded(tally: Tally, bounds: Bounds) -> np.ndarray:
    """The sorted values. If they lie on a lattice, as rounded ones do, copies are spread over their cell."""
    gaps = np.diff(tally.values)
    small, usual = np.quantile(gaps, [0.1, 0.6])
    widths = np.minimum(np.r_[gaps[:1], gaps], np.r_[gaps, gaps[-1:]])
    x = untied(*tally, np.minimum(widths, 2 * usual) if usual < 2.5 * small else 0.0)
    return np.sort(np.where(x < bounds[0], 2 * bounds[0] - x, np.where(x > bounds[1], 2 * bounds[1] - x, x)))


def _round_offset(centre: float, resolution: float) -> float:
    """A round number near the centre. It is part of the pytree's structure, so like samples should agree."""
    step = 16.0 ** np.ceil(np.log(2 * resolution) / np.log(16))
    return float(np.round(centre / step) * step)
