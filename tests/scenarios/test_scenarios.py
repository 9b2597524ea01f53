import itertools
import runpy
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxcop as jc
from jaxcop import copulas, margins, pairs, scenarios
from jaxcop.scenarios import Moments, coupling, moments
from tests.cases import KEY, approx

ROWS = np.array([[0.3, 10], [-1.2, 30], [2.5, 40], [0.9, 20]])
EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "scenarios.py"))


def equicorrelated(dim):
    return 0.5 + 0.5 * np.eye(dim)


NORMAL = np.random.default_rng(0).standard_normal((1000, 10)) @ np.linalg.cholesky(equicorrelated(10)).T


def test_ranks_of_rows_joined_with_other_margins():
    ranks = scenarios.sample_ranks(KEY, ROWS, 4)
    assert sorted(ranks.tolist()) == [[1, 3], [2, 1], [3, 2], [4, 4]]
    found = scenarios.combine([[2, 1], [1, 3], [4, 4], [3, 2]], {"a": ROWS[:, 0], "b": stats.expon()})
    np.testing.assert_allclose(
        found.values, np.c_[ROWS[:, 0], [0.133531, 0.980829, 2.079442, 0.470004]], atol=1e-6
    )
    assert found.to_frame().columns.tolist() == ["a", "b"]
    assert found.probabilities.tolist() == [0.25] * 4


def test_margin_methods():
    fixed, means, matched = (
        scenarios.margin_values(margins.Normal(0, 1), 10, m) for m in ("quantiles", "means", "moments")
    )
    assert [fixed.var(), Moments.of(fixed).kurtosis, means.var()] == approx(
        [0.879787, 2.248793, 0.959046], abs=1e-6
    )
    assert list(Moments.of(matched)) == approx([0, 1, 0, 3], abs=1e-6)
    assert scenarios.margin_values(np.exp(NORMAL[:, 0]), 7, "means").mean() == approx(
        np.exp(NORMAL[:, 0]).mean()
    )
    assert list(Moments.of(scenarios.margin_values(Moments(1, 2, 0.5, 4), 50))) == approx([1, 2, 0.5, 4])
    assert stats.kstest(scenarios.margin_values(stats.expon(), 500, "sample", KEY), "expon").pvalue > 0.01


def test_greedy_assignment_on_exact_targets():
    independent, u = pairs.Independence(), np.arange(1, 5) / 4
    ranks = scenarios.match_ranks(KEY, independent, 4, passes=0)
    assert ranks[:, 1].tolist() == [3, 1, 2, 4]
    assert [scenarios.deviation(KEY, each, independent) for each in (ranks, ranks[:, [0, 0]])] == approx(
        [0.0546875, 0.078125]
    )
    for table, expected in (
        (np.minimum.outer(u, u), [0, 1, 2, 3]),
        (np.maximum(np.add.outer(u, u) - 1, 0), [3, 2, 1, 0]),
    ):
        found = coupling.greedy(target := coupling.TableTarget(table, 2))
        assert (found[:, 1].tolist(), coupling.deviation(found, target)) == (expected, 0)
    ranks = scenarios.match_ranks(KEY, copulas.Clayton(1, 3), 6, passes=0)
    assert ranks.T[1:].tolist() == [[1, 4, 2, 6, 3, 5], [1, 3, 5, 4, 2, 6]]
    assert scenarios.deviation(KEY, ranks, copulas.Clayton(1, 3)) == approx(0.030803, abs=1e-6)
    assert scenarios.match_ranks(KEY, copulas.Clayton(2, 3), 5, passes=0).T[1:].tolist() == [
        [1, 3, 2, 5, 4],
        [1, 2, 3, 4, 5],
    ]


def best_of_all(copula, n):
    couplings = (np.c_[range(n), order] + 1 for order in itertools.permutations(range(n)))
    return min(couplings, key=lambda ranks: scenarios.deviation(KEY, ranks, copula))


def test_swaps_go_beyond_the_greedy_result():
    assert scenarios.generate(KEY, pairs.Clayton(2), 5, passes=0).report.deviation == approx(
        0.026294, abs=1e-6
    )
    assert scenarios.deviation(KEY, best_of_all(pairs.Clayton(2), 5), pairs.Clayton(2)) == approx(
        0.025305, abs=1e-6
    )
    greedy, improved = (
        scenarios.generate(KEY, NORMAL, 100, passes=passes).report.deviation for passes in (0, 2)
    )
    assert greedy == approx(0.004701, abs=1e-6)
    assert improved < greedy - 1e-4


