"""The joint model."""

import functools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Self

import jax
import numpy as np
from jax import Array

from jaxcop.copulas import Copula
from jaxcop.core import xp
from jaxcop.core.arrays import is_traced, to_device, to_host
from jaxcop.core.inputs import Scale, as_key, as_numbers, as_rows, is_normal, violated
from jaxcop.core.model import broadcast_batches
from jaxcop.core.module import static
from jaxcop.core.parameters import Interval
from jaxcop.core.precision import float_type, to_working_dtype
from jaxcop.core.primitives import stop_gradient
from jaxcop.core.tables import Summary
from jaxcop.core.unconstrained import free_parts, off_bounds, with_free_parts
from jaxcop.data.columns import ByName, Column, Schema
from jaxcop.data.frames import Source, with_observed
from jaxcop.execution.choice import on_the_host
from jaxcop.execution.maps import map_values
from jaxcop.execution.memory import sample_shape
from jaxcop.execution.noise import SamplingMethod, draw_noise
from jaxcop.fitting.ranking import Candidate, Ranking
from jaxcop.inference.conditional import CDF_RTOL, Multivariate, clipped, reliable_value
from jaxcop.inference.evidence import INTERVAL, Conditionable, Modes
from jaxcop.inference.probability import Estimate
from jaxcop.joint import imputation, prediction, stacking
from jaxcop.joint.prediction import Along
from jaxcop.joint.report import Report, summarise
from jaxcop.margins import Custom, Margin, Shifted
from jaxcop.margins.base import SCORES
from jaxcop.margins.wrappers import Placement, placement_of
from jaxcop.numerics import normal
from jaxcop.numerics.normal import ScoreInterval
from jaxcop.pairs import PairCopula
from jaxcop.vine import queries
from jaxcop.vine.atoms import PROBES, Atoms
from jaxcop.vine.model import Vine
from jaxcop.vine.structure import Structure


def type_of(margin: Margin) -> str:
    if margin._lattice:
        return {"pointmass": "constant", "categorical": "ordinal"}.get(margin.family, "integer")
    return "mixed" if margin.discrete else "continuous"


def as_margin(margin: Any) -> Margin:
    return margin if isinstance(margin, Margin) else Custom(margin)


def as_copula(copula: Any) -> Vine | Copula:
    if isinstance(copula, PairCopula):
        return Vine(Structure.dvine([0, 1]), [[copula]])._replace(names=copula.names)
    if not isinstance(copula, Vine | Copula):
        raise TypeError(f"copula must be a vine, a pair copula or one of jaxcop.copulas, not {copula!r}.")
    return copula


def _as_result(values: Any) -> Array:
    return to_device(to_working_dtype(values))


