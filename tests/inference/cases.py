import numpy as np

import jaxcop as jc
from jaxcop import pairs
from jaxcop.core.module import Leaf
from jaxcop.core.parameters import FISHER, Interval, parameter
from tests.cases import random_structure


class Disguised(pairs.Gaussian):
    """A Gaussian edge that a vine does not know for one, so that closed forms can check the general path."""

    rho: Leaf = parameter(Interval(-1, 1), (-0.999999, 0.999999), FISHER)
    _may_call_jax = False


def gaussian_vine(dim, family=Disguised):
    """A random vine and its correlation matrix."""
    rng = np.random.default_rng(dim)
    edges = [[family(rng.uniform(-0.8, 0.8) / (1 + t)) for _ in range(dim - 1 - t)] for t in range(dim - 1)]
    vine = jc.Vine(random_structure(dim, 1), edges)
    root = np.asarray(vine.inverse_rosenblatt(np.eye(dim), scale="normal"), float)
    return vine, root.T @ root


def gaussian_given(matrix, given):
    """The free variables, and their mean and covariance."""
    known, free = list(given), [j for j in range(len(matrix)) if j not in given]
    slopes = np.linalg.solve(matrix[np.ix_(known, known)], matrix[np.ix_(known, free)])
    return (
        free,
        np.array(list(given.values())) @ slopes,
        matrix[np.ix_(free, free)] - matrix[np.ix_(free, known)] @ slopes,
    )
