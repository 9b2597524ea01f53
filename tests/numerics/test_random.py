"""The host's random bits are JAX's, to the last one."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxcop as jc
from jaxcop.numerics import random
from jaxcop.numerics.random import HostKey


@given(
    st.integers(0, 2**63 - 1),
    st.sampled_from([(), (0,), (5, 3), (70_001,)]),
    st.sampled_from(["uint32", "uint64"]),
)
def test_bits(seed, shape, dtype):
    key = jax.random.key(seed)
    np.testing.assert_array_equal(
        random.bits(HostKey.of(key), shape, np.dtype(dtype)), jax.random.bits(key, shape, dtype), strict=True
    )


@given(st.integers(0, 2**63 - 1), st.integers(0, 2**32 - 1))
def test_new_keys(seed, number):
    key, words = jax.random.key(seed), jax.random.key_data
    np.testing.assert_array_equal(list(map(words, random.split(key, 3))), words(jax.random.split(key, 3)))
    np.testing.assert_array_equal(words(random.derived(key, number)), words(jax.random.fold_in(key, number)))
    folded = random.fold_in(HostKey.of(key), np.array([number]))
    np.testing.assert_array_equal(np.ravel(folded), words(jax.random.fold_in(key, number)))


@pytest.mark.parametrize("impl", ["rbg", "legacy"])
def test_other_generators_give_the_draws_that_they_give_under_jit(impl):
    vine = jc.Vine(jc.Structure.dvine([0, 1]), [[jc.pairs.Gaussian(0.5)]])
    with jax.threefry_partitionable(impl != "legacy"), jc.execution("numpy"):
        key = jax.random.key(3, impl="rbg" if impl == "rbg" else None)
        for model in (vine.pair(0, 0), jc.margins.Normal(0, 1), *[vine] * (impl == "legacy")):
            np.testing.assert_allclose(
                model.sample(key, 9), jax.jit(model.sample, static_argnums=1)(key, 9), atol=1e-12
            )
