"""Edges of one family, and the rows that an edge has."""

from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxcop.core import xp
from jaxcop.core.primitives import fusion_barrier
from jaxcop.pairs import PairCopula


class Group(NamedTuple):
    """Edges of one family: their numbers, their rotations, and their stacked parameters on the host."""

    edges: np.ndarray
    rotation: np.ndarray
    stack: PairCopula


def members_of(stack: PairCopula, members: np.ndarray) -> PairCopula:
    return jax.tree.map(lambda leaf: leaf[members], stack)


def both_ends(values: np.ndarray) -> np.ndarray:
    """The two lines that each of the values, on the last axis, has in a table of intervals."""
    return (2 * values[..., None] + [0, 1]).reshape(*values.shape[:-1], 2 * values.shape[-1])


def mask_missing(scores: Array, weights: Array | float) -> tuple[Array, ...]:
    """An edge's scores and then its weights, with 0 in each row that lacks a value."""
    present = ~xp.isnan(scores[0] + scores[-1])
    return tuple(fusion_barrier(xp.where(present, x, 0)) for x in (*scores, weights))


def both_vary(z1: Array, z2: Array, weights: Array) -> Array:
    present = weights > 0
    first = xp.argmax(weights)
    return xp.any(present & (z1 != z1[first])) & xp.any(present & (z2 != z2[first]))
