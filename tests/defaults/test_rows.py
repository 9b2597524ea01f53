"""Rows as people hold them: with ties, copies, weights and gaps."""

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats

import jaxcop as jc
from jaxcop.sklearn import VineDensity, VineRegressor
from tests.cases import KEY, approx, gaussian_rows


def normals(correlation, n, seed=0):
    return special.ndtri(gaussian_rows(correlation, n, seed))


@pytest.mark.parametrize("zeros", [0.7, 0.9])
def test_columns_that_are_mostly_zero(zeros):
    def fitted(rho, seed):
        return jc.fit_vine(jc.pseudo_obs(np.maximum(normals(rho, 3000, seed) - special.ndtri(zeros), 0)))

    assert sum(fitted(0, seed).num_params == 0 for seed in range(10)) >= 9
    vine = fitted(0.6, 0)
    assert np.sin(np.pi / 2 * vine.pair(0, 0).tau()) == approx(0.6, abs=0.05)
    assert vine.discrete == ()
    assert len(np.unique(vine.sample(KEY, 100))) == 200
    assert np.isfinite(vine.log_prob([0.3, 0.4]))


def tetrachoric(x):
    chances = x.mean(axis=0)
    both = np.mean(x.all(axis=1))
    cdf = stats.multivariate_normal.cdf
    return optimize.brentq(
        lambda rho: cdf(special.ndtri(chances), cov=[[1, rho], [rho, 1]]) - both, -0.9, 0.9
    )


@pytest.mark.parametrize("method", ["average", "max", "min"])
def test_two_binary_columns_give_the_tetrachoric_correlation(method):
    x = normals(0.5, 1000) > [0, 0.7]
    u = stats.rankdata(x, method, axis=0) / 1001
    found = jc.fit_pair(u, ["gaussian"]), jc.refit(jc.pairs.Gaussian(0.1), u)
    assert [pair.rho for pair in found] == approx([tetrachoric(x)] * 2, abs=2e-3)
    assert jc.fit_copula(u, "gaussian").correlation[0, 1] == approx(tetrachoric(x), abs=2e-3)


@pytest.mark.slow
def test_refit_refine_and_standard_errors_treat_ties_alike():
    x = normals(0.5, 1000) > [0, 0.7]
    u = jc.pseudo_obs(x)
    vine, start = jc.fit_vine(u, ["gaussian"]), jc.pairs.Gaussian(0.1)
    found = jc.refine(start, u), jax.jit(jc.refit)(vine, u).pair(0, 0)
    assert [pair.rho for pair in found] == approx([tetrachoric(x)] * 2, abs=2e-3)
    assert np.isnan(jax.jit(jc.refit)(start, u).rho)
    # The delta method, on the estimate as a function of the four cells.
    cells, counts = np.unique(x, axis=0, return_counts=True)
    slopes = [(tetrachoric(np.r_[x, [cell]]) - tetrachoric(x)) for cell in cells]
    assert jc.standard_errors(vine, u).stderr == approx([np.sqrt(counts @ np.square(slopes))], rel=0.03)


def test_repeated_rows_are_weights():
    u = jc.pseudo_obs(normals(0.5 + 0.5 * np.eye(3), 200))
    counts = np.random.default_rng(0).poisson(1, 200)
    repeated, weighted = (
        jc.fit_vine(np.repeat(u, counts, axis=0), "kernel"),
        jc.fit_vine(u, "kernel", weights=counts),
    )
    np.testing.assert_allclose(repeated.log_prob(u), weighted.log_prob(u), atol=1e-8)


@given(
    st.lists(st.tuples(st.integers(0, 6), st.integers(1, 4)), min_size=3, max_size=20), st.floats(1e-9, 1e9)
)
def test_weighted_ranks_follow_the_weighted_cdf(rows, scale):
    x, counts = np.array(rows).T
    u, lower = jc.discrete_obs(x, weights=scale * counts)
    np.testing.assert_allclose(u, (x[:, None] >= x) @ counts / counts.sum())
    np.testing.assert_allclose(lower, (x[:, None] > x) @ counts / counts.sum())
    size = counts.sum() ** 2 / (counts @ counts)
    np.testing.assert_allclose(
        jc.pseudo_obs(x, weights=scale * counts), (size * (u + lower) + 1) / (2 * size + 2)
    )


def test_product_weights_leave_independent_columns_independent():
    x = normals(0, 2000)
    weights = np.exp(0.6 * x.sum(axis=1))
    u = jc.pseudo_obs(x, weights=weights)
    np.testing.assert_allclose(jax.jit(jc.pseudo_obs)(x, weights=weights), u)
    assert jc.fit_pair(u, ["gaussian"], weights=weights).rho == approx(0, abs=0.07)
    model = jc.fit(x, weights=weights)
    assert [margin.mean() for margin in model.margins] == approx(np.average(x, 0, weights), abs=0.02)


