import functools

import numpy as np
import pandas as pd
import pytest
from scipy.spatial import distance

import jaxcop as jc
from jaxcop.adaptation import mmd
from tests.cases import KEY, approx, gaussian_rows

adapt = functools.partial(jc.adapt, KEY, margins="normal", families=["independence", "gaussian"])


def exact(a, b, bandwidth):
    within, other, across = (
        np.exp(-distance.cdist(x, y, "sqeuclidean") / bandwidth**2 / 2) for x, y in ((a, a), (b, b), (a, b))
    )
    return sum((k.sum() - len(k)) / (k.size - len(k)) for k in (within, other)) - 2 * across.mean()


def test_statistics_match_the_sums_over_all_pairs():
    rng = np.random.default_rng(0)
    assert mmd.margin_statistics(np.array([0.0, 1, 2, 2, 4]), mmd.deal(rng, 3, 2, 0), 1) == approx(
        [-0.044748], abs=1e-6
    )
    x, deals = rng.standard_t(3, (300, 1)) + (np.arange(300) >= 200)[:, None], mmd.deal(rng, 200, 100, 0)
    assert mmd.margin_statistics(x[:, 0], deals)[0] == approx(
        exact(x[:200], x[200:], np.median(distance.pdist(x))), abs=1e-4
    )
    a, b = jc.pseudo_obs(gaussian_rows(0.8, 200)), jc.pseudo_obs(gaussian_rows(0.0, 100))
    expected = exact(a, b, np.median(distance.pdist(np.r_[a, b])))
    assert mmd.copula_statistics(rng, np.r_[a, b], deals)[0] == approx(expected, abs=1e-5)


@pytest.mark.parametrize(("other", "low", "high"), [(0.5, 0.03, 0.08), (0.0, 0.7, 0.84)])
def test_the_copula_test_has_its_size_and_power(other, low, high):
    rng = np.random.default_rng(0)
    samples = zip(
        gaussian_rows(0.5, 60_000).reshape(600, -1, 2),
        gaussian_rows(other, 30_000, 1).reshape(600, -1, 2),
        strict=True,
    )
    p = [mmd.p_value(mmd.copula_statistics(rng, np.r_[a, b], mmd.deal(rng, 100, 50, 99))) for a, b in samples]
    assert low < np.mean(np.array(p) <= 0.05) < high


def domain(seed, centre=0.0, recorded=0.0, slope=0.8, n=2000):
    x, noise = np.random.default_rng(seed).normal(size=(2, n))
    return pd.DataFrame({"x": x + centre + recorded, "y": slope * (x + centre) + 0.6 * noise})


@pytest.mark.parametrize(
    ("shift", "expected"), [({"recorded": 1}, [1, 0.36, 0.36]), ({"centre": 1}, [0.36, 1, 0.36])]
)
def test_known_errors_without_with_unsupervised_and_with_semi_supervised_adaptation(shift, expected):
    source, target, test = domain(0), domain(1, **shift), domain(2, **shift)
    blind, partial = adapt(source, target[["x"]]), adapt(source, target.assign(y=target.y[:400]))
    errors = [
        np.mean((model.predict(test, "y") - test.y.to_numpy()) ** 2) / test.y.var()
        for model in (blind.source_model, blind.model, partial.model)
    ]
    np.testing.assert_allclose(errors, expected, rtol=0.12)
    assert [factor.decision for factor in blind.report] == ["changed", "untested", "untested"]
    assert (partial.report["y"].target_rows, partial.report["y"].decision) == (
        400,
        "changed" if "centre" in shift else "pooled",
    )


def test_only_the_changed_edge_is_refitted():
    def table(seed, slope):
        rows = domain(seed, slope=slope)
        return rows.assign(w=(rows.x + np.random.default_rng(seed + 9).normal(size=2000) > 0))

    found = adapt(table(0, 0.8), table(1, -0.8), truncate=2, alpha=0.01)
    assert found.report.changed == ["x,y"]
    assert found.model.copula.pair(0, 0).rho == approx(-0.8, abs=0.03)
    assert "1 of 6 factors changed" in str(found.report)


def test_too_few_permutations():
    with pytest.raises(ValueError, match="no p-value reaches"):
        adapt(domain(0), domain(1), permutations=5)
