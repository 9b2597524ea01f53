import io
import sys

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxcop as jc
from jaxcop import copulas, margins, pairs
from jaxcop.execution import progress
from jaxcop.sklearn import VineDensity
from tests.cases import KEY, approx
from tests.inference.brute_force import BruteForce
from tests.inference.cases import gaussian_given, gaussian_vine
from tests.inference.test_conditional import CURVED, equicorrelated, orthant

NORMAL = margins.Normal(0, 1)


def test_a_pair_has_its_exact_cdf_in_either_order():
    tawn, x = pairs.Tawn(0.5, 0.9, 3.0, rotation=180), np.array([[5.5, 6.0], [-4.0, 0.3]])
    truth = np.asarray(tawn.cdf(x, scale="normal"))
    for pair, rows in ((tawn, x), (tawn.transpose(), x[:, ::-1])):
        model = jc.Joint([NORMAL] * 2, pair)
        for value, stderr in (model.cdf_estimate(rows), jax.jit(model.cdf_estimate)(rows)):
            np.testing.assert_allclose([value, 1 - value], [truth, 1 - truth], rtol=1e-6)
            assert not np.any(stderr)


def test_independent_blocks_and_archimedean_copulas_have_closed_forms():
    first, second = pairs.Gumbel(2.0), pairs.Clayton(3.0, 90)
    vine = jc.Vine(
        jc.Structure.dvine(range(5)), [[first, pairs.Independence(), second, pairs.Independence()]]
    )
    u = np.array([0.2, 0.7, 0.4, 0.5, 0.9])
    assert vine.cdf(u) == approx(first.cdf(u[:2]) * second.cdf(u[2:4]) * u[4], rel=1e-12)
    assert CURVED.cdf([1, 0.3, 0.6, 1]) == approx(CURVED.pair(0, 1).cdf([0.3, 0.6]), rel=1e-12)
    model = jc.Joint([NORMAL] * 5, copulas.Clayton(2.0, 5))
    assert model.cdf(stats.norm.ppf(u)) == approx((np.sum(u**-2.0) - 4) ** -0.5, rel=1e-10)
    for family in (copulas.Clayton, copulas.Gumbel, copulas.Frank, copulas.Joe):
        assert family(2.0, 3).cdf_estimate([[1, 1, 1], [1, 0.3, 1]]).value == approx([1, 0.3])


@pytest.mark.parametrize("z", [1.2, 3.0, 6.0])
def test_the_tolerance_holds_on_the_complement(z):
    factor = np.linspace(-15, 15, 3001)
    outside = -np.expm1(4 * stats.norm.logcdf(z * 2**0.5 - factor))
    truth = np.trapezoid(stats.norm.pdf(factor) * outside, factor)
    value, stderr = equicorrelated(4).cdf_estimate(np.full(4, z), scale="normal")
    assert 0 < stderr <= 0.005 * (1 - value)
    assert 1 - value == approx(truth, abs=4 * stderr)


def test_the_tail_of_a_wide_gaussian_copula():
    copula, u = copulas.Gaussian(0.5 + 0.5 * np.eye(30)), np.full(30, 0.01)
    truth = orthant(30, stats.norm.ppf(0.01))
    assert copula.cdf(u) == approx(truth, rel=0.02)
    assert jax.jit(copula.cdf)(u) == approx(truth, rel=0.05)


def test_the_cdf_does_not_depend_on_the_order_of_the_columns():
    u, order = np.array([0.3, 0.8, 0.5, 0.6]), [2, 0, 3, 1]
    relabelled = jc.Vine(jc.Structure.dvine(np.argsort(order)), CURVED.pairs)
    assert relabelled.cdf(u[order]) == approx(CURVED.cdf(u), rel=1e-9)
    matrix = gaussian_vine(4)[1]
    permuted = copulas.Student(matrix[np.ix_(order, order)], 4)
    assert permuted.cdf(u[order]) == approx(copulas.Student(matrix, 4).cdf(u), rel=1e-9)


def test_values_of_a_continuous_column_are_no_event():
    model = jc.Joint({"a": NORMAL, "b": margins.Poisson(2.0)}, pairs.Gaussian(0.5))
    with pytest.raises(ValueError, match=r"'a' is given single values.*tuple"):
        model.probability(KEY, {"a": [-1, 1]})
    assert np.isnan(jax.jit(lambda a: model.probability(KEY, {"a": a}))(1.0)).all()
    np.testing.assert_allclose(model.probability(KEY, {"b": [0, 3]}).value, stats.poisson.pmf([0, 3], 2))


def holed_rows(matrix, n, share):
    rng = np.random.default_rng(0)
    x = rng.multivariate_normal(np.zeros(len(matrix)), matrix, n)
    return np.where(rng.random(x.shape) < share, np.nan, x)


def gaussian_log_density(matrix, x):
    known = np.flatnonzero(~np.isnan(x))
    return stats.multivariate_normal(cov=matrix[np.ix_(known, known)]).logpdf(x[known]) if len(known) else 0


