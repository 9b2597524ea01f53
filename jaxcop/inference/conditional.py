"""`condition`, `probability` and `cdf`, for every model of several variables."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jax import Array

from jaxcop.core import xp
from jaxcop.core.arrays import is_traced, to_device, to_host
from jaxcop.core.inputs import Names, Scale, aligned, as_count, as_key, as_numbers, is_normal, violated
from jaxcop.core.model import Model
from jaxcop.core.module import Module, static
from jaxcop.core.parameters import Interval
from jaxcop.core.precision import float_type, to_working_dtype
from jaxcop.execution.maps import map_values
from jaxcop.execution.memory import sample_shape
from jaxcop.execution.on_numpy import quietly
from jaxcop.inference import fixed
from jaxcop.inference.draws import equal_draws
from jaxcop.inference.evidence import (
    FREE,
    GIVEN,
    INTERVAL,
    Conditionable,
    Evidence,
    Modes,
    SequentialSampler,
    by_pattern,
    preferred_order,
    rows_of,
)
from jaxcop.inference.probability import Estimate, log_mean_density, probability
from jaxcop.numerics import normal, random
from jaxcop.numerics.normal import ScoreInterval
from jaxcop.numerics.random import host_generator
from jaxcop.numerics.scale import checked_intervals

# The default relative standard error of a cdf.
CDF_RTOL = 0.005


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

        @property
        def names(self) -> Names | None: ...

    @abstractmethod
    def _conditionable(self, modes: Modes) -> tuple[Conditionable, Modes]:
        """The copula that answers questions, and the variables' modes as it must see them."""

    def _index(self, name: Any) -> int:
        """By name or, failing that, by position."""
        if name in (self.names or ()):
            return (self.names or ()).index(name)
        if isinstance(name, bool) or not isinstance(name, int | np.integer) or not 0 <= name < self.dim:
            named = f", and named {list(self.names[:12])}" if self.names else ""
            raise ValueError(
                f"There is no variable {name!r}: they are numbered from 0 to {self.dim - 1}{named}."
            )
        return int(name)

    def _name(self, j: int) -> Any:
        return self.names[j] if self.names else j

    def _require_one_member(self, task: str) -> None:
        if self.batch_shape:
            raise ValueError(
                f"{task} takes one model, but these parameters vary by row. Use jax.vmap, or a loop."
            )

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

    def _log_margin(self, j: int, value: Any) -> Any:
        """The log-density of a given value under its own margin."""
        return 0.0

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
        self._require_one_member("Conditioning")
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
        for name in conditional._without_mass(INTERVAL):
            raise ValueError(
                f"The interval for {name!r} has probability 0. Widen it, or give a single value."
            )
        return conditional

    def probability(
        self, key: Array, box: Mapping[Any, Any], *, rtol: float = 0.01, scale: Scale = "uniform"
    ) -> Estimate:
        """The probability of `{variable: (low, high)}`, ends included, with its standard error.

        The effort grows until that error is `rtol` times the smaller of p and 1 - p, and it raises if that
        is out of reach. Under `jit` the effort is fixed: check the result's `reliable` and `stderr`.
        """
        event = self._evidence(box, scale)
        for name in event._without_mass(GIVEN):
            raise ValueError(
                f"{name!r} is given single values, and a value of a continuous variable is no event. Give an "
                "interval as a tuple, (low, high). A list holds a value for each of many rows."
            )
        Interval(0).check(rtol, "rtol")
        copula, modes = self._conditionable(event.modes)
        return probability(as_key(key), copula, event._flat, modes, rtol).reshaped(event.batch_shape)

    def _cdf_estimate(self, scores: Any, rtol: float) -> Estimate:
        self._require_one_member("This cdf")
        Interval(0).check(rtol, "rtol")
        copula, modes = self._conditionable((INTERVAL,) * self.dim)
        z = to_host(scores).reshape(-1, self.dim)
        if is_traced(copula, z) and (exact := copula._exact_cdf(z, np.arange(self.dim))) is not None:
            return Estimate(exact, 0 * exact).reshaped(scores.shape[:-1])
        box = ScoreInterval(xp.full_like(z, -normal.max_score()), z)
        found = probability(random.fixed_key(), copula, box, modes, rtol)
        is_missing = xp.isnan(z).any(axis=1)
        return Estimate(*(xp.where(is_missing, np.nan, part) for part in found)).reshaped(scores.shape[:-1])


