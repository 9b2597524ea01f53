"""The normal distribution in both tails, and normal scores: the currency between trees."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from jaxcop.base.inputs import Scale, as_rows, as_unit_rows, is_normal, refuse_infinities
from jaxcop.base.runtime import array_module, float_type, is_traced
from jaxcop.base.sharding import fetch, mesh_for
from jaxcop.numerics.elementary import (
    LOG_2,
    approximation,
    exprel,
    exprel_near_zero,
    log,
    log1prel,
    magnitude,
    once,
)
from jaxcop.numerics.logspace import Positive, neg_log1m, select, softplus

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)

# Each half-line is mapped onto an interval by x -> 1 / (x + knee). These knees need the fewest terms.
_TAIL_KNEE, _QUANTILE_KNEE = 5.0, 2.5


def host_mills(z: np.ndarray) -> np.ndarray:
    """Φ(-z) exp(z² / 2), from which the approximations are built."""
    return special.erfcx(z / np.sqrt(2)) / 2


def _quantile_gap(inverse: np.ndarray) -> np.ndarray:
    """s (s - z) - log(s), where Φ(-z) = exp(-s² / 2). It tends to a constant."""
    log_s = np.minimum(1 / inverse - _QUANTILE_KNEE, 100)
    s = np.exp(log_s)
    z = -special.ndtri_exp(-(s**2) / 2)
    return -2 * np.log(host_mills(z)) * s / (s + z) - log_s


_mills = approximation(lambda t: host_mills(1 / t - _TAIL_KNEE) / t, 0, 1 / _TAIL_KNEE, (10, 22))
# From p = 1/2 to log(s) = 9, past which the gap's change is lost in the rounding of z.
_gap = approximation(_quantile_gap, 1 / (9 + _QUANTILE_KNEE), 1 / (0.16 + _QUANTILE_KNEE), (13, 31))


def scaled_tail(z: Array) -> Array:
    """Φ(-|z|) exp(z² / 2)."""
    shifted = magnitude(z) + _TAIL_KNEE
    return _mills(1 / shifted) / shifted


@jax.jit
def tail(z: Array) -> Positive:
    """Φ(-|z|)."""
    scaled = scaled_tail(z)
    return Positive(jnp.exp(-z * z / 2) * scaled, log(scaled) - z * z / 2)


@jax.jit
def tail_quantile(log_p: Array) -> Array:
    """The z >= 0 at which Φ(-z) = p, for p up to 1/2."""
    s = jnp.sqrt(-2 * log_p)
    log_s = log(-2 * log_p) / 2
    return (-2 * log_p - log_s - _gap(1 / (jnp.minimum(log_s, 9) + _QUANTILE_KNEE))) / s


@jax.jit
def cdf(z: Array) -> Array:
    p = tail(z).value
    return jnp.where(z < 0, p, 1 - p)


def signed(lower: Array, log_tail: Array) -> Array:
    """The score whose smaller tail, the `lower` one or not, has the given log-probability."""
    return jnp.where(lower, -1, 1) * tail_quantile(log_tail)


@jax.jit
def from_log_neg_log(log_x: Array) -> Array:
    """The score of p = exp(-x)."""
    x = jnp.exp(jnp.minimum(log_x, 2 * math.log(2 * far())))
    lower = x > LOG_2
    return signed(lower, jnp.where(lower, -x, log_x + log(exprel_near_zero(jnp.where(lower, 0, -x)))))


def _inward(p: Array, low: float, high: float) -> Array:
    """`jnp.clip` whose slope at an end is 1, not 1/2."""
    return jnp.where(p < low, low, jnp.where(p > high, high, p))


def _usable() -> tuple[float, float]:
    info = np.finfo(float_type())
    return float(info.tiny), 1 - float(info.epsneg)


@jax.jit
def from_unit(u: Array) -> Array:
    """Φ⁻¹(u), with 0 and 1 moved inward, and NaN outside [0, 1]."""
    u = jnp.asarray(u, float_type())
    inside = _inward(u, *_usable())
    z = signed(inside < 0.5, log(jnp.where(inside < 0.5, inside, 1 - inside)))
    return jnp.where((u >= 0) & (u <= 1), z, jnp.nan)


def to_unit(z: Array) -> Array:
    """Φ(z), strictly between 0 and 1."""
    return _inward(cdf(z), *_usable())


def checked_rows(data: Any, width: int | None, scale: Scale) -> tuple[Any, bool]:
    """Users' copula-scale rows in the working precision, and whether they are scores.

    float32 rounds 1 - 1e-9 to 1, so wider u crosses over as scores, which hold both tails.
    """
    if is_normal(scale):
        rows = as_rows(data, width, "u")
        if not is_traced(rows):
            refuse_infinities(data, rows, "u")
        return rows.astype(float_type(), copy=False), True
    u = as_unit_rows(data, width)
    if is_traced(u) or u.dtype.kind != "f" or u.dtype.itemsize <= float_type().itemsize:
        return u.astype(float_type(), copy=False), False
    return _host_scores(u).astype(float_type()), True


def checked_shards(data: Any, width: int | None, scale: Scale) -> tuple[Array, bool]:
    """`checked_rows` for a sharded array, which stays where it is."""
    with jax.set_mesh(mesh_for(data)):
        fits = data.ndim and data.size and width in (None, data.shape[-1])
        if not (fits and fetch(_in_range(data, is_normal(scale)))):
            checked_rows(data, width, scale)  # Gathers the rows, to name the culprit.
        return data.astype(float_type()), is_normal(scale)


@functools.partial(jax.jit, static_argnums=1)
def _in_range(data: Array, are_scores: bool) -> Array:
    return ~jnp.any(jnp.isinf(data) if are_scores else (data < 0) | (data > 1))


def _host_scores(u: np.ndarray) -> np.ndarray:
    low, high = _usable()
    return special.ndtri(np.where(u == 0, low, np.where(u == 1, high, u.astype(float))))


def as_scores(rows: Array, are_scores: bool) -> Array:
    """The scores of `checked_rows`."""
    return saturate(rows) if are_scores else from_unit(rows)


def far() -> float:
    """The score that stands for infinity. Its square is finite, so it is safe in any arithmetic."""
    return 2.0 ** (int(0.3 * np.finfo(float_type()).maxexp))


def log_or_far(p: Array) -> Array:
    """log(p), with 0 as far out as a score goes, and a finite gradient there."""
    return jnp.where(p > 0, log(jnp.where(p > 0, p, 1)), -(far() ** 2))


def saturate(z: Array) -> Array:
    """Scores can grow geometrically from tree to tree; stop them before their squares overflow."""
    return _inward(z, -far(), far())


@jax.jit
def from_tails(log_below: Array, log_above: Array) -> Array:
    """The score with these probabilities on its two sides. They need not sum to 1."""
    logit = once(log_below - log_above)
    return saturate(signed(logit < 0, -magnitude(logit) - softplus(-magnitude(logit)).value))


def log_total(log_below: Array, log_above: Array) -> Array:
    """log(below + above). Beside `from_tails` it costs nothing."""
    logit = once(log_below - log_above)
    return jnp.where(logit < 0, log_above, log_below) + softplus(-magnitude(logit)).value


@jax.jit
def log_cdf(z: Array) -> Array:
    p = tail(z)
    return jnp.where(z < 0, p.log, -p.value * log1prel(-p.value))


class Span(NamedTuple):
    """The scores of F(x-) and F(x), which are equal unless x is an atom. `far()` stands for infinity."""

    low: Any
    high: Any

    def signed(self, sign: Array) -> "Span":
        return Span(jnp.where(sign > 0, self.low, -self.high), jnp.where(sign > 0, self.high, -self.low))


def checked_spans(u: Any, lower: Any, width: int | None, scale: Scale) -> Span:
    """Users' copula-scale rows and their left limits, as scores."""
    read = as_rows if is_normal(scale) else as_unit_rows
    high, low = read(u, width, "u"), read(lower, width, "lower")
    if low.shape != high.shape:
        raise ValueError(f"lower must have the shape of u, {high.shape}, but has shape {low.shape}.")
    xp: Any = jnp if is_traced(low, high) else np
    if xp is np and (low > high).any():
        *row, column = np.argwhere(low > high)[0].tolist()
        raise ValueError(
            f"lower exceeds u in column {column} of row {', '.join(map(str, row)) or 0}. It must hold F(x-), "
            "which is F(x) where a variable is continuous, and less at an atom."
        )
    invalid, atom = ~(low <= high), low < high
    if not is_normal(scale):
        convert = from_unit if xp is jnp else _host_scores
        low, high = (
            xp.where(atom & (ends == end), infinity, convert(xp.where(atom & (ends == end), 0.5, ends)))
            for ends, end, infinity in ((low, 0, -far()), (high, 1, far()))
        )
    return Span(
        *(xp.where(invalid, np.nan, xp.clip(z, -far(), far())).astype(float_type()) for z in (low, high))
    )


