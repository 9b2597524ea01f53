"""The interface of d-dimensional copulas, and the walk through their variables that serves them all."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxcop.base.family import Family
from jaxcop.base.inputs import Scale, as_key, is_normal
from jaxcop.base.runtime import array_module, cast, float_type, in_chunks, is_eager, is_traced
from jaxcop.inference.conditional import Multivariate
from jaxcop.inference.evidence import FREE, GIVEN, Walker, rows_of
from jaxcop.numerics import normal
from jaxcop.numerics.normal import Span
from jaxcop.numerics.sampling import draw_scores, fixed_points
from jaxcop.pairs.spans import between

# The fixed points that integrate over atoms, and those for a cdf that has no closed form.
_ATOM_POINTS, _CDF_POINTS = 256, 4096
# A function of one member and one row.
Method = Callable[[Any, Array], Array]


class Next(NamedTuple):
    """The distribution of one variable given the earlier ones, on normal scores."""

    conditional: Callable[[Array], tuple[Array, Array]]  # The log-density and the conditional score.
    inverse: Callable[[Array], Array]
    absorb: Callable[[Array], Any]  # The state once this variable is known too.


class Copula(Family, Multivariate):
    """A copula of `dim` variables. Methods take rows of shape `(..., dim)`, as those of a vine do.

    The private methods describe one member at one row.
    """

    def _log_prob(self, z: Array) -> Array:
        raise NotImplementedError

    def _start(self, z: Array) -> Any:
        """The state once the first variable is known."""
        raise NotImplementedError

    def _next(self, state: Any, known: Array) -> Next:
        """After so many `known` variables."""
        raise NotImplementedError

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
            return following.absorb(z := following.inverse(at[1])), z

        _, rest = lax.scan(
            step, self._start(noise[0]), (jnp.arange(1, len(noise), dtype=np.int32), noise[1:])
        )
        return jnp.concatenate([noise[:1], rest])

    def _walk(self, box: Span, noise: Array) -> tuple[Array, Array]:
        """Draw each variable inside its span, given the earlier ones (Geweke, Hajivassiliou and Keane).

        Returns a log-weight, whose mean is the copula's mean density over the box, and the scores.
        """

        def step(carry: Any, at: Any) -> Any:
            (state, log_weight), (known, span, p) = carry, at
            following = self._next(state, known)
            log_prob, given = between(following.conditional, span)
            z = normal.confined(following.inverse(normal.within(given, p)), span)
            return (following.absorb(z), log_weight + log_prob), z

        z = normal.within(rows_of(box, 0), noise[0])
        steps = jnp.arange(1, len(noise), dtype=np.int32), rows_of(box, slice(1, None)), noise[1:]
        (_, log_weight), rest = lax.scan(step, (self._start(z), jnp.zeros_like(z)), steps)
        return log_weight, jnp.concatenate([z[None], rest])

    def _walked(self, row: Array) -> Array:
        """`_walk` with its inputs and its results end to end."""
        low, high, noise = jnp.split(row, 3)
        log_weight, z = self._walk(Span(low, high), noise)
        return jnp.concatenate([log_weight[None], z])

    def _walker(self, modes: tuple[int, ...], looseness: np.ndarray) -> Walker:
        """Given variables come first, so they are conditioned on exactly."""
        kinds = np.array(modes)
        order = np.lexsort((looseness, -kinds))
        copula, active = self._permuted(order), (kinds != GIVEN) & (kinds != FREE)
        active[order[active[order]][-1:]] = False

        def walk(box: Span, noise: Any, _: bool) -> tuple[Any, Any]:
            xp = array_module()
            rows = xp.concatenate(
                [xp.broadcast_to(part, noise.shape)[..., order] for part in (*box, noise)], axis=-1
            )
            result = xp.asarray(copula._over(type(copula)._walked, 1, rows, True))
            return result[..., 0], result[..., 1 + np.argsort(order)]

        return Walker(walk, active)

    def _tightest_first(self, box: Span) -> tuple[Self, Span]:
        """The order in which a walk's weights vary least."""
        order = jnp.argsort(lax.stop_gradient(jnp.where(box.low < box.high, normal.log_mass(box), -jnp.inf)))
        return self._permuted(order), rows_of(box, order)

    def _log_mean(self, box: Span, points: int) -> Array:
        """The log of the mean density over a box."""
        (copula, box), noise = self._tightest_first(box), fixed_points(points, self.dim)
        log_weights = jax.vmap(lambda p: copula._walk(box, p)[0])(noise)
        return jax.nn.logsumexp(log_weights) - math.log(points)

    def _cdf(self, z: Array) -> Array:
        box = Span(jnp.full_like(z, -normal.far()), z)
        return jnp.exp(self._log_mean(box, _CDF_POINTS) + normal.log_cdf(z).sum())

    def log_prob(self, u: ArrayLike, lower: ArrayLike | None = None, *, scale: Scale = "uniform") -> Array:
        """The log-density; NaN for a row with a missing value.

        With left limits `lower`, it is the probability over the atoms' widths. Where several variables have
        atoms that is an integral, which is taken on 256 fixed Sobol points.
        """
        if lower is None:
            return self._over(type(self)._log_prob, 1, *normal.checked_rows(u, self.dim, scale))
        rows = normal.checked_spans(u, lower, self.dim, scale)
        wide = np.ones(self.dim) if is_traced(rows) else (rows.low < rows.high).reshape(-1, self.dim).any(0)
        return self._density(rows, np.flatnonzero(wide).tolist())

    def cdf(self, u: ArrayLike, *, scale: Scale = "uniform") -> Array:
        """P(U <= u). For the Gaussian and Student copulas it is an integral on 4,096 fixed Sobol points."""
        return self._over(type(self)._cdf, _CDF_POINTS, *normal.checked_rows(u, self.dim, scale))

    def sample(
        self, key: Array, n: int, *, method: Literal["random", "sobol"] = "random", scale: Scale = "uniform"
    ) -> Array:
        """Draws of shape `(n, *batch_shape, dim)`, differentiable in the parameters."""
        noise = draw_scores(as_key(key), (*self._draws(n), self.dim), method)
        z = self._over(type(self)._draw, 1, noise, True)
        return z if is_normal(scale) else _to_unit(z)

    def _density(self, rows: Span, discrete: Sequence[int]) -> Array:
        if not len(discrete):
            return self._over(type(self)._log_prob, 1, rows.high, True)
        both = (jnp if is_traced(rows) else np).concatenate(rows, axis=-1)
        points = _ATOM_POINTS if len(discrete) > 1 else 1
        return self._over(_log_mean_on(points), points, both, True)

    def _over(self, method: Method, points: int, rows: Any, are_scores: bool) -> Array:
        shape = self._broadcast_rows(rows.shape[:-1])
        function = functools.partial(_map_rows, method, points, are_scores, self)
        if not is_eager() or self.batch_shape:
            return function(jnp.broadcast_to(rows, (*shape, rows.shape[-1])))
        size = 16 if points * self._row_size() > 2**12 else 256
        result = in_chunks(function, np.asarray(rows).reshape(-1, rows.shape[-1]), sizes=(size, 16 * size))
        return jax.device_put(result.reshape((*shape, *result.shape[1:])))


