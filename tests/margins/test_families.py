import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from scipy import integrate, special, stats

import jaxcop as jc
from jaxcop import margins as m
from jaxcop.margins.registry import PARAMETRIC
from tests.cases import KEY, approx, central_difference
from tests.margins.cases import CONTINUOUS, COUNTS, OTHERS

MEMBERS = [margin for margin, _ in CONTINUOUS + COUNTS] + OTHERS
KERNEL, TAILED = (
    jc.fit_margin(stats.t(3).rvs(500, random_state=0), name) for name in ("kernel", "kernelpareto")
)
BOUNDED = jc.fit_margin(stats.beta(0.8, 3).rvs(500, random_state=0), "kernel", bounds=(0, 1))


def test_every_family_has_a_case():
    assert {type(margin) for margin in MEMBERS} == set(PARAMETRIC)


@pytest.mark.parametrize(("margin", "truth"), CONTINUOUS, ids=[margin.family for margin, _ in CONTINUOUS])
def test_both_tails_against_scipy(margin, truth, bits):
    p = np.array([1e-30 if bits == 64 else 1e-12, 1e-9, 1e-4, 0.1, 0.45])
    if isinstance(margin, m.InverseGaussian):
        p = np.maximum(p, 1e-12)  # As far as SciPy's quantile goes.
    if isinstance(margin, m.Pareto):
        p = np.maximum(p, 1e-3)  # Closer to its bound, x has no digits left for the distance.
    x, rtol = np.r_[truth.ppf(p), truth.isf(p)], {64: 1e-9, 32: 3e-4}[bits]
    np.testing.assert_allclose(
        margin.icdf(special.ndtri(p) * [[1], [-1]], scale="normal").ravel(),
        x,
        rtol=100 * rtol if bits == 64 else rtol,
    )
    x = x.astype(f"float{bits}").astype(float)
    np.testing.assert_allclose(margin.log_prob(x), truth.logpdf(x), rtol=rtol, atol=rtol)
    np.testing.assert_allclose(margin.cdf(x), truth.cdf(x), rtol=rtol)
    np.testing.assert_allclose(margin.sf(x), truth.sf(x), rtol=rtol)


@pytest.mark.parametrize("a", [0.02, 0.7, 30.0, 1e5])
def test_gamma_and_beta_scores_against_mpmath_where_probabilities_underflow(a):
    z = np.array([-4.0, -1, 0.3, 5, 45] if a < 1 else [-45.0, -1, 0.3, 5, 45])
    x = np.asarray(m.Gamma(a, 1).icdf(z, scale="normal"))
    tails = [
        mpmath.gammainc(a, *((0, v) if s < 0 else (v, mpmath.inf)), regularized=True)
        for v, s in zip(x, z, strict=True)
    ]
    np.testing.assert_allclose([float(mpmath.log(t)) for t in tails], special.log_ndtr(-np.abs(z)), rtol=1e-7)
    x = stats.beta(a, 3.3).ppf([1e-4, 0.2, 0.9, 1 - 1e-9])
    np.testing.assert_allclose(m.Beta(a, 3.3).cdf(x), special.betainc(a, 3.3, x), rtol=1e-7)
    np.testing.assert_allclose(m.Beta(a, 3.3).sf(x), special.betaincc(a, 3.3, x), rtol=1e-7)


