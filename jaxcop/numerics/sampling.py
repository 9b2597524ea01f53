"""Independent standard normal scores, pseudo-random or quasi-random."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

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


def sobol_scores(key: Array, n: int, dim: int) -> Array:
    """A scrambled Sobol sequence. The key sets its digital shift, so each key gives an unbiased estimate."""
    from scipy.stats import qmc  # It takes longer to import than the rest of jaxcop.

    if dim > qmc.Sobol.MAXDIM or n > 2**_SOBOL_BITS:
        raise ValueError(
            f"Sobol points stop at {qmc.Sobol.MAXDIM} variables and 2^30 rows. Use method='random'."
        )
    points = qmc.Sobol(dim, bits=_SOBOL_BITS, rng=0).random_base2(max(n - 1, 0).bit_length())[:n]
    unsigned = _unsigned_type()
    return _shifted((points * 2.0 ** (8 * unsigned.itemsize)).astype(unsigned), key)


@jax.jit
def _shifted(points: Array, key: Array) -> Array:
    return scores_from_bits(points ^ jax.random.bits(key, points.shape[-1:], points.dtype))


def _unsigned_type() -> np.dtype:
    return np.dtype(f"uint{8 * float_type().itemsize}")
