import copy
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jaxcop as jc
from jaxcop import pairs
from tests.cases import KEY, TYPICAL, approx, every_family, member

U = np.random.default_rng(0).uniform(size=(11, 2))


@every_family
@pytest.mark.slow
def test_samples_have_the_stated_rank_correlations(family):
    pair = member(family, rotation=family._rotations[-1])
    u = np.asarray(pair.sample(KEY, 100_000))
    assert stats.kstest(u[:, 1], "uniform").pvalue > 1e-3
    assert stats.kendalltau(*u.T)[0] == approx(pair.tau(), abs=0.006)
    assert stats.spearmanr(*u.T)[0] == approx(pair.spearman(), abs=0.008)


@every_family
def test_tail_dependence_is_the_limit_of_the_h_functions(family):
    """C(u, u) / u tends to the sum of the two h-functions on the diagonal."""
    z = np.tile([[-30.0], [30.0]], (6, 2))[:11]
    for rotation in family._rotations:
        pair = member(family, rotation=rotation)
        both = sum(special.ndtr(-np.sign(z[:, 0]) * h(z, scale="normal")) for h in (pair.hfunc1, pair.hfunc2))
        np.testing.assert_allclose(pair.tail_dependence(), both[:2], atol=1e-8)


@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_transpose_swaps_the_arguments(rotation):
    pair = member(pairs.Tawn, rotation=rotation)
    np.testing.assert_allclose(pair.transpose().log_prob(U), pair.log_prob(U[:, ::-1]), atol=1e-10)


@every_family
def test_from_tau_finds_the_parameter(family):
    pair = member(family, rotation=90 if len(family._rotations) > 1 else 0)
    others = dict(zip(family._parameters(), TYPICAL[family], strict=True))
    strength = others.pop(family._strength)
    found = family.from_tau(pair.tau(), **others)
    assert (float(getattr(found, family._strength)), found._rotation) == approx((strength, pair._rotation))


def test_constructors_against_closed_forms(bits):
    close = {"rel": {64: 1e-7, 32: 1e-4}[bits], "abs": 1e-6}
    assert np.asarray(pairs.Clayton.from_tau(np.array([0, 0.5, 0.95])).theta) == approx([0, 2, 38], **close)
    assert pairs.Gaussian.from_spearman(-0.4).rho == approx(-2 * np.sin(0.4 * np.pi / 6), **close)
    assert pairs.Frank.from_spearman(0.6434871081).theta == approx(5, **close)  # From Debye's functions.
    assert jax.grad(lambda tau: pairs.Gumbel.from_tau(tau).theta)(0.5) == approx(4, **close)


def test_parameters_may_vary_by_row():
    rho, df = np.linspace(-0.9, 0.9, 11), np.linspace(2, 30, 11)
    pair = pairs.Student(rho, df)
    x = stats.t.ppf(U, df[:, None])
    joint = [
        stats.multivariate_t(shape=[[1, r], [r, 1]], df=nu).logpdf(at)
        for r, nu, at in zip(rho, df, x, strict=True)
    ]
    np.testing.assert_allclose(
        pair.log_prob(U), joint - stats.t.logpdf(x, df[:, None]).sum(axis=1), atol=1e-8
    )
    draws = np.asarray(pair.sample(KEY, 4000))
    assert draws.shape == (4000, 11, 2)
    np.testing.assert_allclose(
        [stats.kendalltau(*draws[:, i].T)[0] for i in range(11)], pair.tau(), atol=0.035
    )


def test_missing_rows_are_nan_and_spare_the_gradient():
    def total(rho, u):
        return jnp.nansum(pairs.Gaussian(rho).log_prob(u))

    gaps = np.r_[U, [[np.nan, 0.3]]]
    assert np.isnan(pairs.Gaussian(0.5).log_prob(gaps)).tolist() == [False] * 11 + [True]
    assert jax.grad(total)(0.5, gaps) == approx(jax.grad(total)(0.5, U))


