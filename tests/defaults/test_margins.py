"""What users take from a margin: its moments, its tails and its atoms."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import jaxcop as jc
from jaxcop import margins as m
from tests.cases import KEY, approx, shared_table
from tests.margins.cases import CONTINUOUS, COUNTS, OTHERS, Mapped

LEVELS = (np.arange(1000) + 0.5) / 1000


def by_density(margin, ends):
    """The mean and the variance, by Simpson's rule on the density between each two of the ends."""
    x = np.linspace(ends[:-1], ends[1:], 201, axis=1)
    density = np.asarray(
        margin.pdf(np.clip(x, np.nextafter(x[:, :1], np.inf), np.nextafter(x[:, -1:], -np.inf)))
    )
    mean, square = (integrate.simpson(x**k * density, x=x).sum() for k in (1, 2))
    return mean, square - mean**2


@pytest.mark.parametrize(("margin", "peer"), CONTINUOUS, ids=lambda each: getattr(each, "family", ""))
def test_moments_and_upper_quantiles_are_scipys(margin, peer):
    if isinstance(peer, Mapped):
        z = np.arange(-18, 18, 0.05)
        x = np.where(
            z < 0, peer.ppf(stats.norm.cdf(np.minimum(z, 0))), peer.isf(stats.norm.sf(np.maximum(z, 0)))
        )
        weights = stats.norm.pdf(z) * 0.05
        expected = weights @ x, weights @ (x - weights @ x) ** 2
    else:
        expected = peer.stats("mv")
    assert (margin.mean(), margin.var()) == approx(expected, rel=1e-7)
    np.testing.assert_allclose(peer.sf(np.asarray(margin.isf([0.3, 1e-20]))), [0.3, 1e-20], rtol=1e-6)


@pytest.mark.parametrize(
    "margin",
    [
        *(each for each, _ in COUNTS),
        *OTHERS[1:],
        m.Categorical([0.2, 0.8], [1, 4]),
        m.Rounded(m.Gamma(0.7, 2)),
        m.Rounded(m.Normal(2.3, 0.2)),
        m.Shifted(m.Guarded(m.Inflated(m.Rounded(m.Normal(50, 300)), [0, 7], [0.1, 0.2]), 1, 2), 100),
    ],
    ids=repr,
)
def test_discrete_moments_are_sums(margin):
    k = np.arange(-3000.0, 3000)
    chances = np.asarray(margin.cdf(k) - margin.left_limit(k))
    assert (margin.mean(), margin.var()) == approx(
        (chances @ k, chances @ k**2 - (chances @ k) ** 2), rel=1e-5
    )
    likely = k[chances > 1e-4]
    np.testing.assert_array_equal(margin.isf(margin.sf(likely)), likely)


@pytest.mark.parametrize("shapes", [(0.1, 0.2), (-0.3, -0.5)])
def test_a_kernels_moments_and_quantiles_are_those_of_its_density(shapes):
    kernel = m.Kernel([0, 1, 3], [1, 2, 0.5], [0.1, 0.2], [0.5, 2], shapes, [-np.inf, np.inf], 3)
    far = np.geomspace(1e-2, 1e5, 400)
    assert (kernel.mean(), kernel.var()) == approx(
        by_density(kernel, np.r_[-far[::-1], 0, 1, 3, 3 + far]), rel=1e-6
    )
    z = np.linspace(-9, 9, 37)
    np.testing.assert_allclose(kernel.cdf(kernel.icdf(z, scale="normal"), scale="normal"), z, atol=1e-9)


def test_a_skewed_ts_moments_are_those_of_its_density():
    far = np.geomspace(1e-2, 1e5, 400)
    assert (OTHERS[0].mean(), OTHERS[0].var()) == approx(
        by_density(OTHERS[0], 1 + np.r_[-far[::-1], 0, far]), rel=1e-6
    )


def test_moments_that_do_not_exist_are_infinite_and_others_have_gradients():
    assert m.Pareto([0.5, 1.5, 3], 2).mean() == approx([np.inf, 6, 3])
    assert m.Student([1, 2, 4], 0, 1).var() == approx([np.inf, np.inf, 2])
    assert m.Inflated(m.LogLogistic(0.9, 1), [0], [0.5]).var() == m.Custom(stats.cauchy()).mean() == np.inf
    assert jax.grad(lambda sigma: m.LogNormal(0, sigma).mean())(2.0) == approx(2 * np.exp(2))
    assert repr(m.Poisson(mean=3)) == "Poisson(mean=3)"


@given(st.integers(0, 10**6), st.floats(0.3, 2), st.sampled_from([40, 300, 3000]))
def test_a_kernel_keeps_the_mean_and_the_spread(seed, sigma, n):
    x = np.random.default_rng(seed).lognormal(0, sigma, n)
    kernel = jc.fit_margin(x, "kernel")
    assert kernel.mean() == approx(x.mean(), rel=0.01)
    assert np.sqrt(kernel.var()) == approx(x.std(), rel=0.05)


