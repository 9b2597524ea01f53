"""`fit_margin` and `rank_margins`: choose among families, for one column or many at once."""

import functools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jax.typing import ArrayLike

from jaxcop.core.arrays import to_device
from jaxcop.core.inputs import as_choice, as_columns, as_numbers
from jaxcop.core.precision import float_type
from jaxcop.execution import costs
from jaxcop.execution.choice import on_the_host
from jaxcop.execution.memory import blocks
from jaxcop.execution.progress import progress_bar
from jaxcop.execution.threads import map_threads
from jaxcop.fitting.arguments import as_weights, effective
from jaxcop.fitting.margins.choice import Entry, choose
from jaxcop.fitting.margins.estimates import estimate
from jaxcop.fitting.margins.kernels import kernels
from jaxcop.fitting.margins.profiles import (
    Profile,
    Request,
    are_distinct,
    are_whole,
    has_few_levels,
    profile,
    unrounded,
)
from jaxcop.fitting.margins.tails import FEWEST_FOR_TAILS
from jaxcop.fitting.margins.tallies import Tally
from jaxcop.fitting.ranking import CRITERIA, Candidate, Ranking
from jaxcop.margins import (
    Categorical,
    Kernel,
    KernelPareto,
    Margin,
)
from jaxcop.margins.counts import Count
from jaxcop.margins.real import LocationScale
from jaxcop.margins.registry import CLASSIC, FITTED, PARAMETRIC

_PRESETS = {"all": FITTED, "auto": FITTED, "parametric": PARAMETRIC, "classic": CLASSIC}
_MOST_LEVELS = 256
# About what a level that was seen only once would have cost as a new value.
_LONE_LEVEL_COST = 20
# The fits hold about so many copies of a column: one for each transform.
_COPIES = 4


class Values(NamedTuple):
    """A column, with NaN in its gaps, and the rows' weights."""

    x: np.ndarray
    weights: np.ndarray | None = None
    share: float = 1  # Of the rows that were observed, if the others were filled in.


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
    weights: ArrayLike | None = None,
) -> Any:
    """Every candidate of `fit_margin` as a `Ranking`, which says why any was skipped; for a table, a list."""
    columns, shape = as_columns(x, "x")
    request, names = as_request("x", families, atoms, bounds), getattr(x, "columns", range(len(columns)))
    labels = ["x"] if len(shape) == 1 else [f"column {name!r}" for name in names]
    if len(shape) == 1 and getattr(x, "name", None):
        labels = [f"column {getattr(x, 'name')!r}"]  # noqa: B009
    mass = None if weights is None else as_weights(weights, shape[0])
    requests = [request._replace(label=label) for label in labels]
    rankings = rank_columns([Values(column, mass) for column in columns], requests, criterion)
    return rankings[0] if len(shape) == 1 else rankings


def fit_margin(
    x: ArrayLike,
    families: Any = "all",
    *,
    criterion: str = "aic",
    bounds: tuple[float | None, float | None] | None = None,
    atoms: Sequence[float] | None = None,
    weights: ArrayLike | None = None,
) -> Any:
    """The best margin for the values `x`, by maximum likelihood; for a table, a list of them.

    Args:
        x: Numbers of shape `(n,)` or `(n, d)`. NaN is missing, and the other values are used.
        families: A name, a `Margin` class, or a list of them; `"classic"`, `"parametric"`; or `"all"`, which
            also finds whole numbers, atoms and bounds, and never gives a new value -inf.
        criterion: `"aic"` or `"bic"`.
        bounds: `(low, high)`, past which the margin may put no probability. None is no bound.
        atoms: Values, such as 0, that get a probability of their own beside a continuous family.
        weights: One for each row, at least 0. Only their ratios matter.
    """
    found = rank_margins(x, families, criterion=criterion, bounds=bounds, atoms=atoms, weights=weights)
    return found.best if isinstance(found, Ranking) else [ranking.best for ranking in found]


def rank_columns(columns: Sequence[Values], requests: Sequence[Request], criterion: str) -> list[Ranking]:
    as_choice(criterion, "criterion", CRITERIA)
    rows = len(columns[0].x) if len(columns) else 1
    load = costs.column_fits(rows * len(columns), len(columns))
    rankings = []
    with progress_bar(len(columns), "column") as advance:
        for part in blocks(len(columns), _COPIES * rows):
            asked = requests[part]
            profiles = map_threads(
                lambda pair: _profile(*pair), list(zip(columns[part], asked, strict=True)), rows
            )
            entries = _parametric(profiles, asked, load)
            for column, request, found in zip(profiles, asked, entries, strict=True):
                found = (
                    _nonparametric(column, request, [f for f in request.families if f not in found]) | found
                )
                rankings.append(choose(column, request, [found[f] for f in request.families], criterion))
                advance(1)
    best = to_device([ranking.best for ranking in rankings])
    return [
        Ranking(ranking.candidates, margin._replace(status=ranking.best.status))
        for ranking, margin in zip(rankings, best, strict=True)
    ]


