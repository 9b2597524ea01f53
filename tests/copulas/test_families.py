import itertools

import jax
import mpmath
import numpy as np
import pytest
from scipy import special, stats

import jaxcop as jc
from jaxcop import copulas, pairs
from tests.cases import KEY, approx, central_difference, gaussian_rows

R = np.array([[1, 0.6, -0.3], [0.6, 1, 0.2], [-0.3, 0.2, 1]])
GENERATORS = {
    copulas.Clayton: (lambda u, a: u**-a - 1, lambda t, a: (1 + t) ** (-1 / a)),
    copulas.Gumbel: (lambda u, a: (-mpmath.log(u)) ** a, lambda t, a: mpmath.exp(-(t ** (1 / a)))),
    copulas.Joe: (
        lambda u, a: -mpmath.log(1 - (1 - u) ** a),
        lambda t, a: 1 - (1 - mpmath.exp(-t)) ** (1 / a),
    ),
    copulas.Frank: (
        lambda u, a: -mpmath.log(mpmath.expm1(-a * u) / mpmath.expm1(-a)),
        lambda t, a: -mpmath.log1p(mpmath.expm1(-a) * mpmath.exp(-t)) / a,
    ),
}
MEMBERS = [copulas.Gaussian(R), copulas.Student(R, 4.5), *(family(2.5, 3) for family in GENERATORS)]
every_member = pytest.mark.parametrize("copula", MEMBERS, ids=lambda copula: copula.family)


@pytest.mark.parametrize("family", GENERATORS, ids=lambda family: family.__name__)
@pytest.mark.slow
def test_archimedean_against_mpmath(family, bits):
    rng, (phi, psi) = np.random.default_rng(0), GENERATORS[family]
    u = special.expit(rng.normal(size=(4, 12)) + np.array([[0], [2], [-20], [20]]))
    for theta in (1.001, 3.0, 12.0):
        with mpmath.workdps(400):
            a, rows = mpmath.mpf(theta), [list(map(mpmath.mpf, row)) for row in u]
            sums = [sum(phi(x, a) for x in row) for row in rows]
            slopes = [mpmath.fprod(mpmath.diff(lambda x, a=a: phi(x, a), x) for x in row) for row in rows]
            bends = [
                mpmath.diff(
                    lambda t, a=a: psi(t, a),
                    t,
                    12,
                    h=min(t, 1) * mpmath.mpf(10) ** -15 * max(t, 1) ** (family in (copulas.Clayton,)),
                )
                for t in sums
            ]
            log_prob = [float(mpmath.log(x * y)) for x, y in zip(slopes, bends, strict=True)]
            cdf = [float(psi(t, a)) for t in sums]
        tolerance = {64: 1e-8, 32: 2e-3}[bits]
        np.testing.assert_allclose(family(theta, 12).log_prob(u), log_prob, rtol=tolerance, atol=tolerance)
        np.testing.assert_allclose(family(theta, 12).cdf(u), cdf, rtol=tolerance, atol=1e-36)


@pytest.mark.parametrize("df", [None, 4.5])
def test_elliptical_against_scipy(df, bits):
    u = np.r_[gaussian_rows(R, 4), [[1e-12, 1e-9, 0.5]]]
    margin, joint = (
        (stats.norm(), stats.multivariate_normal(cov=R))
        if df is None
        else (stats.t(df), stats.multivariate_t(shape=R, df=df, seed=0))
    )
    copula, x = MEMBERS[df is not None], margin.ppf(u)
    expected = joint.logpdf(x) - margin.logpdf(x).sum(axis=1)
    np.testing.assert_allclose(copula.log_prob(u), expected, atol={64: 1e-8, 32: 2e-4}[bits])
    np.testing.assert_allclose(
        copula.cdf(u[:4]), joint.cdf(x[:4], **({"maxpts": 10**5} if df else {})), atol=1e-4
    )


@every_member
def test_samples_follow_the_cdf_and_the_pair_of_the_same_name(copula):
    u, corners = (
        np.asarray(copula.sample(KEY, 4096, method="sobol")),
        np.array([[0.2, 0.5, 0.7], [0.9, 0.8, 0.95], [1, 1, 0.1]]),
    )
    np.testing.assert_allclose(
        (u[:, None] <= corners).all(axis=-1).mean(axis=0), copula.cdf(corners), atol=0.005
    )
    pair = pairs.registry.FAMILIES[copula.family](
        *([0.2] if hasattr(copula, "correlation") else []),
        *(getattr(copula, name) for name in copula._parameters()),
    )
    assert stats.kendalltau(u[:, 1], u[:, 2]).statistic == approx(pair.tau(), abs=0.01)