@given(st.integers(2, 30), st.integers(1, 4), st.integers(3, 60), st.integers(0, 99))
def test_couplings_are_permutations_and_swaps_never_hurt(size, dim, n, seed):
    rng = np.random.default_rng(seed)
    data = rng.normal(size=(n, dim)).cumsum(axis=1).argsort(axis=0).argsort(axis=0)
    start = coupling.greedy(target := coupling.SampleTarget(data, size))
    ranks = coupling.improve(start, target, 1)
    assert all(sorted(column) == list(range(size)) for column in ranks.T)
    assert coupling.deviation(ranks, target) <= coupling.deviation(start, target) + 1e-12
    grid = np.arange(1, size + 1)[:, None, None]
    ours, theirs = (ranks + 1 <= grid).astype(float), ((data + 1) * size <= grid * n).astype(float)
    errors = np.einsum("isk,jsl->klij", ours, ours) / size - np.einsum("isk,jsl->klij", theirs, theirs) / n
    assert coupling.deviation(ranks, target) == approx(
        np.abs(errors[np.triu_indices(dim, 1)]).mean() if dim > 1 else 0
    )


def test_steps_of_the_moment_correction():
    mixed = moments.with_correlation(ROWS, np.linalg.cholesky([[1, 0.8], [0.8, 1]]))
    np.testing.assert_allclose(mixed[:, 1], [-1.005899, -0.472520, 1.653548, -0.175129], atol=1e-6)
    y = moments.standardised(stats.norm.ppf((np.arange(100) + 0.5) / 100))
    np.testing.assert_allclose(
        moments.cubic(y, 0.5, 4)[0], [-0.075621, 0.859277, 0.075621, 0.046275], atol=1e-6
    )
    found = scenarios.moment_matching(KEY, 100, Moments(0, 1, 0.5, 4), equicorrelated(3))
    np.testing.assert_allclose(
        [stats.skew(found.values), stats.kurtosis(found.values)], [[0.5] * 3, [1] * 3], atol=1e-6
    )
    np.testing.assert_allclose(np.corrcoef(found.values.T), equicorrelated(3), atol=1e-6)


def test_corrections_of_generated_scenarios():
    data = NORMAL[:, :3]
    plain, scaled, full, baseline = (
        scenarios.generate(KEY, data, 60, **options)
        for options in ({}, {"correction": "scale"}, {"correction": "moments"}, {"coupling": "moments"})
    )
    np.testing.assert_array_equal(scaled.ranks, plain.ranks)
    np.testing.assert_allclose(scaled.values.std(axis=0), data.std(axis=0))
    for found in (full, baseline):
        np.testing.assert_allclose(stats.kurtosis(found.values), stats.kurtosis(data), atol=1e-6)
        assert found.report.correlation_error < 1e-6
    assert full.report.deviation < baseline.report.deviation
    assert "Copula deviation" in str(full.report)


def test_principal_components_keep_the_leading_variance():
    values = scenarios.generate(KEY, NORMAL, 100, components=2, margins="means").values
    wanted = np.linalg.eigvalsh(np.cov(NORMAL.T, ddof=0))[-2:]
    np.testing.assert_allclose(
        np.linalg.eigvalsh(np.cov(values.T, ddof=0)), np.r_[np.zeros(8), wanted], rtol=0.02, atol=1e-9
    )


def test_asymmetric_dependence_is_kept_under_other_margins():
    found = scenarios.generate(
        KEY, pairs.Clayton(3, 180), 200, margins=[stats.norm(), margins.Exponential(1)]
    )
    low, high = np.sum((found.ranks <= 20).all(axis=1)), np.sum((found.ranks > 180).all(axis=1))
    assert [low, high] == approx(
        200 * pairs.Clayton(3).cdf([[0.9, 0.9], [0.1, 0.1]]) - np.array([160, 0]), abs=1.5
    )
    assert found.values[:, 1].mean() == approx(1, abs=0.01)


def test_discrete_columns_stay_on_their_values_and_ties_invent_nothing():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {
            "n": rng.poisson(0.3, 2000),
            "m": rng.poisson(0.3, 2000),
            "kind": rng.choice(["a", "b"], 2000),
            "x": rng.normal(size=2000),
        }
    )
    found = scenarios.generate(KEY, data, 100, margins="means", correction="scale")
    assert found.to_frame().dtypes.equals(data.dtypes)
    assert set(found.values[:, 0]) <= set(data.n)
    assert abs(np.corrcoef(found.ranks.T)[0, 1]) < 0.08
    with pytest.raises(ValueError, match="discrete column 'n'"):
        scenarios.generate(KEY, data, 100, correction="moments")


