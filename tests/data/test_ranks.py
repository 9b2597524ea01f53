import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

import jaxcop as jc
from tests.cases import KEY, central_difference

tables = arrays(float, (9, 2), elements=st.sampled_from([-1.5, 0.0, 0.1, 2.0, 7.0, np.nan]))
traced_ranks = jax.jit(jc.pseudo_obs)


@given(tables)
def test_ranks_are_scipys_and_nan_is_never_ranked(x):
    expected = stats.rankdata(x, axis=0, nan_policy="omit") / (np.isfinite(x).sum(axis=0) + 1)
    np.testing.assert_allclose(jc.pseudo_obs(x), expected)
    np.testing.assert_allclose(traced_ranks(x), expected)
    np.testing.assert_allclose(jc.soft_pseudo_obs(x, 1e-6), expected)


def test_a_key_breaks_ties_at_random():
    x = np.repeat([[0, 0], [1, 1]], 500, axis=0)
    u = jc.pseudo_obs(x, KEY)
    np.testing.assert_allclose(np.sort(u[:500], axis=0).T * 1001, [np.arange(1, 501)] * 2)
    assert abs(np.corrcoef(u[:500].T)[0, 1]) < 0.15
    np.testing.assert_allclose(traced_ranks(x, KEY), u)


def test_columns_are_ranked_in_their_own_precision(bits):
    frame = pd.DataFrame({"time": 2**60 + np.array([2, 0, 1]), "x": 1.7e9 + np.array([0.1, 0.3, 0.2])})
    np.testing.assert_array_equal(jc.pseudo_obs(frame) * 4, [[3, 1], [1, 3], [2, 2]])
    np.testing.assert_allclose(jc.soft_pseudo_obs(frame["x"], 1e-3) * 4, [1, 3, 2], rtol=1e-6)


def test_nullable_and_masked_gaps_are_missing():
    frame = pd.DataFrame({"a": pd.array([3, None, 1], "Int64"), "b": [True, False, False]})
    np.testing.assert_allclose(jc.pseudo_obs(frame), [[2 / 3, 0.75], [np.nan, 0.375], [1 / 3, 0.375]])
    np.testing.assert_allclose(jc.pseudo_obs(np.ma.masked_equal([3, -99, 1], -99)), [2 / 3, np.nan, 1 / 3])


def test_soft_ranks_match_the_pairwise_sum_and_its_gradient():
    def pairwise(x):
        return (0.5 + stats.laplace.cdf((x[:, None] - x) / (0.3 * x.std())).sum(axis=1)) / (len(x) + 1)

    x = np.r_[np.random.default_rng(0).normal(size=10), 0.5, 0.5]
    np.testing.assert_allclose(jc.soft_pseudo_obs(x, 0.3), pairwise(x))
    np.testing.assert_allclose(
        jax.jacrev(jc.soft_pseudo_obs)(x, 0.3), central_difference(pairwise, x, 1e-7), atol=1e-6
    )


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (pd.DataFrame({"a": [1, 2], "price": ["3,50", "4"]}), "column 'price' of x holds '3,50'"),
        (pd.DataFrame({"a": [1, np.inf]}), "column 'a' of x holds inf in row 1"),
        (np.zeros((2, 2, 2)), "shape"),
        ([[1, 2], [3]], "different lengths"),
    ],
)
def test_bad_input_is_explained(x, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jc.pseudo_obs(x)
