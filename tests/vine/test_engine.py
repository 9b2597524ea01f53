import copy
import pickle

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import jaxcop as jc
from jaxcop import pairs
from jaxcop.pairs.registry import CLASSIC
from tests.cases import KEY, approx, random_structure, random_vine

MIXED = (pairs.Independence, *CLASSIC)


def gaussian_vine(structure, correlation):
    def partial(edge):
        members = [edge.first, edge.second, *edge.given]
        precision = np.linalg.inv(correlation[np.ix_(members, members)])
        return pairs.Gaussian(-precision[0, 1] / np.sqrt(precision[0, 0] * precision[1, 1]))

    return jc.Vine(structure, [list(map(partial, structure.edges(t))) for t in range(structure.num_trees)])


def test_100_variable_gaussian_vine_matches_the_closed_form(bits):
    rng = np.random.default_rng(0)
    correlation = np.corrcoef(rng.normal(size=(100, 130)) + rng.normal(size=130))
    vine, u = gaussian_vine(random_structure(100, 0), correlation), rng.uniform(size=(700, 100))
    u = u.astype(f"float{bits}").astype(float)  # As jit rounds its arguments.
    z = special.ndtri(u)
    expected = stats.multivariate_normal(cov=correlation).logpdf(z) - stats.norm.logpdf(z).sum(axis=1)
    tolerance = {64: {"rtol": 0, "atol": 1e-9}, 32: {"rtol": 2e-5}}[bits]
    np.testing.assert_allclose(vine.log_prob(u), expected, **tolerance)
    np.testing.assert_allclose(jax.jit(vine.log_prob)(u), expected, **tolerance)
    order = list(vine.structure.order)
    coloured = z[:, order] @ np.linalg.cholesky(correlation[np.ix_(order, order)]).T
    found = np.asarray(vine.inverse_rosenblatt(z, scale="normal"))[:, order]
    np.testing.assert_allclose(found, coloured, atol={64: 1e-10, 32: 1e-4}[bits])


def test_logs_are_added_throughout():
    vine = jc.Vine(jc.Structure.dvine(range(12)), [[pairs.Gaussian(0.95)] * 11])
    assert vine.log_prob(np.tile([0.01, 0.99], 6)) == approx(-1118.28, abs=0.005)


@settings(max_examples=12)
@given(st.integers(0, 10_000), st.integers(1, 7))
def test_random_vines_agree_with_the_peer(bits, seed, trees):
    import pyvinecopulib as pv

    vine = random_vine(8, MIXED, seed, trees)
    peer = pv.Vinecop.from_json(jc.interop.to_vinecopulib(vine))
    noise = np.random.default_rng(seed).uniform(0.01, 0.99, (100, 8))
    u, tolerance = peer.inverse_rosenblatt(noise), {64: 1e-6, 32: 2e-4}[bits]
    np.testing.assert_allclose(vine.inverse_rosenblatt(noise), u, atol=tolerance)
    np.testing.assert_allclose(vine.rosenblatt(u), noise, atol=tolerance)
    np.testing.assert_allclose(vine.log_prob(u), peer.logpdf(u), atol=tolerance)


def test_a_second_vine_of_similar_size_compiles_nothing(compilations, on_xla):
    families = pairs.Clayton, pairs.Gumbel
    first = random_vine(8, families, 1)
    second, u = random_vine(7, families, 2, trees=4), np.random.default_rng(0).uniform(size=(900, 8))
    first.log_prob(u[:100]), first.sample(KEY, 100)
    jax.jit(lambda: 1)()
    assert compilations
    compilations.clear()
    second.log_prob(u[:, :7]), second.sample(KEY, 777)
    assert not compilations


