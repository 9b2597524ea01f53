"""Means and variances: the forms that several families share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from scipy import special

from jaxcop.core import xp
from jaxcop.core.precision import float_type
from jaxcop.numerics import normal
from jaxcop.numerics.quadrature import legendre_rule, normal_rule

# The distance between the scores of a quadrature.
_STEP = 1 / 32
# Rounding is allowed for exactly in so many cells on each side of the median, with so many nodes in each.
_CELLS = 512
_NODES = 12


class Moments(NamedTuple):
    mean: Any
    variance: Any


def power_moments(scale: Any, log_moment: Callable[[Any], Array], tail_index: Any = np.inf) -> Moments:
    """From log E[(X / scale)^k], which is finite for k under the tail index."""
    first, second = (log_moment(xp.where(tail_index > k, k, 0)) for k in (1.0, 2.0))
    mean = scale * xp.exp(first)
    variance = mean**2 * xp.expm1(second - 2 * first)
    return Moments(xp.where(tail_index > 1, mean, np.inf), xp.where(tail_index > 2, variance, np.inf))


def mixed_moments(shares: Array, parts: Moments) -> Moments:
    """Of a mixture, whose parts run along the last axis."""
    terms = shares * parts.mean
    mean = xp.where(xp.any(terms == np.inf, axis=-1), np.inf, xp.sum(terms, axis=-1))
    exists = xp.isfinite(parts.mean) & xp.isfinite(mean[..., None])
    between = xp.where(exists, parts.mean - mean[..., None], 0) ** 2
    return Moments(mean, xp.sum(shares * (parts.variance + between), axis=-1))


def integrated_moments(quantile: Callable[[Array], Array], like: Array) -> Moments:
    """E[g(X)] = ∫ g(Q(z)) φ(z) dz, where Q is the quantile at a normal score. `like` has the batch's shape.

    Past the last nodes the terms are taken to fall geometrically. If they do not fall, the sum is infinite.
    """
    reach = -special.ndtri(8 * np.finfo(float_type()).eps)
    nodes, weights = (part.reshape(-1, *[1] * like.ndim) for part in normal_rule(_STEP, reach))
    x = quantile(nodes.astype(like.dtype) * xp.ones_like(like))
    median = x[len(x) // 2]

    def integral(values: Array) -> Array:
        terms = weights.astype(like.dtype) * values
        rests = []
        for last, before in ((terms[0], terms[1]), (terms[-1], terms[-2])):
            falls = xp.abs(last) < xp.abs(before)
            rest = last**2 / xp.where(falls, before - last, 1)
            rests.append(xp.where(falls | (last == 0), rest, xp.where(last < 0, -np.inf, np.inf)))
        return xp.where(rests[1] == np.inf, np.inf, terms.sum(axis=0) + rests[0] + rests[1])

    shift = integral(x - median)
    variance = integral((x - median) ** 2) - xp.where(xp.isfinite(shift), shift, 0) ** 2
    return Moments(median + shift, variance)


def rounded_moments(plain: Moments, score: Callable[[Array], Array], median: Array) -> Moments:
    """Of X rounded to whole numbers, from those of X, the score of its cdf, and its median.

    With S the survival function, E[g(X)] sums ∫ g' S over the cells (k, k + 1), and rounding puts
    (g(k + 1) - g(k)) S(k + 1/2) in its place. Far out, that adds Sheppard's 1/12 to the variance.
    """
    column = (-1, *[1] * median.ndim)
    centre = xp.round(median)
    # A density may be infinite at a bound, so the nodes gather at the ends.
    even, weights = legendre_rule(_NODES)
    nodes, weights = even**2 * (3 - 2 * even), weights * 6 * even * (1 - even)
    # A bound lies at a whole number or halfway to the next, so each half of a cell gets a rule of its own.
    inside = (np.arange(-2 * _CELLS, 2 * _CELLS)[:, None] + nodes).ravel() / 2
    places = np.r_[np.arange(-_CELLS, _CELLS) + 0.5, inside].reshape(column).astype(median.dtype)
    signs = np.r_[np.ones(2 * _CELLS), -np.tile(weights, 4 * _CELLS) / 2].reshape(column).astype(median.dtype)
    z = score(centre + places)
    # Below the centre S - 1 gives the same differences, and does not cancel.
    survival = xp.where(places < 0, -normal.cdf(z), normal.cdf(-z))
    shift = xp.sum(signs * survival, axis=0)
    squares = xp.sum(2 * signs * places * survival, axis=0) + (survival[-1] - survival[0]) / 12
    distance = xp.where(xp.isfinite(plain.mean), plain.mean - centre, 0)
    return Moments(plain.mean + shift, plain.variance + squares - shift * (2 * distance + shift))
