"""The normal distribution in both tails, and normal scores: the currency between trees."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from jaxcop.base.inputs import Scale, as_rows, as_unit_rows, is_normal, refuse_infinities
from jaxcop.base.runtime import float_type, is_traced
from jaxcop.numerics.elementary import LOG_2, approximation, exprel_near_zero, log, magnitude
from jaxcop.numerics.logspace import Positive, neg_log1m, select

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


def _scaled_tail(z: Array) -> Array:
    shifted = magnitude(z) + _TAIL_KNEE
    return _mills(1 / shifted) / shifted


@jax.jit
def tail(z: Array) -> Positive:
    """Φ(-|z|)."""
    scaled = _scaled_tail(z)
    return Positive(jnp.exp(-z * z / 2) * scaled, log(scaled) - z * z / 2)


@jax.jit
def tail_quantile(log_p: Array) -> Array:
    """The z >= 0 at which Φ(-z) = p, for p up to 1/2."""
    s = jnp.sqrt(-2 * log_p)
    log_s = log(-2 * log_p) / 2
    return (-2 * log_p - log_s - _gap(1 / (jnp.minimum(log_s, 9) + _QUANTILE_KNEE))) / s


def cdf(z: Array) -> Array:
    p = tail(z).value
    return jnp.where(z < 0, p, 1 - p)


def signed(lower: Array, log_tail: Array) -> Array:
    """The score whose smaller tail, the `lower` one or not, has the given log-probability."""
    return jnp.where(lower, -1, 1) * tail_quantile(log_tail)


@jax.jit
def from_log_neg_log(log_x: Array) -> Array:
    """The score of p = exp(-x)."""
    x = jnp.exp(log_x)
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
    low, high = _usable()
    return special.ndtri(np.where(u == 0, low, np.where(u == 1, high, u))).astype(float_type()), True


def as_scores(rows: Array, are_scores: bool) -> Array:
    """The scores of `checked_rows`."""
    return saturate(rows) if are_scores else from_unit(rows)


def saturate(z: Array) -> Array:
    """Scores can grow geometrically from tree to tree; stop them before their squares overflow."""
    limit = float(jnp.finfo(z.dtype).max) ** 0.3
    return _inward(z, -limit, limit)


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