def test_scenarios_of_a_model_and_of_a_stress_case(bits):
    model = jc.Joint(dict.fromkeys("abc", margins.Normal(1, 2)), copulas.Gaussian(equicorrelated(3)))
    report = scenarios.generate(KEY, model, 100).report
    np.testing.assert_allclose(report.target_moments, np.tile([[1], [2], [0], [3]], 3), atol=1e-4)
    assert report.correlation_error < 0.06
    stress = scenarios.generate(KEY, model.condition({"a": -5}), 100, correction="moments")
    assert stress.names == ("a", "b", "c")
    np.testing.assert_allclose(stress.values.mean(axis=0), [-5, -2, -2], atol=0.05)


def test_known_portfolios():
    returns = np.array([[0.10, -0.02], [0.05, 0.02], [-0.06, 0.03], [0.03, -0.02], [0.02, 0.03]])
    assert [EXAMPLE["cvar"](returns, np.full(2, 0.5), level) for level in (0.6, 0.7)] == approx(
        [0.005, 0.008333], abs=1e-6
    )
    weights, value = EXAMPLE["least_cvar"](returns, 0.6)
    assert [*weights, value] == approx([5 / 21, 16 / 21, -1 / 4200])
    weights, mean = EXAMPLE["best_mean"](returns, 0.6, 0.01)
    assert [*weights, mean] == approx([0.75, 0.25, 0.023])


def test_stability_of_the_least_cvar():
    matrix, tail = equicorrelated(10), stats.norm.pdf(stats.norm.ppf(0.95)) / 0.05

    def fresh(coupling):
        def method(key, _, n):
            rows = np.asarray(jax.random.multivariate_normal(key, np.zeros(10), matrix, (1000,)))
            return scenarios.generate(key, rows, n, coupling=coupling, margins=[stats.norm()] * 10, passes=0)

        return method

    methods = {
        "sampled": fresh("sampled"),
        "moments": lambda key, _, n: scenarios.moment_matching(key, n, Moments(0, 1), matrix),
        "greedy": fresh("greedy"),
        "default": {},
    }
    study = scenarios.stability(
        KEY,
        NORMAL,
        lambda s: EXAMPLE["least_cvar"](s.values, 0.95),
        lambda w: tail * np.sqrt(w @ matrix @ w),
        [100],
        methods,
        30,
    )
    for name, (value, gap) in {
        "sampled": (1.33, 0.082),
        "moments": (1.38, 0.084),
        "greedy": (1.38, 0.063),
    }.items():
        assert study.trials[name, 100].in_sample.mean() == approx(value, abs=0.06)
        assert study.trials[name, 100].out_of_sample.mean() - 1.529749 == approx(gap, abs=0.025)
    assert 0 < study.trials["default", 100].in_sample.std() < study.trials["sampled", 100].in_sample.std()
    assert "out of sample" in str(study)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: scenarios.generate(KEY, NORMAL, 1), "at least 2"),
        (lambda: scenarios.generate(KEY, NORMAL, 10**5), "coupling='sampled'"),
        (lambda: scenarios.generate(KEY, np.where(NORMAL > 3, np.nan, NORMAL), 9), "missing values"),
        (lambda: scenarios.generate(KEY, NORMAL, 9, margins=[stats.norm()]), "10 columns, but there are 1"),
        (lambda: scenarios.generate(KEY, NORMAL, 9, correction="moments"), "more than 10 scenarios"),
        (lambda: scenarios.combine([[1], [2]], [[1, 2, 3]]), "3 values for 2 scenarios"),
        (lambda: scenarios.combine([[0], [1]], [[1, 2]]), "each of 1, ..., 2"),
        (
            lambda: scenarios.moment_matching(KEY, 50, Moments(0, 1), 1.9 * np.eye(3) - 0.9),
            "positive definite",
        ),
        (lambda: scenarios.moment_matching(KEY, 50, Moments(0, 1, 2, 4), np.eye(2)), "skewness² \\+ 1 = 5"),
        (lambda: scenarios.margin_values(Moments(0, 1, 0, 30), 10), "at most 8.1"),
        (lambda: scenarios.margin_values(Moments(0, 1, 0, 1.01), 100), "no cubic"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
