"""Fit all the edges of one tree: screen, polish, smooth, choose."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from jaxcop.base.inputs import FEWEST_ROWS
from jaxcop.base.runtime import float_type
from jaxcop.fitting.batches import Work, both_vary, gathered, observed, run_batches
from jaxcop.fitting.conditioning import Group, select
from jaxcop.fitting.latent import Latent
from jaxcop.fitting.likelihood import RowWeights, Weights
from jaxcop.fitting.polish import polish, polish_spans
from jaxcop.fitting.screen import binned, candidates, screen
from jaxcop.numerics.normal import Score
from jaxcop.pairs import Independence, Kernel, PairCopula, smoothing
from jaxcop.pairs.oriented import Oriented, orientation
from jaxcop.pairs.registry import CLASSIC
from jaxcop.pairs.spans import Rule

# Past this correlation the screen's grid is too coarse to rank families, so all are polished.
_STRONG = 0.93
_MOST_POLISHED = 4
# Stand-in points add noise, which the richer families fit. They must lead the classic ones by this much.
_CLEAR_LEAD = 2
_FALSE_SHARE = 0.25


class Settings(NamedTuple):
    families: tuple[type[PairCopula], ...]
    optimizer: Any
    rotates: bool = True
    shrinks: bool = False


class Edges(NamedTuple):
    """The data of a tree's edges: the two rows of `scores` that `inputs` lists for each."""

    scores: Array
    inputs: np.ndarray
    weights: Weights
    candidates: int  # How many pairs they were chosen from, if they were.
    latent: Latent | None = None  # If the scores stand in for spans.

    @property
    def offset(self) -> np.ndarray:
        """What to add to a log-likelihood on the scores to estimate the true one."""
        return np.zeros(len(self.inputs)) if self.latent is None else self.latent.offset


class FittedEdges(NamedTuple):
    groups: list[Group]  # Each of one family, and perhaps empty. Edges in none are independence.
    worth: float  # The estimated log-likelihood on as many new rows, less what luck would explain.
    rows: np.ndarray
    gains: np.ndarray  # Each edge's estimated log-likelihood on as many new rows.


class _Entry(NamedTuple):
    """Fitted candidates of one family; an edge may appear with several rotations."""

    group: Group
    gain: np.ndarray


class _Facts(NamedTuple):
    """What one pass over each edge's rows tells."""

    rows: Any
    usable: Any
    rho: Any


def _describe(screening: bool, scores: Array, _: Any, weights: Array) -> tuple[_Facts, Array | None]:
    z1, z2, weights = observed(scores, weights)
    rows = jnp.sum(weights > 0)
    counts = binned(z1, z2, weights) if screening else None
    usable = both_vary(z1, z2, weights) & (rows >= FEWEST_ROWS)
    return _Facts(rows, usable, smoothing.correlation(z1, z2, weights)), counts


def _cost(family: type[PairCopula]) -> float:
    """What fitting gains from noise: 1 a parameter (Akaike), and half as much again to choose a rotation."""
    return len(family._parameters()) * (1.5 if len(family._rotations) > 1 else 1)


def _entry_fee(gain: np.ndarray, candidates: int) -> float:
    """What an edge must gain to be taken for more than luck.

    It is at least the log-odds that an edge of this tree is noise. But the edges are the best of many
    `candidates`, so it is also the level past which noise would explain under a quarter of them, by Benjamini
    and Hochberg's rule.
    """
    odds = float(np.log((1 + np.sum(gain < 1)) / (1 + np.sum(gain >= 1))))
    allowed = _FALSE_SHARE * np.arange(1, len(gain) + 1) / max(candidates, len(gain))
    levels = special.erfcinv(allowed) ** 2 - 1
    passed = np.flatnonzero(np.sort(gain)[::-1] >= levels)
    return max(odds, float(levels[passed.max(initial=0)]), 0)


def _lasting_share(gain: np.ndarray, cost: float, fee: float, rows: np.ndarray) -> np.ndarray:
    """How much of its dependence a fitted edge should keep.

    The first factor is Breiman's garrote: a strong edge hardly moves, and one that barely passed, and so was
    probably lucky, keeps little. The second is about the variance of the ranks' normal scores. It falls short
    of 1, which a copula can only explain as more dependence.
    """
    garrote = np.clip((gain - fee / 2) / np.maximum(gain + cost, cost), 0, 1)
    return (garrote * np.maximum(1 - 6 / rows, 0.1)).astype(float_type())


