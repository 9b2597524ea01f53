"""The static part of a vine: its structure, and where each edge's parameters are stored."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxcop.core import xp
from jaxcop.core.arrays import to_device, to_host
from jaxcop.core.family import Family
from jaxcop.core.precision import float_type
from jaxcop.pairs import Independence, PairCopula
from jaxcop.vine.structure import Structure, digest


class Remarks(NamedTuple):
    """What a fit had to say. It is no part of the model, and does not pass through a JAX transformation."""

    rows: np.ndarray | None = None  # How many rows each edge was fitted to, if any value was missing.
    statuses: tuple[tuple[int, str], ...] = ()  # The positions of the edges that have one, and each status.
    apart: tuple[tuple[int, int], ...] = ()  # Some pairs of variables that no row held together.


NO_REMARKS = Remarks()


@dataclasses.dataclass(frozen=True, eq=False)
class Layout:
    """Arrays over the edges, with all trees laid end to end."""

    structure: Structure
    stack: np.ndarray  # Which stack holds the edge; -1 for independence.
    rotation: np.ndarray
    remarks: Remarks = NO_REMARKS
    discrete: tuple[int, ...] = ()  # The variables that have atoms.
    tied: tuple[int, ...] = ()  # Continuous variables whose ties the fit took as intervals.

    @functools.cached_property
    def index(self) -> np.ndarray:
        """The edge's place in its stack."""
        index = np.zeros(len(self.stack), int)
        for stack in np.unique(self.stack):
            index[self.stack == stack] = np.arange(np.sum(self.stack == stack))
        return index

    @functools.cached_property
    def variables(self) -> np.ndarray:
        """The edge's first and second variable."""
        return np.concatenate([np.zeros((0, 2), int), *self.structure.variables])

    @property
    def dependent_edges(self) -> int:
        return int(np.count_nonzero(self.stack >= 0))

    @functools.cached_property
    def memo(self) -> dict[Any, Any]:
        """Schedules, which all vines of this layout share."""
        return {}

    @functools.cached_property
    def _key(self) -> tuple[Any, ...]:
        return self.structure, self.discrete, self.tied, digest(self.stack, self.rotation)

    @functools.cached_property
    def without_remarks(self) -> "Layout":
        return self if self.remarks is NO_REMARKS else dataclasses.replace(self, remarks=NO_REMARKS)

    def with_discrete(self, variables: Iterable[int]) -> "Layout":
        if (discrete := tuple(sorted(set(map(int, variables))))) == self.discrete:
            return self
        return self.memo.setdefault(discrete, dataclasses.replace(self, discrete=discrete))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layout) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}


def stack_key(pair: PairCopula, leading_axes: int = 0) -> tuple[Any, ...]:
    """Pairs with equal keys share a stack, and a vine's stacks are sorted by key."""
    shapes = tuple(np.shape(getattr(pair, name))[leading_axes:] for name in pair._children)
    return type(pair).__name__, shapes, getattr(pair, "tail_knots", 0), id(type(pair))


def stack_pairs(structure: Structure, pairs: Sequence[PairCopula]) -> tuple[Layout, tuple[PairCopula, ...]]:
    """Stack the pairs of each family and shape: thousands of scalar leaves would make every call slow.

    The edges run along the last batch axis, so the axis that `vmap` adds to a vine is a batch axis too.
    """
    groups: dict[Any, list[int]] = {}
    for edge, pair in enumerate(pairs):
        if not isinstance(pair, Independence):
            groups.setdefault(stack_key(pair), []).append(edge)
    stack, stacks = np.full(len(pairs), -1), []
    for number, key in enumerate(sorted(groups)):
        stack[groups[key]] = number
        first = pairs[groups[key][0]]
        leaves = {
            name: _stacked([getattr(pairs[e], name) for e in groups[key]], -1 - first._own_axes.get(name, 0))
            for name in first._children
        }
        stacks.append(first._rotated(0)._replace(names=None, status="", **leaves))
    return Layout(structure, stack, np.array([pair._rotation for pair in pairs], int)), tuple(stacks)


def _stacked(leaves: list[Any], axis: int) -> jax.Array:
    return to_device(xp.moveaxis(xp.stack(to_host(leaves)), 0, axis).astype(float_type()))


def varying_parameters(stack: Family) -> dict[str, Any]:
    """The parameters of a stack that vary by row."""
    if stack._own_axes and len(stack.batch_shape) > 1:
        raise ValueError("These are many vines with kernel edges at once. Evaluate them with jax.vmap.")
    return {name: leaf for name in stack._parameters() if (leaf := getattr(stack, name)).ndim > 1}
