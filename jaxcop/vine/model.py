"""The vine copula."""

import functools
from collections.abc import Hashable, Sequence
from dataclasses import KW_ONLY
from typing import Any

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxcop.core import xp
from jaxcop.core.arrays import is_traced, to_device, to_host
from jaxcop.core.inputs import Names, Scale, as_choice, as_key, is_normal
from jaxcop.core.model import broadcast_batches
from jaxcop.core.module import static
from jaxcop.core.tables import Summary
from jaxcop.execution.executor import Formula
from jaxcop.execution.maps import map_values, run
from jaxcop.execution.memory import sample_shape
from jaxcop.execution.noise import SamplingMethod, random_noise, sobol_noise
from jaxcop.execution.sharding import checked_shards
from jaxcop.inference.conditional import CDF_RTOL, Multivariate, reliable_value
from jaxcop.inference.evidence import GIVEN, INTERVAL, Conditionable, Modes, Output, SequentialSampler
from jaxcop.inference.probability import Estimate, with_gaps_integrated
from jaxcop.numerics import normal
from jaxcop.numerics.normal import ScoreInterval
from jaxcop.numerics.scale import checked_intervals, upper_scores
from jaxcop.pairs import Independence, PairCopula
from jaxcop.vine import queries
from jaxcop.vine.atoms import Atoms, observed_atoms
from jaxcop.vine.engine import drivers
from jaxcop.vine.engine.machine import Rows
from jaxcop.vine.engine.tasks import Job, Locate, Walk, is_weighted
from jaxcop.vine.layout import Layout, stack_pairs
from jaxcop.vine.structure import Structure, as_structure
from jaxcop.vine.summary import describe


