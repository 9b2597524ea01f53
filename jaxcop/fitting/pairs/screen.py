"""Score thousands of (family, rotation, parameter) candidates with one matrix product on binned data."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from scipy import special

from jaxcop.core import xp
from jaxcop.core.arrays import to_host
from jaxcop.core.precision import float_type
from jaxcop.execution.choice import choose, execution
from jaxcop.execution.executor import Formula, TableExecutor
from jaxcop.execution.sharding import off_mesh
from jaxcop.fitting.bounded import search_box
from jaxcop.fitting.pairs.group import members_of
from jaxcop.numerics.binning import Position, bin_counts
from jaxcop.numerics.normal import Score
from jaxcop.pairs import PairCopula

# The scores are binned on a square grid of so many knots, out to this reach.
_SIZE = 32
_REACH = 3.7
_KNOTS = np.linspace(-_REACH, _REACH, _SIZE)
# A member whose density sums on the grid to more than the exponential of this is too sharp for it.
_MOST_EXCESS = 0.05


class Candidates(NamedTuple):
    """A family's screened members, stacked on the host, and their log-densities at the knots."""

    stack: PairCopula
    table: np.ndarray  # (knots, members)


class Screened(NamedTuple):
    """For each edge and rotation, a family's best member and its approximate log-likelihood."""

    log_likelihood: Any
    member: Any


def _grid_of_members(family: type[PairCopula]) -> PairCopula:
    """Every combination of each parameter's `steps` values, which are even on its link."""
    specs = family._parameters()
    axes = [
        np.clip(spec.link.back(np.linspace(low, high, spec.steps)), *spec.bounds)
        for spec, low, high in zip(specs.values(), *search_box(family), strict=True)
    ]
    values = (axis.ravel().astype(float_type()) for axis in np.meshgrid(*axes))
    return family._unchecked(**dict(zip(specs, values, strict=True)))._rotated(0)


def _log_densities(knots: Array, stack: PairCopula) -> Array:
    column = jax.tree.map(lambda leaf: leaf[:, None, None], stack)
    return column._conditional(Score.of(knots[:, None]), Score.of(knots))[0]


@functools.cache
def _candidates(family: type[PairCopula], dtype: np.dtype) -> Candidates:
    stack = _grid_of_members(family)
    # The table is small, so it is not worth a program even where the fit is.
    with execution("numpy"), off_mesh():
        table = choose(0, stack).map_rows(Formula(_log_densities), _KNOTS, stack, _SIZE**2)
    members, table = _for_binned_data(to_host(table))
    return Candidates(members_of(stack, members), table)


def candidates(family: type[PairCopula]) -> Candidates:
    return _candidates(family, float_type())


def _for_binned_data(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The members that the grid resolves, and their log-densities corrected for binning."""
    # A ridge thinner than a cell looks a whole cell wide where it meets the knots, which adds mass.
    mass = special.softmax(-(_KNOTS**2) / 2)
    excess = np.log(np.exp(table) @ mass @ mass)
    members = np.flatnonzero(excess < _MOST_EXCESS)
    table = table[members] - np.maximum(excess[members], 0)[:, None, None]
    # Linear interpolation has a mean error, which would favour weaker dependence.
    for axis in (1, 2):
        ends = [(1, 1) if each == axis else (0, 0) for each in range(3)]
        table = table - np.pad(np.diff(table, 2, axis), ends, "edge") / 12
    return members, table.reshape(len(table), -1).astype(np.float32).T


def binned(z1: Array, z2: Array, weights: Array) -> Array:
    return bin_counts(Position.of(z1, _REACH, _SIZE), Position.of(z2, _REACH, _SIZE), weights, _SIZE)


@functools.cache
def _constants(executor: TableExecutor, family: type[PairCopula], dtype: np.dtype) -> tuple[Any, Any]:
    stack, table = candidates(family)
    return executor.constant((np.ascontiguousarray(table), np.float32(stack._search_cost())))


def _best_members[T](
    rotations: tuple[int, ...], results: tuple[T, Array], tables: list[Any]
) -> tuple[T, list[Screened]]:
    others, counts = results
    # A quarter turn of the copula is a quarter turn of the counts the other way.
    turned = xp.stack([xp.rot90(counts, -turn, (1, 2)) for turn in range(4)], axis=1).astype(np.float32)
    found = []
    for turns, (table, search_cost) in zip(rotations, tables, strict=True):
        scores = xp.matmul(turned[:, :turns].reshape(-1, _SIZE**2), table) - search_cost
        scores = scores.reshape(len(counts), turns, -1)
        found.append(Screened(scores.max(axis=-1), scores.argmax(axis=-1)))
    return others, found


def screening(executor: TableExecutor, families: Sequence[type[PairCopula]]) -> tuple[Formula, Any]:
    """The `Work.then` that turns jobs' results `(anything, binned counts)` into `(anything, Screened)`."""
    rotations = tuple(len(family._rotations) for family in families)
    return Formula(_best_members, rotations), [
        _constants(executor, family, float_type()) for family in families
    ]