@pytest.mark.parametrize(
    ("margin", "truth"),
    [
        *COUNTS,
        (m.Poisson(5000.0), stats.poisson(5000)),
        (m.NegativeBinomial(900, 0.1), stats.nbinom(0.1, 0.1 / 900.1)),
    ],
    ids=lambda each: getattr(each, "family", ""),
)
def test_counts_against_scipy(margin, truth, bits):
    k, rtol = truth.ppf([1e-9, 0.01, 0.3, 0.5, 0.8, 0.999]), {64: 1e-8, 32: 1e-3}[bits]
    np.testing.assert_allclose(margin.log_prob(k), truth.logpmf(k), rtol=rtol)
    np.testing.assert_allclose(margin.cdf(k + 0.5), truth.cdf(k), rtol=rtol)
    np.testing.assert_allclose(margin.left_limit(k), truth.cdf(k - 1), rtol=rtol)
    np.testing.assert_allclose(
        margin.sf(3 * k[-1] if k[-1] < 99 else k), truth.sf(3 * k[-1] if k[-1] < 99 else k), rtol=rtol
    )
    np.testing.assert_allclose(margin.icdf(margin.cdf(k)), k, rtol=0 if bits == 64 else 1e-3)
    assert (np.asarray(margin.log_prob([-1, 0.5])) == -np.inf).all()


@pytest.mark.parametrize(
    "margin", [OTHERS[0], KERNEL, TAILED, BOUNDED], ids=["skewt", "kernel", "tails", "bounded"]
)
def test_density_is_the_slope_of_the_cdf_and_the_quantile_inverts_it(margin):
    z = np.linspace(-5, 5, 20_001)
    x = np.asarray(margin.icdf(z, scale="normal"))
    np.testing.assert_allclose(margin.cdf(x, scale="normal"), z, atol=1e-7)
    np.testing.assert_allclose(
        integrate.cumulative_trapezoid(margin.pdf(x), x), special.ndtr(z[1:]) - special.ndtr(-5), atol=1e-4
    )


def test_skewed_t_is_two_stretched_halves():
    t, margin = stats.t(5), m.SkewStudent(5, 2, 0, 1)
    np.testing.assert_allclose(margin.cdf([-30, 0]), [0.4 * t.cdf(-60), 0.2], rtol=1e-9)
    np.testing.assert_allclose(margin.sf([30, 0]), [1.6 * t.sf(15), 0.8], rtol=1e-9)


def test_kernel_margin_keeps_to_its_bounds(bits):
    assert BOUNDED.cdf(0.0) == 0
    assert BOUNDED.sf(1.0) == 0
    assert (np.asarray(BOUNDED.log_prob([-1e-9, 1.001])) == -np.inf).all()
    x = np.asarray(BOUNDED.icdf([-30.0, 30], scale="normal"))
    assert 0 <= x[0] < 1e-9 < 0.9 < x[1] <= 1


@pytest.mark.parametrize(
    "margin",
    [
        *OTHERS[1:],
        m.Categorical([0.2, 0.0, 0.5, 0.3], [1, 2, 5, 9]),
        m.Rounded(m.Normal(20, 3)),
        m.Inflated(m.Rounded(m.Normal(20, 3)), [0, 20], [0.1, 0.3]),
        m.PointMass(7),
    ],
    ids=lambda each: getattr(each, "family", ""),
)
def test_probabilities_of_whole_numbers_add_up_to_the_cdf_and_match_samples(margin):
    k = np.arange(200.0)
    p = np.asarray(margin.pdf(k))
    np.testing.assert_allclose(p.cumsum(), margin.cdf(k), atol=1e-9)
    np.testing.assert_allclose(p.cumsum() - p, margin.left_limit(k), atol=1e-9)
    assert p.sum() == approx(1, abs=1e-9)
    np.testing.assert_allclose(
        np.bincount(np.asarray(margin.sample(KEY, 10_000), int), minlength=200) / 1e4, p, atol=0.015
    )


def test_atoms_beside_a_continuous_part(bits):
    margin, rest = m.Inflated(m.Normal(0, 1), [0, 1], [0.25, 0.05]), stats.norm()
    np.testing.assert_allclose(margin.pdf([0, 1, 0.5]), [0.25, 0.05, 0.7 * rest.pdf(0.5)], rtol=1e-5)
    np.testing.assert_allclose(margin.cdf([-8, 0, 2]), 0.7 * rest.cdf([-8, 0, 2]) + [0, 0.25, 0.3], rtol=1e-4)
    x = np.array([-8, -0.3, 0, 0.5, 1, 8])
    middle = (
        np.asarray(margin.cdf(x, scale="normal")) + np.asarray(margin.left_limit(x, scale="normal"))
    ) / 2
    np.testing.assert_allclose(margin.icdf(middle, scale="normal"), x, atol=1e-4)


