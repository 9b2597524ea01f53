"""Joint extremes of fitted pairs, and what a fit says of itself."""

import jax
import numpy as np
import optax
import pytest
from scipy import optimize, stats

import jaxcop as jc
from jaxcop import pairs
from jaxcop.numerics.mixing import mixing_weights
from tests.cases import KEY, approx, gaussian_rows


def ranks(pair, n, seed):
    return jc.pseudo_obs(np.asarray(pair.sample(jax.random.key(seed), n)))


def test_mixing_weights_are_the_maximum():
    x, prior = np.random.default_rng(0).normal(size=400), np.full(5, 0.1)
    densities = stats.norm.pdf(x, np.array([-2, -0.2, 0, 0.3, 5])[:, None])

    def loss(logs):
        return np.exp(logs).sum() * 400.5 - np.log(np.exp(logs) @ densities).sum() - prior @ logs

    best = optimize.minimize(loss, np.full(5, -1.6))
    assert loss(np.log(mixing_weights(densities, np.ones(400), prior))) < best.fun + 1e-3


@pytest.mark.parametrize("truth", [pairs.Gumbel(1.5, 180), pairs.Clayton(2), pairs.Student(0.5, 4)], ids=repr)
def test_a_kernel_keeps_joint_extremes_inside_the_data_and_past_it(truth):
    corners = np.c_[[0.1, 0.01, 1e-6], [0.1, 0.01, 1e-6]]
    found = np.mean(
        [jc.fit_pair(ranks(truth, 2500, seed), "kernel").cdf(corners) for seed in range(20)], axis=0
    )
    assert (np.abs(found / truth.cdf(corners) - 1) < [0.04, 0.12, 0.5]).all()


@pytest.mark.parametrize("sign", [1, -1])
def test_predictions_follow_a_trend_past_the_data(sign):
    a, noise = np.random.default_rng(0).normal(size=(2, 200))
    model = jc.fit({"a": a, "y": sign * a + 0.15 * noise}, "normal", target="y")
    assert model.copula.pair(0, 0).family == "kernel"
    new = np.array([-8.0, 5, 8])
    np.testing.assert_allclose(model.predict({"a": new}, "y"), sign * new, rtol=0.1)


@pytest.mark.parametrize("truth", [pairs.Gumbel(2, 180), pairs.Clayton(2)], ids=repr)
def test_a_near_tie_does_not_remove_a_tail(truth):
    found = [jc.fit_pair(ranks(truth, 500, seed)).cdf([1e-4, 1e-4]) for seed in range(25)]
    assert min(found) > truth.cdf([1e-4, 1e-4]) / 3


def test_an_estimate_on_a_bound_says_so(tmp_path):
    u = jc.pseudo_obs(gaussian_rows(0.999995, 500))
    vine = jc.fit_vine(u, ["frank"], shrink=True)
    jc.save(vine, tmp_path / "vine.json")
    for model in (
        jc.fit_pair(u, ["frank"]),
        jc.refit(pairs.Frank(3), u),
        jc.fit_copula(u, "frank"),
        vine,
        jc.load(tmp_path / "vine.json"),
    ):
        assert "theta is on a bound" in str(model)
    assert "df is on a bound" in repr(jc.fit_margin(np.linspace(0, 1, 200), "student"))
    assert not jc.fit_pair(gaussian_rows(0.5, 500), ["frank"]).status


@pytest.mark.slow
def test_a_fit_that_stops_short_says_so():
    assert (
        "did not converge"
        in jc.fit_vine(gaussian_rows(0.7, 2000), ["frank"], optimizer=optax.sgd(1e-9)).summary()
    )


def test_a_frank_copula_of_two_variables_may_be_negative():
    u = gaussian_rows(-0.7, 1000)
    copula = jc.fit_copula(u, "frank")
    theta = float(copula.theta)
    assert theta == approx(-5.7, abs=0.5)
    expected = -np.log1p(np.expm1(-theta * u).prod(axis=1) / np.expm1(-theta)) / theta
    np.testing.assert_allclose(copula.cdf(u), expected, rtol=1e-9)
    assert stats.kendalltau(*np.asarray(copula.sample(KEY, 4000)).T)[0] == approx(-0.5, abs=0.04)
    with pytest.raises(ValueError, match="Past two variables"):
        jc.copulas.Frank(-1, 3)


def test_a_family_of_the_wrong_sign_is_an_error_alone_and_skipped_in_a_list():
    u = gaussian_rows(1.4 * np.eye(3) - 0.4, 500)
    with pytest.raises(ValueError, match=r"negative.*Clayton"):
        jc.fit(u, "normal", "clayton")
    assert "negative" in jc.fit(u, "normal", ["clayton", "gaussian"]).copula_ranking["clayton"].skipped
    assert jc.fit_copula(gaussian_rows(np.eye(3), 500), "clayton").theta < 0.1


def test_edges_are_shrunk_if_they_had_to_win_against_independence():
    u = jc.pseudo_obs(gaussian_rows(0.25, 300))
    plain, shrunk = (jc.fit_vine(u, families) for families in (["gaussian"], ["independence", "gaussian"]))
    assert plain.pair(0, 0).rho == jc.fit_vine(u, ["independence", "gaussian"], shrink=False).pair(0, 0).rho
    assert 0 < shrunk.pair(0, 0).rho < plain.pair(0, 0).rho - 0.01
    found, expected = (jc.standard_errors(vine, u) for vine in (shrunk, plain))
    np.testing.assert_allclose(found.interval(), expected.interval(), atol=1e-4)
    assert (found.estimate[0], found.unshrunk[0]) == approx(
        (shrunk.pair(0, 0).rho, plain.pair(0, 0).rho), abs=1e-3
    )
