"""Array functions that run in the library of their arguments: JAX if any is a JAX array, or else NumPy.

Formulas are written once, against this module, and an executor decides which arrays they get. Constants
are plain NumPy arrays, which either library takes.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import lax

from jaxcop.core.module import Deferred, Module

type Function = Callable[..., Any]

_PLAIN_TYPES = frozenset({np.ndarray, np.float64, np.bool_, float, int, bool, str, type(None)})


def on_jax(*values: Any) -> bool:
    """Whether any of the values is, or holds, a JAX array."""
    for value in values:
        if type(value) in _PLAIN_TYPES:
            continue
        if isinstance(value, tuple | list):
            found = on_jax(*value)
        elif isinstance(value, Module):
            found = not (isinstance(value, Deferred) and value.is_lazy) and on_jax(*value._fields())
        else:
            found = isinstance(value, jax.Array)
        if found:
            return True
    return False


def either(numpy_body: Function, jax_body: Function) -> Function:
    """One function with a body for each library."""

    def function(*arguments: Any, **options: Any) -> Any:
        return (jax_body if on_jax(*arguments) else numpy_body)(*arguments, **options)

    return function


# The same in both libraries.
abs = either(np.abs, jnp.abs)
add = either(np.add, jnp.add)
any = either(np.any, jnp.any)
arccos = either(np.arccos, jnp.arccos)
arcsin = either(np.arcsin, jnp.arcsin)
arcsinh = either(np.arcsinh, jnp.arcsinh)
arctan2 = either(np.arctan2, jnp.arctan2)
arctanh = either(np.arctanh, jnp.arctanh)
argmax = either(np.argmax, jnp.argmax)
argsort = either(np.argsort, jnp.argsort)
broadcast_arrays = either(np.broadcast_arrays, jnp.broadcast_arrays)
broadcast_to = either(np.broadcast_to, jnp.broadcast_to)
ceil = either(np.ceil, jnp.ceil)
concatenate = either(np.concatenate, jnp.concatenate)
cumsum = either(np.cumsum, jnp.cumsum)
diag = either(np.diag, jnp.diag)
diagonal = either(np.diagonal, jnp.diagonal)
diff = either(np.diff, jnp.diff)
exp = either(np.exp, jnp.exp)
exp2 = either(np.exp2, jnp.exp2)
expm1 = either(np.expm1, jnp.expm1)
floor = either(np.floor, jnp.floor)
full_like = either(np.full_like, jnp.full_like)
insert = either(np.insert, jnp.insert)
isfinite = either(np.isfinite, jnp.isfinite)
isnan = either(np.isnan, jnp.isnan)
log = either(np.log, jnp.log)
log1p = either(np.log1p, jnp.log1p)
logaddexp = either(np.logaddexp, jnp.logaddexp)
maximum = either(np.maximum, jnp.maximum)
mean = either(np.mean, jnp.mean)
minimum = either(np.minimum, jnp.minimum)
moveaxis = either(np.moveaxis, jnp.moveaxis)
nan_to_num = either(np.nan_to_num, jnp.nan_to_num)
ones_like = either(np.ones_like, jnp.ones_like)
outer = either(np.outer, jnp.outer)
pad = either(np.pad, jnp.pad)
ravel = either(np.ravel, jnp.ravel)
rot90 = either(np.rot90, jnp.rot90)
round = either(np.round, jnp.round)
searchsorted = either(np.searchsorted, jnp.searchsorted)
sign = either(np.sign, jnp.sign)
sin = either(np.sin, jnp.sin)
sinh = either(np.sinh, jnp.sinh)
sort = either(np.sort, jnp.sort)
split = either(np.split, jnp.split)
sqrt = either(np.sqrt, jnp.sqrt)
stack = either(np.stack, jnp.stack)
sum = either(np.sum, jnp.sum)
swapaxes = either(np.swapaxes, jnp.swapaxes)
take_along_axis = either(np.take_along_axis, jnp.take_along_axis)
tanh = either(np.tanh, jnp.tanh)
unstack = either(np.unstack, jnp.unstack)
where = either(np.where, jnp.where)
zeros_like = either(np.zeros_like, jnp.zeros_like)

# np.clip spends longer on its checks than on a few hundred numbers.
clip = either(lambda x, low, high: np.minimum(np.maximum(x, low), high), jnp.clip)
cummax = either(np.maximum.accumulate, lax.cummax)
lgamma = either(lambda x: scipy.special.gammaln(x), lax.lgamma)
rsqrt = either(lambda x: 1 / np.sqrt(x), lax.rsqrt)
sigmoid = either(lambda x: scipy.special.expit(x), jax.nn.sigmoid)

# GPUs and TPUs round the factors of a product unless they are told not to.
matmul = either(np.matmul, lambda a, b: jnp.matmul(a, b, precision="highest"))


def matvec(matrix: Any, x: Any) -> Any:
    """Matrices (..., m, k) times vectors (..., k)."""
    return matmul(x, matrix.T) if matrix.ndim == 2 else matmul(matrix, x[..., None])[..., 0]


def join(*parts: Any) -> Any:
    """Numbers and vectors end to end, as `np.r_` joins them."""
    return jnp.r_[parts] if on_jax(*parts) else np.hstack(parts)


def cumsum_from_end(x: Any) -> Any:
    """Along the last axis, the sum of each entry and all that follow it."""
    if on_jax(x):
        return lax.cumsum(x, x.ndim - 1, reverse=True)
    return np.cumsum(x[..., ::-1], axis=-1)[..., ::-1]


def searchsorted_rows(rows: Any, values: Any) -> Any:
    """For each sorted row of numbers in [0, 1], how many of them lie under each of the `values`."""
    if on_jax(rows, values):
        return jax.vmap(jnp.searchsorted, (0, None))(rows, values)
    # One search serves all the rows, once each is lifted above the one before.
    lift = 2.0 * np.arange(len(rows))[:, None]
    return np.searchsorted((rows + lift).ravel(), values + lift) - rows.shape[1] * (lift // 2).astype(int)


def logsumexp(x: Any, axis: int = -1) -> Any:
    if on_jax(x):
        return jax.nn.logsumexp(x, axis)
    # SciPy's takes five times as long, and 0.1 ms on the smallest array.
    top = x.max(axis, keepdims=True)
    top = np.where(np.isfinite(top), top, 0)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(x - top).sum(axis)) + top.squeeze(axis)


def log_softmax(x: Any) -> Any:
    """Logarithms of shares that sum to 1 along the last axis."""
    if on_jax(x):
        return jax.nn.log_softmax(x)
    shifted = x - x.max(axis=-1, keepdims=True)
    return shifted - logsumexp(shifted)[..., None]


def _nan_on_failure(function: Function) -> Function:
    """NumPy raises on a singular matrix, where JAX gives NaN in the shape of the last argument."""

    def tolerant(*arrays: np.ndarray) -> np.ndarray:
        try:
            return function(*arrays)
        except np.linalg.LinAlgError:
            return np.full_like(arrays[-1], np.nan)

    return tolerant


cholesky = either(_nan_on_failure(np.linalg.cholesky), jnp.linalg.cholesky)
solve = either(_nan_on_failure(np.linalg.solve), jnp.linalg.solve)


def solve_lower(factor: Any, x: Any) -> Any:
    """The vectors y (..., k) with factor @ y = x, for lower triangular factors (..., k, k)."""
    if factor.ndim > 2:
        return solve(factor, x[..., None])[..., 0]
    from jax.scipy import linalg

    substitute = (linalg if on_jax(factor, x) else scipy.linalg).solve_triangular
    return substitute(factor, x.reshape(-1, len(factor)).T, lower=True, check_finite=False).T.reshape(x.shape)