class Vine(Multivariate):
    """A regular vine copula with `pairs[tree][edge]` on the edges of `structure`.

    Fewer trees than the structure has mean truncation: the remaining edges are independence.
    Methods take rows of shape `(..., dim)`. With `scale="normal"` they take and give normal scores.
    A vine that was fitted to a frame has its `names`, and matches other frames' columns by them.
    """

    stacks: tuple[PairCopula, ...]
    atoms: Atoms | None
    layout: Layout = static(kept=lambda layout: layout.without_remarks)
    _: KW_ONLY
    names: Names | None = static(default=None)  # pyright: ignore[reportIncompatibleMethodOverride]

    def __init__(self, structure: Structure, pairs: Sequence[Sequence[PairCopula]]) -> None:
        _check_pairs(as_structure(structure), pairs)
        layout, stacks = stack_pairs(structure.truncated(len(pairs)), [p for tree in pairs for p in tree])
        self._assign(layout=layout, stacks=stacks, atoms=None, names=None)
        broadcast_batches(*sorted({pair.batch_shape for tree in pairs for pair in tree}))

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
        status = next((status for place, status in self.layout.remarks.statuses if place == position), "")
        return member._rotated(int(self.layout.rotation[position]))._replace(status=status)

    @property
    def pairs(self) -> list[list[PairCopula]]:
        """All pair copulas, as the constructor takes them."""
        return [[self.pair(t, e) for e in range(self.dim - 1 - t)] for t in range(self.num_trees)]

    def log_prob(
        self,
        u: ArrayLike,
        lower: ArrayLike | None = None,
        *,
        scale: Scale = "uniform",
        integrate_missing: bool = False,
    ) -> Array:
        """The log-density. A row with a gap gives NaN or, with `integrate_missing`, that of its other values.

        `lower` holds the left limits F(x-), which equal `u` where a variable is continuous. The density is
        then the probability over the atoms' widths.
        """
        if not integrate_missing:
            return to_device(self._transform("log_prob", u, scale, lower))
        if lower is None:
            self._require_points()
        rows = checked_intervals(u, u if lower is None else lower, self.names or self.dim, scale)
        vine = self if is_traced(rows) else self._with_atoms_of(rows)
        return to_device(vine._density_with_gaps(rows, vine.discrete))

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
            return to_device(result)
        z = result[..., 1::2]
        if key is not None:
            z = map_values(
                normal.within, ScoreInterval(result[..., ::2], z), random_noise(as_key(key), z.shape)
            )
        return to_device(z if is_normal(scale) else map_values(normal.to_unit, z))

    def inverse_rosenblatt(self, u: ArrayLike, *, scale: Scale = "uniform") -> Array:
        """The inverse of `rosenblatt`, which turns independent uniforms into draws."""
        return to_device(self._transform("inverse", u, scale))

    def sample(
        self, key: Array, n: int, *, method: SamplingMethod = "random", scale: Scale = "uniform"
    ) -> Array:
        """Draws of shape `(n, *batch_shape, dim)`, differentiable in the parameters.

        `"sobol"` gives randomised quasi-Monte Carlo points, which are most even when n is a power of 2.
        """
        source = as_key(key)
        shape = sample_shape(n, self.batch_shape, self.dim)
        if as_choice(method, "method", ("random", "sobol")) == "sobol":
            # The first coordinates are the most even, so they go to the variables that are drawn first.
            scores = to_host(sobol_noise([source], n, self.dim))[0][:, np.argsort(self.structure.order)]
            source = Rows(scores.reshape(n, *[1] * len(self.batch_shape), self.dim), True)
        return to_device(self._run("inverse", source, shape, is_normal(scale)))

    def cdf(self, u: ArrayLike, *, scale: Scale = "uniform", rtol: float = CDF_RTOL) -> Array:
        """P(U <= u): exact for margins and pairs, and otherwise `probability` with a fixed key.

        Under `jit` it is NaN where `cdf_estimate` is not `reliable`.
        """
        return reliable_value(self.cdf_estimate(u, scale=scale, rtol=rtol))

    def cdf_estimate(self, u: ArrayLike, *, scale: Scale = "uniform", rtol: float = CDF_RTOL) -> Estimate:
        """`cdf`, with its standard error."""
        return self._cdf_estimate(upper_scores(u, self.names or self.dim, scale), rtol)

    def summary(self, max_edges: int | None = 40) -> Summary:
        """Text with the families and a table of the first `max_edges` dependent edges; None lists all."""
        return Summary.of(*describe(self, max_edges, [str(self._name(j)) for j in range(self.dim)]))

    def __str__(self) -> str:
        return repr(self) if is_traced(self) else self.summary()

    def __repr__(self) -> str:
        dependent = f"{self.layout.dependent_edges} of {len(self.layout.stack)} edges dependent"
        return f"Vine({self.dim} variables, {self.num_trees} of {self.dim - 1} trees, {dependent})"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def _transform(self, job: Job, u: ArrayLike, scale: Scale, lower: ArrayLike | None = None) -> Array:
        gives_scores = is_normal(scale) and job != "log_prob"
        if lower is not None:
            return self._on_intervals(
                job, checked_intervals(u, lower, self.names or self.dim, scale), None, gives_scores
            )
        if job != "inverse":
            self._require_points()
        rows, are_scores = checked_shards(u, self.names or self.dim, scale)
        return self._run(job, Rows(rows, are_scores), self._broadcast_rows(rows.shape[:-1]), gives_scores)

    def _require_points(self) -> None:
        if self.discrete:
            raise ValueError(
                f"Variables {list(self.discrete)} of this vine are discrete, so it needs their left limits "
                "F(x-): pass lower=..., from u, lower = jaxcop.discrete_obs(x). To treat the values "
                "as points, pass lower=u."
            )

    def _on_intervals(
        self, job: Job, rows: ScoreInterval, discrete: Any, gives_scores: bool = False
    ) -> Array:
        """Only the `discrete` variables have atoms; None if that is not known. Intervals give scores."""
        if discrete is None and not is_traced(rows):
            discrete = np.flatnonzero((rows.low < rows.high).reshape(-1, self.dim).any(axis=0))
        elif discrete is None:
            discrete = self.discrete or range(self.dim)
            stray = (rows.low < rows.high) & ~np.isin(np.arange(self.dim), discrete)
            rows = ScoreInterval(rows.low, xp.where(stray, np.nan, rows.high))
        shape, layout = self._broadcast_rows(rows.high.shape[:-1]), self.layout.with_discrete(discrete)
        if not layout.discrete:
            return self._run(job, Rows(rows.high, True), shape, gives_scores, layout)
        both = xp.stack(rows, axis=-1).reshape(*rows.high.shape[:-1], 2 * self.dim)
        return self._run(job, Rows(both, True, True), shape, job != "log_prob", layout)

    def _density(self, rows: ScoreInterval, discrete: Sequence[int]) -> Array:
        return self._on_intervals("log_prob", rows, discrete)

    def _density_with_gaps(self, rows: ScoreInterval, discrete: Sequence[int]) -> Any:
        self._require_one_member("integrate_missing")
        copula, modes = self._conditionable((GIVEN,) * self.dim)
        return with_gaps_integrated(copula, rows, modes, self._density(rows, discrete))

    def _with_atoms(self, discrete: Sequence[int], atoms: Atoms | None) -> "Vine":
        return self._replace(layout=self.layout.with_discrete(discrete), atoms=atoms)

    def _with_atoms_of(self, rows: ScoreInterval) -> "Vine":
        """With the atoms that these rows show, for variables whose atoms it does not know."""
        low, high = (end.reshape(-1, self.dim) for end in rows)
        known = () if self.atoms is None else self.discrete
        discrete = np.union1d(known, np.flatnonzero((low < high).any(axis=0))).astype(int).tolist()
        if tuple(discrete) == known == self.discrete:
            return self
        tables = [
            self._atoms_of(j).table if j in known else observed_atoms(low[:, j], high[:, j]) for j in discrete
        ]
        return self._with_atoms(discrete, Atoms._unchecked(table=np.array(tables)) if tables else None)

    def _atoms_of(self, j: int) -> Atoms:
        assert self.atoms is not None
        return self.atoms._replace(table=to_host(self.atoms.table)[self.discrete.index(j)])

    def _run(
        self,
        job: Job,
        source: Rows | Array,
        shape: tuple[int, ...],
        gives_scores: bool,
        layout: Layout | None = None,
    ) -> Any:
        """The job's result, as an array of either library."""
        layout = layout or self.layout
        stacks = self.stacks
        draws = job == "inverse" or isinstance(job, Walk | Locate)
        if draws and self.atoms is None:
            layout = layout.with_discrete(())
        elif draws and self.atoms is not None:
            # A batch of refitted vines holds a copy of the atoms for each.
            first = (0,) * (self.atoms.table.ndim - 3)
            stacks = (*stacks, self.atoms._replace(table=to_host(self.atoms.table)[first]))
        form = "weighted" if is_weighted(job) else "scores" if gives_scores else "unit"
        return drivers.evaluate(layout, stacks, job, source, shape, form, self._prepared)

    def _conditionable(self, modes: Modes) -> tuple[Conditionable, Modes]:
        return queries.as_gaussian(self) or self, modes

    def _given_atoms(self, modes: Modes, discrete: Sequence[int]) -> tuple[Conditionable, Modes]:
        return self._conditionable(modes)

    def _sequential_sampler(self, modes: Modes, wanted: np.ndarray) -> SequentialSampler:
        return queries.sequential_sampler(self, modes, wanted)

    def _completed(self, rows: ScoreInterval, drawn: np.ndarray, gives: Output) -> tuple[np.ndarray, Any]:
        return queries.completed(self, rows, drawn, gives)

    def _precision(self) -> np.ndarray:
        return queries.precision(self)

    def _exact_cdf(self, z: Any, bounded: np.ndarray) -> Any:
        return queries.exact_cdf(self, z, bounded)

    def _interval(self, j: int, low: Any, high: Any, mode: int, scale: Scale) -> ScoreInterval:
        interval = super()._interval(j, low, high, mode, scale)
        if mode == INTERVAL or self.atoms is None or j not in self.discrete:
            return interval
        return to_host(run(Formula(Atoms.around), self._atoms_of(j), interval.high))

    @functools.cached_property
    def _prepared(self) -> dict[Hashable, Any]:
        return {}

    @functools.cached_property
    def _plans(self) -> dict[Hashable, "Vine"]:
        """This vine in other sampling orders, the most recently used last."""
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