def test_traced_bad_values_give_nan():
    assert np.isnan(jax.jit(lambda theta: pairs.Gumbel(theta).hfunc1(U))(0.9)).all()
    assert np.isnan(jax.jit(pairs.Gaussian(0.5).hfunc1)(np.array([0.5, 1.2])))


def test_float32_keeps_values_that_round_onto_a_bound():
    with jax.enable_x64(False):
        assert pairs.Gaussian(1 - 1e-12).rho < 1
        near_corner = pairs.Gaussian(0.5).log_prob(np.array([1 - 1e-12, 1 - 1e-12]))
    assert near_corner == approx(special.ndtri(1e-12) ** 2 / 3 - np.log(0.75) / 2, rel=1e-5)


@every_family
def test_unconstrained_round_trips_and_is_always_valid(family, bits):
    bounds = np.array([spec.bounds for spec in family._parameters().values()])
    for values in (TYPICAL[family], bounds[:, 0], bounds[:, 1]):
        pair = family(*values)
        theta, rebuild = pair.unconstrained()
        assert np.isfinite(theta).all()
        np.testing.assert_allclose(
            jax.tree.leaves(rebuild(theta)), values, rtol=1e-6, atol={64: 1e-12, 32: 1e-5}[bits]
        )
        assert rebuild(theta + 1e3)._valid() & rebuild(theta - 1e3)._valid()


def test_unconstrained_keeps_a_value_past_the_fitting_bounds():
    theta, rebuild = pairs.Student(0.5, np.array([1.0, 1.5, 400.0])).unconstrained()
    np.testing.assert_allclose(rebuild(theta).df, [1, 1.5, 400])


def test_pairs_are_immutable_and_survive_pickle_and_copy():
    pair = pairs.Tawn(0.4, 0.9, 3, 270)
    assert repr(pair) == "Tawn(psi1=0.4, psi2=0.9, theta=3, rotation=270)"
    for twin in (pickle.loads(pickle.dumps(pair)), copy.copy(pair), copy.deepcopy(pair)):
        np.testing.assert_array_equal(twin.log_prob(U), pair.log_prob(U))
    with pytest.raises(AttributeError):
        pair.theta = 2


def test_information_criteria():
    pair = pairs.Tawn(0.4, 0.9, 3)
    deviance = -2 * float(pair.log_prob(U).sum())
    assert (jc.aic(pair, U), jc.bic(pair, U)) == approx((deviance + 6, deviance + 3 * np.log(11)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pairs.Clayton(-3, 90), "Clayton's theta must lie in.*rotation=90"),
        (lambda: pairs.Gaussian(1), r"rho must lie in \(-1, 1\)"),
        (lambda: pairs.Student(0.5, [4, np.nan]), r"df must lie.*index \[1\]"),
        (lambda: pairs.Student([0.1, 0.2], [3, 4, 5]), "broadcast"),
        (lambda: pairs.Joe(2, 45), "rotation must be"),
        (lambda: pairs.Frank("3"), "not a number"),
        (lambda: pairs.Frank(3).pdf([[0.5, 1.5]]), "column 1 of u holds 1.5 in row 0.*pseudo_obs"),
        (lambda: pairs.Frank(3).pdf([[np.inf, 0.5]]), "column 0.*infinities"),
        (lambda: pairs.Frank(3).pdf(U.T), "Transpose"),
        (lambda: pairs.Frank([1, 2]).pdf(U), "one parameter value for each row"),
        (lambda: pairs.Frank(3).log_prob(U, scale="z"), "scale must be one of"),
        (lambda: pairs.Frank(3).sample(0, 5), "jax.random.key"),
        (lambda: pairs.Frank(3).sample(KEY, 2.5), "whole number"),
        (lambda: pairs.Gumbel.from_tau(1), "tau must lie"),
        (lambda: pairs.BB1.from_tau(0.2, delta=2), "from 0.5 to"),
        (lambda: pairs.BB1.from_tau(0.2), "pass delta"),
        (lambda: pairs.Kernel.from_tau(0.2), "parametric family"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