@pytest.mark.parametrize(
    "margin",
    [
        *(each for each in MEMBERS if each.family not in ("pareto", "inversegamma", "loggamma")),
        m.Inflated(m.Weibull(2, 1), [0], [0.3]),
    ],
    ids=lambda margin: margin.family,
)
@pytest.mark.slow
def test_gradients_in_the_parameters_match_central_differences(margin):
    theta, rebuild = margin.unconstrained()
    x = margin.icdf(np.array([0.01, 0.4, 0.999]))

    @jax.jit
    def results(theta):
        member = rebuild(theta)
        return jnp.stack([member.log_prob(x), member.cdf(x), member.icdf(np.array([0.02, 0.45, 0.99]))]).sum()

    assert theta.size == margin.num_params
    np.testing.assert_allclose(
        jax.jit(jax.grad(results))(theta), central_difference(results, theta), rtol=1e-5, atol=1e-7
    )


def test_kernel_margin_is_differentiable_in_x():
    x = np.array([-30, -1.2, 0.1, 2, 40])
    np.testing.assert_allclose(jax.jit(jax.vmap(jax.grad(TAILED.cdf)))(x), TAILED.pdf(x), rtol=1e-7)


@pytest.mark.parametrize("margin", [*MEMBERS, KERNEL], ids=lambda margin: margin.family)
def test_extreme_and_missing_values(margin, bits):
    x = np.array([-np.inf, -1e300, -1e30, 0, 1e-300, 1, 1e30, 1e300, np.inf, np.nan])
    log_prob, p = np.asarray(margin.log_prob(x)), np.asarray(margin.cdf(x))
    assert np.isnan([log_prob[-1], p[-1], margin.icdf(np.nan)]).all()
    assert (log_prob[:-1] < np.inf).all()
    assert p[0] == 0
    assert p[-2] == 1
    assert (np.diff(p[:-1]) >= 0).all()
    assert np.isfinite(margin.log_prob(margin.icdf([1e-6, 1 - 1e-6]))).all()


def test_parameters_may_vary_by_row():
    mean = np.array([1.0, 4, 300])
    np.testing.assert_allclose(m.Poisson(mean).cdf(3), stats.poisson(mean).cdf(3), rtol=1e-8)
    np.testing.assert_array_equal(m.Poisson(mean).icdf(0.3), stats.poisson(mean).ppf(0.3))
    np.testing.assert_allclose(m.Categorical([[0.1, 0.9], [0.6, 0.4]]).cdf(0), [0.1, 0.6])
    inflated = m.Inflated(m.Normal(mean, 1), [0], [[0.1], [0.2], [0.9]])
    np.testing.assert_allclose(inflated.sf(0), [0.9, 0.8, 0.1] * stats.norm(mean).sf(0))
    np.testing.assert_allclose(np.mean(inflated.sample(KEY, 4000) == 0, axis=0), [0.1, 0.2, 0.9], atol=0.02)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: m.Gamma(-1, 1), "Gamma's shape"),
        (lambda: m.Categorical([0.5, 0.6]), "sum to 1"),
        (lambda: m.Categorical([0.5, 0.5], [2, 1]), "increase"),
        (lambda: m.Inflated(m.Normal(0, 1), [0, 1], [0.5, 0.5]), "less than 1"),
        (lambda: m.Normal(0, 1).icdf(1.5), "p must lie"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_invalid_traced_parameters_give_nan():
    assert np.isnan(jax.jit(lambda rate: m.Exponential(rate).cdf(1.0))(-1.0))