def reliable_value(estimate: Estimate) -> Array:
    """As users get it. Under `jit`, where no error can be raised, a value that may be far off is NaN."""
    return to_device(to_working_dtype(xp.where(estimate.reliable, estimate.value, np.nan)))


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
    modes: Modes = static()
    scale: Scale = static()

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.box.high.shape[:-1]

    @property
    def exact(self) -> bool:
        """Whether draws are direct and independent, with no need of weights."""
        copula, modes = self.model._conditionable(self.modes)
        if is_traced(self):
            return not self._sampler().active.any()
        return not any(pattern.sampler(copula).active.any() for pattern in by_pattern(self._flat, modes))

    @property
    def _flat(self) -> ScoreInterval:
        return ScoreInterval(*(end.reshape(-1, self.model.dim) for end in to_host(self.box)))

    def _without_mass(self, mode: int) -> list[Any]:
        """The names of the variables in this mode whose evidence has probability 0 in some row."""
        low, high = self._flat
        chosen = (j for j in self.limits if self.modes[j] == mode)
        return [self.model._name(j) for j in chosen if violated(np.greater_equal, low[:, j], high[:, j])]

    def _sampler(self) -> SequentialSampler:
        """One for all the rows, as a transformation needs."""
        if violated(np.isnan, self.box.high):
            raise ValueError(
                "Evidence with gaps cannot go under jit or into weighted_sample. Use sample, or group rows."
            )
        copula, modes = self.model._conditionable(self.modes)
        return copula._sequential_sampler(modes, preferred_order(self._flat, modes))

    def sample(self, key: Array, n: int, *, as_array: bool = False) -> Any:
        """n draws for each row of evidence. It raises rather than return poor ones."""
        return self.draw(key, n, as_array=as_array).values

    def draw(self, key: Array, n: int, *, as_array: bool = False) -> Draws:
        """`sample`, with the effective sample size."""
        n = sample_shape(n, self.batch_shape, self.model.dim)[0]
        if not is_traced(key, self):
            copula, modes = self.model._conditionable(self.modes)
            evidence = Evidence(copula, self._flat, modes, np.arange(math.prod(self.batch_shape)))
            z, ess = equal_draws(host_generator(as_key(key)), evidence, n)
        elif (sampler := self._sampler()).active.any():
            raise TypeError(
                "These draws need a sampler that adapts on the host, so they cannot be under jit, vmap or "
                "grad. Use weighted_sample, or fit with given=[...] so that they are exact."
            )
        else:
            z = fixed.weighted_draws(as_key(key), sampler, self._flat, n)[0]
            ess = np.full(len(z), n)
        return Draws(self._finished(z, as_array), ess.reshape(self.batch_shape)[()])

    def weighted_sample(self, key: Array, n: int) -> WeightedDraws:
        """Importance draws at a fixed cost, which work under `jit` and `grad`. Their `ess` is the status."""
        with quietly():
            z, log_weights = fixed.weighted_draws(
                as_key(key), self._sampler(), self._flat, as_count(n, "n", 1)
            )
        log_weights = log_weights.T.reshape(n, *self.batch_shape).astype(float_type())
        ess = 1 / xp.exp(2 * log_weights).sum(axis=0)
        return WeightedDraws(self._finished(z, True), *to_device((log_weights, ess)))

    def log_evidence(self, key: Array | None = None, *, rtol: float = 0.01) -> Estimate:
        """The log of the given values' density times the intervals' probability, with its standard error.

        The values count as in the model's `log_prob`. The effort grows until the error is `rtol`, as in
        `probability`. With no `key`, a fixed one is used.
        """
        Interval(0).check(rtol, "rtol")
        copula, modes = self.model._conditionable(self.modes)
        key = random.fixed_key() if key is None else as_key(key)
        value, error = log_mean_density(key, copula, self._flat, modes, rtol).reshaped(self.batch_shape)
        for j, limits in self.limits.items():
            if self.modes[j] == GIVEN:
                own = self.model._log_margin(j, limits.high)
            else:
                own = to_host(map_values(normal.log_mass, rows_of(to_host(self.box), np.s_[..., j])))
            value = value + xp.where(xp.isnan(limits.low) | xp.isnan(limits.high), 0, own)
        return Estimate(value, error)

    def _finished(self, z: Any, as_array: bool) -> Any:
        z = z.swapaxes(0, 1).reshape(z.shape[1], *self.batch_shape, self.model.dim)
        return self.model._rows(z, self.limits, self.scale, as_array)

    def __repr__(self) -> str:
        rows = f", {math.prod(self.batch_shape)} rows of evidence" if self.batch_shape else ""
        return f"Conditional({self.model!r}, given {len(self.limits)} variables{rows})"
