"""`fit_margin` and `rank_margins`: choose among families, for one column or many at once."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax.typing import ArrayLike
from scipy import special

from jaxcop.core.arrays import to_device
from jaxcop.core.inputs import as_choice, as_columns, as_numbers
from jaxcop.core.precision import float_type
from jaxcop.execution import costs
from jaxcop.execution.choice import on_the_host
from jaxcop.execution.memory import blocks
from jaxcop.execution.progress import progress_bar
from jaxcop.execution.threads import map_threads
from jaxcop.fitting.margins.estimates import Tally, estimate
from jaxcop.fitting.margins.profiles import (
    Profile,
    are_distinct,
    are_whole,
    has_few_levels,
    profile,
    quantile,
    unrounded,
)
from jaxcop.fitting.ranking import CRITERIA, Candidate, Ranking, ranked
from jaxcop.margins import (
    Categorical,
    Guarded,
    Gumbel,
    Inflated,
    Kernel,
    KernelPareto,
    Margin,
    PointMass,
    Rounded,
    Shifted,
)
from jaxcop.margins.counts import Count
from jaxcop.margins.real import LocationScale
from jaxcop.margins.registry import CLASSIC, FITTED, PARAMETRIC, Families
from jaxcop.margins.smoothing import FEWEST_FOR_TAILS, Bounds, kernels

_PRESETS = {"all": FITTED, "auto": FITTED, "parametric": PARAMETRIC, "classic": CLASSIC}
_MOST_LEVELS = 256
# About what a level that was seen only once would have cost as a new value.
_LONE_LEVEL_COST = 20
# The most probability that a family may put past a column's bounds.
_LEAK = 1e-5
# The fits hold about so many copies of a column: one for each transform.
_COPIES = 4


class Request(NamedTuple):
    """How to fit one column. `label` names it in errors."""

    label: str
    families: Families = FITTED
    automatic: bool = True
    kind: str | None = None  # "continuous", "integer" or "ordinal"; None to infer it.
    atoms: Sequence[float] | None = None
    bounds: Bounds | None = None


class _Entry(NamedTuple):
    candidate: Candidate
    build: Callable[[], Margin] | None = None


def as_request(label: str, families: Any, atoms: Any = None, bounds: Any = None) -> Request:
    if bounds is not None:
        if np.shape(bounds) != (2,):
            raise ValueError(f"bounds must be (low, high), with None for no bound, but is {bounds!r}.")
        bounds = tuple(
            float(open_ if end is None else end) for end, open_ in zip(bounds, (-np.inf, np.inf), strict=True)
        )
    atoms = None if atoms is None else np.ravel(as_numbers(atoms, "atoms")).tolist()
    if isinstance(families, str) and families in _PRESETS:
        return Request(label, _PRESETS[families], _PRESETS[families] is FITTED, None, atoms, bounds)
    known = {family.__name__.lower(): family for family in FITTED}

    def one(name: Any) -> type[Margin]:
        if isinstance(name, type) and issubclass(name, Margin):
            return name
        plain = re.sub("[-_ ]", "", name.lower()) if isinstance(name, str) else name
        return known[as_choice(plain, f"The family for {label}", known)]

    chosen = tuple(
        dict.fromkeys(map(one, families if isinstance(families, list | tuple | set) else [families]))
    )
    if not chosen:
        raise ValueError(
            f"No family is listed for {label}. List at least one, such as 'normal', or pass 'all'."
        )
    return Request(label, chosen, False, None, atoms, bounds)


@on_the_host("Choosing a margin")
def rank_margins(
    x: ArrayLike,
    families: Any = "all",
    *,
    criterion: str = "aic",
    bounds: tuple[float | None, float | None] | None = None,
    atoms: Sequence[float] | None = None,
) -> Any:
    """Every candidate of `fit_margin` as a `Ranking`, which says why any was skipped; for a table, a list."""
    columns, shape = as_columns(x, "x")
    request, names = as_request("x", families, atoms, bounds), getattr(x, "columns", range(len(columns)))
    labels = ["x"] if len(shape) == 1 else [f"column {name!r}" for name in names]
    if len(shape) == 1 and getattr(x, "name", None):
        labels = [f"column {getattr(x, 'name')!r}"]  # noqa: B009
    rankings = rank_columns(list(columns), [request._replace(label=label) for label in labels], criterion)
    return rankings[0] if len(shape) == 1 else rankings


def fit_margin(
    x: ArrayLike,
    families: Any = "all",
    *,
    criterion: str = "aic",
    bounds: tuple[float | None, float | None] | None = None,
    atoms: Sequence[float] | None = None,
) -> Any:
    """The best margin for the values `x`, by maximum likelihood; for a table, a list of them.

    Args:
        x: Numbers of shape `(n,)` or `(n, d)`. NaN is missing, and the other values are used.
        families: A name, a `Margin` class, or a list of them; `"classic"`, `"parametric"`; or `"all"`, which
            also finds whole numbers, atoms and bounds, and never gives a new value -inf.
        criterion: `"aic"` or `"bic"`.
        bounds: `(low, high)`, past which the margin may put no probability. None is no bound.
        atoms: Values, such as 0, that get a probability of their own beside a continuous family.
    """
    found = rank_margins(x, families, criterion=criterion, bounds=bounds, atoms=atoms)
    return found.best if isinstance(found, Ranking) else [ranking.best for ranking in found]


def rank_columns(columns: Sequence[np.ndarray], requests: Sequence[Request], criterion: str) -> list[Ranking]:
    as_choice(criterion, "criterion", CRITERIA)
    rows = len(columns[0]) if len(columns) else 1
    load = costs.column_fits(rows * len(columns), len(columns))
    rankings = []
    with progress_bar(len(columns), "column") as advance:
        for part in blocks(len(columns), _COPIES * rows):
            asked = requests[part]
            profiles = map_threads(
                lambda pair: _profile(*pair), list(zip(columns[part], asked, strict=True)), rows
            )
            entries = _parametric(profiles, asked, load)
            for column in zip(profiles, asked, entries, strict=True):
                rankings.append(_choose(*column, criterion))
                advance(1)
    best = to_device([ranking.best for ranking in rankings])
    return [Ranking(ranking.candidates, margin) for ranking, margin in zip(rankings, best, strict=True)]


def _profile(x: np.ndarray, request: Request) -> Profile:
    x = np.asarray(x, float)
    x, most = x[~np.isnan(x)], float(np.finfo(float_type()).max) ** 0.75
    if not len(x):
        raise ValueError(f"{request.label} has no values: all are missing. Leave it out.")
    if (size := np.abs(x).max()) > most or 0 < size < 1 / most:
        raise ValueError(
            f"{request.label} has values of size {size:.3g}, beyond what {float_type()} can model. Rescale "
            "it."
        )
    if request.bounds and not request.bounds[0] <= x.min() <= x.max() <= request.bounds[1]:
        raise ValueError(
            f"{request.label} runs from {x.min():g} to {x.max():g}, past its bounds {request.bounds}."
        )
    if request.kind == "integer" and not are_whole(x):
        raise ValueError(
            f"{request.label} holds {x[x != np.floor(x)][0]:g}, so its type cannot be 'integer'."
        )
    return profile(x, request.automatic, request.kind, request.atoms, request.bounds)


def _obstacle(family: type[Margin], column: Profile, request: Request) -> str:
    """Why a family cannot be fitted to a column, or nothing."""
    counting, levels = issubclass(family, Count | Categorical), column.whole.values
    values = levels if counting else column.rest.values
    if request.kind == "ordinal" and family is not Categorical:
        return "the column is ordinal"
    if counting and (request.kind == "continuous" or request.atoms):
        return "the column is continuous"
    if family is Categorical:
        # Among many whole numbers, levels are worth a try only if a new value will seldom miss them.
        settled = (
            column.rounded
            and len(levels) <= _MOST_LEVELS
            and np.sum(column.whole.counts == 1) < column.rows / 200
        )
        wanted = not request.automatic or request.kind == "ordinal" or len(column.rest.values) < 3
        if not (wanted or settled or has_few_levels(column.whole)):
            return "too many distinct values"
        return "" if are_distinct(levels) else f"{float_type()} cannot tell the values apart"
    if counting and not are_whole(values):
        return "support: it takes whole numbers only"
    if not counting and request.automatic and request.kind != "continuous" and has_few_levels(column.whole):
        return "the column has few distinct values"
    if len(values) < max(len(family._parameters()), 2) - counting:
        return "too few distinct values"
    if column.offset and not issubclass(family, LocationScale | Kernel):
        return f"{float_type()} cannot resolve it so far from 0; subtract the offset, or set jax_enable_x64"
    for value in (values[0], values[-1]):
        if not family._support.contains(column.narrow(value)):
            shown = round(value) if column.rounded else value
            return f"support: {shown:.10g} is at or past an end of {family._support}"
    return "support: all values are 0" if counting and not values.any() else ""


def _continuous(family: type[Margin], column: Profile, fit: tuple[float, float], build: Any) -> _Entry:
    count, log_likelihood = column.atoms_fit
    return _Entry(
        Candidate(family.__name__.lower(), column.rows, fit[0] + count, fit[1] + log_likelihood), build
    )


def _skipped(family: type[Margin], column: Profile, reason: str) -> _Entry:
    return _Entry(Candidate(family.__name__.lower(), column.rows, skipped=reason))


def _member(family: type[Margin], parameters: dict[str, np.ndarray], place: int) -> Margin:
    return family._unchecked(**{name: values[place, ...] for name, values in parameters.items()})


def _parametric(
    columns: Sequence[Profile], requests: Sequence[Request], load: float
) -> list[dict[type[Margin], _Entry]]:
    """For each column: the skipped families, and the fitted ones that have parameters."""
    entries: list[dict[type[Margin], _Entry]] = [{} for _ in columns]
    for counting in (False, True):
        wanted: dict[type[Margin], list[int]] = {}
        tallies: dict[int, Tally] = {}
        for j, (column, request) in enumerate(zip(columns, requests, strict=True)):
            for family in (family for family in request.families if issubclass(family, Count) == counting):
                if reason := _obstacle(family, column, request):
                    entries[j][family] = _skipped(family, column, reason)
                elif family._parameters():
                    tallies[j] = column.whole if counting else column.rest
                    wanted.setdefault(family, []).append(len(tallies) - 1)
        numbers = list(tallies)
        for family, (parameters, log_likelihood) in estimate(list(tallies.values()), wanted, load).items():
            for place, j in enumerate(numbers[row] for row in wanted[family]):
                fit = len(parameters), float(log_likelihood[place])
                build = functools.partial(_member, family, parameters, place)
                if np.isnan(fit[1]):
                    entries[j][family] = _skipped(family, columns[j], "no convergence")
                elif counting:
                    entries[j][family] = _Entry(
                        Candidate(family.__name__.lower(), columns[j].rows, *fit), build
                    )
                else:
                    entries[j][family] = _continuous(family, columns[j], fit, build)
    return entries


def _nonparametric(column: Profile, request: Request, families: Sequence[type[Margin]]) -> dict[Any, _Entry]:
    entries, (values, counts) = {}, column.whole
    if Categorical in families:
        lone = 0 if has_few_levels(column.whole) or not request.automatic else int(np.sum(counts == 1))
        fit = len(values) - 1 + _LONE_LEVEL_COST * lone, float(counts @ np.log(counts / column.rows))
        entries[Categorical] = _Entry(
            Candidate("categorical", column.rows, *fit), lambda: Categorical(counts / column.rows, values)
        )
    if Kernel in families or KernelPareto in families:
        fitted = kernels(unrounded(column.rest, column.bounds), column.bounds)
        for family, margin in zip((Kernel, KernelPareto), fitted, strict=True):
            if margin is None:
                entries[family] = _skipped(
                    family, column, f"it needs {FEWEST_FOR_TAILS} values and an open tail"
                )
            elif family in families:
                fit = (
                    margin.num_params,
                    float(column.rest.counts @ np.asarray(margin.log_prob(column.rest.values))),
                )
                entries[family] = _continuous(family, column, fit, lambda margin=margin: margin)
    return entries


def _leak(margin: Margin, bounds: Bounds) -> float:
    """The probability past the bounds."""
    if (
        isinstance(margin, Kernel | Categorical)
        or bounds[0] <= margin._support.low < margin._support.high <= bounds[1]
    ):
        return 0.0
    low, high = np.asarray(margin.cdf(np.array(bounds), scale="normal"), float)
    return float(special.ndtr(low) * (not margin.discrete or bounds[0] > 0) + special.ndtr(-high))


def _choose(
    column: Profile, request: Request, entries: dict[type[Margin], _Entry], criterion: str
) -> Ranking:
    if request.automatic and len(column.whole.values) == 1:
        value = column.whole.values[0]
        best = Guarded(PointMass(value), value, max(abs(value), 1))
        return Ranking((Candidate("pointmass", column.rows, 0, 0.0),), best)
    entries = _nonparametric(column, request, [f for f in request.families if f not in entries]) | entries
    by_name = {entries[family].candidate.family: entries[family] for family in request.families}
    while True:
        candidates = ranked([entry.candidate for entry in by_name.values()], criterion)
        if (build := by_name[candidates[0].family].build) is None:
            reasons = "; ".join(f"{each.family} ({each.skipped})" for each in candidates)
            raise ValueError(
                f"No family that was asked for fits {request.label}: {reasons}. Name another, or let jaxcop "
                "choose."
            )
        margin = build()
        if not (request.automatic or request.bounds) or (leak := _leak(margin, column.bounds)) <= _LEAK:
            return Ranking(tuple(candidates), _wrapped(margin, column, request))
        reason = f"support: it puts {leak:.2g} of its probability past the column's bounds"
        by_name[margin.family] = _skipped(type(margin), column, reason)


def _wrapped(plain: Margin, column: Profile, request: Request) -> Margin:
    margin = Rounded(plain) if column.rounded and not plain.discrete else plain
    if len(column.atoms.values) and not plain.discrete:
        margin = Inflated(margin, column.atoms.values, column.atoms.counts / column.rows)
    # The other families have bounds, or a tail that falls as fast as if they had.
    everywhere = isinstance(plain, LocationScale) and not isinstance(plain, Gumbel)
    if request.automatic and not everywhere and not request.bounds:
        margin = Guarded(margin, quantile(column.whole, 0.5), column.spread)
    resolution = min(0.5, column.spread) if margin._lattice else column.spread / 100
    # It only says whether float32 will do. Fits of one design must be alike, so it keeps no other digit.
    step = 2 * float(np.finfo(np.float32).eps) * abs(column.offset)
    resolution = step if resolution >= step / 2 else 0.0
    return Shifted(margin, column.offset, resolution) if column.offset else margin