@every_member
@pytest.mark.slow
def test_probabilities_of_atoms_are_differences_of_the_cdf(copula):
    low, high = np.array([0, 0.3, 0.5]), np.array([0.4, 0.6, 1])
    picks = np.array(list(itertools.product([0, 1], repeat=3)))
    mass = (-1.0) ** picks.sum(axis=1) @ np.asarray(copula.cdf(np.where(picks, low, high)))
    assert copula.pdf(high, low) * np.prod(high - low) == approx(mass, rel=5e-3)


@pytest.mark.parametrize("copula", MEMBERS[1:4:2], ids=lambda copula: copula.family)
@pytest.mark.slow
def test_gradients_of_density_and_samples(copula):
    (theta, rebuild), u = copula.unconstrained(), gaussian_rows(R, 4)
    results = jax.jit(lambda theta: rebuild(theta).log_prob(u).sum() + rebuild(theta).sample(KEY, 4).sum())
    assert theta.size == copula.num_params
    np.testing.assert_allclose(
        jax.jit(jax.grad(results))(theta), central_difference(results, theta), rtol=1e-5
    )


def test_parameters_may_vary_by_row_and_a_gap_spoils_its_row_alone():
    u, theta = gaussian_rows(0.5, 4), np.array([1.0, 2, 3, 4])
    u[1, 0] = np.nan
    np.testing.assert_allclose(
        copulas.Clayton(theta, 2).log_prob(u), pairs.Clayton(theta).log_prob(u), rtol=1e-9
    )


def test_empirical_copula_is_a_mixture_of_betas():
    data, u = gaussian_rows(R, 60), gaussian_rows(R, 5, seed=1)
    copula, ranks = jc.fit_copula(data, "empirical"), stats.rankdata(data, axis=0)
    betas = stats.beta(ranks, 61 - ranks)
    np.testing.assert_allclose(copula.pdf(u), betas.pdf(u[:, None]).prod(axis=-1).mean(axis=1), rtol=1e-8)
    np.testing.assert_allclose(copula.cdf(u), betas.cdf(u[:, None]).prod(axis=-1).mean(axis=1), rtol=1e-8)
    boxes = (betas.cdf(u[:, None]) - betas.cdf(u[:, None] / 2)).prod(axis=-1).mean(axis=1)
    np.testing.assert_allclose(copula.pdf(u, u / 2) * np.prod(u / 2, axis=1), boxes, rtol=1e-7)
    for method in ("random", "sobol"):
        draws = np.asarray(copula.sample(KEY, 4096, method=method))
        np.testing.assert_allclose((draws[:, None] <= u).all(axis=-1).mean(axis=0), copula.cdf(u), atol=0.025)
    # It overfits, and its effective number of parameters must say so.
    assert jc.aic(copula, data) > jc.aic(jc.fit_copula(data, "gaussian"), data)


@pytest.mark.parametrize("truth", [MEMBERS[0], MEMBERS[2]], ids=lambda copula: copula.family)
@pytest.mark.slow
def test_fits_recover_the_parameters_with_gaps_and_atoms(truth):
    u = np.array(truth.sample(KEY, 4096))
    gaps = np.where(np.arange(4096)[:, None] % 3 == np.arange(3), np.nan, u)
    for fitted in (
        jc.fit_copula(u, truth.family),
        jc.fit_copula(gaps, truth.family),
        jc.fit_copula(np.ceil(3 * u) / 3, truth.family, np.floor(3 * u) / 3),
    ):
        np.testing.assert_allclose(
            *(jax.tree.leaves(each)[0] for each in (fitted, truth)), rtol=0.06, atol=0.05
        )


def test_singular_data_give_a_usable_gaussian_copula(bits):
    wide, twins = gaussian_rows(np.eye(12), 8), gaussian_rows(R, 50)[:, [0, 0, 1]]
    for u in (wide, twins):
        assert np.isfinite(jc.fit_copula(u, "gaussian").log_prob(u)).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: copulas.Gaussian([[1, 2], [2, 1]]), "positive definite"),
        (lambda: copulas.Gaussian([[2, 0], [0, 1]]), "ones on its diagonal"),
        (lambda: copulas.Frank(-2, 3), "positive dependence only"),
        (lambda: jc.fit_copula(gaussian_rows(R, 9), "bb1"), "family must be one of"),
        (lambda: jc.fit_copula(3 * gaussian_rows(R, 9), "gaussian"), "pseudo_obs"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
