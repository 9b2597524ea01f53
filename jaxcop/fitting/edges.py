"""Fit all the edges of one tree: screen, polish, smooth, choose."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcop.base.inputs import FEWEST_ROWS
from jaxcop.base.runtime import float_type
from jaxcop.fitting.batches import Work, gathered, observed, run_batches
from jaxcop.fitting.conditioning import Group, select
from jaxcop.fitting.polish import RowWeights, polish
from jaxcop.fitting.screen import Screened, binned, candidates, screen
from jaxcop.numerics.normal import Score
from jaxcop.pairs import Independence, Kernel, PairCopula, smoothing
from jaxcop.pairs.oriented import Oriented, orientation

# Past this correlation the screen's grid is too coarse to rank families, so all are polished.
_STRONG = 0.93
_MOST_POLISHED = 4


class Settings(NamedTuple):
    families: tuple[type[PairCopula], ...]
    optimizer: Any


class FittedEdges(NamedTuple):
    groups: list[Group]  # Each of one family, and perhaps empty. Edges in none are independence.
    worth: float  # The estimated log-likelihood on as many new rows, less what luck would explain.
    rows: np.ndarray


class _Entry(NamedTuple):
    """Fitted candidates of one family; an edge may appear with several rotations."""

    group: Group
    gain: np.ndarray


class _Facts(NamedTuple):
    """What one pass over each edge's rows tells."""

    rows: Any
    usable: Any
    rho: Any
    counts: Any


def _describe(screening: bool, scores: Array, _: Any, weights: Array) -> _Facts:
    z1, z2, weights = observed(scores, weights)
    present, first = weights > 0, jnp.argmax(weights)
    varies = jnp.any(present & (z1 != z1[first])) & jnp.any(present & (z2 != z2[first]))
    counts = binned(z1, z2, weights) if screening else None
    return _Facts(
        present.sum(), varies & (present.sum() >= FEWEST_ROWS), smoothing.correlation(z1, z2, weights), counts
    )


def _cost(family: type[PairCopula]) -> float:
    """What fitting gains from noise: 1 a parameter (Akaike), and half as much again to choose a rotation."""
    return len(family._parameters()) * (1.5 if len(family._rotations) > 1 else 1)


def _entry_fee(gain: np.ndarray) -> float:
    """The log-odds that an edge of this tree is noise. Where most are, a small gain is probably luck."""
    return max(float(np.log((1 + np.sum(gain < 1)) / (1 + np.sum(gain >= 1)))), 0)


def _shortlist(
    screened: list[Screened], costs: np.ndarray, strong: np.ndarray, optional: bool, n: float
) -> list[np.ndarray]:
    """For each family, the edges and rotations that might still win once polished."""
    gains = [found.log_likelihood - cost for found, cost in zip(screened, costs, strict=True)]
    by_family = np.stack([gain.max(axis=1) for gain in gains], axis=1)
    best = by_family.max(axis=1)
    # What polishing can add to a screened value grows with the rows and with the dependence.
    cut = np.maximum(best, _entry_fee(best) if optional else -np.inf) - 0.6 - 1e-4 * n - 0.03 * np.abs(best)
    if len(gains) > _MOST_POLISHED:
        cut = np.maximum(cut, np.sort(by_family, axis=1)[:, -_MOST_POLISHED])
    chosen = []
    for gain in gains:
        # The best rotation and its opposite share the sign of the dependence.
        likely = np.arange(gain.shape[1]) % 2 == gain.argmax(axis=1)[:, None] % 2
        chosen.append((gain >= cut[:, None]) | (strong[:, None] & likely))
    return chosen


def _parametric(
    scores: Array, inputs: np.ndarray, weights: Array, settings: Settings, facts: _Facts, compile_all: bool
) -> list[_Entry]:
    families = [family for family in settings.families if family._parameters()]
    screened = screen(facts.counts, families)
    costs = np.array([_cost(family) for family in families])
    strong, optional = np.abs(facts.rho) > _STRONG, Independence in settings.families
    shortlist = _shortlist(screened, costs, strong, optional, np.sum(np.asarray(weights)))
    starts, works, shared = [], [], RowWeights.of(weights)
    for found, chosen, (members, _) in zip(screened, shortlist, candidates(families), strict=True):
        edges, turns = np.nonzero(chosen & facts.usable[:, None])
        if len(edges) or compile_all:
            starts.append(Group(edges, 90 * turns, select(members, found.member[edges, turns])))
            oriented = Oriented(starts[-1].stack, *orientation(90 * turns, np.zeros(len(edges), bool)))
            options = (settings.optimizer,)
            works.append(Work(polish, options, scores, inputs[edges], oriented, shared, len(shared.values)))
    entries = []
    for start, batches in zip(starts, run_batches(works, compile_all), strict=True):
        stack, log_likelihood = gathered(batches)
        gain = log_likelihood - _cost(type(stack)) - stack._search_cost()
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


def _kernel(
    scores: Array, inputs: np.ndarray, weights: Array, facts: _Facts, rival: np.ndarray
) -> list[_Entry]:
    sizes, entries = smoothing.grid_size(facts.rho), []
    bins = smoothing.bins_for(np.sum(np.asarray(weights)))
    for size in np.union1d(sizes[facts.usable], [smoothing.GRID_SIZE]).tolist():
        edges = np.flatnonzero(facts.usable & (sizes == size))
        work = Work(_smooth, (bins, size), scores, inputs[edges], rival[edges].astype(float_type()), weights)
        stack, gain = gathered(*run_batches([work._replace(extra=size**2)], compile_all=True))
        entries.append(_Entry(Group(edges, 0 * edges, stack), gain))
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


def fit_edges(
    scores: Array, inputs: np.ndarray, weights: Array, settings: Settings, compile_all: bool
) -> FittedEdges:
    """Fit a pair copula to each pair of rows of `scores` that `inputs` lists.

    Candidates compete on their likelihood out of sample: by a penalty for each parameter, or for the
    kernel by leaving one row out. An edge with too few rows or a constant variable is independence.
    """
    screening = any(family._parameters() for family in settings.families)
    facts = gathered(*run_batches([Work(_describe, (screening,), scores, inputs, (), weights)]))
    floor = np.where(facts.usable & (Independence not in settings.families), -np.inf, 0)
    entries = _parametric(scores, inputs, weights, settings, facts, compile_all) if screening else []
    if Kernel in settings.families:
        entries += _kernel(scores, inputs, weights, facts, _best(entries, floor)[0])
    gain, winner = _best(entries, floor)
    fee = _entry_fee(gain)
    kept = (winner[:, 0] >= 0) & ((gain > fee) | (Independence not in settings.families))
    groups = []
    for number, (group, _) in enumerate(entries):
        members = winner[kept & (winner[:, 0] == number), 1]
        groups.append(Group(group.edges[members], group.rotation[members], select(group.stack, members)))
    return FittedEdges(groups, float(np.sum(gain[kept] - fee * (gain[kept] > 0)) - fee), facts.rows)