@pytest.mark.parametrize(("dim", "n"), [(4, 12), (14, 60)], ids=["by pattern", "by scans"])
def test_gaps_are_integrated_out_of_a_density(dim, n, bits):
    vine, matrix = gaussian_vine(dim)
    x = holed_rows(matrix, n, 0.3)
    x[0] = np.nan
    truth = [gaussian_log_density(matrix, row) for row in x]
    for copula in (vine, copulas.Gaussian(matrix)):
        model = jc.Joint([NORMAL] * dim, copula)
        np.testing.assert_allclose(model.log_prob(x, integrate_missing=True), truth, atol=0.02)
        dependence = copula.log_prob(x, scale="normal", integrate_missing=True)
        np.testing.assert_allclose(dependence + np.nansum(stats.norm.logpdf(x), 1), truth, atol=0.02)
    given = model.condition(dict(enumerate(x.T))).log_evidence()
    np.testing.assert_allclose(given.value, truth, atol=0.02)
    with pytest.raises(TypeError, match="log_evidence"):
        jax.jit(lambda x: model.log_prob(x, integrate_missing=True))(x)


@pytest.mark.parametrize("copula", [CURVED, copulas.Gumbel(2.0, 4)], ids=["vine", "gumbel"])
def test_a_discrete_gap_is_summed_out(copula):
    levels = margins.Categorical([0.2, 0.5, 0.3], [1, 2, 5])
    model = jc.Joint([NORMAL, levels, levels, NORMAL], copula)
    rows = np.array([[0.3, level, 2, -0.5] for level in (1, 2, 5, np.nan)])
    truth = np.asarray(model.pdf(rows[:3])).sum()
    assert model.pdf(rows, integrate_missing=True)[3] == approx(truth, rel=0.01)
    u, lower = map(np.array, model.to_copula(rows))
    of_margins = 0.5 * stats.norm.pdf([0.3, -0.5]).prod()
    assert copula.pdf(u, lower, integrate_missing=True)[3] * of_margins == approx(truth, rel=0.01)


def test_the_evidence_counts_values_and_intervals():
    model = jc.Joint([margins.Normal(1, 2)] * 4, CURVED)
    value, stderr = model.condition({0: 3.0, 3: (None, -1.0)}).log_evidence()
    truth = BruteForce(jc.Vine(CURVED.structure, CURVED.pairs), {0: 1.0, 3: (None, -1.0)}).total
    assert value == approx(np.log(truth * stats.norm.pdf(3, 1, 2)), abs=4 * stderr + 1e-4)


def test_scikit_learn_scores_rows_with_gaps():
    x = holed_rows(gaussian_vine(3)[1], 200, 0.2)
    estimator = VineDensity("normal", families=["gaussian"]).fit(x)
    alone = np.flatnonzero(np.isnan(x[:, 1:]).all(axis=1) & ~np.isnan(x[:, 0]))
    scores = estimator.score_samples(x)
    np.testing.assert_allclose(scores[alone], estimator.model_.margins[0].log_prob(x[alone, 0]), atol=1e-6)
    assert estimator.score(x) == approx(scores.sum())


def test_a_wide_table_is_imputed_row_by_row():
    vine, matrix = gaussian_vine(24)
    model, x = jc.Joint([NORMAL] * 24, vine), holed_rows(matrix, 150, 0.15)
    means, spreads = x.copy(), np.ones(x.shape)
    for row, mean, spread in zip(x, means, spreads, strict=True):
        free, mean[free], covariance = gaussian_given(matrix, {j: v for j, v in enumerate(row) if v == v})
        spread[free] = np.sqrt(np.diag(covariance))
    assert np.abs((model.impute(x) - means) / spreads).max() < 0.1
    drawn = ((model.impute(x, KEY) - means) / spreads)[np.isnan(x)]
    assert stats.kstest(drawn, "norm").pvalue > 1e-3


def test_lone_gaps_get_their_median_or_likeliest_category():
    a, noise = np.random.default_rng(0).normal(size=(2, 400))
    data = pd.DataFrame({"a": a, "side": np.where(a + 0.3 * noise > 0, "right", "left")})
    model = jc.fit(data, "normal", families=["gaussian"])
    holed = data[:40].assign(a=data.a.mask(data.index < 20), side=data.side.where(data.index < 20))
    filled = model.impute(holed)
    np.testing.assert_allclose(
        filled.a[:20], model.predict_quantiles(holed[:20], "a", [0.5])[:, 0], atol=1e-6
    )
    chances = np.asarray(model.predict_proba(holed[20:], "side"))
    assert filled.side[20:].tolist() == np.array(model.classes("side"))[chances.argmax(axis=1)].tolist()


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_on_a_terminal_only(is_terminal, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    x = pd.DataFrame(holed_rows(np.eye(3), 50, 0.2))
    model = jc.fit(x, "normal", families=["gaussian"], progress=False)
    assert not stream.getvalue()
    model.impute(x)
    assert ("row" in stream.getvalue()) == is_terminal
