"""`condition` and `probability`, for every model of several variables."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jax import Array

from jaxcop.core import xp
from jaxcop.core.arrays import is_traced, to_device, to_host
from jaxcop.core.inputs import Scale, aligned, as_count, as_key, as_numbers, is_normal, violated
from jaxcop.core.model import Model
from jaxcop.core.module import Module, static
from jaxcop.core.parameters import Interval
from jaxcop.core.precision import float_type
from jaxcop.execution.maps import map_values
from jaxcop.execution.memory import blocks, sample_shape
from jaxcop.execution.noise import random_noise
from jaxcop.inference import importance
from jaxcop.inference.evidence import FREE, GIVEN, INTERVAL, SequentialSampler, by_pattern, rows_of, walk_rows
from jaxcop.inference.importance import Estimate
from jaxcop.inference.smc import Population, particles_for
from jaxcop.numerics import normal, random
from jaxcop.numerics.normal import ScoreInterval
from jaxcop.numerics.random import host_generator
from jaxcop.numerics.scale import checked_intervals

# Draws whose effective size is a smaller share than this are refused.
_LEAST_SHARE = 0.25


class Draws(NamedTuple):
    """Rows, and for each row of evidence how many independent ones they are worth."""

    values: Any
    ess: Any


class WeightedDraws(NamedTuple):
    """An array of rows, log-weights that sum to 1 over them, and their effective number."""

    values: Array
    log_weights: Array
    ess: Array


class Multivariate(Model):
    """A model of `dim` variables that can be conditioned. The defaults of the hooks suit a copula."""

    if TYPE_CHECKING:

        @property
        def dim(self) -> int: ...

    @abstractmethod
    def _sequential_sampler(self, modes: tuple[int, ...], widths: np.ndarray) -> SequentialSampler:
        """`widths` are those of the variables' intervals: the wider are better drawn later."""

    def _index(self, name: Any) -> int:
        if isinstance(name, bool) or not isinstance(name, int | np.integer) or not 0 <= name < self.dim:
            raise ValueError(f"There is no variable {name!r}: they are numbered from 0 to {self.dim - 1}.")
        return int(name)

    def _numbers(self, j: int, value: Any, mode: int) -> Any:
        """A value or an end of an interval, as `_interval` takes it."""
        return as_numbers(value, f"The evidence on variable {j}")

    def _interval(self, j: int, low: Any, high: Any, mode: int, scale: Scale) -> ScoreInterval:
        """The scores from `low` to `high`, which are one value if it is given. An open end is infinite."""
        if not is_normal(scale):
            low, high = xp.where(low == -np.inf, 0, low), xp.where(high == np.inf, 1, high)
            if not is_traced(low, high):
                Interval(0, 1, "[]").check(np.nan_to_num([low, high]), f"The evidence on variable {j}")
        return ScoreInterval(
            *(end[..., 0] for end in checked_intervals(high[..., None], low[..., None], 1, scale))
        )

    def _rows(self, z: Any, limits: dict[int, ScoreInterval], scale: Scale, as_array: bool) -> Any:
        """Scores as users' rows, held to the `limits` of the evidence, which rounding might cross."""
        return to_device(
            clipped(to_host(z if is_normal(scale) else map_values(normal.to_unit, z)), limits).astype(
                float_type()
            )
        )

    def _evidence(self, evidence: Any, scale: Scale) -> "Conditional":
        if hasattr(evidence, "columns"):
            evidence = {name: evidence[name] for name in evidence.columns}
        if not hasattr(evidence, "items"):
            raise TypeError(f"The evidence must map variables to values or (low, high), not be {evidence!r}.")
        if self.batch_shape:
            raise ValueError(
                "Parameters that vary by row cannot be conditioned. Use jax.vmap over the models."
            )
        modes = [FREE] * self.dim
        limits = {}
        intervals = {}
        for name, value in aligned(dict(evidence.items())).items():
            j, mode = self._index(name), INTERVAL if isinstance(value, tuple) else GIVEN
            if mode == INTERVAL and len(value) != 2:
                raise ValueError(
                    f"An interval for {name!r} is (low, high), not {value!r}. For many values, pass a list."
                )
            if mode == INTERVAL:
                ends = zip(value, (-np.inf, np.inf), strict=True)
                low, high = xp.broadcast_arrays(
                    *(open_ if end is None else self._numbers(j, end, mode) for end, open_ in ends)
                )
            else:
                low = high = np.array(np.nan) if value is None else self._numbers(j, value, mode)
            if violated(np.greater, low, high):
                raise ValueError(f"The interval for {name!r} has its low end above its high end: {value!r}.")
            modes[j], limits[j], intervals[j] = (
                mode,
                ScoreInterval(low, high),
                self._interval(j, low, high, mode, scale),
            )
        try:
            shape = np.broadcast_shapes(*(interval.high.shape for interval in intervals.values()))
        except ValueError:
            raise ValueError(
                "The evidence must have one value for each variable, or the same number for all."
            ) from None
        whole = ScoreInterval(-normal.max_score(), normal.max_score())
        ends = (
            [xp.broadcast_to(intervals.get(j, whole)[side], shape) for j in range(self.dim)]
            for side in (0, 1)
        )
        box = ScoreInterval(*(xp.stack(columns, axis=-1).astype(float_type()) for columns in ends))
        return Conditional(self, box, limits, tuple(modes), scale)

    def condition(self, given: Mapping[Any, Any], *, scale: Scale = "uniform") -> "Conditional":
        """The distribution given `{variable: value or (low, high)}`, where None is an open end.

        Arrays of values or ends make many rows of evidence, in which NaN leaves the variable free. For a
        copula, `scale` is that of the evidence and of the draws.
        """
        conditional = self._evidence(given, scale)
        for name in () if is_traced(conditional) else given.keys() if hasattr(given, "keys") else ():
            j = self._index(name)
            if (
                conditional.modes[j] == INTERVAL
                and (conditional.box.low[..., j] >= conditional.box.high[..., j]).any()
            ):
                raise ValueError(
                    f"The interval for {name!r} has probability 0. Widen it, or give a single value."
                )
        return conditional

    def probability(
        self, key: Array, box: Mapping[Any, Any], *, rtol: float = 0.01, scale: Scale = "uniform"
    ) -> Estimate:
        """The probability of `{variable: (low, high)}`, ends included, with its standard error.

        The effort grows, up to a limit, until that error is `rtol` times the value. Under `jit` it is fixed.
        """
        event = self._evidence(box, scale)
        shape, rows = event.batch_shape, ScoreInterval(*(end.reshape(-1, self.dim) for end in event.box))
        Interval(0).check(rtol, "rtol")
        found = importance.probability(as_key(key), self, rows, event.modes, rtol)
        return Estimate(*(part.reshape(shape)[()] for part in found))

    def _cdf_estimate(self, scores: Any) -> Estimate:
        if self.batch_shape:
            raise ValueError("Parameters that vary by row have no cdf here. Use jax.vmap over the models.")
        box = ScoreInterval(*(end.reshape(-1, self.dim) for end in (0 * scores - normal.max_score(), scores)))
        found = importance.probability(random.fixed_key(), self, box, (INTERVAL,) * self.dim, 0.005)
        return Estimate(*(part.reshape(scores.shape[:-1]) for part in found))


