"""A Gaussian vine is a linear map of normal scores, so one matrix product can replace its edges."""

from collections.abc import Sequence

from jax import Array

from jaxcop.core import xp
from jaxcop.core.family import Family
from jaxcop.core.primitives import fusion_barrier
from jaxcop.numerics import normal
from jaxcop.pairs import Gaussian
from jaxcop.vine.engine.machine import Form, Noise, Rows, observe
from jaxcop.vine.engine.tasks import Job
from jaxcop.vine.layout import Layout

# An edge costs about as much as so many entries of the matrix.
_ENTRIES_FOR_AN_EDGE = 50


def is_linear(layout: Layout, stacks: Sequence[Family], job: Job, rows: int) -> bool:
    """Whether the matrix serves the job, and is quicker. Finding it costs a row for each variable."""
    dim = layout.structure.dim
    gaussian = [type(stack) for stack in stacks] == [Gaussian] and len(stacks[0].batch_shape) == 1
    serves = gaussian and isinstance(job, str) and not layout.discrete
    return serves and dim <= rows and dim**2 <= _ENTRIES_FOR_AN_EDGE * len(layout.stack)


def matrix_job(job: Job) -> Job:
    """The job whose results on the unit vectors are the columns of the matrix."""
    return "inverse" if job == "inverse" else "rosenblatt"


def apply_matrix(job: Job, form: Form, matrix: Array, source: Rows | Noise) -> Array:
    """What the machine would give on a chunk. For `log_prob`, `matrix` is the Rosenblatt transform's."""
    z, missing = observe(source)
    result = xp.matmul(matrix, z)
    if job == "log_prob":
        # The matrix is triangular in the sampling order.
        return missing + xp.log(xp.diag(matrix)).sum() + xp.sum((z - result) * (z + result), axis=0) / 2
    scores = fusion_barrier(normal.saturate(result) + missing)
    return scores if form == "scores" else normal.to_unit(scores)
