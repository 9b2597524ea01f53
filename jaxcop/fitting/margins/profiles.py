"""What a column's values say before any fit: its levels, atoms, bounds, offset and unit."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from jaxcop.core.precision import float_type, to_working_dtype
from jaxcop.fitting.margins.heaps import heaps, sentinels
from jaxcop.fitting.margins.tallies import Bounds, Tally
from jaxcop.margins.kernel import Kernel
from jaxcop.margins.registry import FITTED, Families
from jaxcop.margins.wrappers import Placement

OUTER_LEVEL = 0.01
_FEW_LEVELS = 20
# Whole numbers that spread wider than this are as good as continuous.
_WIDEST_LATTICE = 1000
# The working precision must resolve this share of a column's spread, or its offset is taken off.
_RESOLUTION = 1e-4
# Values past this power of the greatest number, or under its inverse, are rescaled. Their squares must exist.
_GREATEST_POWER = 0.45


class Request(NamedTuple):
    """How to fit one column. `label` names it in errors."""

    label: str
    families: Families = FITTED
    automatic: bool = True
    kind: str | None = None  # "continuous", "integer" or "ordinal"; None to infer it.
    atoms: Sequence[float] | None = None
    bounds: Bounds | None = None


@dataclasses.dataclass(frozen=True)
class Profile:
    """The tallies, the bounds and the spread are the margin's own; see the `placement`."""

    whole: Tally
    rest: Tally  # What is left for a continuous family.
    atoms: Tally
    rounded: bool  # Whether that family is to be rounded to whole numbers.
    bounds: Bounds
    placement: Placement
    spread: float
    narrow: Callable[[float], float]  # Rounds a value to the working precision.

    @functools.cached_property
    def rows(self) -> int:
        """With weights, their effective number."""
        return round(self.whole.size)

    @functools.cached_property
    def outer_quantiles(self) -> list[float]:
        """Those of the whole column that a fit is held to."""
        return [self.whole.quantile(level) for level in (OUTER_LEVEL, 1 - OUTER_LEVEL)]

    @functools.cached_property
    def atoms_fit(self) -> tuple[int, float]:
        """The parameters and the log-likelihood of falling on each atom or on none, in the users' unit."""
        mass = np.append(self.atoms.mass, self.rest.size)
        jacobian = self.rest.size * np.log(self.placement.unit)
        return len(mass) - 1, float(np.sum(special.xlogy(mass, mass / mass.sum())) - jacobian)


def are_whole(values: np.ndarray) -> bool:
    return bool(np.all(values == np.floor(values)))


def has_few_levels(tally: Tally) -> bool:
    """Whether the values seen are nearly all that there are."""
    levels, lone = len(tally.counts), int(np.sum(tally.counts == 1))
    return levels <= _FEW_LEVELS and tally.counts.sum() >= 3 * levels and lone <= max(levels / 4, 1)


def _spread(tally: Tally) -> float:
    quartiles = tally.quantile(0.75) - tally.quantile(0.25)
    return quartiles or float(np.median(np.abs(tally.values - tally.quantile(0.5))))


def _natural_bounds(values: np.ndarray, atoms: np.ndarray) -> Bounds:
    """Zero, if the values keep to one side of it; 1 or 100, if they crowd it; or an atom at either end."""
    low, high = values[0], values[-1]
    top = next((top for top in (1, 100) if low >= 0 and 0.98 * top <= high <= top), np.inf)
    return (
        float(low if low in atoms and low <= 0 else 0 if low >= 0 else -np.inf),
        float(0 if high <= 0 else high if high in atoms else top),
    )