class _Screening(NamedTuple):
    """For each parametric family: its best members, and their gains by edge and rotation."""

    families: list[type[PairCopula]]
    members: list[np.ndarray]
    gains: list[np.ndarray]
    best: np.ndarray
    slack: np.ndarray  # What polishing can add, which grows with the rows and with the dependence.


def _screening(data: Edges, settings: Settings, counts: list[tuple[slice, Array]]) -> _Screening:
    families = [family for family in settings.families if family._parameters()]
    screened, turns = screen(counts, families), 4 if settings.rotates else 1
    gains = [
        found.log_likelihood[:, :turns] + data.offset[:, None] - _cost(family)
        for found, family in zip(screened, families, strict=True)
    ]
    best = np.max([gain.max(axis=1) for gain in gains], axis=0)
    slack = 0.6 + 1e-4 * data.weights.total + 0.03 * np.abs(best)
    slack += 0 if data.latent is None else data.latent.hidden
    return _Screening(families, [found.member for found in screened], gains, best, slack)


def _shortlist(
    found: _Screening, bar: np.ndarray, strong: np.ndarray, latent: Latent | None
) -> list[np.ndarray]:
    """For each family, the edges and rotations that might still pass the `bar` and win once polished."""
    by_family = np.stack([gain.max(axis=1) for gain in found.gains], axis=1)
    wide = cut = np.maximum(found.best, bar) - found.slack
    if len(found.gains) > _MOST_POLISHED:
        cut = np.maximum(cut, np.sort(by_family, axis=1)[:, -_MOST_POLISHED])
    cuts, classic = [cut] * len(found.gains), [family in CLASSIC for family in found.families]
    if latent is not None and any(classic):
        # Stand-ins favour the Gaussian copula that drew them, by more as the spans hide more.
        lead = by_family[:, classic].max(axis=1)
        generous = np.minimum(wide, lead) - latent.hidden * np.abs(lead)
        cuts = [
            np.maximum(generous, bar - 2 * found.slack - np.abs(lead))
            if each
            else np.maximum(cut, lead + _CLEAR_LEAD)
            for each in classic
        ]
    chosen = []
    for gain, least, is_classic in zip(found.gains, cuts, classic, strict=True):
        # The best rotation and its opposite share the sign of the dependence.
        likely = np.arange(gain.shape[1]) % 2 == gain.argmax(axis=1)[:, None] % 2
        chosen.append((gain >= least[:, None]) | (strong[:, None] & likely & (is_classic or latent is None)))
    return chosen


def _polishing(data: Edges, start: Group, optimizer: Any, weights: RowWeights) -> Work:
    edges, room = start.edges, len(weights.values)
    if data.latent is None:
        oriented = Oriented(start.stack, *orientation(start.rotation, np.zeros(len(edges), bool)))
        return Work(polish, (optimizer,), data.scores, data.inputs[edges], oriented, weights, room)
    ends, picks, reverse, rules, *_ = data.latent
    job = (
        Oriented(start.stack, *orientation(start.rotation, reverse[edges])),
        Rule(rules.nodes[edges].min(axis=1), rules.rho[edges, 0]),
    )
    return Work(polish_spans, (optimizer,), ends, picks[edges], job, weights, room)


def _parametric(
    data: Edges, settings: Settings, facts: _Facts, found: _Screening, rival: np.ndarray, compile_all: bool
) -> list[_Entry]:
    bar = np.maximum(
        rival, _entry_fee(found.best, data.candidates) if Independence in settings.families else -np.inf
    )
    shortlist, starts = _shortlist(found, bar, np.abs(facts.rho) > _STRONG, data.latent), []
    for best, chosen, (members, _) in zip(found.members, shortlist, candidates(found.families), strict=True):
        edges, turns = np.nonzero(chosen & facts.usable[:, None])
        if len(edges) or compile_all:
            starts.append(Group(edges, 90 * turns, select(members, best[edges, turns])))
    weights, entries = data.weights.tiled, []
    works = [_polishing(data, start, settings.optimizer, weights) for start in starts]
    for start, (stack, log_likelihood) in zip(
        starts, gathered(*run_batches(works, compile_all)), strict=True
    ):
        count = len(stack._parameters())
        few_rows = count * (count + 2) / np.maximum(facts.rows[start.edges] - count - 2, 0.1)  # As in AICc.
        gain = log_likelihood - _cost(type(stack)) - few_rows - stack._search_cost()
        entries.append(_Entry(start._replace(stack=stack), gain))
    return entries


