"""Independent standard normal scores, pseudo-random or quasi-random."""

import functools

import jax
import numpy as np
import scipy
from jax import Array
from scipy import special

from jaxcop.core import xp
from jaxcop.numerics import normal, random
from jaxcop.numerics.random import HostKey, Key

_SOBOL_BITS = 30


def scores_from_bits(bits: Array) -> Array:
    """Normal scores that increase with unsigned random `bits`, and resolve both tails alike."""
    size = 8 * bits.dtype.itemsize
    signed = bits.view(f"int{size}")
    from_end = xp.where(signed < 0, ~signed, signed)
    return normal.signed(signed >= 0, xp.log((from_end.astype(float) + 0.5) * 2.0**-size))


def random_scores(key: Key, shape: tuple[int, ...]) -> Array:
    return scores_from_bits(random.bits(key, shape, random.unsigned_type()))


def _sobol(n: int, dim: int) -> np.ndarray:
    most = scipy.stats.qmc.Sobol.MAXDIM
    if dim > most or n > 2**_SOBOL_BITS:
        raise ValueError(f"Sobol points stop at {most} variables and 2^30 rows. Use method='random'.")
    return scipy.stats.qmc.Sobol(dim, bits=_SOBOL_BITS, rng=0).random_base2(max(n - 1, 0).bit_length())[:n]


def sobol_points(n: int, dim: int) -> np.ndarray:
    """A scrambled Sobol sequence, as unsigned integers."""
    unsigned = random.unsigned_type()
    return (_sobol(n, dim) * 2.0 ** (8 * unsigned.itemsize)).astype(unsigned)


@functools.lru_cache(maxsize=32)
def sobol_integers(n: int, dim: int) -> np.ndarray:
    """A scrambled Sobol sequence as 32-bit integers, for work on the host."""
    return (_sobol(n, dim) * 2.0**32).astype(np.uint32)


@functools.lru_cache(maxsize=4)
def fixed_points(n: int, dim: int) -> np.ndarray:
    """Scores for an integral that takes no key: n Sobol points, each moved to the middle of its strip."""
    return special.ndtri((np.floor(_sobol(n, dim) * n) + 0.5) / n)


def fixed_scores(count: int, like: Array) -> Array:
    """So many lines of scores, each as long as `like`. A longer line starts with a shorter one."""
    if xp.on_jax(like):
        return _lines_of_scores(jax.random.key(0, impl="threefry2x32"), count, len(like))
    return _host_lines(count, len(like))


def _lines_of_scores(key: Key, count: int, length: int) -> Array:
    keys = random.fold_in(key, np.arange(count, dtype=np.uint32))
    return scores_from_bits(random.bits(keys, (length,), np.dtype(np.uint32)))


@functools.lru_cache(maxsize=1)
def _host_lines(count: int, length: int) -> Array:
    return _lines_of_scores(HostKey.of(random.fixed_key()), count, length)
