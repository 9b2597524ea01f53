import json
import runpy
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy import optimize, stats

import jaxcop as jc
from jaxcop import margins as m
from tests.cases import KEY, approx, shared_path, shared_table
from tests.margins.cases import CONTINUOUS, COUNTS, OTHERS

SHORT = {
    "logis": "logistic",
    "norm": "normal",
    "exp": "exponential",
    "invgamma": "inversegamma",
    "invgauss": "inversegaussian",
    "invweibull": "inverseweibull",
    "llogis": "loglogistic",
    "lnorm": "lognormal",
    "lgamma": "loggamma",
    "kumar": "kumaraswamy",
    "logitnorm": "logitnormal",
}


def reference():
    return json.loads(shared_path("abalone_reference.json").read_text())


def test_abalone_margins_match_the_reference(bits):
    frame = shared_table("abalone.csv").query("height < 0.5").eval("age = rings + 1.5")
    known = reference()
    for name, ranking in zip(
        known["columns"], jc.rank_margins(frame[known["columns"]], "classic"), strict=True
    ):
        expected = {SHORT.get(family, family): fit["aic"] for family, fit in known["margins"][name].items()}
        assert {each.family: each.aic for each in ranking if not each.skipped} == approx(expected, abs=0.1)
        assert all(each.skipped.startswith("support") for each in ranking if each.skipped)
        assert ranking.best.family == SHORT.get(known["best"][name], known["best"][name])


@pytest.mark.slow
def test_abalone_example():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "abalone.py"))
    ranking = example["main"](
        shared_path("abalone.csv"), ["gaussian", "student", "frank", "gumbel"]
    ).copula_ranking
    expected = {
        {"normal": "gaussian", "t": "student"}.get(name, name): aic
        for name, aic in reference()["copula_aic"].items()
    }
    assert {name: ranking[name].aic for name in expected} == approx(expected, abs=0.1)
    assert [each.family for each in ranking][:2] == ["vine", "student"]


@pytest.mark.parametrize(
    "truth", [each for each, _ in CONTINUOUS + COUNTS] + OTHERS, ids=lambda each: each.family
)
def test_no_nearby_member_fits_better(truth):
    x = np.asarray(truth.sample(KEY, 250))
    fitted = jc.fit_margin(x, truth.family)
    assert type(fitted) is type(truth)
    start = {name: float(getattr(fitted, name)) for name in fitted._parameters()}

    def loss(factors):
        values = {name: np.array(value * f) for (name, value), f in zip(start.items(), factors, strict=True)}
        return np.nan_to_num(
            -np.sum(np.asarray(fitted._replace(**values).log_prob(x))), nan=np.inf, posinf=1e9
        )

    found = optimize.minimize(loss, np.ones(len(start)), method="Nelder-Mead")
    assert loss(np.ones(len(start))) < found.fun + 1e-5
    assert jc.rank_margins(x, truth.family)[0].aic == approx(jc.aic(fitted, x), rel=1e-9)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_fits_do_not_depend_on_the_unit(unit, bits):
    x = stats.gamma(3).rvs(250, random_state=0)
    names = ["gumbel", "logistic", "gamma", "weibull", "student", "inversegaussian", "kernel"]
    plain, scaled = jc.rank_margins(x, names), jc.rank_margins(unit * x, names)
    for each in plain:
        assert scaled[each.family].aic - 500 * np.log(unit) == approx(each.aic, abs=0.02)


def test_a_named_family_that_cannot_fit_is_an_error():
    x = [-0.4, 0.0, 1.3, 2.2, 5.9, 8.1]
    with pytest.raises(ValueError, match=r"column 1: lognormal \(support: -0.4"):
        jc.fit_margin(np.c_[np.arange(1, 7), x], "lognormal")
    with pytest.raises(ValueError, match="whole numbers"):
        jc.fit_margin(x, ["poisson"])
    with pytest.raises(ValueError, match="must be one of"):
        jc.fit_margin(x, "lognorm")
    assert jc.rank_margins(x, ["lognormal", "normal"])["lognormal"].skipped.startswith("support")


def test_a_likelihood_with_no_maximum_is_reported():
    assert (
        jc.rank_margins(np.r_[np.zeros(90), np.arange(10)], ["student", "normal"])["student"].skipped
        == "no convergence"
    )


