"""The vine copula."""

import functools
import math
from collections.abc import Sequence
from typing import Any, Literal

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxcop.base.inputs import Scale, as_choice, as_count, as_key, is_normal
from jaxcop.base.model import Model
from jaxcop.base.module import static
from jaxcop.base.runtime import float_type, is_eager, is_traced
from jaxcop.numerics import normal
from jaxcop.numerics.sampling import sobol_scores
from jaxcop.pairs import Independence, PairCopula
from jaxcop.vine import eager, traced
from jaxcop.vine.layout import Layout, stack_pairs
from jaxcop.vine.machine import Rows
from jaxcop.vine.schedule import Job
from jaxcop.vine.structure import Structure
from jaxcop.vine.summary import Summary, summarise


class Vine(Model):
    """A regular vine copula with `pairs[tree][edge]` on the edges of `structure`.

    Fewer trees than the structure has mean truncation: the remaining edges are independence.
    Methods take rows of shape `(..., dim)`. With `scale="normal"` they take and give normal scores.
    """

    stacks: tuple[PairCopula, ...]
    layout: Layout = static()

    def __init__(self, structure: Structure, pairs: Sequence[Sequence[PairCopula]]) -> None:
        if not isinstance(structure, Structure):
            raise TypeError(
                f"structure must be a Structure, such as Structure.dvine(order), not {structure!r}."
            )
        _check_pairs(structure, pairs)
        layout, stacks = stack_pairs(structure.truncated(len(pairs)), [p for tree in pairs for p in tree])
        self.__dict__.update(layout=layout, stacks=stacks)
        try:
            _ = self.batch_shape
        except ValueError:
            shapes = sorted({pair.batch_shape for tree in pairs for pair in tree})
            raise ValueError(f"The pairs' batch shapes must broadcast together, but are {shapes}.") from None

    @property
    def structure(self) -> Structure:
        """The structure, truncated to the trees that have pairs."""
        return self.layout.structure

    @property
    def dim(self) -> int:
        return self.structure.dim

    @property
    def num_trees(self) -> int:
        return self.structure.num_trees

    @functools.cached_property
    def batch_shape(self) -> tuple[int, ...]:  # pyright: ignore[reportIncompatibleMethodOverride]
        """The shape of the rows that the parameters vary over; `()` if they do not."""
        return np.broadcast_shapes(*(stack.batch_shape[:-1] for stack in self.stacks))

    @property
    def num_params(self) -> float:
        return sum(stack.num_params for stack in self.stacks)

    def pair(self, tree: int, edge: int) -> PairCopula:
        """The copula on one edge. Past the truncation it is `Independence()`."""
        if self.num_trees <= tree and 0 <= edge < self.dim - 1 - tree:
            return Independence()
        position = self.structure.position(tree, edge)
        if (stack := self.layout.stack[position]) < 0:
            return Independence()
        member = self.stacks[stack]._member(int(self.layout.index[position]))
        return member._rotated(int(self.layout.rotation[position]))

    @property
    def pairs(self) -> list[list[PairCopula]]:
        """All pair copulas, as the constructor takes them."""
        return [[self.pair(t, e) for e in range(self.dim - 1 - t)] for t in range(self.num_trees)]

    def log_prob(self, u: ArrayLike, *, scale: Scale = "uniform") -> Array:
        """The log-density; NaN for a row with a missing value."""
        return self._transform("log_prob", u, scale)

    def rosenblatt(self, u: ArrayLike, *, scale: Scale = "uniform") -> Array:
        """Each variable's cdf given those before it in `structure.order`."""
        return self._transform("rosenblatt", u, scale)

    def inverse_rosenblatt(self, u: ArrayLike, *, scale: Scale = "uniform") -> Array:
        """The inverse of `rosenblatt`, which turns independent uniforms into draws."""
        return self._transform("inverse", u, scale)

    def sample(
        self, key: Array, n: int, *, method: Literal["random", "sobol"] = "random", scale: Scale = "uniform"
    ) -> Array:
        """Draws of shape `(n, *batch_shape, dim)`, differentiable in the parameters.

        `"sobol"` gives randomised quasi-Monte Carlo points, which are most even when n is a power of 2.
        """
        source, shape = as_key(key), (as_count(n, "n"), *self.batch_shape)
        if as_choice(method, "method", ("random", "sobol")) == "sobol":
            # The first coordinates are the most even, so they go to the variables that are drawn first.
            scores = sobol_scores(source, n, self.dim)[:, np.argsort(self.structure.order)]
            source = Rows(scores.reshape(n, *[1] * len(self.batch_shape), self.dim), True)
        return self._run("inverse", source, shape, is_normal(scale))

    def summary(self, max_edges: int | None = 40) -> Summary:
        """Text with the families and a table of the first `max_edges` dependent edges; None lists all."""
        return summarise(self, max_edges)

    def __str__(self) -> str:
        return repr(self) if is_traced(self) else self.summary()

    def __repr__(self) -> str:
        dependent = f"{np.sum(self.layout.stack >= 0)} of {len(self.layout.stack)} edges dependent"
        return f"Vine({self.dim} variables, {self.num_trees} of {self.dim - 1} trees, {dependent})"

    def _transform(self, job: Job, u: ArrayLike, scale: Scale) -> Array:
        rows, are_scores = normal.checked_rows(u, self.dim, scale)
        gives_scores = is_normal(scale) and job != "log_prob"
        return self._run(job, Rows(rows, are_scores), self._broadcast_rows(rows.shape[:-1]), gives_scores)

    def _run(self, job: Job, source: Rows | Array, shape: tuple[int, ...], gives_scores: bool) -> Array:
        n, result_shape = math.prod(shape), shape if job == "log_prob" else (*shape, self.dim)
        if n == 0:
            return jax.device_put(np.empty(result_shape, float_type()))
        if not is_eager() or self.batch_shape:
            return traced.run(self.layout, job, shape, gives_scores, self.stacks, source)
        if isinstance(source, Rows):
            source = Rows(np.asarray(source.values).reshape(n, self.dim), source.are_scores)
        key = job, eager.chunk_rows(n, self.dim), float_type()
        if key not in self._programs:
            self._programs[key] = eager.prepare(self.layout, self.stacks, *key[:2])
        return jax.device_put(self._programs[key](source, n, gives_scores).reshape(result_shape))

    @functools.cached_property
    def _programs(self) -> dict[Any, eager.Program]:
        return {}


def _check_pairs(structure: Structure, pairs: Sequence[Sequence[PairCopula]]) -> None:
    if len(pairs) > structure.num_trees:
        raise ValueError(f"pairs has {len(pairs)} trees, but the structure has only {structure.num_trees}.")
    for t, tree in enumerate(pairs):
        if isinstance(tree, PairCopula):
            raise TypeError("pairs must hold a list for each tree: write [[a, b], [c]], not [a, b, c].")
        if len(tree) != structure.dim - 1 - t:
            raise ValueError(
                f"pairs[{t}] has {len(tree)} copulas, but tree {t} has {structure.dim - 1 - t} edges."
            )
        for e, pair in enumerate(tree):
            if not isinstance(pair, PairCopula):
                raise TypeError(
                    f"pairs[{t}][{e}] must be a pair copula, such as Gaussian(0.5), not {pair!r}."
                )
