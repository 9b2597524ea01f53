"""Score thousands of (family, rotation, parameter) candidates with one matrix product on binned data."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from jaxcop.base.runtime import float_type, jit_for_threads, parallel_map
from jaxcop.base.sharding import BY_JOB, COPIED, fetch, laid_out, off_mesh
from jaxcop.fitting.batches import TILE, gathered, run_batches
from jaxcop.fitting.conditioning import select, tile_work
from jaxcop.fitting.polish import search_box
from jaxcop.numerics.binning import Position, bin_counts
from jaxcop.pairs import PairCopula
from jaxcop.pairs.oriented import Oriented, orientation

_SIZE, _REACH = 32, 3.7


class Candidates(NamedTuple):
    """A family's screened members, stacked on the host, and their log-densities at the knots."""

    stack: PairCopula
    table: tuple[Array, Array]  # With each member's search cost.


class Screened(NamedTuple):
    """For each edge and rotation, a family's best member and its approximate log-likelihood."""

    log_likelihood: np.ndarray
    member: np.ndarray


_candidates: dict[tuple[type[PairCopula], np.dtype], Candidates] = {}


@functools.partial(jax.jit, static_argnums=0)
def _members(family: type[PairCopula]) -> PairCopula:
    specs = family._parameters()
    axes = (
        jnp.clip(spec.warp.back(jnp.linspace(low, high, spec.steps)), *spec.bounds)
        for spec, low, high in zip(specs.values(), *search_box(family), strict=True)
    )
    mesh = jnp.meshgrid(*axes)
    return family._example()._replace(**{name: axis.ravel() for name, axis in zip(specs, mesh, strict=True)})


def candidates(families: Sequence[type[PairCopula]]) -> list[Candidates]:
    if new := [family for family in families if (family, float_type()) not in _candidates]:
        with off_mesh():
            _candidates.update(zip([(family, float_type()) for family in new], _tabulated(new), strict=True))
    return [_candidates[family, float_type()] for family in families]


def _tabulated(families: list[type[PairCopula]]) -> Iterator[Candidates]:
    axis = np.linspace(-_REACH, _REACH, _SIZE, dtype=float_type())
    knots = jax.device_put(np.reshape(np.meshgrid(axis, axis, indexing="ij"), (-1, TILE)))
    stacks, works = fetch(parallel_map(_members, families)), []
    for stack in stacks:
        zeros = np.zeros(stack.batch_shape, int)
        oriented = Oriented(stack, *orientation(zeros, zeros > 0))
        works.append(tile_work(knots, np.c_[zeros, zeros + 1], oriented, _SIZE**2 // TILE))
    for stack, (log_prob, _) in zip(stacks, gathered(*run_batches(works)), strict=True):
        members, table = _for_binned_data(log_prob.reshape(-1, _SIZE, _SIZE))
        stack = select(stack, members)
        yield Candidates(stack, jax.device_put((table, np.float32(stack._search_cost()))))


def _for_binned_data(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The members that the grid resolves, and their log-densities corrected for binning."""
    # A ridge thinner than a cell looks a whole cell wide where it meets the knots, which adds mass.
    mass = special.softmax(-(np.linspace(-_REACH, _REACH, _SIZE) ** 2) / 2)
    excess = np.asarray(special.logsumexp(table, axis=(1, 2), b=np.outer(mass, mass), keepdims=True))
    members = np.flatnonzero(excess < 0.05)
    table = (table - np.maximum(excess, 0))[members]
    # Linear interpolation has a mean error, which would favour weaker dependence.
    for axis in (1, 2):
        ends = [(1, 1) if each == axis else (0, 0) for each in range(3)]
        table = table - np.pad(np.diff(table, 2, axis), ends, "edge") / 12
    return members, table.reshape(len(table), -1).T.astype(np.float32, order="C")


def binned(z1: Array, z2: Array, weights: Array) -> Array:
    return bin_counts(Position.of(z1, _REACH, _SIZE), Position.of(z2, _REACH, _SIZE), weights, _SIZE)


@functools.partial(jit_for_threads, static_argnums=0)
def _best(rotations: tuple[int, ...], counts: Array, tables: list[Any]) -> list[tuple[Array, Array]]:
    # A quarter turn of the copula is a quarter turn of the counts the other way.
    turned = jnp.stack([jnp.rot90(laid_out(counts, BY_JOB), -turn, (1, 2)) for turn in range(4)], axis=1)
    turned = turned.reshape(len(counts), 4, -1).astype(np.float32)
    scores = (
        jnp.matmul(turned[:, :n], table, precision="highest") - cost
        for n, (table, cost) in zip(rotations, tables, strict=True)
    )
    return laid_out([(score.max(axis=-1), score.argmax(axis=-1)) for score in scores], COPIED)


def screen(counts: list[tuple[slice, Array]], families: Sequence[type[PairCopula]]) -> list[Screened]:
    """From the batches of `binned` counts, which stay on the device."""
    tables = [found.table for found in candidates(families)]
    rotations = tuple(len(family._rotations) for family in families)
    (found,) = gathered(parallel_map(lambda batch: (batch[0], _best(rotations, batch[1], tables)), counts))
    return [Screened(*best) for best in found]