def _atoms(tally: Tally, request: Request, whole: bool) -> tuple[np.ndarray, np.ndarray]:
    """The places of all the atoms, and of those that are sentinels."""
    none = np.zeros(0, int)
    if request.atoms is not None:
        return np.flatnonzero(np.isin(tally.values, request.atoms)), none
    # A kernel has no shape of its own to impose, so even by name it does not smear an atom.
    finds_atoms = request.automatic or all(issubclass(family, Kernel) for family in request.families)
    if not finds_atoms or request.kind == "continuous" or len(tally.values) <= 2:
        return none, none
    far = sentinels(tally, _spread(tally))
    others = np.delete(np.arange(len(tally.values)), far)
    step = np.gcd.reduce(np.minimum(np.diff(tally.values[others]), 2**62).astype(int)) if whole else 0
    found = np.union1d(far, others[heaps(tally.only(others), float(step))])
    return found if request.automatic or len(found) < len(tally.values) - 1 else none, far


def _unit(values: np.ndarray, limits: np.finfo) -> float:
    """A power of 2, by which division is exact."""
    size, most = np.abs(values).max(), float(limits.max) ** _GREATEST_POWER
    return float(2 ** np.floor(np.log2(size))) if size > most or 0 < size < 1 / most else 1.0


def profile(tally: Tally, request: Request) -> Profile:
    """What is not given is inferred if the request is automatic."""
    values, spread = tally.values, _spread(tally)
    # Where the families allow it, prepare for float32 even in float64: the model may be loaded there.
    limits = np.finfo(np.float32 if request.automatic else float_type())
    unit = _unit(values, limits)
    whole = request.kind == "integer" or (
        request.automatic and request.kind is None and are_whole(values) and spread < _WIDEST_LATTICE
    )
    whole = whole and unit == 1
    atoms, far = _atoms(tally, request, whole)
    bounds = request.bounds or (0 if values[0] >= 0 else -np.inf, np.inf)
    if request.automatic and not request.bounds:
        bounds = _natural_bounds(np.delete(values, far), values[atoms])

    # A sentinel says nothing of where the other values lie, however many rows hold it.
    body = tally.only(np.delete(np.arange(len(values)), far))
    centre, spread = body.quantile(0.5), _spread(body)
    resolution = min(spread, 1e3) if whole else spread
    is_far = len(values) > 1 and float(limits.eps) * abs(centre) > _RESOLUTION * resolution
    placement = Placement(_round_offset(centre, max(resolution, whole)) if is_far else 0.0, unit)
    tally = tally._replace(values=placement.to_own(values))
    rest = tally.only(np.delete(np.arange(len(values)), atoms))
    if whole and len(rest.values):
        # The density of values that are spread over their cells bounds the cells' probability from below.
        rest = rest.untied(1.0)
    own_bounds = placement.to_own(bounds[0]) - whole / 2, placement.to_own(bounds[1]) + whole / 2
    return Profile(
        tally, rest, tally.only(atoms), whole, own_bounds, placement, spread / unit, float_type().type
    )


def are_distinct(values: np.ndarray) -> bool:
    """In the working precision."""
    return bool(np.all(np.diff(to_working_dtype(values)) > 0))


def unrounded(tally: Tally, bounds: Bounds) -> Tally:
    """If the values lie on a lattice, as rounded ones do, their copies are spread over their cells."""
    gaps = np.diff(tally.values)
    small, usual = np.quantile(gaps, [0.1, 0.6])
    if not usual < 2.5 * small or tally.counts.max() == 1:
        return tally
    widths = np.minimum(np.r_[gaps[:1], gaps], np.r_[gaps, gaps[-1:]])
    x, _, mass = tally.untied(np.minimum(widths, 2 * usual))
    return Tally.of(
        np.where(x < bounds[0], 2 * bounds[0] - x, np.where(x > bounds[1], 2 * bounds[1] - x, x)), mass
    )


def _round_offset(centre: float, resolution: float) -> float:
    """A round number near the centre. It is part of the pytree's structure, so like samples should agree."""
    step = 16.0 ** np.ceil(np.log(2 * resolution) / np.log(16))
    return float(np.round(centre / step) * step)
