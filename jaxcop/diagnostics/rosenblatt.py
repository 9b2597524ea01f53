"""A test of a whole vine: its Rosenblatt transform should give independent uniforms."""

from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxcop.core import xp
from jaxcop.core.arrays import to_host
from jaxcop.core.inputs import as_count, as_key, matched
from jaxcop.core.precision import float_type
from jaxcop.data.ranks import pseudo_obs
from jaxcop.execution import costs
from jaxcop.execution.choice import on_the_host
from jaxcop.execution.executor import Formula
from jaxcop.execution.maps import map_samples
from jaxcop.execution.memory import blocks
from jaxcop.execution.progress import counted
from jaxcop.fitting.arguments import as_vine, complete_rows
from jaxcop.fitting.vines.refit import refit
from jaxcop.joint.model import Joint
from jaxcop.numerics import random
from jaxcop.vine.model import Vine

DEGREES = 4


class Test(NamedTuple):
    statistic: float
    p_value: float


def legendre(u: Any) -> list[Any]:
    """The polynomials of degree 1 to `DEGREES` that are orthonormal for a uniform u."""
    x = 2 * u - 1
    plain = [1, x]
    for k in range(1, DEGREES):
        plain.append(((2 * k + 1) * x * plain[k] - k * plain[k - 1]) / (k + 1))
    return [(2 * k + 1) ** 0.5 * plain[k] for k in range(1, DEGREES + 1)]


def _statistic(vine: Vine, u: Array) -> Array:
    """After a refit: n times the sum of the squared means of polynomials in one or two variables."""
    features = xp.concatenate(legendre(to_host(refit(vine, u).rosenblatt(u))), axis=1)
    products = xp.matmul(features.T, features) / len(u)
    variable = np.tile(np.arange(vine.dim), DEGREES)
    of_pairs = xp.sum(xp.where(variable[:, None] < variable, products, 0) ** 2)
    return len(u) * (of_pairs + xp.sum(features.mean(axis=0) ** 2))


@on_the_host("goodness_of_fit")
def goodness_of_fit(key: Array, model: Any, data: Any, bootstrap: int = 199) -> Test:
    """Test whether the complete, continuous rows of `data` could have the copula of a pair, a vine or a joint
    model.

    Only ranks are used. The p-value comes from a parametric bootstrap, which ranks and refits every sample,
    with the structure and the families as they are. A small one says that the model is wrong.
    """
    if isinstance(model, Joint):
        data, model = np.column_stack(model.schema.read(data)), model._sampler()
    vine, count = as_vine(model, "goodness_of_fit"), as_count(bootstrap, "bootstrap", 1)
    if vine.discrete:
        raise ValueError(
            "This test ranks continuous variables, and the model has discrete ones. Use worst_edges."
        )
    first, second = random.split(as_key(key), 2)
    u = pseudo_obs(matched(data, vine.names)[0], first).astype(float_type())
    if u.ndim != 2 or u.shape[1] != vine.dim:
        raise ValueError(f"data must have shape (n, {vine.dim}), but has shape {u.shape}.")
    complete_rows(np.isnan(u).any(axis=1), "goodness_of_fit")
    fitted = refit(vine, u)
    load = costs.edge_fits(count * len(vine.layout.stack), len(u))
    statistics = []
    # The observed rows take the first place, so that their statistic is computed as the others are.
    parts = blocks(count + 1, u.size)
    for part, own in zip(counted(parts, "block"), random.split(second, len(parts)), strict=True):
        size = part.stop - part.start
        draws = np.asarray(fitted.sample(own, size * len(u), scale="normal")).reshape(size, *u.shape)
        samples = ((draws.argsort(axis=1).argsort(axis=1) + 1) / (len(u) + 1)).astype(u.dtype)
        if not statistics:
            samples[0] = u
        statistics += map_samples(Formula(_statistic), fitted, samples, load).tolist()
    return Test(statistics[0], float(np.mean(np.array(statistics) >= statistics[0])))
