"""Independent standard normal scores, pseudo-random or quasi-random."""

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array, lax
from scipy import special

from jaxcop.base.inputs import as_choice
from jaxcop.base.runtime import float_type
from jaxcop.numerics import normal
from jaxcop.numerics.elementary import log

_SOBOL_BITS = 30


def scores_from_bits(bits: Array) -> Array:
    """Normal scores that increase with unsigned random `bits`, and resolve both tails alike."""
    size = 8 * bits.dtype.itemsize
    signed = lax.bitcast_convert_type(bits, np.dtype(f"int{size}"))
    from_end = jnp.where(signed < 0, ~signed, signed).astype(float_type())
    return normal.signed(signed >= 0, log((from_end + 0.5) * 2.0**-size))


def random_scores(key: Array, shape: tuple[int, ...]) -> Array:
    return scores_from_bits(jax.random.bits(key, shape, _unsigned_type()))


def _sobol(n: int, dim: int) -> np.ndarray:
    if dim > scipy.stats.qmc.Sobol.MAXDIM or n > 2**_SOBOL_BITS:
        raise ValueError(
            f"Sobol points stop at {scipy.stats.qmc.Sobol.MAXDIM} variables and 2^30 rows. Use "
            "method='random'."
        )
    return scipy.stats.qmc.Sobol(dim, bits=_SOBOL_BITS, rng=0).random_base2(max(n - 1, 0).bit_length())[:n]


def sobol_scores(key: Array, n: int, dim: int) -> Array:
    """A scrambled Sobol sequence. The key sets its digital shift, so each key gives an unbiased estimate."""
    unsigned = _unsigned_type()
    return _shifted((_sobol(n, dim) * 2.0 ** (8 * unsigned.itemsize)).astype(unsigned), key)


def host_generator(key: Array) -> np.random.Generator:
    """For an algorithm that runs on the host. It depends on the key alone."""
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))


def fixed_points(n: int, dim: int) -> np.ndarray:
    """Scores for an integral that takes no key: n Sobol points, each moved to the middle of its strip."""
    return special.ndtri((np.floor(_sobol(n, dim) * n) + 0.5) / n).astype(float_type())


def draw_scores(key: Array, shape: tuple[int, ...], method: str) -> Array:
    """Rows of noise. Sobol points run along the first axis, and are shared along the inner ones."""
    if as_choice(method, "method", ("random", "sobol")) == "random":
        return _random_scores(key, shape)
    return sobol_scores(key, shape[0], shape[-1]).reshape(shape[0], *[1] * len(shape[2:]), shape[-1])


_random_scores = jax.jit(random_scores, static_argnums=1)


@jax.jit
def _shifted(points: Array, key: Array) -> Array:
    if key.ndim:
        return jax.vmap(_shifted, (None, 0))(points, key)
    return scores_from_bits(points ^ jax.random.bits(key, points.shape[-1:], points.dtype))


def _unsigned_type() -> np.dtype:
    return np.dtype(f"uint{8 * float_type().itemsize}")
