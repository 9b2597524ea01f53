"""Choose among a column's fitted families, and wrap the winner in what the column needs."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jaxcop.fitting.bounded import status_of
from jaxcop.fitting.margins import checks
from jaxcop.fitting.margins.profiles import Profile, Request
from jaxcop.fitting.margins.tails import FEWEST_FOR_TAILS, is_clearly_wild
from jaxcop.fitting.ranking import Candidate, Ranking, ranked
from jaxcop.margins import Guarded, Gumbel, Inflated, Kernel, Margin, PointMass, Rounded, Shifted
from jaxcop.margins.real import LocationScale
from jaxcop.margins.wrappers import LEAST_STRAY, Placement

# An infinite variance is believed if its family leads all the others by this much of the criterion.
_CLEAR_LEAD = 8
# A finite variance that the tail rejects needs so many times that lead.
_LEAD_OVER_EVIDENCE = 5
# A guard spreads this probability, over the squared number of rows. No sum or sample of that size shows it.
_STRAY = 0.01
_WILD = "the variance is infinite"
_TOO_WILD = f"{_WILD}, on no clear evidence"
_TOO_TAME = "the variance is finite, which the tail rejects"


class Entry(NamedTuple):
    """A candidate and, unless it was skipped, how to build it."""

    candidate: Candidate
    build: Callable[[], Margin] | None = None


def _objection(margin: Margin, column: Profile, request: Request) -> str:
    """Why the margin will not do, or nothing."""
    if (request.automatic or request.bounds) and (reason := checks.leak(margin, column.bounds)):
        return reason
    if not request.automatic or margin.discrete or type(margin) is Kernel:
        return ""
    return checks.cliff(margin, column) or ("" if checks.is_wild(margin) else checks.misfit(margin, column))


def _winner(
    column: Profile, request: Request, entries: Sequence[Entry], criterion: str
) -> tuple[Margin | None, dict[str, str]]:
    """The best margin that will do, and why each better one would not.

    The automatic choice has an infinite variance if the tail clearly calls for one, or if such a family
    clearly leads all the others.
    """
    builders = {entry.candidate.family: entry.build for entry in entries}
    reasons: dict[str, str] = {}
    sides = (column.rest, column.rest.mirrored()) if request.automatic else ()
    must_be_wild = any(map(is_clearly_wild, sides))
    lead = _CLEAR_LEAD * (_LEAD_OVER_EVIDENCE if must_be_wild else 1)
    # The best that has the other kind of variance, which wins if nothing comes close enough to it.
    reserve: tuple[Margin, float] | None = None
    for candidate in ranked([entry.candidate for entry in entries], criterion):
        score = getattr(candidate, criterion)
        if (build := builders[candidate.family]) is None or (reserve and score > reserve[1] + lead):
            break
        margin = build()
        if reason := _objection(margin, column, request):
            reasons[candidate.family] = reason
        elif not request.automatic or checks.is_wild(margin) == must_be_wild:
            return margin, reasons
        else:
            reserve = reserve or (margin, score)
            reasons[candidate.family] = _TOO_TAME if must_be_wild else _TOO_WILD
    if reserve is None:
        return None, reasons
    return reserve[0], {family: why for family, why in reasons.items() if why not in (_TOO_TAME, _TOO_WILD)}


def choose(column: Profile, request: Request, entries: Sequence[Entry], criterion: str) -> Ranking:
    if request.automatic and len(column.whole.values) == 1:
        value = column.whole.values[0]
        best = _placed(Guarded(PointMass(value), value, max(abs(value), 1)), column)
        return Ranking((Candidate("pointmass", column.rows, 0, 0.0),), best)
    margin, reasons = _winner(column, request, entries, criterion)
    candidates = [
        Candidate(each.family, each.rows, skipped=reasons[each.family]) if each.family in reasons else each
        for each, _ in entries
    ]
    if margin is None:
        listed = "; ".join(f"{each.family} ({each.skipped})" for each in candidates)
        raise ValueError(
            f"No family that was asked for fits {request.label}: {listed}. Name another, or let jaxcop "
            "choose."
        )
    best = _placed(_wrapped(margin, column, request), column)
    return Ranking(
        tuple(ranked(candidates, criterion)), best._replace(status=_status(margin, column, request))
    )


def _status(margin: Margin, column: Profile, request: Request) -> str:
    notes = [
        status_of(margin),
        _WILD * (not margin._may_call_jax and checks.is_wild(margin)),
        checks.outlier(column) if request.automatic else "",
    ]
    return "; ".join(filter(None, notes))


def _wrapped(plain: Margin, column: Profile, request: Request) -> Margin:
    margin = Rounded(plain) if column.rounded and not plain.discrete else plain
    if len(column.atoms.values) and not plain.discrete:
        margin = Inflated(margin, column.atoms.values, column.atoms.mass / column.whole.size)
    # The other families have bounds, or a tail that falls as fast as if they had. Few rows prove no tail.
    everywhere = isinstance(plain, LocationScale) and not isinstance(plain, Gumbel)
    everywhere &= column.rows >= FEWEST_FOR_TAILS
    if not request.automatic or everywhere or request.bounds:
        return margin
    stray = max(_STRAY / max(column.whole.size, 1) ** 2, LEAST_STRAY)
    return Guarded(margin, column.whole.quantile(0.5), column.spread, stray)


def _placed(margin: Margin, column: Profile) -> Margin:
    if column.placement == Placement():
        return margin
    offset, unit = column.placement
    resolution = min(0.5, column.spread) if margin._lattice else unit * column.spread / 100
    # It only says whether float32 will do. Fits of one design must be alike, so it keeps no other digit.
    step = 2 * float(np.finfo(np.float32).eps) * abs(offset)
    return Shifted(margin, offset, step if resolution >= step / 2 else 0.0, unit)
