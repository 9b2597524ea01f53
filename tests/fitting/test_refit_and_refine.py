import jax
import numpy as np
import optax
import pytest
from scipy import optimize, special, stats

import jaxcop as jc
from jaxcop import pairs
from tests.cases import KEY, approx, gaussian_rows, random_vine, v_shaped_rows

PATH = jc.Structure.dvine(range(3))
TRUTH = np.array([2.0, 0.7, 1.0])


def build(theta):
    return jc.Vine(
        PATH, [[pairs.Clayton(theta[0], 90), pairs.Gaussian(theta[1])], [pairs.Clayton(theta[2], 180)]]
    )


def values(vine):
    return np.array([jax.tree.leaves(pair)[0] for tree in vine.pairs for pair in tree])


@pytest.fixture(scope="module")
def samples():
    return np.asarray(build(TRUTH).sample(KEY, 600 * 500), float).reshape(600, 500, 3)


def test_refit_is_the_tree_by_tree_fit(bits):
    vine = random_vine(5, [pairs.Clayton], seed=2)
    u = np.array(vine.sample(KEY, 2000))
    u[::7, 1] = np.nan
    expected = jc.fit_vine(u, ["clayton"], 2, vine.structure)
    start = jax.tree.map(lambda theta: theta + 5, expected)
    np.testing.assert_allclose(values(jc.refit(start, u)), values(expected), atol=1e-3)


def test_refit_reestimates_kernels_in_either_direction():
    u = np.c_[v_shaped_rows(500), v_shaped_rows(500, 1)[:, 0]]
    flat = pairs.Kernel(np.ones((84, 84)), tail_knots=10)
    fitted = jc.refit(jc.Vine(jc.Structure.dvine([2, 0, 1]), [[flat, flat], [flat]]), u)
    np.testing.assert_allclose(fitted.pair(0, 1).grid, pairs.Kernel.from_data(u[:, :2]).grid, rtol=1e-6)
    np.testing.assert_allclose(fitted.pair(0, 0).grid, pairs.Kernel.from_data(u[:, [2, 0]]).grid, rtol=1e-6)


def test_refit_gives_nan_or_an_error_for_unusable_data():
    u = gaussian_rows(0.5, 50)
    assert np.isnan(jax.jit(jc.refit)(pairs.Gaussian(0.1), u + 0.1).rho)
    with pytest.raises(ValueError, match="fewer than 3 rows"):
        jc.refit(pairs.Gaussian(0.1), u * [1, np.nan])


@pytest.mark.parametrize("margins", ["known", "ranks"])
@pytest.mark.slow
def test_standard_errors_match_the_spread_of_batched_refits(samples, margins):
    u = samples if margins == "known" else stats.rankdata(samples, axis=1) / 501
    batch = jax.vmap(jc.refit, (None, 0))(build(TRUTH), u)
    fits = [jax.tree.map(lambda leaf, i=i: leaf[i], jax.device_get(batch)) for i in range(len(u))]
    errors = [jc.standard_errors(fits[i], u[i], margins=margins) for i in range(150)]
    assert errors[0].labels == [(0, 0, "theta"), (0, 1, "rho"), (1, 0, "theta")]
    spread = np.std([values(fit) for fit in fits], axis=0)
    np.testing.assert_allclose(np.mean([each.stderr for each in errors], axis=0), spread, rtol=0.1)
    low, high = np.array([each.interval(0.9) for each in errors]).T
    assert 0.84 < np.mean((low.T < TRUTH) & (high.T > TRUTH)) < 0.95


def test_a_batch_of_refits_is_a_vine_with_a_batch_shape(samples):
    batch = jax.vmap(jc.refit, (None, 0))(build(TRUTH), samples)
    one = jax.tree.map(lambda leaf: leaf[7], batch)
    assert batch.batch_shape == batch.pair(1, 0).theta.shape == (600,)
    assert batch.pair(1, 0).theta[7] == one.pair(1, 0).theta
    assert batch.log_prob(samples[0, 0])[7] == approx(one.log_prob(samples[0, 0]))


def test_standard_errors_of_a_correlation_against_theory():
    u, rho = gaussian_rows(0.6, 20_000), 0.6
    known = jc.standard_errors(pairs.Gaussian(rho), u, "joint", "known").stderr * np.sqrt(len(u))
    ranked = jc.standard_errors(pairs.Gaussian(rho), jc.pseudo_obs(u), "joint").stderr * np.sqrt(len(u))
    assert (*known, *ranked) == approx(((1 - rho**2) / (1 + rho**2) ** 0.5, 1 - rho**2), rel=0.04)
    assert "on a bound" in repr(jc.standard_errors(pairs.Gaussian(0.999999), u))


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [({}, 2e-3), ({"optimizer": optax.adam(0.05)}, 2e-3), ({"batch_size": 100, "steps": 1500}, 0.03)],
    ids=["lbfgs", "adam", "minibatches"],
)
def test_refine_reaches_the_joint_maximum(samples, options, tolerance, bits):
    u = samples[0]
    with jax.enable_x64(True):
        bounds = [(0.1, 9), (-0.95, 0.95), (0.1, 9)]
        best = optimize.minimize(lambda theta: -build(theta).log_prob(u).sum(), TRUTH, bounds=bounds).x
    refined = jc.refine(build([1.0, 0.2, 0.0]), u, **options)  # The last starts on a bound.
    np.testing.assert_allclose(values(refined), best, atol=tolerance * {64: 1, 32: 2}[bits])


def test_refine_takes_an_optimiser_with_a_line_search():
    u = gaussian_rows(0.6, 500)
    refined = jc.refine(pairs.Gaussian(0.0), u, optax.lbfgs(), steps=20)
    assert refined.rho == approx(jc.fit_pair(u, ["gaussian"]).rho, abs=3e-4)


@pytest.mark.parametrize("batch_size", [None, 100])
def test_refine_never_returns_a_worse_vine(samples, batch_size):
    start = build(TRUTH)
    assert jc.refine(start, samples[0], optax.sgd(1e4), steps=5, batch_size=batch_size) is start


def test_refine_moves_grids_only_when_asked():
    u = v_shaped_rows(500)
    kernel = pairs.Kernel.from_data(u)
    assert jc.refine(kernel, u) is kernel
    assert jc.refine(kernel, u, steps=5, grids=True).log_prob(u).mean() > kernel.log_prob(u).mean() + 0.01


def test_all_independence_comes_back_unchanged():
    vine, u = jc.Vine(PATH, []), special.ndtr(np.random.default_rng(0).normal(size=(80, 3)))
    theta, rebuild = vine.unconstrained()
    assert jc.refine(vine, u) is vine
    assert jc.aic(jc.refit(vine, u), u) == 0
    assert jax.grad(lambda theta: rebuild(theta).log_prob(u).sum())(theta).shape == (0,)
    assert jc.standard_errors(vine, u).stderr.shape == (0,)


@pytest.mark.parametrize("function", [jc.refine, jc.standard_errors])
def test_incomplete_rows_are_not_dropped_silently(function):
    with pytest.raises(ValueError, match="1 have a missing value, the first being row 3"):
        function(pairs.Gaussian(0.5), np.r_[gaussian_rows(0.5, 3), [[np.nan, 0.5]]])