_to_unit = jax.jit(normal.to_unit)


@functools.cache
def _log_mean_on(points: int) -> Method:
    """For a row that holds a box's two corners. Each is made once, so that it compiles once."""
    return lambda copula, row: copula._log_mean(Span(*jnp.split(row, 2)), points)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _map_rows(method: Method, points: int, are_scores: bool, copula: Copula, rows: Array) -> Array:
    shape, copula = rows.shape[:-1], cast(copula)
    scores = normal.as_scores(rows, are_scores).reshape(-1, rows.shape[-1])
    varying = {}
    for name in copula._children if copula.batch_shape else ():
        leaf = getattr(copula, name)
        own = leaf.shape[leaf.ndim - copula._own_axes.get(name, 0) :]
        varying[name] = jnp.broadcast_to(leaf, (*shape, *own)).reshape(-1, *own)

    def one(row: tuple[Array, dict[str, Array]]) -> Array:
        z, member, missing = jnp.nan_to_num(row[0]), copula._replace(**row[1]), jnp.isnan(row[0]).any()
        return method(member, z) * jnp.where(missing, jnp.nan, member._validity())

    size = max(2**22 // (points * copula._row_size()), 1)
    if len(scores) <= size:
        result = jax.vmap(one)((scores, varying))
    else:
        result = lax.map(jax.checkpoint(one), (scores, varying), batch_size=size)
    return result.reshape((*shape, *result.shape[1:])).astype(float_type())
