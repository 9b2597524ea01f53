"""A Gaussian vine is a linear map of normal scores, so one matrix product can replace its edges."""

import jax.numpy as jnp
from jax import Array

from jaxcop.numerics import normal
from jaxcop.numerics.elementary import once
from jaxcop.vine.machine import Form, Noise, Rows, observe
from jaxcop.vine.tasks import Job


def apply_matrix(job: Job, form: Form, matrix: Array, source: Rows | Noise) -> Array:
    """What the machine would give on a chunk. For `log_prob`, `matrix` is the Rosenblatt transform's."""
    z, missing = observe(source)
    result = jnp.matmul(matrix, z, precision="highest")
    if job == "log_prob":
        # The matrix is triangular in the sampling order.
        return missing + jnp.log(jnp.diag(matrix)).sum() + jnp.sum((z - result) * (z + result), axis=0) / 2
    scores = once(normal.saturate(result) + missing)
    return scores if form == "scores" else normal.to_unit(scores)
