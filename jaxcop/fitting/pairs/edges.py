"""Fit all the edges of one tree: screen, polish, smooth, choose."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxcop.core import xp
from jaxcop.core.inputs import FEWEST_ROWS
from jaxcop.core.precision import float_type
from jaxcop.core.primitives import cond
from jaxcop.execution.executor import Formula, RowWeights, Table, Work
from jaxcop.fitting.bounded import statuses_of
from jaxcop.fitting.pairs import selection
from jaxcop.fitting.pairs.group import Group, both_vary, mask_missing, members_of
from jaxcop.fitting.pairs.latent import Latent
from jaxcop.fitting.pairs.polish import polish, polish_intervals
from jaxcop.fitting.pairs.screen import binned, screening
from jaxcop.fitting.pairs.shortlist import Screening
from jaxcop.numerics.normal import Score
from jaxcop.numerics.solver import Optimizer
from jaxcop.pairs import Independence, Kernel, PairCopula, smoothing
from jaxcop.pairs.intervals import Rule
from jaxcop.pairs.oriented import Oriented, orientation

# Gains that differ by less than this are a tie, which goes to the earlier, simpler family.
_TIE = 1e-3
# Finer bins are tried where the usual ones gained this much log-likelihood a row.
_GAIN_TO_SHARPEN = 0.5
# The kernel can follow whatever luck made an edge the best of its candidates, and is not shrunk. So it must
# lead a parametric family by the tree's threshold, and by this much more.
_KERNEL_LEAD = 0.5


class Settings(NamedTuple):
    families: tuple[type[PairCopula], ...]
    optimizer: Optimizer | None
    rotates: bool = True
    shrinks: bool = False
    sharpens: bool = False  # Whether a strong kernel edge also tries finer bins.
    untested_pairs: int = 0  # The pairs of variables, while no edge has shown that any are dependent.

    @property
    def needs_xla(self) -> bool:
        return self.optimizer is not None or any(family._may_call_jax for family in self.families)


class Edges(NamedTuple):
    """The data of a tree's edges: the two lines of `scores` that `inputs` lists for each."""

    scores: Table
    inputs: np.ndarray
    candidates: int  # How many pairs they were chosen from, if they were.
    latent: Latent | None = None  # If the scores are draws inside intervals.


class FittedEdges(NamedTuple):
    groups: list[Group]  # Each of one family, and perhaps empty. Edges in none are independence.
    tree_gain: float  # See `selection.tree_gain`.
    rows: np.ndarray
    gains: np.ndarray  # Each edge's estimated log-likelihood on as many new rows.
    statuses: dict[int, str]  # Of the edges that have one.


class _Entry(NamedTuple):
    """Fitted candidates of one family; an edge may appear with several rotations."""

    group: Group
    gain: np.ndarray
    allowance: np.ndarray | float = 0.0  # What it may trail the others by and still win.
    converged: np.ndarray | None = None


class _Facts(NamedTuple):
    """What one pass over each edge's rows tells."""

    rows: Any
    usable: Any
    rho: Any


def fit_edges(data: Edges, settings: Settings) -> FittedEdges:
    """Fit a pair copula to each edge.

    Candidates compete on their likelihood out of sample: by a penalty for each parameter, or for the
    kernel by leaving one row out. An edge with too few rows or a constant variable is independence.
    """
    facts, screened = _screen(data, settings)
    may_drop = Independence in settings.families
    floor = np.where(facts.usable & (not may_drop), -np.inf, 0)

    bar = 0 if screened is None else selection.threshold(screened.best, data.candidates)
    # A parametric family that independence beats is no rival to the kernel.
    has_rival = np.zeros(len(floor), bool) if screened is None else (screened.best > bar) | (not may_drop)
    lead = has_rival * (bar + _KERNEL_LEAD)

    entries = []
    if Kernel in settings.families:
        needed = floor if screened is None else np.maximum(floor, screened.best - screened.margin + lead)
        bins = smoothing.bins_for(data.scores.total_weight)
        sizes = np.where(facts.usable, smoothing.grid_size(facts.rho), 0)
        entries = _fit_kernels(data, bins, sizes, needed)
        if settings.sharpens:
            entries = _sharpened(data, entries, floor)
    if screened is not None:
        needed = np.maximum(_best(entries, floor)[0] - lead, bar if may_drop else -np.inf)
        starts = screened.shortlist(needed, facts.rho, facts.usable)
        kernels = [entry._replace(allowance=-lead[entry.group.edges]) for entry in entries]
        entries = _polish(data, starts, settings.optimizer, facts.rows) + kernels

    gain, entry, member = _best(entries, floor)
    threshold = selection.threshold(gain, data.candidates)
    kept = entry >= 0
    if may_drop:
        kept &= gain > threshold
        kept &= not settings.untested_pairs or selection.rejects_independence(gain, settings.untested_pairs)
    groups, statuses = [], {}
    for number, (group, _, _, converged) in enumerate(entries):
        members = member[kept & (entry == number)]
        edges = group.edges[members]
        stack = members_of(group.stack, members)
        if converged is not None:
            statuses |= {
                int(edges[k]): status for k, status in statuses_of(stack, converged[members]).items()
            }
        if settings.shrinks and stack._parameters():
            penalty = selection.penalty(type(stack))
            stack = stack._shrunk(selection.shrinkage(gain[edges], penalty, threshold, facts.rows[edges]))
        groups.append(Group(edges, group.rotation[members], stack))
    tree_gain = selection.tree_gain(gain[kept], threshold)
    return FittedEdges(groups, tree_gain, facts.rows, np.where(kept, gain, 0), statuses)


