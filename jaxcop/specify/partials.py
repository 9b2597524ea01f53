"""Partial correlations on a regular vine, which match positive definite correlation matrices one to one."""

from typing import Any

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxcop.copulas import Gaussian as GaussianCopula
from jaxcop.core import xp
from jaxcop.core.arrays import is_traced, to_device, to_host
from jaxcop.core.inputs import as_numbers
from jaxcop.core.parameters import Interval
from jaxcop.pairs import Gaussian
from jaxcop.vine.layout import Layout
from jaxcop.vine.model import Vine
from jaxcop.vine.structure import Structure, as_structure, count_edges


def from_partials(structure: Structure, partials: Any) -> Array:
    """The correlation matrix with these partial correlations: one array over all edges, or a list for each
    tree.

    Any values in (-1, 1) give a valid matrix, and it is differentiable, so `tanh` of free numbers
    parametrises all correlation matrices.
    """
    edges = count_edges(as_structure(structure).dim, structure.num_trees)
    if isinstance(partials, list | tuple) and len(partials):
        partials = xp.concatenate([as_numbers(tree, "partials").ravel() for tree in partials])
    if np.shape(partials) != (edges,):
        raise ValueError(f"The structure has {edges} edges, but partials has shape {np.shape(partials)}.")
    for place in () if is_traced(partials) else np.flatnonzero(~(np.abs(partials) < 1)).tolist():
        Interval(-1, 1).check(
            partials[place], f"The partial correlation of {structure.edge(*structure.locate(place))}"
        )
    layout = Layout(structure, np.zeros(edges, int), np.zeros(edges, int))
    vine = Vine._unchecked(layout=layout, stacks=(Gaussian(partials),) if edges else (), atoms=None)
    root = to_host(vine.inverse_rosenblatt(np.eye(structure.dim), scale="normal"))
    return to_device(xp.where(np.eye(structure.dim, dtype=bool), 1, xp.matmul(root.T, root)))


def to_partials(structure: Structure, correlation: ArrayLike) -> Array:
    """The partial correlations of a matrix on the edges, tree after tree. It is differentiable too."""
    # Each variable is a unit vector, and conditioning takes off a projection.
    vectors, found = to_host(GaussianCopula(correlation))._factor, []
    if vectors.shape != (as_structure(structure).dim,) * 2:
        raise ValueError(
            f"The structure has {structure.dim} variables, but correlation has shape {vectors.shape}."
        )
    for inputs in structure.inputs:
        pairs = vectors[inputs]
        found.append(rho := xp.sum(pairs[:, 0] * pairs[:, 1], axis=-1))
        vectors = (pairs - rho[:, None, None] * pairs[:, ::-1]).reshape(-1, structure.dim)
        vectors = vectors / xp.sqrt(xp.sum(vectors**2, axis=-1, keepdims=True))
    return to_device(xp.concatenate([np.zeros(0, vectors.dtype), *found]))
