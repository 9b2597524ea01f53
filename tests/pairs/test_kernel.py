import jax
import numpy as np
import pytest
from scipy import special, stats

import jaxcop as jc
from jaxcop import pairs
from jaxcop.pairs import Kernel
from tests.cases import KEY, approx, central_difference, gaussian_rows, v_shaped_rows

N = 600
AXIS = np.linspace(0, 1, 41)
MESH = np.stack(np.meshgrid(AXIS, AXIS, indexing="ij"), axis=-1)
U = np.random.default_rng(3).uniform(size=(200, 2))


def probit_baseline(train, test):
    """The plain probit kernel estimate, with Silverman's bandwidth."""
    z, at = special.ndtri(train), special.ndtri(test)
    return stats.gaussian_kde(z.T, len(z) ** (-1 / 6)).logpdf(at.T) - stats.norm.logpdf(at).sum(axis=1)


def drawn_from(pair):
    return lambda n, seed: np.asarray(pair.sample(jax.random.key(seed), 5000))[:n]


@pytest.mark.parametrize(
    "draw",
    [
        v_shaped_rows,
        *map(drawn_from, [pairs.Clayton(3), *map(pairs.Gaussian, (0, 0.5, 0.995)), pairs.Student(0, 2)]),
    ],
)
def test_it_beats_the_plain_probit_estimator_on_new_rows(draw):
    trains, test = [jc.pseudo_obs(draw(N, seed)) for seed in range(4)], draw(5000, 9)
    assert np.mean([Kernel.from_data(u).log_prob(test) - probit_baseline(u, test) for u in trains]) > 0


@pytest.mark.parametrize("rows", [gaussian_rows(-0.93, N), v_shaped_rows(N), np.tile(U[:3], (200, 1))])
def test_it_is_an_exact_copula(rows, bits):
    kernel, tolerance = Kernel.from_data(rows), {64: 1e-12, 32: 3e-6}[bits]
    cdf = np.asarray(kernel.cdf(MESH), float)
    cells = np.diff(np.diff(cdf, axis=0), axis=1)
    assert cells.min() > -tolerance
    assert cells.sum() == approx(1, abs=tolerance)
    np.testing.assert_allclose([cdf[-1], cdf[:, -1]], [AXIS, AXIS], atol=tolerance)


def test_hfuncs_and_density_are_derivatives_of_the_cdf():
    kernel = Kernel.from_data(v_shaped_rows(N))
    slopes = jax.grad(lambda u: kernel.cdf(u).sum())(U)
    np.testing.assert_allclose(slopes, np.c_[kernel.hfunc1(U), kernel.hfunc2(U)], atol=1e-10)
    np.testing.assert_allclose(jax.grad(lambda u: kernel.hfunc1(u).sum())(U)[:, 1], kernel.pdf(U), rtol=1e-7)


def test_inverses_round_trip_in_the_tails(bits):
    kernel = Kernel.from_data(v_shaped_rows(N))
    z = np.random.default_rng(0).normal(size=(200, 2)) * np.geomspace(1, 20, 200)[:, None]
    tolerance = {64: 1e-8, 32: 2e-3}[bits]
    back = kernel.hfunc1(np.c_[z[:, 0], kernel.hinv1(z, scale="normal")], scale="normal")
    np.testing.assert_allclose(back, z[:, 1], atol=tolerance)
    back = kernel.hfunc2(np.c_[kernel.hinv2(z, scale="normal"), z[:, 1]], scale="normal")
    np.testing.assert_allclose(back, z[:, 0], atol=tolerance)


@pytest.mark.parametrize(
    "fit", [Kernel.from_data, lambda u: Kernel.from_data(u, 0.3), lambda u: jc.fit_pair(u, "kernel")]
)
def test_swapping_the_columns_transposes_the_fit(fit):
    u = v_shaped_rows(N)
    np.testing.assert_allclose(fit(u[:, ::-1]).grid, fit(u).transpose().grid, rtol=1e-7)


def test_rank_correlations_match_its_samples():
    kernel = Kernel.from_data(drawn_from(pairs.Clayton(3))(N, 0))
    u = np.asarray(kernel.sample(KEY, 200_000))
    assert stats.kendalltau(*u.T)[0] == approx(kernel.tau(), abs=0.004)
    assert stats.spearmanr(*u.T)[0] == approx(kernel.spearman(), abs=0.004)


def test_fit_is_differentiable_in_its_data_and_bandwidth():
    x, direction = np.random.default_rng(0).normal(size=(2, 80, 2)) @ [[1, 0.6], [0, 0.8]]

    @jax.jit
    def score(t):
        return Kernel.from_data(jc.soft_pseudo_obs(x + t[0] * direction), t[1]).log_prob(U).mean()

    start = np.array([0.0, 0.4])
    np.testing.assert_allclose(jax.grad(score)(start), central_difference(score, start, 1e-7), rtol=1e-5)


def test_grid_is_frozen_unless_asked_and_stays_a_copula():
    kernel = Kernel.from_data(v_shaped_rows(N))
    assert kernel.unconstrained()[0].size == 0
    theta, rebuild = kernel.unconstrained(grids=True)
    np.testing.assert_allclose(rebuild(theta).pdf(U), kernel.pdf(U), rtol=1e-5, atol=1e-5)
    noise = np.random.default_rng(0).normal(size=theta.shape)
    np.testing.assert_allclose(rebuild(theta + 3 * noise).cdf(MESH)[-1], AXIS, atol=1e-12)

    @jax.jit
    def score(t):
        moved = rebuild(theta + (0.1 + t[0]) * noise)
        return (moved.log_prob(U) + moved.hfunc2(U) + moved.hinv1(U)).sum()

    np.testing.assert_allclose(
        jax.grad(score)(np.zeros(1)), central_difference(score, [0.0], 1e-6), rtol=1e-5
    )


def test_rows_with_gaps_are_left_out():
    u = v_shaped_rows(N)
    np.testing.assert_allclose(
        Kernel.from_data(np.r_[u, [[np.nan, 0.5]]]).grid, Kernel.from_data(u).grid, rtol=1e-7
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Kernel(np.full((8, 8), 2.0)), "uniform margins"),
        (lambda: Kernel(np.ones((8, 7))), "square"),
        (lambda: Kernel.from_data(U[:2]), "too few rows"),
        (lambda: Kernel.from_data(U, 0), "bandwidth must lie"),
        (lambda: jax.jit(Kernel.from_data)(U), "needs a bandwidth"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