def test_bic_prefers_the_smaller_family():
    x = stats.gamma(1.08).ppf((np.arange(1000) + 0.5) / 1000)
    assert [jc.fit_margin(x, ["gamma", "exponential"], criterion=c).family for c in ("aic", "bic")] == [
        "gamma",
        "exponential",
    ]


def test_a_multimodal_column_gets_a_flexible_margin(bits):
    rng = np.random.default_rng(0)
    x, new = (np.r_[rng.normal(2, 0.05, 9 * n), rng.normal(9, 0.05, n)] for n in (10, 100))
    margin = jc.fit_margin(x)
    assert margin.family.startswith("kernel")
    assert stats.kstest(x, lambda x: np.asarray(margin.cdf(x))).statistic < 0.1
    truth = np.log(0.9 * stats.norm.pdf(new, 2, 0.05) + 0.1 * stats.norm.pdf(new, 9, 0.05))
    assert margin.log_prob(new).mean() > truth.mean() - 0.3


@pytest.mark.parametrize(
    "source",
    [
        stats.uniform(),
        stats.pareto(2),
        stats.expon(),
        stats.beta(2, 5),
        stats.gumbel_r(),
        stats.cauchy(),
        stats.lognorm(3),
        stats.poisson(2),
        stats.randint(1, 6),
        stats.binom(200, 0.3),
    ],
    ids=lambda source: source.dist.name,
)
def test_the_automatic_choice_holds_up_out_of_sample(source, bits):
    x, new = source.rvs(1000, random_state=1), source.rvs(1000, random_state=2)
    margin, whole = jc.fit_margin(x), x.dtype.kind == "i"
    step = 1 if whole else 0.05 * np.ptp(x)
    assert (np.asarray(margin.log_prob([x.min() - step, x.max() + step])) > -60).all()
    assert margin.log_prob(new).mean() > (source.logpmf if whole else source.logpdf)(new).mean() - 0.05
    draws = np.asarray(margin.sample(KEY, 1000))
    assert draws.min() >= 0 or x.min() < 0
    assert (draws == draws.round()).all() == whole


def test_small_normal_samples_seldom_get_a_kernel_and_it_then_does_little_harm():
    x, new = np.random.default_rng(0).normal(size=(100, 40)), stats.norm.ppf((np.arange(250) + 0.5) / 250)
    assert sum(margin.family.startswith("kernel") for margin in jc.fit_margin(x)) <= 2
    assert (
        np.mean([margin.log_prob(new) for margin in jc.fit_margin(x, "kernel")])
        > -stats.norm.entropy() - 0.08
    )


def test_exact_zeros_become_an_atom():
    rng = np.random.default_rng(0)
    x = np.where(rng.random(1000) < 0.3, 0, rng.lognormal(size=1000))
    for margin in (jc.fit_margin(x), jc.fit_margin(x, "lognormal", atoms=[0])):
        assert margin.pdf(0) == approx(np.mean(x == 0))
        assert margin.cdf(1.0) == approx(0.65, abs=0.03)


def test_pareto_tails_recover_the_tail_index():
    margin = jc.fit_margin(stats.t(2).rvs(30_000, random_state=0), "kernel_pareto")
    np.testing.assert_allclose(margin.tail_shape, 0.5, atol=0.12)


def test_missing_values_are_counted_and_left_out():
    x = np.r_[1.0, 2, 6, np.nan]
    ranking = jc.rank_margins(x, "normal")
    assert (ranking[0].rows, ranking.best.loc) == (3, 3)
    assert jc.bic(ranking.best, x) == approx(ranking[0].bic)


def test_a_large_offset_survives_float32():
    x = 1.7e9 + 3 * np.random.default_rng(0).normal(size=1000)
    with jax.enable_x64(False):
        margin = jc.fit_margin(x, "normal")
        np.testing.assert_allclose(margin.log_prob(x), stats.norm(x.mean(), x.std()).logpdf(x), atol=1e-4)
        np.testing.assert_allclose(
            margin.icdf(margin.cdf(x, scale="normal"), scale="normal"), x, rtol=0, atol=1e-4
        )
        with pytest.raises(TypeError, match="float32 cannot hold"):
            jax.jit(margin.log_prob)(x)
        with pytest.raises(ValueError, match="subtract the offset"):
            jc.fit_margin(x, "gamma")


def test_refine_takes_a_margin():
    x = stats.gamma(3, scale=1e-9).rvs(250, random_state=0)
    assert jc.refine(m.Gamma(1, 1e9), x).shape == approx(stats.gamma.fit(x, floc=0)[0], rel=1e-3)
