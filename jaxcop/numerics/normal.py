"""The normal distribution in both tails, and normal scores: the currency between trees."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from jax import Array
from scipy import special

from jaxcop.core import xp
from jaxcop.core.module import Deferred
from jaxcop.core.precision import float_type
from jaxcop.core.primitives import certainly, fused, fused_with, fusion_barrier
from jaxcop.numerics.elementary import LOG_2, approximation, exprel, exprel_near_zero, log1prel, magnitude
from jaxcop.numerics.logspace import WithLog, log1mexp, neg_log1m, select, softplus, unless_extreme

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)

# Each half-line is mapped onto an interval by x -> 1 / (x + knee). These knees need the fewest terms.
_TAIL_KNEE, _QUANTILE_KNEE = 5.0, 2.5
_MAX_SCORES = {size: 2.0 ** int(0.3 * np.finfo(f"f{size}").maxexp) for size in (4, 8)}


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
    """Φ(-|z|) exp(z² / 2)."""
    shifted = magnitude(z) + _TAIL_KNEE
    return _mills(1 / shifted) / shifted


def _numpy_tail(z: np.ndarray) -> WithLog:
    left = -np.abs(z)
    p = special.ndtr(left)

    def log_p() -> np.ndarray:
        logs = np.asarray(np.log(np.maximum(p, np.finfo(p.dtype).tiny)))
        # The function for far tails takes three times as long.
        if (underflows := p < np.finfo(p.dtype).tiny).any():
            logs[underflows] = special.log_ndtr(left[underflows])
        return logs

    return WithLog.lazily(z, p, log_p)


@fused_with(on_numpy=_numpy_tail)
def tail(z: Array) -> WithLog:
    """Φ(-|z|)."""
    scaled = _scaled_tail(z)
    return WithLog(xp.exp(-z * z / 2) * scaled, xp.log(scaled) - z * z / 2)


def _tail_quantile(log_p: Array) -> Array:
    s = xp.sqrt(-2 * log_p)
    log_s = xp.log(-2 * log_p) / 2
    return (-2 * log_p - log_s - _gap(1 / (xp.minimum(log_s, 9) + _QUANTILE_KNEE))) / s


def _numpy_tail_quantile(log_p: Any) -> np.ndarray:
    z = -special.ndtri_exp(log_p)
    # Far out, SciPy's loses three digits.
    far = z > 40
    return np.where(far, _tail_quantile(log_p), z) if far.any() else z


@fused_with(on_numpy=_numpy_tail_quantile)
def tail_quantile(log_p: Array) -> Array:
    """The z >= 0 at which Φ(-z) = p, for p up to 1/2."""
    return _tail_quantile(log_p)


@fused
def cdf(z: Array) -> Array:
    p = tail(z).value
    return xp.where(z < 0, p, 1 - p)


class Tail(NamedTuple):
    """A probability by its smaller tail: whether that is the lower one, and its logarithm."""

    lower: Array
    log: Array


def signed(lower: Array, log_tail: Array) -> Array:
    """The score whose smaller tail, the `lower` one or not, has the given log-probability."""
    return xp.where(lower, -1.0, 1.0) * tail_quantile(log_tail)


def _numpy_tail_from_neg_log(x: WithLog) -> Tail:
    lower = x.value > LOG_2
    return Tail(lower, xp.where(lower, -xp.minimum(x.value, (2 * max_score()) ** 2), log1mexp(x)))


@fused_with(on_numpy=_numpy_tail_from_neg_log)
def tail_from_neg_log(neg_log: WithLog) -> Tail:
    """Of p, from -log(p)."""
    x = xp.exp(xp.minimum(neg_log.log, 2 * math.log(2 * max_score())))
    lower = x > LOG_2
    return Tail(lower, xp.where(lower, -x, neg_log.log + xp.log(exprel_near_zero(xp.where(lower, 0, -x)))))


@fused
def from_log_neg_log(log_x: Array) -> Array:
    """The score of p = exp(-x)."""
    return signed(*tail_from_neg_log(WithLog.from_log(log_x)))


@fused_with(on_numpy=xp.clip, static=(1, 2))
def _inward(p: Array, low: float, high: float) -> Array:
    """A clip whose slope at an end is 1, not 1/2."""
    return xp.where(p < low, low, xp.where(p > high, high, p))


def usable_range() -> tuple[float, float]:
    """The least and the greatest u that the working precision holds strictly inside (0, 1)."""
    info = np.finfo(float_type())
    return float(info.tiny), 1 - float(info.epsneg)


@fused
def from_unit(u: Array) -> Array:
    """Φ⁻¹(u), with 0 and 1 moved inward, and NaN outside [0, 1]."""
    inside = _inward(u, *usable_range())
    z = signed(inside < 0.5, xp.log(xp.where(inside < 0.5, inside, 1 - inside)))
    return xp.where((u >= 0) & (u <= 1), z, np.nan)


def to_unit(z: Array) -> Array:
    """Φ(z), strictly between 0 and 1."""
    return _inward(cdf(z), *usable_range())


def as_scores(rows: Array, are_scores: bool) -> Array:
    """The scores of `checked_rows`."""
    return saturate(rows) if are_scores else from_unit(rows)


def max_score() -> float:
    """The score that stands for infinity. Its square is finite, so it is safe in any arithmetic."""
    return _MAX_SCORES[float_type().itemsize]


def log_or_far(p: Array) -> Array:
    """log(p), with 0 as far out as a score goes, and a finite gradient there."""
    return xp.where(p > 0, xp.log(xp.where(p > 0, p, 1)), -(max_score() ** 2))


def saturate(z: Array) -> Array:
    """Scores can grow geometrically from tree to tree; stop them before their squares overflow."""
    return _inward(z, -max_score(), max_score())


@fused
def from_tails(log_below: Array, log_above: Array) -> Array:
    """The score with these probabilities on its two sides. They need not sum to 1."""
    logit = fusion_barrier(log_below - log_above)
    return saturate(signed(logit < 0, -magnitude(logit) - softplus(-magnitude(logit)).value))


def log_total(log_below: Array, log_above: Array) -> Array:
    """log(below + above). Beside `from_tails` it costs nothing."""
    logit = fusion_barrier(log_below - log_above)
    return xp.where(logit < 0, log_above, log_below) + softplus(-magnitude(logit)).value


@fused
def log_cdf(z: Array) -> Array:
    p = tail(z)
    return xp.where(z < 0, p.log, -p.value * log1prel(-p.value))


class ScoreInterval(NamedTuple):
    """The scores of F(x-) and F(x), which differ only at an atom. `max_score()` stands for infinity."""

    low: Any
    high: Any

    def signed(self, sign: Array) -> "ScoreInterval":
        return ScoreInterval(
            xp.where(sign > 0, self.low, -self.high), xp.where(sign > 0, self.high, -self.low)
        )


def _plain_mass(interval: ScoreInterval) -> Array:
    side = np.where(interval.low + interval.high > 0, -1.0, 1.0)
    return side * (special.ndtr(side * interval.high) - special.ndtr(side * interval.low))


@unless_extreme(_plain_mass, gives_log=True)
@fused
def log_mass(interval: ScoreInterval) -> Array:
    """The log-probability of an interval, measured from the nearer tail so that it does not cancel."""
    mirrored = fusion_barrier(interval.low + interval.high) > 0
    start, end = (log_cdf(xp.where(mirrored, -a, b)) for a, b in (interval[::-1], interval))
    drop = xp.maximum(end - start, np.finfo(end.dtype).tiny ** 0.4)
    return end + xp.log(drop * exprel(-drop))


def confined(z: Array, interval: ScoreInterval) -> Array:
    """z, moved into the interval. Where that is a point, it has the point's gradient."""
    return xp.where(z <= interval.low, interval.low, xp.where(z >= interval.high, interval.high, z))