def clipped(rows: Any, limits: dict[int, ScoreInterval]) -> Any:
    columns = [rows[..., j] for j in range(rows.shape[-1])]
    for j, interval in limits.items():
        columns[j] = normal.confined(columns[j], interval)
    return xp.stack(columns, axis=-1)


class Conditional(Module):
    """A model given some evidence. Its draws have every column, the given ones too.

    With rows of evidence of shape `batch_shape`, an array of draws has shape `(n, *batch_shape, dim)`, and a
    frame holds n draws for the first row, then n for the second, and so on.
    """

    model: Multivariate
    box: ScoreInterval
    limits: dict[int, ScoreInterval]
    modes: tuple[int, ...] = static()
    scale: Scale = static()

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.box.high.shape[:-1]

    @property
    def exact(self) -> bool:
        """Whether draws are direct and independent, with no need of particles."""
        return not any(sampler.active.any() for *_, sampler in by_pattern(self.model, self._flat, self.modes))

    @property
    def _flat(self) -> ScoreInterval:
        return ScoreInterval(*(end.reshape(-1, self.model.dim) for end in to_host(self.box)))

    def sample(self, key: Array, n: int, *, as_array: bool = False) -> Any:
        """n draws for each row of evidence. It raises rather than return poor ones."""
        return self.draw(key, n, as_array=as_array).values

    def draw(self, key: Array, n: int, *, as_array: bool = False) -> Draws:
        """`sample`, with the effective sample size."""
        z, ess = scores(
            as_key(key),
            self.model,
            self._flat,
            self.modes,
            sample_shape(n, self.batch_shape, self.model.dim)[0],
        )
        return Draws(self._finished(z, as_array), ess.reshape(self.batch_shape)[()])

    def weighted_sample(self, key: Array, n: int) -> WeightedDraws:
        """Importance draws at a fixed cost, which work under `jit` and `grad`. Check their `ess`."""
        if violated(np.isnan, self.box.high):
            raise ValueError("weighted_sample cannot take evidence with gaps. Use sample, or group the rows.")
        box, sampler = self._flat, self.model._sequential_sampler(self.modes, np.zeros(self.model.dim))
        noise = random_noise(as_key(key), (len(box.high), as_count(n, "n", 1), self.model.dim))
        log_weights, z = walk_rows(sampler, box, to_host(noise), True)
        with np.errstate(invalid="ignore"):
            log_weights = xp.log_softmax(log_weights).T.reshape(n, *self.batch_shape)
        ess = 1 / xp.exp(2 * log_weights).sum(axis=0)
        return WeightedDraws(self._finished(z, True), *to_device((log_weights, ess)))

    def _finished(self, z: Any, as_array: bool) -> Any:
        z = z.swapaxes(0, 1).reshape(z.shape[1], *self.batch_shape, self.model.dim)
        return self.model._rows(z, self.limits, self.scale, as_array)

    def __repr__(self) -> str:
        rows = f", {math.prod(self.batch_shape)} rows of evidence" if self.batch_shape else ""
        return f"Conditional({self.model!r}, given {len(self.limits)} variables{rows})"


