"""The interface of d-dimensional copulas, and the walk through their variables that serves them all."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxcop.core import xp
from jaxcop.core.arrays import to_device, to_host
from jaxcop.core.family import Family
from jaxcop.core.inputs import Names, Scale, as_key, is_normal
from jaxcop.core.module import static
from jaxcop.core.precision import float_type
from jaxcop.core.primitives import certainly, scan, stop_gradient
from jaxcop.execution.choice import choose
from jaxcop.execution.executor import Formula
from jaxcop.execution.maps import each_row
from jaxcop.execution.memory import sample_shape
from jaxcop.execution.noise import SamplingMethod, draw_noise
from jaxcop.inference.conditional import CDF_RTOL, Multivariate
from jaxcop.inference.evidence import GIVEN, INTERVAL, Modes, Output, SequentialSampler
from jaxcop.inference.probability import Estimate, with_gaps_integrated
from jaxcop.numerics import normal, random
from jaxcop.numerics.normal import Conditioned, ScoreInterval
from jaxcop.numerics.sampling import fixed_points
from jaxcop.numerics.scale import checked_intervals, checked_rows, upper_scores
from jaxcop.pairs.intervals import between

# The fixed points that integrate over atoms.
_ATOM_POINTS = 256
# The draws to which a normal approximation is fitted.
_DRAWS_FOR_A_VARIABLE = 64


class Next(NamedTuple):
    """The distribution of one variable given the earlier ones, on normal scores."""

    conditional: Callable[[Array], Conditioned]
    inverse: Callable[[Array], Array]
    absorb: Callable[[Array], Any]  # The state once this variable is known too.


class Copula(Family, Multivariate):
    """A copula of `dim` variables. Methods take rows of shape `(..., dim)`, as those of a vine do.

    So do the private methods, whose rows have at least as many leading axes as the parameters.
    """

    _: KW_ONLY
    names: Names | None = static(default=None)  # pyright: ignore[reportIncompatibleMethodOverride]
    # Whether the density of the scores is known to be log-concave.
    _is_log_concave: ClassVar[bool] = False

    @abstractmethod
    def _log_prob(self, z: Array) -> Array:
        """The log-density at rows of scores."""

    @abstractmethod
    def _start(self, z: Array) -> Any:
        """The state once the first variable is known."""

    @abstractmethod
    def _next(self, state: Any, known: Array) -> Next:
        """After so many `known` variables."""

    def _permuted(self, order: Any) -> Self:
        """The copula of the variables in this order."""
        return self

    def _row_size(self) -> int:
        """About how many numbers the work on one row holds at a time."""
        return self.dim

    def _draw(self, noise: Array) -> Array:
        """The inverse Rosenblatt transform."""

        def step(state: Any, at: tuple[Array, Array]) -> tuple[Any, Array]:
            following = self._next(state, at[0])
            z = following.inverse(at[1])
            return following.absorb(z), z

        first, later = _first_and_later(noise)
        _, rest = scan(step, self._start(first), (np.arange(1, self.dim, dtype=np.int32), later))
        return _rejoined(first, rest)

    def _walk(self, box: ScoreInterval, noise: Array) -> tuple[Array, Array]:
        """Draw each variable inside its interval, given the earlier ones (Geweke, Hajivassiliou and Keane).

        Returns a log-weight, whose mean is the copula's mean density over the box, and the scores.
        """

        def step(carry: tuple[Any, Array], at: tuple[Array, ...]) -> tuple[tuple[Any, Array], Array]:
            state, log_weight = carry
            known, low, high, p = at
            interval = ScoreInterval(low, high)
            following = self._next(state, known)
            log_prob, given = between(following.conditional, interval)
            z = normal.confined(following.inverse(normal.within(given, p)), interval)
            return (following.absorb(z), log_weight + log_prob), z

        (low, high, p), later = zip(*map(_first_and_later, xp.broadcast_arrays(*box, noise)), strict=True)
        z = normal.within(ScoreInterval(low, high), p)
        steps = np.arange(1, self.dim, dtype=np.int32), *later
        (_, log_weight), rest = scan(step, (self._start(z), xp.zeros_like(z)), steps)
        return log_weight, _rejoined(z, rest)

    def _walked(self, rows: Array) -> Array:
        """`_walk` with its inputs and its results end to end."""
        low, high, noise = xp.split(rows, 3, axis=-1)
        log_weight, z = self._walk(ScoreInterval(low, high), noise)
        return xp.concatenate([log_weight[..., None], z], axis=-1)

    def _conditionable(self, modes: Modes) -> tuple[Self, Modes]:
        return self, modes

    def _given_atoms(self, modes: Modes, discrete: Sequence[int]) -> tuple[Self, Modes]:
        """`_conditionable`, where a value of a `discrete` variable is an interval of the copula's own."""
        return self, tuple(
            INTERVAL if mode == GIVEN and j in discrete else mode for j, mode in enumerate(modes)
        )

    def _sequential_sampler(self, modes: Modes, wanted: np.ndarray) -> SequentialSampler:
        """Given variables come first, so they are conditioned on exactly."""
        kinds = np.array(modes)
        order = wanted[np.argsort(-kinds[wanted], stable=True)]
        copula = to_host(self)._permuted(order)
        active = kinds == INTERVAL
        active[order[active[order]][-1:]] = False

        def walk(box: ScoreInterval, noise: Any, gives: Output) -> tuple[Any, Any]:
            parts = [xp.broadcast_to(part, noise.shape)[..., order] for part in (*box, noise)]
            result = to_host(copula._over("_walked", xp.concatenate(parts, axis=-1), True))
            # The tightest intervals come first, so no later one makes a ridge, and there are no residuals.
            columns = 1 + np.argsort(order) if gives == "scores" else order[:0]
            return result[..., 0], result[..., columns]

        return SequentialSampler(walk, order, active, is_log_concave=self._is_log_concave)

    def _completed(self, rows: ScoreInterval, drawn: np.ndarray, gives: Output) -> tuple[np.ndarray, Any]:
        return to_host(self._over("_log_prob", rows.high, True)), rows.high[..., :0]

    def _precision(self) -> np.ndarray:
        z = self.sample(random.fixed_key(), _DRAWS_FOR_A_VARIABLE * (8 + self.dim), scale="normal")
        return np.linalg.inv(np.corrcoef(np.asarray(z, float).T).reshape(self.dim, self.dim))

    def _exact_cdf(self, z: Any, bounded: np.ndarray) -> Any:
        return self._over("_cdf", z, True)

    def _tightest_first(self, box: ScoreInterval) -> tuple[Self, ScoreInterval]:
        """The order in which a walk's weights vary least."""
        # Rounded, or the last bits would order intervals of equal mass, and differently on each executor.
        log_mass = xp.round(normal.log_mass(box) / float(np.finfo(float_type()).eps) ** 0.6)
        order = xp.argsort(stop_gradient(xp.where(box.low < box.high, log_mass, -np.inf)), stable=True)
        return self._permuted(order), ScoreInterval(*(xp.take_along_axis(end, order, -1) for end in box))

    def _log_mean(self, box: ScoreInterval, points: int) -> Array:
        """The log of the mean density over a box."""
        copula, box = self._tightest_first(box)
        noise = fixed_points(points, self.dim).reshape(points, *[1] * (box.high.ndim - 1), self.dim)
        return xp.logsumexp(copula._walk(box, noise + xp.zeros_like(box.high))[0], axis=0) - math.log(points)

    def _log_mean_between(self, corners: Array, points: int) -> Array:
        """`_log_mean` with a box's two corners end to end."""
        return self._log_mean(ScoreInterval(*xp.split(corners, 2, axis=-1)), points)

    @abstractmethod
    def _cdf(self, z: Array) -> Array:
        """At a fixed cost."""

    def log_prob(
        self,
        u: ArrayLike,
        lower: ArrayLike | None = None,
        *,
        scale: Scale = "uniform",
        integrate_missing: bool = False,
    ) -> Array:
        """The log-density. A row with a gap gives NaN or, with `integrate_missing`, that of its other values.

        With left limits `lower`, it is the probability over the atoms' widths. Where several variables have
        atoms that is an integral, which is taken on 256 fixed Sobol points.
        """
        if lower is None and not integrate_missing:
            return to_device(self._over("_log_prob", *checked_rows(u, self.names or self.dim, scale)))
        rows = checked_intervals(u, u if lower is None else lower, self.names or self.dim, scale)
        discrete = [j for j in range(self.dim) if not certainly(~(rows.low[..., j] < rows.high[..., j]))]
        return to_device((self._density_with_gaps if integrate_missing else self._density)(rows, discrete))

    def cdf(self, u: ArrayLike, *, scale: Scale = "uniform", rtol: float = CDF_RTOL) -> Array:
        """P(U <= u). Past two Gaussian or Student variables it is an integral, as in `Vine.cdf`."""
        return to_device(self._over("_cdf", *checked_rows(u, self.names or self.dim, scale)))

    def cdf_estimate(self, u: ArrayLike, *, scale: Scale = "uniform", rtol: float = CDF_RTOL) -> Estimate:
        """`cdf`, with its standard error."""
        return self._cdf_estimate(upper_scores(u, self.names or self.dim, scale), rtol)

    def sample(
        self, key: Array, n: int, *, method: SamplingMethod = "random", scale: Scale = "uniform"
    ) -> Array:
        """Draws of shape `(n, *batch_shape, dim)`, differentiable in the parameters."""
        noise = draw_noise(as_key(key), (*sample_shape(n, self.batch_shape, self.dim), self.dim), method)
        return to_device(self._over("_draw" if is_normal(scale) else "_draw_uniforms", noise, True))

    def _draw_uniforms(self, noise: Array) -> Array:
        return normal.to_unit(self._draw(noise))

    def _density(self, rows: ScoreInterval, discrete: Sequence[int]) -> Array:
        if not len(discrete):
            return self._over("_log_prob", rows.high, True)
        points = _ATOM_POINTS if len(discrete) > 1 else 1
        return self._over("_log_mean_between", xp.concatenate(rows, axis=-1), True, points)

    def _density_with_gaps(self, rows: ScoreInterval, discrete: Sequence[int]) -> Any:
        self._require_one_member("integrate_missing")
        copula, modes = self._given_atoms((GIVEN,) * self.dim, discrete)
        return with_gaps_integrated(copula, rows, modes, self._density(rows, discrete))

    def _over(self, method: str, rows: Any, are_scores: bool, *points: int) -> Any:
        """A private method at each row. One that integrates takes its number of `points` too."""
        shape = self._broadcast_rows(rows.shape[:-1])

        def by_row(leaf: Any, own_axes: int) -> Any:
            own = leaf.shape[leaf.ndim - own_axes :]
            if leaf.shape == (*shape, *own) and len(shape) == 1:
                return leaf
            return xp.broadcast_to(to_host(leaf), (*shape, *own)).reshape(math.prod(shape), *own)

        names = self._children if self.batch_shape else ()
        varying = {name: by_row(getattr(self, name), self._own_axes.get(name, 0)) for name in names}
        size = math.prod(points) * self._row_size()
        flat = by_row(rows, 1), varying
        executor = choose(math.prod(shape) * size, self, flat)
        result = executor.map_rows(Formula(_at_rows, method, points, are_scores, size), self, flat, size)
        return result if len(shape) == 1 else result.reshape((*shape, *result.shape[1:]))


def _first_and_later(rows: Array) -> tuple[Array, Array]:
    """The first variable, and the others along a first axis."""
    return rows[..., 0], xp.moveaxis(rows[..., 1:], -1, 0)


def _rejoined(first: Array, later: Array) -> Array:
    return xp.moveaxis(xp.concatenate([first[None], later.reshape(len(later), *first.shape)]), 0, -1)


def _at_rows(
    method: str, points: tuple[int, ...], are_scores: bool, size: int, copula: Copula, rows: Any
) -> Array:
    """Each of the `rows` is its values, and those parameters that vary by row."""

    def evaluate(row: tuple[Array, dict[str, Array]]) -> Array:
        z = normal.as_scores(row[0], are_scores)
        member = copula._replace(**row[1])
        validity = xp.where(xp.isnan(z).any(axis=-1), np.nan, member._validity())
        result = getattr(member, method)(xp.nan_to_num(z), *points)
        return result * (validity if result.ndim == validity.ndim else validity[..., None])

    return each_row(evaluate, rows, size)
