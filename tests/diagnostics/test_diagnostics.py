import jax
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jaxcop as jc
from jaxcop import diagnostics, pairs
from tests.cases import KEY, approx, gaussian_rows

R = np.array([[1, 0.6, 0.4], [0.6, 1, 0.5], [0.4, 0.5, 1]])
VINE = jc.Vine(
    jc.Structure.dvine([0, 1, 2]), [[pairs.Gaussian(0.6), pairs.Gaussian(0.5)], [pairs.Gaussian(0.3)]]
)


@pytest.mark.parametrize("n", [50, 51, 3000])
@pytest.mark.parametrize("gaps", [False, True])
def test_matrices_against_pandas(n, gaps):
    x = np.round(10 * gaussian_rows(R, n))
    x[: 9 * gaps, 0] = x[5 : 14 * gaps, 1] = np.nan
    for measure in (diagnostics.kendall, diagnostics.spearman):
        np.testing.assert_allclose(measure(x), pd.DataFrame(x).corr(measure.__name__), atol=1e-12)


def test_tail_dependence_against_the_cdf():
    pair = pairs.Clayton(2)
    lower, upper = diagnostics.tail_dependence(pair.sample(KEY, 100_000), 0.05)
    low, high = pair.cdf([[0.05, 0.05], [0.95, 0.95]])
    assert [lower[0, 1], upper[0, 1], lower[0, 0]] == approx([low / 0.05, (high - 0.9) / 0.05, 1], abs=0.02)


def test_goodness_of_fit_holds_its_size_and_rejects_a_wrong_family():
    samples = gaussian_rows(0.6, 300 * 100).reshape(100, 300, 2)
    p = [
        diagnostics.goodness_of_fit(jax.random.key(i), pairs.Gaussian(0.3), u, 39).p_value
        for i, u in enumerate(samples)
    ]
    assert 0.04 <= np.mean(np.array(p) <= 0.1) <= 0.17
    assert 0.42 < np.mean(p) < 0.6
    assert (
        diagnostics.goodness_of_fit(KEY, pairs.Gaussian(0.3), pairs.Clayton(1.5).sample(KEY, 300)).p_value
        == 0.005
    )


def test_vuong_holds_its_size_and_finds_the_better_model():
    # A symmetric copula is as far from Clayton's as from its mirror image.
    first, second = pairs.Clayton(1.0), pairs.Clayton(1.0, 180)
    p = [
        diagnostics.vuong(first, second, u).p_value
        for u in gaussian_rows(0.5, 300 * 400).reshape(400, 300, 2)
    ]
    assert 0.025 < np.mean(np.array(p) < 0.05) < 0.08
    assert diagnostics.vuong(first, second, second.sample(KEY, 300)).statistic < -4
    assert diagnostics.vuong(first, first, gaussian_rows(0.5, 300)) == (0, 1)


def test_cross_validation_is_near_the_entropy():
    frame = pd.DataFrame(special.ndtri(gaussian_rows(R, 1000)), columns=list("abc"))
    frame.iloc[:5, 0] = np.nan
    found = diagnostics.cross_validate(KEY, frame, lambda rows: jc.fit(rows, "normal", families="gaussian"))
    assert abs(found.value + stats.multivariate_normal(cov=R).entropy()) < 3 * found.stderr < 0.15
    assert np.isnan(found.log_prob).tolist() == [True] * 5 + [False] * 995


def test_edge_tests_hold_their_size():
    samples = np.asarray(VINE.sample(KEY, 500 * 200)).reshape(200, 500, 3)
    fits = [(jc.refit(VINE, u), u) for u in map(jc.pseudo_obs, samples)]
    assert 0.015 <= np.mean([diagnostics.simplifying_assumption(*fit).p_value < 0.05 for fit in fits]) <= 0.09
    assert np.mean([diagnostics.worst_edges(*fit).p_value < 0.05 for fit in fits]) <= 0.07


def test_a_wrong_edge_ranks_first():
    truth = jc.Vine(VINE.structure, [[pairs.Gaussian(0.6), pairs.Clayton(2.0)], [pairs.Gaussian(0.3)]])
    u = jc.pseudo_obs(truth.sample(KEY, 500))
    found = diagnostics.worst_edges(jc.refit(VINE, u), u)
    assert (found[0].variables, found[0].family) == ("1,2", "Gaussian")
    assert found.p_value < 1e-6
    assert "1,2" in found._repr_html_()


def test_dependence_that_changes_with_the_given_variable_is_found():
    middle, first, noise = np.random.default_rng(0).normal(size=(3, 500))
    rho = 0.8 * np.tanh(middle)
    u = jc.pseudo_obs(np.c_[middle + first, middle, middle + rho * first + np.sqrt(1 - rho**2) * noise])
    assert diagnostics.simplifying_assumption(jc.refit(VINE, u), u).p_value < 1e-6