@pytest.mark.parametrize("method", ["random", "sobol"])
def test_samples_follow_the_vine_and_the_key(method, bits):
    vine, state = random_vine(8, MIXED, 3), np.random.get_state()[1].copy()  # noqa: NPY002
    u = np.asarray(vine.sample(KEY, 2048, method=method))
    assert u.dtype == f"float{bits}"
    assert 0 < u.min() < u.max() < 1
    noise = np.asarray(vine.rosenblatt(u), float)
    assert stats.kstest(noise.ravel(), "uniform").pvalue > 1e-3
    assert np.abs(np.corrcoef(noise.T) - np.eye(8)).max() < {"random": 0.08, "sobol": 0.01}[method]
    np.testing.assert_array_equal(u, vine.sample(KEY, 2048, method=method))
    assert not np.isin(vine.sample(jax.random.key(1), 2048, method=method)[:3], u[:3]).any()
    np.testing.assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002


@pytest.mark.parametrize("edges", [[], [[pairs.Independence()] * 2]])
@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
def test_all_independence(edges, transform):
    vine, u = jc.Vine(jc.Structure.cvine(range(3)), edges), np.array([[0.1, 0.5, 0.7], [0.2, np.nan, 0.3]])
    np.testing.assert_array_equal(transform(vine.log_prob)(u), [0, np.nan])
    np.testing.assert_allclose(transform(vine.inverse_rosenblatt)(u[0]), u[0])
    assert vine.num_params == vine.unconstrained()[0].size == 0
    assert isinstance(vine.pair(1, 0), pairs.Independence)
    assert "3 variables" in vine.summary()


def test_shapes():
    vine = random_vine(3, [pairs.Gaussian])
    u = np.random.default_rng(0).uniform(size=(2, 2, 3))
    np.testing.assert_allclose(vine.log_prob(u)[1, 0], vine.log_prob(u[1, 0]))
    assert (vine.log_prob(u[0, :0]).shape, vine.sample(KEY, 0).shape, vine.rosenblatt(u).shape) == (
        (0,),
        (0, 3),
        u.shape,
    )


def test_summary_pairs_pickle_and_copy():
    edges = [[pairs.Clayton(3, 90), pairs.Independence()], [pairs.Gaussian(0.5)]]
    vine, u = jc.Vine(jc.Structure.dvine([2, 0, 1]), edges), np.full((100, 3), 0.3)
    assert repr(vine.pairs) == repr(edges)
    assert [line.split() for line in str(vine).splitlines()[3:]] == [
        ["0", "0", "2,0", "Clayton(theta=3,", "rotation=90)", "-0.600"],
        ["1", "0", "2,1", "|", "0", "Gaussian(rho=0.5)", "0.333"],
    ]
    expected = vine.log_prob(u)
    for twin in (pickle.loads(pickle.dumps(vine)), copy.copy(vine), copy.deepcopy(vine)):
        np.testing.assert_array_equal(twin.log_prob(u), expected)


PATH, PAIR = jc.Structure.dvine(range(3)), pairs.Gaussian(0.5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jc.Vine(PATH, [[PAIR]]), r"pairs\[0\] has 1 copulas"),
        (lambda: jc.Vine(PATH, [PAIR, PAIR]), "a list for each tree"),
        (lambda: jc.Vine(PATH, [[PAIR, 0.5]]), r"pairs\[0\]\[1\]"),
        (lambda: jc.Vine(PATH.truncated(1), [[PAIR, PAIR], [PAIR]]), "only 1"),
        (lambda: jc.Vine(PATH, [[pairs.Frank([1, 2]), pairs.Frank([1, 2, 3])]]), "broadcast"),
        (lambda: jc.Vine(PATH, []).log_prob(np.zeros((5, 2))), r"shape \(..., 3\)"),
        (lambda: jc.Vine(PATH, []).log_prob([0.1, -2, 0.3]), "column 1.*pseudo_obs"),
        (lambda: jc.Vine(PATH, []).sample(KEY, 5, method="halton"), "method must be one of"),
        (lambda: jc.Vine(PATH, [[PAIR, PAIR]]).pair(0, 2), "no edge 2"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises((ValueError, TypeError, IndexError), match=message):
        call()
