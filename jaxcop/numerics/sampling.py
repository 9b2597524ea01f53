"""Independent standard normal scores, pseudo-random or quasi-random."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcop.base.runtime import float_type
from jaxcop.numerics import normal
from jaxcop.numerics.elementary import log

SOBOL_BITS = 30


def scores_from_bits(bits: Array) -> Array:
    """Normal scores that increase with unsigned random `bits`, and resolve both tails alike."""
    size = 8 * bits.dtype.itemsize
    signed = lax.bitcast_convert_type(bits, np.dtype(f"int{size}"))
    from_end = jnp.where(signed < 0, ~signed, signed).astype(float_type())
    return normal.signed(signed >= 0, log((from_end + 0.5) * 2.0**-size))


def random_scores(key: Array, shape: tuple[int, ...]) -> Array:
    return scores_from_bits(jax.random.bits(key, shape, np.dtype(f"uint{8 * float_type().itemsize}")))
