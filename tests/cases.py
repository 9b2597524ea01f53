"""Models and data that several test files use."""

from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import special

import jaxcop as jc
from jaxcop import pairs
from jaxcop.pairs.registry import PARAMETRIC

KEY = jax.random.key(0)
SIX = ["independence", "gaussian", "student", "clayton", "gumbel", "frank", "joe"]
TYPICAL = {
    pairs.Gaussian: (0.6,),
    pairs.Student: (-0.5, 4.3),
    pairs.Clayton: (2.0,),
    pairs.Gumbel: (1.8,),
    pairs.Frank: (-5.0,),
    pairs.Joe: (2.2,),
    pairs.BB1: (0.8, 1.5),
    pairs.BB6: (1.6, 1.4),
    pairs.BB7: (1.7, 1.2),
    pairs.BB8: (4.0, 0.8),
    pairs.Tawn: (0.4, 0.9, 3.0),
}
every_family = pytest.mark.parametrize("family", PARAMETRIC, ids=lambda family: family.__name__)


def approx(expected, **tolerance):
    """`pytest.approx`, which cannot hold JAX arrays."""
    return pytest.approx(jax.tree.map(lambda x: np.asarray(x)[()], expected), **tolerance)


def member(family, values=None, rotation=0):
    return family(
        *(TYPICAL[family] if values is None else values), **({"rotation": rotation} if rotation else {})
    )


def shared_path(name):
    path = Path(__file__).parents[2] / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"{name} is not distributed with jaxcop")
    return path


def shared_table(name):
    return pd.read_csv(shared_path(name))


def gaussian_rows(correlation, n, seed=0):
    correlation = np.array([[1, correlation], [correlation, 1]]) if np.isscalar(correlation) else correlation
    return special.ndtr(
        np.random.default_rng(seed).multivariate_normal(np.zeros(len(correlation)), correlation, n)
    )


def v_shaped_rows(n, seed=0):
    x, noise = np.random.default_rng(seed).normal(size=(2, n))
    return jc.pseudo_obs(np.c_[x, np.abs(x) + 0.3 * noise])


def random_structure(dim, seed):
    import pyvinecopulib as pv

    return jc.Structure.from_matrix(pv.RVineStructure.sample(dim, seeds=[seed + 1]).matrix)


def random_vine(dim, families, seed=0, trees=None):
    """Mild dependence, so that no score leaves the range in which the peer is right."""
    rng = np.random.default_rng(seed)

    def draw():
        family = families[rng.integers(len(families))]
        if family is pairs.Independence:
            return family()
        values = dict(zip(family._parameters(), TYPICAL[family], strict=True))
        neutral = max(family._parameters()[family._strength].domain.low, 0)
        values[family._strength] = neutral + (values[family._strength] - neutral) * rng.uniform(0.1, 0.5)
        return member(family, values.values(), rng.choice(family._rotations))

    count = dim - 1 if trees is None else trees
    return jc.Vine(random_structure(dim, seed), [[draw() for _ in range(dim - 1 - t)] for t in range(count)])


def central_difference(function, x, step=1e-5):
    """The Jacobian, with the derivatives along the last axis."""
    x = np.asarray(x, float)
    columns = [
        (np.asarray(function(x + h)) - np.asarray(function(x - h))) / (2 * step)
        for h in step * np.eye(len(x))
    ]
    return np.stack(columns, axis=-1)
