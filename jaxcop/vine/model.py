"""The vine copula."""

import functools
import math
from collections.abc import Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxcop.base.inputs import Scale, as_choice, as_key, is_normal
from jaxcop.base.module import static
from jaxcop.base.runtime import array_module, float_type, is_eager, is_traced
from jaxcop.base.sharding import is_sharded, mesh_for
from jaxcop.base.tables import Summary
from jaxcop.inference.conditional import Multivariate
from jaxcop.inference.evidence import INTERVAL, Walker
from jaxcop.inference.importance import Estimate
from jaxcop.numerics import normal
from jaxcop.numerics.normal import Span
from jaxcop.numerics.sampling import random_scores, sobol_scores
from jaxcop.pairs import Independence, PairCopula
from jaxcop.vine import eager, queries, traced
from jaxcop.vine.atoms import Atoms
from jaxcop.vine.layout import Layout, stack_pairs
from jaxcop.vine.machine import Rows
from jaxcop.vine.structure import Structure, as_structure
from jaxcop.vine.summary import describe
from jaxcop.vine.tasks import Job, Walk, result_width


class Vine(Multivariate):
    """A regular vine copula with `pairs[tree][edge]` on the edges of `structure`.

    Fewer trees than the structure has mean truncation: the remaining edges are independence.
    Methods take rows of shape `(..., dim)`. With `scale="normal"` they take and give normal scores.
    """

    stacks: tuple[PairCopula, ...]
    atoms: Atoms | None
    layout: Layout = static()

    def __init__(self, structure: Structure, pairs: Sequence[Sequence[PairCopula]]) -> None:
        _check_pairs(as_structure(structure), pairs)
        layout, stacks = stack_pairs(structure.truncated(len(pairs)), [p for tree in pairs for p in tree])
        self.__dict__.update(layout=layout, stacks=stacks, atoms=None)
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

    @property
    def discrete(self) -> tuple[int, ...]:
        """The variables that had atoms in the data of the fit. Densities then need `lower`."""
        return self.layout.discrete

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

    def log_prob(self, u: ArrayLike, lower: ArrayLike | None = None, *, scale: Scale = "uniform") -> Array:
        """The log-density; NaN for a row with a missing value.

        `lower` holds the left limits F(x-), which equal `u` where a variable is continuous. The density is
        then the probability over the atoms' widths.
        """
        return self._transform("log_prob", u, scale, lower)

    def rosenblatt(
        self,
        u: ArrayLike,
        lower: ArrayLike | None = None,
        key: Array | None = None,
        *,
        scale: Scale = "uniform",
    ) -> Array:
        """Each variable's cdf given those before it in `structure.order`.

        With a `key`, an atom gives a random point between its left limit and its cdf, so that the results are
        uniform.
        """
        result = self._transform("rosenblatt", u, scale, lower)
        if result.shape[-1] == self.dim:
            return result
        return _within(result, None if key is None else as_key(key), is_normal(scale))

    def inverse_rosenblatt(self, u: ArrayLike, *, scale: Scale = "uniform") -> Array:
        """The inverse of `rosenblatt`, which turns independent uniforms into draws."""
        return self._transform("inverse", u, scale)

    def sample(
        self, key: Array, n: int, *, method: Literal["random", "sobol"] = "random", scale: Scale = "uniform"
    ) -> Array:
        """Draws of shape `(n, *batch_shape, dim)`, differentiable in the parameters.

        `"sobol"` gives randomised quasi-Monte Carlo points, which are most even when n is a power of 2.
        """
        source, shape = as_key(key), self._draws(n)
        if as_choice(method, "method", ("random", "sobol")) == "sobol":
            # The first coordinates are the most even, so they go to the variables that are drawn first.
            scores = sobol_scores(source, n, self.dim)[:, np.argsort(self.structure.order)]
            source = Rows(scores.reshape(n, *[1] * len(self.batch_shape), self.dim), True)
        return self._run("inverse", source, shape, is_normal(scale))

    def cdf(self, u: ArrayLike, *, scale: Scale = "uniform") -> Array:
        """P(U <= u), by quasi-Monte Carlo with a fixed key. `cdf_estimate` adds the standard error."""
        return jnp.asarray(self.cdf_estimate(u, scale=scale).value, float_type())

    def cdf_estimate(self, u: ArrayLike, *, scale: Scale = "uniform") -> Estimate:
        return self._cdf_estimate(normal.checked_spans(u, u, self.dim, scale).high)

    def summary(self, max_edges: int | None = 40) -> Summary:
        """Text with the families and a table of the first `max_edges` dependent edges; None lists all."""
        return Summary.of(*describe(self, max_edges, [str(j) for j in range(self.dim)]))

    def __str__(self) -> str:
        return repr(self) if is_traced(self) else self.summary()

    def __repr__(self) -> str:
        dependent = f"{np.sum(self.layout.stack >= 0)} of {len(self.layout.stack)} edges dependent"
        return f"Vine({self.dim} variables, {self.num_trees} of {self.dim - 1} trees, {dependent})"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def _transform(self, job: Job, u: ArrayLike, scale: Scale, lower: ArrayLike | None = None) -> Array:
        gives_scores = is_normal(scale) and job != "log_prob"
        if lower is not None:
            return self._on_spans(job, normal.checked_spans(u, lower, self.dim, scale), None, gives_scores)
        if job != "inverse":
            self._require_points()
        check = normal.checked_shards if is_sharded(u) else normal.checked_rows
        rows, are_scores = check(u, self.dim, scale)
        return self._run(job, Rows(rows, are_scores), self._broadcast_rows(rows.shape[:-1]), gives_scores)

    def _require_points(self) -> None:
        if self.discrete:
            raise ValueError(
                f"Variables {list(self.discrete)} of this vine are discrete, so it needs their left limits "
                "F(x-): pass lower=..., from u, lower = jaxcop.discrete_obs(x). To treat the values "
                "as points, pass lower=u."
            )

    def _on_spans(self, job: Job, rows: Span, discrete: Any, gives_scores: bool = False) -> Array:
        """Only the `discrete` variables have atoms; None if that is not known. Spans come out as scores."""
        xp: Any = jnp if is_traced(rows) else np
        if discrete is None and xp is np:
            discrete = np.flatnonzero((rows.low < rows.high).reshape(-1, self.dim).any(axis=0))
        elif discrete is None:
            discrete = self.discrete or range(self.dim)
            stray = (rows.low < rows.high) & ~np.isin(np.arange(self.dim), discrete)
            rows = Span(rows.low, jnp.where(stray, jnp.nan, rows.high))
        shape, layout = self._broadcast_rows(rows.high.shape[:-1]), self.layout.with_discrete(discrete)
        if not layout.discrete:
            return self._run(job, Rows(rows.high, True), shape, gives_scores, layout)
        both = xp.stack(rows, axis=-1).reshape(*rows.high.shape[:-1], 2 * self.dim)
        return self._run(job, Rows(both, True, True), shape, job != "log_prob", layout)

    def _density(self, rows: Span, discrete: Sequence[int]) -> Array:
        return self._on_spans("log_prob", rows, discrete)

    def _with_atoms(self, discrete: Sequence[int], atoms: Atoms | None) -> "Vine":
        return self._replace(layout=self.layout.with_discrete(discrete), atoms=atoms)

    def _run(
        self, job: Job, source: Rows | Array, shape: tuple[int, ...], gives_scores: bool, layout: Any = None
    ) -> Array:
        if is_eager() and (mesh := mesh_for(jax.tree.leaves(source)[0])):
            with jax.set_mesh(mesh):
                return self._compute(job, source, shape, gives_scores, layout, on_mesh=True)
        result = self._compute(job, source, shape, gives_scores, layout)
        return jax.device_put(result) if isinstance(result, np.ndarray) else result

    def _compute(
        self,
        job: Job,
        source: Rows | Array,
        shape: tuple[int, ...],
        gives_scores: bool,
        layout: Any = None,
        on_mesh: bool = False,
    ) -> Any:
        """The result, which is NumPy's outside a transformation and on one device."""
        layout, stacks, draws = layout or self.layout, self.stacks, job == "inverse" or isinstance(job, Walk)
        if draws and self.atoms is None:
            layout = layout.with_discrete(())
        elif draws and self.atoms is not None:
            # A batch of refitted vines holds a copy of the atoms for each.
            first = (0,) * (self.atoms.table.ndim - 3)
            stacks = (*stacks, self.atoms._replace(table=self.atoms.table[first]) if first else self.atoms)
        n, width = math.prod(shape), result_width(layout, job)
        result_shape = (*shape, width) if width else shape
        form = "weighted" if isinstance(job, Walk) else "scores" if gives_scores else "unit"
        if n == 0:
            return np.empty(result_shape, float_type())
        if not is_eager() or self.batch_shape or on_mesh:
            return traced.run(layout, job, shape, form, stacks, source)
        if isinstance(source, Rows):
            source = source._replace(values=np.asarray(source.values).reshape(n, -1))
        key = job, eager.chunk_rows(n, self.dim, job), float_type(), layout.discrete
        if key not in self._programs:
            self._programs[key] = eager.prepare(layout, stacks, *key[:2])
        return self._programs[key](source, n, form).reshape(result_shape)

    def _walker(self, modes: tuple[int, ...], looseness: np.ndarray) -> Walker:
        return queries.walker(self, modes, looseness)

    def _span(self, j: int, low: Any, high: Any, mode: int, scale: Scale) -> Span:
        span = super()._span(j, low, high, mode, scale)
        if mode == INTERVAL or self.atoms is None or j not in self.discrete:
            return span
        atom = self.atoms._replace(table=self.atoms.table[self.discrete.index(j)]).around(span.high)
        return Span(*map(array_module().asarray, atom))

    @functools.cached_property
    def _programs(self) -> dict[Any, eager.Program]:
        return {}


@functools.partial(jax.jit, static_argnums=2)
def _within(ends: Array, key: Array | None, gives_scores: bool) -> Array:
    low, z = ends[..., ::2], ends[..., 1::2]
    if key is not None:
        z = normal.within(Span(low, z), random_scores(key, z.shape))
    return z if gives_scores else normal.to_unit(z)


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