def test_a_kernel_converges():
    truth = stats.lognorm(1.4)
    new = truth.ppf((np.arange(20_000) + 0.5) / 20_000)
    fits = (jc.fit_margin(truth.rvs(n, random_state=1), "kernel") for n in (500, 50_000))
    few, many = (truth.logpdf(new).mean() - fit.log_prob(new).mean() for fit in fits)
    assert many < min(few / 3, 0.002)


def test_insurance_claims_keep_their_mean_and_a_finite_variance():
    x = shared_table("loss_alae.csv").alae.to_numpy(float)
    margin = jc.fit_margin(x)
    assert margin.mean() == approx(12_588, rel=0.03)
    assert margin.isf(0.01) == approx(np.quantile(x, 0.99), rel=0.1)
    assert sum(np.isinf(each.var()) for each in jc.fit_margin(x.reshape(15, 100).T)) <= 3


@pytest.mark.parametrize(
    ("truth", "n"), [(stats.norm(), 30), (stats.expon(5), 50)], ids=["normal", "shifted"]
)
def test_no_automatic_margin_has_a_cliff(truth, n):
    new = truth.ppf(LEVELS)
    scores = [
        np.mean(np.asarray(each.log_prob(new))) for each in jc.fit_margin(truth.rvs((n, 50), random_state=8))
    ]
    assert min(scores) > truth.logpdf(new).mean() - 1


def test_an_infinite_variance_needs_evidence_and_is_named():
    model = jc.fit(
        {"wild": stats.t(1.3).ppf(LEVELS), "tame": np.random.default_rng(0).lognormal(0, 1.3, 1000)}
    )
    assert [np.isinf(margin.var()) for margin in model.margins] == [True, False]
    assert "Column 'wild': the variance is infinite" in model.summary()


def test_a_pareto_tail_may_be_short_and_rules_nothing_out():
    truth = stats.genpareto(-0.25)
    margin = jc.fit_margin(truth.ppf((np.arange(5000) + 0.5) / 5000) - 1, "kernelpareto")
    assert margin.tail_shape[1] == approx(-0.25, abs=0.04)
    assert margin.isf(1e-5) + 1 == approx(truth.isf(1e-5), rel=0.05)
    assert -50 < margin.log_prob(3.5) < -8


def test_far_clusters_leave_their_gap_empty(bits):
    rng = np.random.default_rng(0)
    margin = jc.fit_margin(np.r_[rng.normal(50, 10, 300), rng.normal(1e6, 10, 200)])
    before, after = margin.cdf([200, 1e6 - 200])
    assert after - before < 1e-6
    assert margin.pdf([50, 1e6]) == approx(np.array([0.6, 0.4]) * stats.norm(0, 10).pdf(0), rel=0.25)


def test_a_sentinel_is_an_atom_and_an_outlier_is_named():
    x = np.random.default_rng(0).normal(50, 10, 300)
    margin = jc.fit_margin(np.r_[x[3:], [-999] * 3])
    assert (margin.pdf(-999), margin.left_limit(-999), margin.cdf(-100)) == approx((0.01, 0, 0.01), abs=1e-6)
    assert "the outlier 1e+06" in jc.fit({"a": x, "y": np.r_[x[1:], 1e6]}).summary()


def test_heaps_are_told_from_a_lattice_and_from_chance():
    rng = np.random.default_rng(0)
    steps = rng.choice([25, 50], (342, 10))
    assert not any(
        hasattr(each, "atoms")
        for each in jc.fit_margin(np.round(rng.normal(4200, 900, steps.shape) / steps) * steps)
    )
    assert not jc.fit_margin(np.r_[np.zeros(5), rng.standard_t(4, 1252) / 100]).discrete
    assert jc.fit_margin(np.r_[np.full(850, 0.5), rng.normal(size=150)], "kernel").pdf(0.5) == approx(0.85)


def test_large_values_survive_float32():
    rng = np.random.default_rng(0)
    times = np.where(np.arange(1000) < 50, 0, rng.normal(1.7e9, 3600, 1000))
    masses = 2e30 * rng.lognormal(size=1000)
    with jax.enable_x64(False):
        model = jc.fit(np.c_[times, masses], {1: "lognormal"}, truncate=0)
        draws = model.sample(KEY, 2000)
        assert np.mean(draws[:, 0] == 0) == approx(0.05, abs=0.015)
        truth = stats.lognorm(np.log(masses).std(), scale=np.exp(np.log(masses).mean()))
        assert model.margins[1].var() == approx(truth.var(), rel=1e-4)
        assert model.log_prob([0, 3e30]) == approx(np.log(0.05) + truth.logpdf(3e30), abs=1e-4)
        assert model.margin_rankings[1][0].log_likelihood == approx(truth.logpdf(masses).sum(), abs=0.1)
