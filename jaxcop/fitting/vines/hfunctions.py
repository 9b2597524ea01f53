"""Pass a tree's scores through its pair copulas."""

from collections.abc import Sequence

import numpy as np
from jax import Array

from jaxcop.core import xp
from jaxcop.execution.executor import Formula, Table, Work
from jaxcop.fitting.pairs.group import Group, both_ends, mask_missing, members_of
from jaxcop.numerics.normal import Conditioned, ScoreInterval
from jaxcop.pairs.grid import GridCopula
from jaxcop.pairs.intervals import Rule
from jaxcop.pairs.oriented import Oriented, orientation


def h_function(scores: Array, oriented: Oriented) -> Conditioned:
    """The log-density, and the score of an edge's second variable given its first, NaN if one is missing."""
    z1, z2, present = mask_missing(scores, 1.0)
    found = oriented.conditional(z1, z2)
    return Conditioned.lazily(z2, lambda: found.log_prob, xp.where(present > 0, found.score, np.nan))


def h_interval(ends: Array, job: tuple[Oriented, Rule]) -> tuple[Array, Array]:
    """`h_function` on the ends of two intervals, with the rule across the first."""
    oriented, rule = job
    *rows, present = mask_missing(ends, 1.0)
    log_prob, given = oriented.between(ScoreInterval(*rows[:2]), ScoreInterval(*rows[2:]), rule)
    return log_prob, xp.where(present > 0, xp.stack(given), np.nan)


def next_scores(
    scores: Table, inputs: np.ndarray, groups: Sequence[Group], wanted: np.ndarray, rules: Rule | None
) -> Table:
    """The `wanted` outputs of a tree, from its input `scores`, which are used up.

    For a table of intervals, `rules` has the quadrature across each input of each edge.
    """
    works = []
    targets = []
    for edges, rotation, stack in groups:
        member, side = np.nonzero(wanted.reshape(-1, 2)[edges])
        if not len(member):
            continue
        edge = edges[member]
        picks = np.c_[inputs[edge, 1 - side], inputs[edge, side]]
        outputs = 2 * edge + side
        oriented = Oriented(members_of(stack, member), *orientation(rotation[member], side == 0))
        grid = stack.grid.shape[-1] ** 2 if isinstance(stack, GridCopula) else 0
        if rules is None:
            works.append(Work(Formula(h_function), picks, oriented, quick=True, extra=grid))
            targets.append(outputs)
        else:
            rule = Rule(*(part[edge, 1 - side] for part in rules))
            works.append(Work(Formula(h_interval), both_ends(picks), (oriented, rule), extra=grid))
            targets.append(both_ends(outputs[:, None]))
    # An independence edge passes its inputs on.
    return scores.advance(inputs.ravel() if rules is None else both_ends(inputs.ravel()), works, targets)
