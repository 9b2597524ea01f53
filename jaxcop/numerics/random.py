"""Random bits from a JAX key, the same on either library.

Compiling JAX's generator takes 0.15 s for each shape and as long again for each way to split a key, which is
longer than a small problem takes. So on NumPy the default generator, Threefry-2x32 of Salmon, Moraes, Dror
and Shaw (2011), is computed here. Keys of any other generator stay with JAX.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcop.core.arrays import is_traced, untraced
from jaxcop.core.precision import float_type

# Threefry's rotations, which alternate between groups of four rounds, and the constant of its key schedule.
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = np.uint32(0x1BD11BDA)
_WORDS_AT_ONCE = 2**15


class HostKey(NamedTuple):
    """The two words of a Threefry key, as NumPy arrays of one shape."""

    first: np.ndarray
    second: np.ndarray

    @classmethod
    def of(cls, key: Array) -> "HostKey":
        with untraced():
            words = np.asarray(jax.random.key_data(key))
        return cls(words[..., 0], words[..., 1])


type Key = Array | HostKey


def is_key(leaf: object) -> bool:
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def is_threefry(key: Array) -> bool:
    """Whether a key is of JAX's default generator, with its default layout of the bits."""
    return jax.random.key_impl(key) == "threefry2x32" and jax.config.values["jax_threefry_partitionable"]


def _threefry(key: HostKey, counters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two random words for each 64-bit counter. The key broadcasts against the counters."""
    schedule = [np.atleast_1d(word) for word in (key.first, key.second, key.first ^ key.second ^ _PARITY)]
    counters = np.atleast_1d(counters).astype(np.uint64, copy=False)
    x = (counters >> 32).astype(np.uint32) + schedule[0]
    y = counters.astype(np.uint32) + schedule[1]
    for group in range(1, 6):
        for bits_left in _ROTATIONS[(group - 1) % 2]:
            x += y
            y = ((y << bits_left) | (y >> (32 - bits_left))) ^ x
        x += schedule[group % 3]
        y += schedule[(group + 1) % 3] + np.uint32(group)
    return x, y


def fold_in(key: Key, numbers: Any) -> Key:
    """A new key for each of a vector of `numbers`, along a new last axis of the keys."""
    if isinstance(key, HostKey):
        return HostKey(*_threefry(HostKey(*(word[..., None] for word in key)), numbers))
    if key.ndim:
        return jax.vmap(fold_in, (0, None))(key, numbers)
    return jax.vmap(jax.random.fold_in, (None, 0))(key, numbers)


def stacked(keys: Sequence[Key]) -> Key:
    if isinstance(keys[0], HostKey):
        return HostKey(*np.stack(keys, axis=1))
    return jnp.stack(keys)  # pyright: ignore[reportArgumentType]


def bits(key: Key, shape: tuple[int, ...], dtype: np.dtype) -> Any:
    """Unsigned integers of 32 or 64 bits. An array of keys adds its axes in front."""
    if not isinstance(key, HostKey):
        return (
            jax.vmap(lambda each: bits(each, shape, dtype))(key)
            if key.ndim
            else jax.random.bits(key, shape, dtype)
        )
    size = math.prod(shape)
    words = HostKey(*(word.reshape(-1, 1) for word in key))
    result = np.empty((len(words.first), size), dtype)
    keys_at_once = max(_WORDS_AT_ONCE // max(size, 1), 1)
    for row in range(0, len(result), keys_at_once):
        rows = slice(row, row + keys_at_once)
        for start in range(0, size, _WORDS_AT_ONCE):
            counters = np.arange(start, min(start + _WORDS_AT_ONCE, size))
            x, y = _threefry(HostKey(*(word[rows] for word in words)), counters)
            joined = x ^ y if dtype == np.uint32 else x.astype(dtype) << 32 | y
            result[rows, start : start + _WORDS_AT_ONCE] = joined
    return result.reshape((*key.first.shape, *shape))


def unsigned_type() -> np.dtype:
    return np.dtype(f"uint{8 * float_type().itemsize}")


def split(key: Array, count: int) -> list[Array]:
    """The keys of `jax.random.split`."""
    if is_traced(key):
        return list(jax.random.split(key, count))
    with untraced():
        if not is_threefry(key):
            return list(jax.random.split(key, count))
        return list(map(_wrapped, np.stack(_threefry(HostKey.of(key), np.arange(count)), axis=-1)))


def derived(key: Array, number: int) -> Array:
    """`jax.random.fold_in`, for a concrete key."""
    with untraced():
        if not is_threefry(key):
            return jax.random.fold_in(key, number)
        return _wrapped(np.concatenate(_threefry(HostKey.of(key), np.array(number))))


def _wrapped(words: np.ndarray) -> Array:
    with untraced():
        return jax.random.wrap_key_data(jax.device_put(words), impl="threefry2x32")


def fixed_key() -> Array:
    """For an integral that takes no key. It is `jax.random.key(0)`."""
    return _wrapped(np.zeros(2, np.uint32))


def host_generator(key: Array) -> np.random.Generator:
    """For an algorithm that runs on the host. It depends on the key alone."""
    with untraced():
        return np.random.default_rng(np.asarray(jax.random.key_data(key)))
