import jax
import numpy as np
import pytest
from scipy import stats

import jaxcop as jc
from jaxcop import pairs, specify
from jaxcop.pairs.registry import STATED
from tests.cases import KEY, approx, central_difference

BAND, ELLIPSE, INFORMATION = STATED
every_stated = pytest.mark.parametrize("family", STATED, ids=lambda family: family.__name__)
U = np.random.default_rng(0).uniform(0.02, 0.98, (40, 2))


@pytest.mark.parametrize(
    ("family", "r", "expected"),
    [
        (BAND, 0.5, [0.596968, 0.701516, 0.837565, 0, 0.583757, 0.777575]),
        (BAND, 0.8, [0.347938, 0.826031, 1.437038, 0, 0.643704, 0.578350]),
        (ELLIPSE, 0.5, [0.5, 0.666667, 0.802066, 0, 0.5, 0.777439]),
        (ELLIPSE, 0.8, [0.8, 0.795167, 1.186271, 0, 0.570024, 0.601497]),
        (INFORMATION, 0.5, [7.542337, 0.694697, 1.224826, 0.185973, 0.551982, 0.777383]),
        (INFORMATION, 0.8, [23.897813, 0.834981, 1.726298, 0.001457, 0.686682, 0.564194]),
        (pairs.Gaussian, 0.8, [0.813473, 0.802426, 1.698421, 0.001333, 0.617097, 0.625049]),
    ],
)
def test_known_values(family, r, expected, bits):
    pair = family.from_spearman(r)
    parameter = pair.b if family is BAND else getattr(pair, family._strength)
    found = [
        parameter,
        specify.exceedance(pair),
        pair.pdf([0.3, 0.4]),
        pair.pdf([0.1, 0.9]),
        pair.hfunc1([0.3, 0.4]),
        pair.hinv1([0.3, 0.9]),
    ]
    np.testing.assert_allclose(found, expected, atol=1e-6, rtol=0 if bits == 64 else 1e-4)
    assert specify.from_exceedance(expected[1], family) == approx(r, abs=1e-5)


@every_stated
@pytest.mark.parametrize("r", [-0.99, -0.3, 0.7])
def test_cdf_hfunctions_density_and_samples_agree(family, r):
    pair, step = family.from_spearman(r), np.array([1e-6, 0])
    np.testing.assert_allclose((pair.cdf(U + step) - pair.cdf(U - step)) / 2e-6, pair.hfunc1(U), atol=2e-5)
    np.testing.assert_allclose(
        (pair.hfunc2(U + step) - pair.hfunc2(U - step)) / 2e-6, pair.pdf(U), atol=1e-5, rtol=1e-5
    )
    np.testing.assert_allclose(pair.hfunc1(np.c_[U[:, 0], pair.hinv1(U)]), U[:, 1], atol=1e-8)
    u = np.asarray(jc.Vine(jc.Structure.dvine([0, 1]), [[pair]]).sample(KEY, 2**13, method="sobol"))
    assert [stats.spearmanr(*u.T).statistic, stats.kendalltau(*u.T).statistic] == approx(
        [r, pair.tau()], abs=0.003
    )
    assert stats.kstest(u[:, 1], "uniform").statistic < 0.01


@pytest.mark.parametrize("family", [pairs.Gaussian, pairs.Clayton, pairs.Gumbel, pairs.Frank, pairs.Joe])
@pytest.mark.slow
def test_sampled_rank_correlations_are_those_stated(family):
    u = specify.rank_vine(jc.Structure.cvine([0, 1, 2]), [[0.8, -0.4]], family).sample(
        KEY, 2**13, method="sobol"
    )
    np.testing.assert_allclose(jc.diagnostics.spearman(u)[0, 1:], [0.8, -0.4], atol=0.005)


@pytest.mark.parametrize("family", [BAND, ELLIPSE])
def test_off_the_support_a_vine_gives_minus_infinity(family, bits, tmp_path):
    vine = specify.rank_vine(jc.Structure.dvine([0, 1, 2]), [[0.8, -0.6], [0.5]], family)
    jc.save(vine, tmp_path / "vine")
    log_prob = np.asarray(
        jc.load(tmp_path / "vine").log_prob(np.r_[np.c_[U, U[::-1, 0]], [[0, 1, 0], [1, 1, 0]]])
    )
    assert (log_prob < np.inf).all()
    assert 0 < np.isfinite(log_prob).sum() < 30
    with pytest.raises(ValueError, match="impossible"):
        vine.condition({0: 0.05, 1: 0.95}).sample(KEY, 9)


@every_stated
def test_gradients_of_samples(family):
    mean = jax.jit(lambda t: (family(t[0]).sample(KEY, 40).prod(axis=1)).mean())
    np.testing.assert_allclose(
        jax.jit(jax.grad(mean))(np.array([0.6])), central_difference(mean, [0.6]), rtol=1e-5
    )


def test_they_are_never_fitted():
    with pytest.raises(ValueError, match="must be one of"):
        jc.fit_pair(U, "diagonalband")