def scores(
    key: Array, model: Multivariate, box: ScoreInterval, modes: tuple[int, ...], n: int
) -> tuple[Any, Any]:
    """For each of the (m, d) rows of a box: n draws of the scores, and their effective number."""
    m, dim = box.high.shape
    if is_traced(key, model, box):
        if (sampler := model._sequential_sampler(modes, np.zeros(dim))).active.any():
            raise TypeError(
                "These draws need a sampler that adapts on the host, so they cannot be under jit, vmap or "
                "grad. Use weighted_sample, or fit with given=[...] so that they are exact."
            )
        return walk_rows(sampler, box, to_host(random_noise(key, (m, n, dim))), True)[1], np.full(m, n)
    rng, z, ess = host_generator(key), np.empty((m, n, dim), float_type()), np.full(m, float(n))
    for rows, group, sampler in by_pattern(model, box, modes) if n else ():
        size = particles_for(sampler, n) if sampler.active.any() else n
        for part in blocks(len(rows), size * dim):
            own = rows_of(group, part)
            noise = rng.standard_normal((len(own.high), n, dim), float_type())
            if sampler.active.any():
                noise[..., sampler.active], ess[rows[part]] = _particles(
                    rng, sampler, own, size, n, rows[part]
                )
            log_weights, z[rows[part]] = walk_rows(sampler, own, noise, True)
            if len(impossible := rows[part][~np.isfinite(log_weights).all(axis=1)]):
                raise ValueError(f"The evidence in row {impossible[0]} is impossible under this model.")
    return z, ess


def _particles(
    rng: np.random.Generator,
    sampler: SequentialSampler,
    box: ScoreInterval,
    size: int,
    n: int,
    rows: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """n of each row's particles. A row that fares badly is run again with more."""

    def attempt(box: ScoreInterval, size: int) -> tuple[np.ndarray, np.ndarray]:
        population = Population(rng, sampler, box, size)
        # Few particles out of many are nearly independent, but only if the many have mixed.
        share = population.effective_size / size
        return population.x[:, rng.permutation(size)[:n]], share

    x, share = attempt(box, size)
    for row in np.flatnonzero(share < 0.5):
        (x[row],), (share[row],) = attempt(rows_of(box, [row]), max(2 * size, 16384))
        if share[row] < _LEAST_SHARE:
            raise ValueError(
                f"The evidence in row {rows[row]} is impossible under this model, or so unlikely that the "
                f"draws would have an effective size of {share[row] * n:.3g} out of {n}. Check it, or refit "
                "with given=[these columns], on which conditioning is exact."
            )
    return x, n * share