@jax.jit
def log_mass(span: Span) -> Array:
    """The log-probability of a span, measured from the nearer tail so that it does not cancel."""
    mirrored = once(span.low + span.high) > 0
    start, end = (log_cdf(jnp.where(mirrored, -a, b)) for a, b in (span[::-1], span))
    drop = jnp.maximum(end - start, np.finfo(end.dtype).tiny ** 0.4)
    return end + log(drop * exprel(-drop))


def confined(z: Array, span: Span) -> Array:
    """z, moved into the span. Where that is a point, it has the point's gradient."""
    xp = array_module()
    return xp.where(z <= span.low, span.low, xp.where(z >= span.high, span.high, z))


@jax.jit
def within(span: Span, p: Array) -> Array:
    """The quantile of a standard normal that is cut to the span, at the probability whose score is p."""
    sides = (
        log_cdf(sign * end) + log_cdf(weight * p)
        for sign in (1, -1)
        for end, weight in zip(span, (-1, 1), strict=True)
    )
    low, high, low_above, high_above = sides
    return confined(from_tails(log_total(low, high), log_total(low_above, high_above)), span)


def from_log(log_p: Array) -> Array:
    """The score of p."""
    return from_log_neg_log(log(jnp.maximum(-log_p, np.finfo(log_p.dtype).tiny)))


class Score(NamedTuple):
    """A point u of (0, 1) on every scale that a family's formulas use. Compilation drops the rest."""

    z: Array
    u: Array
    below: Positive  # -log(u)
    above: Positive  # -log(1 - u)

    @staticmethod
    @jax.jit
    def of(z: Array) -> "Score":
        # Past this score, differences of log-probabilities have no digit left.
        reach = float(jnp.finfo(z.dtype).eps) ** -0.5
        log_p = tail(_inward(z, -reach, reach)).log
        outer, inner = Positive(-log_p, log(-log_p)), neg_log1m(log_p)
        return Score(
            z, cdf(_inward(z, -reach, reach)), select(z < 0, outer, inner), select(z < 0, inner, outer)
        )

    def sides(self, flipped: Any = False) -> tuple[Array, Array]:
        """u and 1 - u, each exact where it is small; the other way round where `flipped`."""
        low, high = jnp.exp(-self.below.value), jnp.exp(-self.above.value)
        return jnp.where(flipped, high, low), jnp.where(flipped, low, high)