@fused
def within(interval: ScoreInterval, p: Array) -> Array:
    """The quantile of a standard normal that is cut to the interval, at the probability whose score is p."""
    if certainly(interval.low == interval.high):
        return interval.high + 0 * p
    sides = (
        log_cdf(sign * end) + log_cdf(weight * p)
        for sign in (1, -1)
        for end, weight in zip(interval, (-1, 1), strict=True)
    )
    low, high, low_above, high_above = sides
    return confined(from_tails(log_total(low, high), log_total(low_above, high_above)), interval)


def from_log(log_p: Array) -> Array:
    """The score of p."""
    return from_log_neg_log(xp.log(xp.maximum(-log_p, np.finfo(log_p.dtype).tiny)))


class Score(Deferred):
    """A point u of (0, 1) on every scale that a family's formulas use.

    Attributes:
        z: The normal score Φ⁻¹(u).
        u: The point itself.
        below: -log(u), with its own logarithm.
        above: -log(1 - u), with its own logarithm.
    """

    z: Array
    u: Array
    below: WithLog
    above: WithLog

    @staticmethod
    @fused
    def of(z: Array) -> "Score":
        @functools.cache
        def smaller_tail() -> WithLog:
            # Past this score, differences of log-probabilities have no digit left.
            reach = float(np.finfo(z.dtype).eps) ** -0.5
            return tail(_inward(z, -reach, reach))

        @functools.cache
        def neg_logs() -> tuple[WithLog, WithLog]:
            """Of the smaller tail, and of the larger."""
            log_p = smaller_tail().log
            return WithLog.lazily(z, -log_p, lambda: xp.log(-log_p)), neg_log1m(smaller_tail())

        return Score.lazily(
            z,
            z,
            lambda: xp.where(z < 0, smaller_tail().value, 1 - smaller_tail().value),
            lambda: select(z < 0, *neg_logs()),
            lambda: select(z >= 0, *neg_logs()),
        )

    def sides(self, flipped: Any = False) -> tuple[Array, Array]:
        """u and 1 - u, each exact where it is small; the other way round where `flipped`."""
        low = xp.exp(-self.below.value)
        high = xp.exp(-self.above.value)
        return xp.where(flipped, high, low), xp.where(flipped, low, high)


class Conditioned(Deferred):
    """What a pair copula says of its second variable given its first. It unpacks as a tuple does.

    Attributes:
        log_prob: The copula's log-density.
        score: The normal score of the h-function.
    """

    log_prob: Array
    score: Array

    @classmethod
    def from_tail(cls, like: Array, log_prob: Any, h: Callable[[], Tail]) -> Self:
        """For a family that finds its h-function as a tail, which a quadrature then takes as it is."""
        found = cls.lazily(like, log_prob, lambda: signed(*h()))
        found.__dict__["_tail"] = h
        return found


def tail_of_h(found: Conditioned) -> Tail:
    if hasattr(found, "_tail"):
        return found._tail()
    h = fusion_barrier(saturate(found[1]))
    return Tail(h < 0, tail(h).log)
