"""A test of a whole vine: its Rosenblatt transform should give independent uniforms."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcop.base.inputs import as_count, as_key
from jaxcop.base.runtime import bucket, float_type, jit_for_threads, on_cpu, parallel_map
from jaxcop.fitting.arguments import as_vine, complete_rows
from jaxcop.fitting.ranks import pseudo_obs
from jaxcop.fitting.sequential import refit
from jaxcop.joint.model import Joint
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


def _statistic(vine: Vine, u: Array) -> tuple[Vine, Array]:
    """The refitted vine; and n times the sum of the squared means of polynomials in one or two variables."""
    features = jnp.concatenate(legendre((vine := refit(vine, u)).rosenblatt(u)), axis=1)
    products, variable = (
        jnp.matmul(features.T, features, precision="highest") / len(u),
        np.tile(np.arange(vine.dim), DEGREES),
    )
    return vine, len(u) * (
        jnp.sum(jnp.where(variable[:, None] < variable, products, 0) ** 2)
        + jnp.sum(features.mean(axis=0) ** 2)
    )


@jit_for_threads
def _batch(vine: Vine, samples: Array) -> tuple[Vine, Array]:
    return jax.vmap(functools.partial(_statistic, vine))(samples)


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
    first, second = jax.random.split(as_key(key))
    u = pseudo_obs(data, first).astype(float_type())
    if u.ndim != 2 or u.shape[1] != vine.dim:
        raise ValueError(f"data must have shape (n, {vine.dim}), but has shape {u.shape}.")
    complete_rows(np.isnan(u).any(axis=1), "goodness_of_fit")
    size = int(np.clip(2**16 // u.size, 1, 8) if on_cpu() else np.clip(2**24 // u.size, 1, bucket(count)))
    fitted, observed = jax.tree.map(lambda leaf: leaf[0], _batch(vine, np.broadcast_to(u, (size, *u.shape))))

    def batch(key: Array) -> Array:
        draws = np.asarray(fitted.sample(key, size * len(u), scale="normal")).reshape(size, *u.shape)
        return _batch(fitted, ((draws.argsort(axis=1).argsort(axis=1) + 1) / (len(u) + 1)).astype(u.dtype))[1]

    statistics = np.concatenate(parallel_map(batch, list(jax.random.split(second, -(-count // size)))))[
        :count
    ]
    return Test(float(observed), float(1 + np.sum(statistics >= float(observed))) / (count + 1))