@pytest.mark.parametrize("family", ["gaussian", "student", "gumbel"])
def test_weights_give_the_estimates_of_repeated_rows(family):
    rng = np.random.default_rng(0)
    u, counts = gaussian_rows(0.5 + 0.5 * np.eye(3), 300), rng.integers(0, 4, 300)
    copies = np.repeat(u, counts, axis=0)
    copies += 1e-10 * rng.random(copies.shape)
    weighted = jc.fit_copula(u, family, weights=counts)
    np.testing.assert_allclose(weighted.log_prob(u), jc.fit_copula(copies, family).log_prob(u), atol=0.02)
    assert jc.fit_margin(u[:, 0], "gamma", weights=counts).shape == approx(
        stats.gamma.fit(copies[:, 0], floc=0)[0]
    )


def test_rows_without_weight_are_absent_and_estimators_take_weights():
    frame = pd.DataFrame(normals(0.6, 200), columns=["a", "b"]).assign(kind=["x", "y"] * 99 + ["y", "z"])
    kept = np.arange(200) < 150
    options = {"margins": "normal", "families": ["gaussian"]}
    expected = jc.fit(frame[kept], **options).log_prob(frame[kept])
    np.testing.assert_allclose(
        VineDensity(**options).fit(frame, sample_weight=kept).score_samples(frame[kept]), expected
    )
    weights = np.exp(frame.b)
    regressor = VineRegressor(**options).fit(frame[["a"]], frame.b, sample_weight=weights)
    assert regressor.model_.margins[1].mean() == approx(np.average(frame.b, weights=weights))
    with pytest.raises(ValueError, match="column 'a' takes no weights"):
        jc.fit(frame, {"a": stats.norm}, weights=weights)


def test_bounds_on_a_table():
    data = {"a": np.random.default_rng(0).uniform(2, 5, 300), "kind": ["x", "y"] * 150}
    draws = np.asarray(jc.fit(data, bounds={"a": (2, 5)}).margins["a"].icdf([1e-9, 1 - 1e-9]))
    assert draws == approx([2, 5], abs=1e-3)
    for bounds, message in [
        ({"a": (3, 5)}, "'a' runs from"),
        ({"kind": (0, 1)}, "categories"),
        ((2, 5), "must map"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            jc.fit(data, bounds=bounds)


def with_gaps(x, slope):
    """The second column is missing the more often, the greater the first."""
    holed = x.copy()
    holed[np.random.default_rng(1).random(len(x)) < special.expit(slope * x[:, 0]), 1] = np.nan
    return holed


@pytest.mark.parametrize(("slope", "copula"), [(1, "vine"), (3, "vine"), (3, "gaussian")])
def test_values_that_are_missing_at_random(slope, copula):
    correlation = np.array([[1, 0.8, 0.6], [0.8, 1, 0.8], [0.6, 0.8, 1]])
    x = normals(correlation, 2000)
    holed = with_gaps(x, slope)
    model = jc.fit(holed, copula=copula)
    assert (model.margins[1].mean(), model.margins[1].var() ** 0.5) == approx((0, 1), abs=0.1)
    np.testing.assert_allclose(np.corrcoef(model.sample(KEY, 20_000).T), correlation, atol=0.05)
    assert np.mean(model.impute(holed[:400])[:, 1] - x[:400, 1]) == approx(0, abs=0.1)
    assert model.margin_rankings[1][0].rows == np.count_nonzero(~np.isnan(holed[:, 1]))


def test_selective_gaps_on_the_copula_scale():
    holed = with_gaps(normals(0.8, 2000), 3)
    fits = [
        jc.fit_pair(u, ["gaussian"]).rho
        for u in (jc.pseudo_obs(holed), special.ndtr(holed), jc.pseudo_obs(holed))
    ]
    assert fits == approx([0.8] * 3, abs=0.05)
    assert fits[0] == fits[2]


def test_a_class_that_is_missing_at_random_keeps_its_share():
    errors = []
    for seed in range(2, 6):
        x = normals(0.8, 2000, seed)
        x[:, 1] = x[:, 1] > 0.5
        errors.append(jc.fit(with_gaps(x, 1), truncate=0).margins[1].mean() - x[:, 1].mean())
    # The rows that are seen fall short by 0.12.
    assert np.mean(errors) == approx(0, abs=0.025)


def test_columns_that_are_never_seen_together_are_named(tmp_path):
    frame = pd.DataFrame(normals(0.8, 200), columns=["early", "late"])
    frame.iloc[:100, 1] = frame.iloc[100:, 0] = np.nan
    with pytest.warns(UserWarning, match="nothing is known.*early and late") as caught:
        jc.save(jc.fit(frame), tmp_path / "model.json")
    assert [each.filename for each in caught] == [__file__]
    summary = jc.load(tmp_path / "model.json").summary()
    assert "early and late" in summary
    assert "are independent" not in summary