class Joint(Multivariate):
    """Margins joined by a copula: a distribution in the data's own units. `jaxcop.fit` makes one.

    `margins` is a list, or a mapping from the columns' names. Methods take frames, whose columns are matched
    by name, and arrays of shape `(..., dim)`.
    """

    parts: tuple[Margin, ...]
    copula: Vine | Copula
    schema: Schema = static()
    report: Report | None = static(kept=lambda _: None)
    score: Candidate | None = static(kept=lambda _: None)  # On the complete rows of the fit.

    def __init__(self, margins: Sequence[Any] | Mapping[Hashable, Any], copula: Any) -> None:
        named = dict(margins.items() if isinstance(margins, Mapping | ByName) else enumerate(margins))
        parts, copula = tuple(map(as_margin, named.values())), as_copula(copula)
        if len(parts) != copula.dim:
            raise ValueError(f"The copula has {copula.dim} variables, but there are {len(parts)} margins.")
        if copula.names and set(copula.names) == set(named) and copula.names != tuple(named):
            raise ValueError(f"List the margins in the order of the copula's columns, {list(copula.names)}.")
        columns = tuple(Column(name, type_of(part)) for name, part in zip(named, parts, strict=True))
        schema = margins._schema if isinstance(margins, ByName) else Schema(columns)
        self._assign(parts=parts, copula=copula, schema=schema, report=None, score=None)

    @property
    def dim(self) -> int:
        return len(self.parts)

    @property
    def names(self) -> tuple[Hashable, ...]:
        return self.schema.names

    @property
    def margins(self) -> ByName:
        return ByName(self.schema, self.parts)

    @property
    def columns(self) -> ByName:
        """Each column's `name`, `type` and, if it has categories, their `labels`."""
        return ByName(self.schema, self.schema.columns)

    @property
    def margin_rankings(self) -> ByName:
        """The families that the fit tried for each column."""
        return ByName(self.schema, self._fit_report().margins)

    @property
    def copula_ranking(self) -> Ranking:
        """The copulas that the fit compared, on the complete rows."""
        return self._fit_report().copulas

    @functools.cached_property
    def batch_shape(self) -> tuple[int, ...]:  # pyright: ignore[reportIncompatibleMethodOverride]
        return broadcast_batches(*{part.batch_shape for part in (*self.parts, self.copula)})

    @property
    def num_params(self) -> float:
        return sum(part.num_params for part in (*self.parts, self.copula))

    def log_prob(self, data: Any, *, integrate_missing: bool = False) -> Array:
        """The log-density, which counts atoms by their probability.

        A row with a gap gives NaN or, with `integrate_missing`, the log-density of its other values.
        """
        rows = self._encode(data)
        return _as_result(self._density_with_gaps(rows) if integrate_missing else self._density(rows))

    def sample(self, key: Array, n: int, *, method: SamplingMethod = "random", as_array: bool = False) -> Any:
        """n rows: a frame like that of the fit, if it was one and unless `as_array`; otherwise an array."""
        if self.batch_shape == self.copula.batch_shape:
            scores = self._sampler().sample(key, n, method=method, scale="normal")
        elif isinstance(self.copula, Vine) and not self._discrete:
            noise = draw_noise(as_key(key), (*sample_shape(n, self.batch_shape, self.dim), self.dim), method)
            scores = self.copula.inverse_rosenblatt(noise, scale="normal")
        else:
            raise ValueError("Here the margins vary by row and the copula does not. Sample with jax.vmap.")
        return self._decode(stacking.values(self.parts, scores), as_array)

    def to_copula(self, data: Any, *, scale: Scale = "uniform") -> tuple[Array, Array]:
        """`(u, lower)`: each value's cdf and its left limit, as `model.copula.log_prob` takes them."""
        low, high = self._read(self._encode(data))[1]
        return to_device(
            (high, low) if is_normal(scale) else (map_values(normal.cdf, high), map_values(normal.cdf, low))
        )

    def cdf(self, data: Any, *, rtol: float = CDF_RTOL) -> Array:
        """P(X <= x): exact where the copula has a closed form, and otherwise `probability` with a fixed key.

        Under `jit` it is NaN where `cdf_estimate` is not `reliable`.
        """
        return reliable_value(self.cdf_estimate(data, rtol=rtol))

    def cdf_estimate(self, data: Any, *, rtol: float = CDF_RTOL) -> Estimate:
        """`cdf`, with its standard error."""
        return self._cdf_estimate(stacking.by_column(SCORES, self.parts, self._encode(data))[1], rtol)

    def predict(self, data: Any, target: Hashable) -> Any:
        """The mean of `target` given the other columns of `data`. Missing values are integrated out."""
        j = self._index(target)
        return self.parts[j]._to_users(_as_result(prediction.mean(self, self._encode(data, [j]), j)))

    def predict_quantiles(self, data: Any, target: Hashable, q: Any) -> Any:
        """Quantiles of shape `(n, len(q))`, which never cross; otherwise as `predict`."""
        j, levels = self._index(target), to_host(Interval(0, 1).check(q, "q")).ravel()
        return self.parts[j]._to_users(
            _as_result(prediction.quantiles(self, self._encode(data, [j]), j, levels))
        )

    def predict_proba(self, data: Any, target: Hashable) -> Array:
        """The probability of each of `classes(target)`, along a last axis; otherwise as `predict`."""
        j = self._index(target)
        if prediction.classes(self.parts[j]) is None:
            self.classes(target)
        return _as_result(prediction.answer(self, self._encode(data, [j]), j, lambda _, cells: cells.mass))

    def classes(self, target: Hashable) -> list[Any]:
        """The values that a categorical or ordinal column takes."""
        j = self._index(target)
        if (values := prediction.classes(self.parts[j])) is None:
            raise ValueError(
                f"column {target!r} has no list of classes. Use predict_log_prob for the chance of a value, "
                f"or fit with types={{{target!r}: 'ordinal'}}."
            )
        return self.schema.columns[j].decoded(np.asarray(values), self._placements[j]).tolist()

    def predict_log_prob(self, data: Any, target: Hashable) -> Array:
        """log p(y | x), where `data` holds the target's values y too."""
        return _as_result(prediction.log_prob(self, self._encode(data), self._index(target)))

    def predict_cdf(self, data: Any, target: Hashable) -> Array:
        """P(Y <= y | x), where `data` holds the target's values y too."""
        return _as_result(prediction.cdf(self, self._encode(data), self._index(target)))

    @on_the_host("impute")
    def impute(self, data: Any, key: Array | None = None) -> Any:
        """`data` with its gaps filled, and all else as it was.

        With a `key`, each row gets one draw given its other values. Without, each gap gets its conditional
        median, or its likeliest category.
        """
        rows = self._encode(data)
        filled = imputation.fill(self, rows.reshape(-1, self.dim), None if key is None else as_key(key))
        if not (source := Source(data)).named:
            known = as_numbers(data, "data")
            gaps = np.isnan(known)
            whole = np.where(gaps, self._decode(filled.reshape(rows.shape), True), known)
            if isinstance(data, jax.Array):
                return to_device(whole) if gaps.any() else data
            return with_observed(data, gaps, whole)
        parts = zip(
            self.schema.keys(source).values(),
            self.schema.columns,
            filled.T,
            rows.T,
            self._placements,
            strict=True,
        )
        return source.filled(
            {
                name: (column.decoded(new, placement), column.storage)
                for name, column, new, old, placement in parts
                if np.isnan(old).any()
            }
        )

    def summary(self, max_edges: int | None = 40, max_columns: int | None = 40) -> Summary:
        """The margins, the first dependent edges and the fit's scores. None lists all."""
        return summarise(self, max_columns, max_edges)

    def __str__(self) -> str:
        return repr(self) if is_traced(self) else self.summary()

    def __repr__(self) -> str:
        return f"Joint({self.dim} columns, {self.copula!r})"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def _fit_report(self) -> Report:
        if self.report is None:
            raise ValueError(
                "This model has no report: it was built by hand, or passed through a JAX transformation."
            )
        return self.report

    @functools.cached_property
    def _discrete(self) -> tuple[int, ...]:
        """The columns whose atoms the copula must see. A constant that no edge joins has none to speak of."""
        found = [j for j, margin in enumerate(self.parts) if margin.discrete]
        if not isinstance(self.copula, Vine):
            return tuple(found)
        layout = self.copula.layout
        joined = layout.variables[layout.stack >= 0]
        return tuple(np.intersect1d(found, joined).astype(int).tolist())

    @functools.cached_property
    def _samplers(self) -> dict[Any, Any]:
        """`_sampler`, by precision."""
        return {}

    def _sampler(self) -> Any:
        """The copula, which as a vine must know the margins' atoms."""
        if not isinstance(self.copula, Vine):
            return self.copula
        cache = self._samplers if not is_traced(self) else {}
        if float_type() not in cache:
            margins, atoms = [self.parts[j] for j in self._discrete], None
            if any(margin.batch_shape for margin in margins):
                raise ValueError("These discrete margins vary by row. Sample with jax.vmap.")
            if margins:
                probes = np.repeat(PROBES.astype(float_type())[:, None], len(margins), axis=1)
                interval = stacking.read(margins, stacking.values(margins, probes))[1]
                atoms = Atoms._unchecked(table=stop_gradient(xp.stack(interval).transpose(2, 0, 1)))
            cache[float_type()] = self.copula._with_atoms(self._discrete, atoms)
        return cache[float_type()]

    def _check_traceable(self) -> None:
        for name, margin in zip(self.names, self.parts, strict=True):
            if isinstance(margin, Shifted):
                margin._check_traceable(f"column {name!r}")

    @functools.cached_property
    def _placements(self) -> list[Placement]:
        return [placement_of(margin) for margin in self.parts]

    def _placement(self, dtype: Any) -> Placement:
        """Of whole rows."""
        return Placement(*np.array(self._placements, dtype).T)

    @functools.cached_property
    def _labelled(self) -> list[tuple[int, Column]]:
        return [(j, column) for j, column in enumerate(self.schema.columns) if column.labels is not None]

    def _encode(self, data: Any, optional: Sequence[int] = ()) -> Any:
        """Rows in the working precision, with categories as places and without offsets."""
        if not is_traced(data):
            return stacking.working_rows(self.parts, self.schema.read(data, optional))
        self._check_traceable()
        if isinstance(data, Mapping):
            columns = (0.0 if j in optional else data[name] for j, name in enumerate(self.names))
            data = xp.stack(xp.broadcast_arrays(*columns), axis=-1)
        elif np.shape(data)[-1:] == (self.dim - len(optional),):
            data = xp.insert(data, np.array(optional, int), 0, axis=-1)
        rows = self._placement(float_type()).to_own(as_rows(data, self.dim, "data").astype(float_type()))
        for j, column in self._labelled:
            rows = rows.at[..., j].set(column.from_traced(rows[..., j]))
        return rows

    def _decode(self, rows: Any, as_array: bool) -> Any:
        if self.schema.library is not None and not as_array:
            if is_traced(rows) or rows.ndim != 2:
                raise TypeError("A frame cannot be traced, or hold a batch of samples. Pass as_array=True.")
            parts = zip(self.schema.columns, np.asarray(rows).T, self._placements, strict=True)
            return self.schema.frame([column.decoded(x, placement) for column, x, placement in parts])
        if is_traced(rows):
            self._check_traceable()
            rows = self._placement(rows.dtype).to_users(rows)
            for j, column in self._labelled:
                rows = rows.at[..., j].set(column.as_numbers(rows[..., j]))
            return rows
        wide = self._placement(float).to_users(np.asarray(rows))
        for j, column in self._labelled:
            wide[..., j] = column.as_numbers(wide[..., j])
        return (
            wide
            if set(self._placements) != {Placement()} and float_type() != np.float64
            else to_device(wide.astype(float_type()))
        )

    def _read(self, rows: Any) -> tuple[Any, ScoreInterval]:
        shape = self._broadcast_rows(rows.shape[:-1])
        return stacking.read(
            self.parts, xp.broadcast_to(rows, (*shape, self.dim)) if self.batch_shape else rows
        )

    def _density(self, rows: Any) -> Any:
        log_probs, intervals = self._read(rows)
        dependence = self.copula._density(intervals, self._discrete)
        return log_probs.sum(axis=-1) + to_host(dependence)

    def _density_with_gaps(self, rows: Any) -> np.ndarray:
        self._require_one_member("integrate_missing")
        log_probs, intervals = self._read(rows)
        dependence = self._sampler()._density_with_gaps(intervals, self._discrete)
        return np.where(np.isnan(rows), 0, log_probs).sum(axis=-1) + dependence

    def _conditionable(self, modes: Modes) -> tuple[Conditionable, Modes]:
        return self._sampler()._given_atoms(modes, self._discrete)

    def _log_margin(self, j: int, value: Any) -> Any:
        return stacking.read([self.parts[j]], self.parts[j]._to_working(value)[..., None])[0][..., 0]

    def _index(self, name: Any) -> int:
        return self.schema.index(name)

    def _numbers(self, j: int, value: Any, mode: int) -> Any:
        column = self.schema.columns[j]
        if mode == INTERVAL and column.type == "categorical":
            raise ValueError(f"column {column.name!r} holds categories in no order, so it takes no interval.")
        if is_traced(value):
            return column.from_traced(as_numbers(value, "evidence").astype(float_type()))
        if mode == INTERVAL and column.labels is None:
            return as_numbers(value, f"The interval for {column.name!r}").astype(float)
        return column.encoded(Source({column.name: value}).read(column.name), True).reshape(np.shape(value))

    def _interval(self, j: int, low: Any, high: Any, mode: int, scale: Scale) -> ScoreInterval:
        margin, plain = self.parts[j], stacking.unshifted(self.parts[j])
        if mode == INTERVAL:
            return ScoreInterval(
                *(
                    to_host(plain._apply(SCORES, margin._to_working(end))[side])
                    for side, end in enumerate((low, high))
                )
            )
        log_prob, interval = stacking.read([margin], margin._to_working(high)[..., None])
        if violated(np.isneginf, log_prob):
            raise ValueError(
                f"column {self.names[j]!r} cannot be {high[log_prob[..., 0] == -np.inf][0]:g}: its margin "
                "rules that out."
            )
        return ScoreInterval(interval.low[..., 0], interval.high[..., 0])

    def _rows(self, z: Any, limits: dict[int, ScoreInterval], scale: Scale, as_array: bool) -> Any:
        rows = stacking.values(self.parts, z)
        shifted = {j: ScoreInterval(*map(self._placements[j].to_own, ends)) for j, ends in limits.items()}
        rows = clipped(rows if is_traced(rows) else rows.astype(float), shifted)
        if self.schema.library is not None and not as_array and not is_traced(rows):
            rows = np.moveaxis(rows, 0, -2).reshape(-1, self.dim)
        return self._decode(rows, as_array)

    def _markov_blanket(self, target: int) -> np.ndarray:
        """For each column, whether the target's distribution given all the others depends on it."""
        if isinstance(self.copula, Vine):
            return queries.markov_blanket(self._sampler(), target)
        return np.arange(self.dim) != target

    def _full_conditional(self, rows: ScoreInterval, target: int) -> Along:
        if isinstance(self.copula, Vine):
            return queries.full_conditional(self._sampler(), rows, target)
        own = np.arange(self.dim) == target

        def along(which: Any, intervals: ScoreInterval) -> tuple[Any, Any]:
            ends = (
                xp.where(own, end[..., None], others[which][..., None, :])
                for end, others in zip(intervals, rows, strict=True)
            )
            log_density = to_host(self.copula._density(ScoreInterval(*ends), self._discrete))
            return log_density, log_density[..., None][..., :0]

        return along

    def _free(self, grids: bool) -> Any:
        return free_parts((self.parts, self.copula), grids)

    def _from_free(self, free: Any) -> Self:
        parts, copula = with_free_parts((self.parts, self.copula), free)
        return self._replace(parts=parts, copula=copula, score=None)

    def _off_bounds(self) -> Self:
        return self._replace(copula=off_bounds(self.copula))