def _describe(screens: bool, scores: Array, _: object, weights: RowWeights) -> tuple[_Facts, Array | None]:
    z1, z2, mass = mask_missing(scores, weights.values)
    rows = xp.sum(mass > 0)
    usable = both_vary(z1, z2, mass) & (rows >= FEWEST_ROWS)
    return _Facts(rows, usable, smoothing.correlation(z1, z2, mass)), binned(
        z1, z2, mass
    ) if screens else None


def _screen(data: Edges, settings: Settings) -> tuple[_Facts, Screening | None]:
    families = [family for family in settings.families if family._parameters()]
    then = screening(data.scores.executor, families) if families else None
    ((facts, screened),) = data.scores.map_jobs(
        [Work(Formula(_describe, bool(families)), data.inputs, then=then)]
    )
    if data.latent is not None:
        facts = facts._replace(usable=facts.usable & data.latent.varies)
    if not families:
        return facts, None
    return facts, Screening.of(families, screened, settings.rotates, data.scores.total_weight, data.latent)


def _polish(
    data: Edges, starts: Sequence[Group], optimizer: Optimizer | None, rows: np.ndarray
) -> list[_Entry]:
    latent = data.latent

    def work(start: Group) -> Work:
        edges = start.edges
        reverse = np.zeros(len(edges), bool) if latent is None else latent.reverse[edges]
        oriented = Oriented(start.stack, *orientation(start.rotation, reverse))
        if latent is None:
            return Work(Formula(polish, optimizer), data.inputs[edges], oriented, solves=True)
        rule = Rule(latent.rules.nodes[edges].min(axis=1), latent.rules.rho[edges, 0])
        return Work(Formula(polish_intervals, optimizer), latent.picks[edges], (oriented, rule), solves=True)

    table = data.scores if latent is None else latent.ends
    entries = []
    for start, (stack, log_likelihood, converged) in zip(
        starts, table.map_jobs([work(start) for start in starts]), strict=True
    ):
        few_rows = selection.small_sample_penalty(len(stack._parameters()), rows[start.edges])
        gain = log_likelihood - selection.penalty(type(stack)) - few_rows - stack._search_cost()
        allowance = selection.allowance(
            stack, gain, 0 if latent is None else latent.lost_variance[start.edges]
        )
        entries.append(_Entry(start._replace(stack=stack), gain, allowance, converged))
    return entries


def _smooth(bins: int, size: int, scores: Array, needed: Array, weights: RowWeights) -> tuple[Kernel, Array]:
    """One edge's kernel copula and its gain, or a gain of -inf if it cannot reach what is `needed`."""
    z1, z2, mass = mask_missing(scores, weights.values)
    estimate, held_out, dof = smoothing.cross_validated(bins, z1, z2, mass)
    axis = smoothing.axis_for(size)

    def finish() -> tuple[Kernel, Array]:
        # Scores in later trees are not quite normal. The estimate fits that too, and a copula cannot, so
        # only the finished copula's likelihood may compete.
        kernel = Kernel._of(estimate, dof, axis)
        return kernel, xp.sum(mass * kernel._conditional(Score.of(z1), Score.of(z2)).log_prob) - dof

    def give_up() -> tuple[Kernel, Array]:
        grid = xp.ones_like(z1, shape=(axis.size, axis.size))
        return Kernel._unchecked(grid=grid, dof=dof, tail_knots=axis.tail_knots), xp.full_like(dof, -np.inf)

    # Finishing costs as much as smoothing, and seldom adds this much to the leave-one-out likelihood.
    return cond(held_out + 2 * xp.sqrt(dof) + 0.02 * xp.abs(held_out) > needed, finish, give_up)


def _fit_kernels(data: Edges, bins: int, sizes: np.ndarray, needed: np.ndarray) -> list[_Entry]:
    """On grids of the given `sizes`, but for the edges where that is 0."""
    # What to add to a log-likelihood on the scores to estimate the true one.
    offset = np.zeros(len(needed)) if data.latent is None else data.latent.offset
    needed = (needed - offset).astype(float_type())
    by_size = {size: np.flatnonzero(sizes == size) for size in np.unique(sizes[sizes > 0]).tolist()}
    works = [
        Work(
            Formula(_smooth, bins, size),
            data.inputs[edges],
            needed[edges],
            extra=smoothing.axis_for(size).size ** 2,
        )
        for size, edges in by_size.items()
    ]
    return [
        _Entry(Group(edges, 0 * edges, stack), gain + offset[edges])
        for edges, (stack, gain) in zip(by_size.values(), data.scores.map_jobs(works), strict=True)
    ]


def _sharpened(data: Edges, entries: list[_Entry], floor: np.ndarray) -> list[_Entry]:
    """With finer estimates of the strong edges, for as long as each is better than the one before."""
    gain = _best(entries, floor)[0]
    goes_on = gain > _GAIN_TO_SHARPEN * data.scores.total_weight
    for size, bins in smoothing.SHARP_BINS.items():
        entries = entries + _fit_kernels(data, bins, size * goes_on, gain)
        before, gain = gain, _best(entries, floor)[0]
        goes_on &= gain > before
    return entries


def _best(entries: list[_Entry], floor: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each edge: the gain of its winner; the entry that has it, or -1; and the member of that entry."""
    gain, merit = floor.copy(), np.full(len(floor), -np.inf)
    entry, member = np.full((2, len(floor)), -1)
    for number, (group, gains, allowance, _) in enumerate(entries):
        merits = gains + allowance
        for rotation in np.unique(group.rotation):
            wins = (merits > merit[group.edges] + _TIE) & (gains > floor[group.edges] + _TIE)
            members = np.flatnonzero((group.rotation == rotation) & wins)
            edges = group.edges[members]
            gain[edges] = gains[members]
            merit[edges] = merits[members]
            entry[edges] = number
            member[edges] = members
    return gain, entry, member