def _profile(column: Values, request: Request) -> Profile:
    x = np.asarray(column.x, float)
    kept = ~np.isnan(x) & (column.weights is None or column.weights > 0)
    if not kept.any():
        raise ValueError(f"{request.label} has no values: all are missing. Leave it out.")
    tally = Tally.of(x[kept], None if column.weights is None else effective(column.weights[kept]))
    x = tally.values
    if request.bounds and not request.bounds[0] <= x[0] <= x[-1] <= request.bounds[1]:
        raise ValueError(
            f"{request.label} runs from {x[0]:g} to {x[-1]:g}, past its bounds {request.bounds}."
        )
    if request.kind == "integer" and not are_whole(x):
        raise ValueError(
            f"{request.label} holds {x[x != np.floor(x)][0]:g}, so its type cannot be 'integer'."
        )
    return profile(tally._replace(mass=tally.mass * column.share), request)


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
            and np.sum(column.whole.counts == 1) < column.whole.counts.sum() / 200
        )
        wanted = not request.automatic or request.kind == "ordinal" or len(column.rest.values) < 3
        if not (wanted or settled or has_few_levels(column.whole)):
            return "too many distinct values"
        return "" if are_distinct(levels) else f"{float_type()} cannot tell the values apart"
    if counting and (column.placement.unit != 1 or not are_whole(values)):
        return "support: it takes whole numbers only"
    if not counting and request.automatic and request.kind != "continuous" and has_few_levels(column.whole):
        return "the column has few distinct values"
    if len(values) < max(len(family._parameters()), 2) - counting:
        return "too few distinct values"
    if column.placement.offset and not issubclass(family, LocationScale | Kernel):
        return f"{float_type()} cannot resolve it so far from 0; subtract the offset, or set jax_enable_x64"
    for value in (values[0], values[-1]):
        if not family._support.contains(column.narrow(value)):
            shown = round(value) if column.rounded else value
            return f"support: {shown:.10g} is at or past an end of {family._support}"
    return "support: all values are 0" if counting and not values.any() else ""


def _continuous(family: type[Margin], column: Profile, fit: tuple[float, float], build: Any) -> Entry:
    count, log_likelihood = column.atoms_fit
    return Entry(
        Candidate(family.__name__.lower(), column.rows, fit[0] + count, fit[1] + log_likelihood), build
    )


def _skipped(family: type[Margin], column: Profile, reason: str) -> Entry:
    return Entry(Candidate(family.__name__.lower(), column.rows, skipped=reason))


def _member(family: type[Margin], parameters: dict[str, np.ndarray], place: int) -> Margin:
    return family._unchecked(**{name: values[place, ...] for name, values in parameters.items()})


def _parametric(
    columns: Sequence[Profile], requests: Sequence[Request], load: float
) -> list[dict[type[Margin], Entry]]:
    """For each column: the skipped families, and the fitted ones that have parameters."""
    entries: list[dict[type[Margin], Entry]] = [{} for _ in columns]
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
                    entries[j][family] = Entry(
                        Candidate(family.__name__.lower(), columns[j].rows, *fit), build
                    )
                else:
                    entries[j][family] = _continuous(family, columns[j], fit, build)
    return entries


def _nonparametric(column: Profile, request: Request, families: Sequence[type[Margin]]) -> dict[Any, Entry]:
    entries, (values, counts, mass) = {}, column.whole
    if Categorical in families:
        lone = 0 if has_few_levels(column.whole) or not request.automatic else int(np.sum(counts == 1))
        fit = len(values) - 1 + _LONE_LEVEL_COST * lone, float(mass @ np.log(mass / mass.sum()))
        entries[Categorical] = Entry(
            Candidate("categorical", column.rows, *fit), lambda: Categorical(mass / mass.sum(), values)
        )
    if Kernel in families or KernelPareto in families:
        fitted = kernels(unrounded(column.rest, column.bounds), column.bounds, column.outer_quantiles)
        for family, margin in zip((Kernel, KernelPareto), fitted, strict=True):
            if margin is None:
                entries[family] = _skipped(
                    family, column, f"it needs {FEWEST_FOR_TAILS} values and an open tail"
                )
            elif family in families:
                fit = (
                    margin.num_params,
                    float(column.rest.mass @ np.asarray(margin.log_prob(column.rest.values))),
                )
                entries[family] = _continuous(family, column, fit, lambda margin=margin: margin)
    return entries