def _smooth(bins: int, size: int, scores: Array, rival: Array, weights: Array) -> tuple[Kernel, Array]:
    z1, z2, weights = observed(scores, weights)
    estimate, held_out, dof = smoothing.cross_validated(bins, z1, z2, weights)

    def finish() -> tuple[Kernel, Array]:
        # Scores in later trees are not quite normal. The estimate fits that too, and a copula cannot, so
        # only the finished copula's likelihood may compete.
        kernel = Kernel._of(estimate, dof, size)
        log_prob = kernel._conditional(Score.of(z1), Score.of(z2))[0]
        return kernel, jnp.dot(weights, log_prob, precision="highest") - dof

    def give_up() -> tuple[Kernel, Array]:
        flat = Kernel._unchecked(grid=jnp.ones((size, size), z1.dtype), dof=dof)
        return flat, jnp.array(-jnp.inf, z1.dtype)

    # Finishing costs as much as smoothing, and seldom adds this much to the leave-one-out likelihood.
    return jax.lax.cond(held_out + 2 * jnp.sqrt(dof) + 0.02 * jnp.abs(held_out) > rival, finish, give_up)


def _kernel(data: Edges, facts: _Facts, rival: np.ndarray) -> list[_Entry]:
    sizes, entries = smoothing.grid_size(facts.rho), []
    bins, rival = (
        smoothing.bins_for(data.weights.total),
        (rival - data.offset).astype(float_type()),
    )
    for size in np.union1d(sizes[facts.usable], [smoothing.GRID_SIZE]).tolist():
        edges = np.flatnonzero(facts.usable & (sizes == size))
        work = Work(_smooth, (bins, size), data.scores, data.inputs[edges], rival[edges], data.weights.padded)
        ((stack, gain),) = gathered(*run_batches([work._replace(extra=size**2)], compile_all=True))
        entries.append(_Entry(Group(edges, 0 * edges, stack), gain + data.offset[edges]))
    return entries


def _best(entries: list[_Entry], floor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each edge's best gain and the entry that has it, or -1. Near ties go to the earlier, simpler one."""
    gain, winner = floor.copy(), np.full((len(floor), 2), -1)
    for number, (group, gains) in enumerate(entries):
        for rotation in np.unique(group.rotation):
            members = np.flatnonzero((group.rotation == rotation) & (gains > gain[group.edges] + 1e-3))
            edges = group.edges[members]
            gain[edges], winner[edges, 0], winner[edges, 1] = gains[members], number, members
    return gain, winner


def fit_edges(data: Edges, settings: Settings, compile_all: bool) -> FittedEdges:
    """Fit a pair copula to each edge.

    Candidates compete on their likelihood out of sample: by a penalty for each parameter, or for the
    kernel by leaving one row out. An edge with too few rows or a constant variable is independence.
    """
    screening = any(family._parameters() for family in settings.families)
    (batches,) = run_batches(
        [Work(_describe, (screening,), data.scores, data.inputs, (), data.weights.padded)]
    )
    (facts,) = gathered([(jobs, found) for jobs, (found, _) in batches])
    counts = [(jobs, found) for jobs, (_, found) in batches]
    if data.latent is not None:
        facts = facts._replace(usable=facts.usable & data.latent.varies)
    floor = np.where(facts.usable & (Independence not in settings.families), -np.inf, 0)
    found, entries = _screening(data, settings, counts) if screening else None, []
    if Kernel in settings.families:
        entries = _kernel(
            data, facts, floor if found is None else np.maximum(floor, found.best - found.slack)
        )
    if found is not None:
        entries = _parametric(data, settings, facts, found, _best(entries, floor)[0], compile_all) + entries
    gain, winner = _best(entries, floor)
    fee = _entry_fee(gain, data.candidates)
    kept = (winner[:, 0] >= 0) & ((gain > fee) | (Independence not in settings.families))
    groups = []
    for number, (group, _) in enumerate(entries):
        members = winner[kept & (winner[:, 0] == number), 1]
        edges, stack = group.edges[members], select(group.stack, members)
        if settings.shrinks and stack._parameters():
            stack = stack._shrunk(_lasting_share(gain[edges], _cost(type(stack)), fee, facts.rows[edges]))
        groups.append(Group(edges, group.rotation[members], stack))
    # An edge that passed by luck does harm, so a tree must do better than its edges' fees.
    worth = float(np.sum(gain[kept] - 1.5 * fee * (gain[kept] > 0)) - fee)
    return FittedEdges(groups, worth, facts.rows, np.where(kept, gain, 0))
