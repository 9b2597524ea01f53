import itertools

import jax
import mpmath
import numpy as np
import pytest
import pyvinecopulib as pv
from scipy import special

import jaxcop as jc
from jaxcop import margins, pairs
from tests.cases import KEY, approx, central_difference, every_family, gaussian_rows, member, v_shaped_rows

CUTS = np.array([0, 0.15, 0.7, 0.98, 1])
KERNEL = pairs.Kernel.from_data(v_shaped_rows(500))
VINE = jc.Vine(
    jc.Structure.dvine([0, 1, 2, 3]),
    [
        [pairs.Clayton(2.0, 90), pairs.Gaussian(0.6), KERNEL],
        [pairs.Gaussian(-0.7), pairs.Clayton(3.0)],
        [pairs.Gaussian(0.5)],
    ],
)


def cut(u, columns, cuts=CUTS):
    level, discrete = np.searchsorted(cuts, u), np.isin(np.arange(u.shape[1]), columns)
    return np.where(discrete, cuts[level], u), np.where(discrete, cuts[level - 1], u)


def all_cells(dim):
    level = np.array(list(itertools.product(range(4), repeat=dim)))
    return CUTS[level + 1], CUTS[level]


def check_against_the_cdf(pair):
    high, low = all_cells(2)
    corners = (np.c_[a[:, 0], b[:, 1]] for a, b in ((high, high), (low, high), (high, low), (low, low)))
    mass = np.array([1, -1, -1, 1]) @ np.array([pair.cdf(each) for each in corners])
    np.testing.assert_allclose(pair.pdf(high, low) * np.prod(high - low, axis=1), mass, rtol=1e-6, atol=1e-9)


@every_family
def test_rectangles_are_differences_of_the_cdf(family):
    check_against_the_cdf(member(family, rotation=family._rotations[-1]))


def test_kernel_rectangles_are_differences_of_the_cdf():
    check_against_the_cdf(KERNEL)


def test_known_mixed_density_survives_saving(tmp_path):
    jc.save(pairs.Clayton(3), tmp_path / "pair")
    assert jc.load(tmp_path / "pair").pdf([0.1, 0.6], [0.1, 0]) == approx(1.65863, abs=1e-5)


def test_tiny_and_remote_rectangles_do_not_cancel(bits):
    ends = [
        (1e-12, 2e-12),
        (0.5, 0.5 + 1e-11),
        (0.3, 0.3001),
        (1 - 1e-9, 1 - 5e-10),
        (1 - 1e-12, 1),
        (0, 1e-9),
    ]
    low, high = np.array(list(itertools.product(ends, repeat=2))).transpose(2, 0, 1)

    def truth(low, high):
        def cdf(u, v):
            return u * v and (mpmath.mpf(u) ** -3 + mpmath.mpf(v) ** -3 - 1) ** (-mpmath.mpf(1) / 3)

        mass = cdf(*high) - cdf(low[0], high[1]) - cdf(high[0], low[1]) + cdf(*low)
        return float(mpmath.log(mass / (high[0] - low[0]) / (high[1] - low[1])))

    with mpmath.workdps(200):
        expected = list(map(truth, low.tolist(), high.tolist()))
    np.testing.assert_allclose(
        pairs.Clayton(3).log_prob(high, low), expected, atol={64: 2e-5, 32: 5e-3}[bits]
    )


def test_mixed_vine_agrees_with_the_peer_and_exchanges_its_types():
    vine = jc.Vine(VINE.structure, [[*VINE.pairs[0][:2], pairs.Gaussian(0.3)], *VINE.pairs[1:]])
    u, lower = cut(np.asarray(vine.sample(KEY, 60)), [0, 2, 3])
    peer = pv.Vinecop.from_json(jc.interop.to_vinecopulib(vine._with_atoms([0, 2, 3], None)))
    np.testing.assert_allclose(vine.log_prob(u, lower), peer.logpdf(np.c_[u, lower[:, [0, 2, 3]]]), atol=1e-5)
    assert jc.interop.from_vinecopulib(peer.to_json()).discrete == (0, 2, 3)


def test_cells_sum_to_one_and_samples_follow_them(bits):
    model = jc.Joint([margins.Categorical(np.diff(CUTS))] * 4, VINE)
    p = np.asarray(model.pdf(list(itertools.product(range(4), repeat=4))), float)
    assert p.sum() == approx(1, abs={64: 1e-8, 32: 1e-5}[bits])
    counts = np.bincount(np.asarray(model.sample(KEY, 30_000), int) @ [64, 16, 4, 1], minlength=256)
    # Cutting the continuous vine's draws would give another distribution, and a statistic in the thousands.
    common = p > 3e-4
    assert np.sum((counts - 3e4 * p)[common] ** 2 / (3e4 * p[common])) < common.sum() + 4 * np.sqrt(
        2 * common.sum()
    )


@pytest.mark.slow
def test_gradients_through_atoms():
    vine = jc.Vine(
        jc.Structure.dvine([0, 1, 2]), [[pairs.Gaussian(0.5), pairs.Gaussian(-0.4)], [pairs.Gaussian(0.3)]]
    )
    (theta, rebuild), (u, lower) = vine.unconstrained(), cut(gaussian_rows(np.eye(3), 20), [0, 1])
    total = jax.jit(lambda theta: rebuild(theta).log_prob(u, lower).sum())
    assert total(theta) == approx(vine.log_prob(u, lower).sum(), rel=1e-9)
    np.testing.assert_allclose(jax.jit(jax.grad(total))(theta), central_difference(total, theta), rtol=1e-6)


def test_fit_reaches_the_peers_likelihood_and_finds_the_family(bits):
    for columns in ([1], [0, 1]):
        u, lower = cut(np.asarray(pairs.Clayton(2.0, 180).sample(KEY, 2000), float), columns)
        pair = jc.fit_pair(u, ["gaussian", "clayton"], lower=lower)
        peer = pv.Bicop(
            family=pv.BicopFamily.clayton, rotation=180, var_types=["c" if columns == [1] else "d", "d"]
        )
        peer.fit(np.c_[u, lower])
        assert (pair.family, pair.rotation) == ("clayton", 180)
        assert pair.theta == approx(peer.parameters.item(), rel=2e-3)


def test_kernel_fit_to_atoms_is_a_copula_that_sees_what_is_not_monotone():
    u, lower = cut(v_shaped_rows(800), [1])
    pair = jc.fit_pair(u, ["gaussian", "kernel"], lower=lower)
    at = np.c_[np.full(4, 0.04), CUTS[1:]], np.c_[np.full(4, 0.04), CUTS[:-1]]
    assert np.asarray(pair.pdf(*at)) @ np.diff(CUTS) == approx(1, abs=1e-9)
    assert pair.log_prob(*cut(v_shaped_rows(800, seed=1), [1])).mean() > 0.35


def test_fitted_vine_remembers_its_atoms(tmp_path):
    rho = np.array([[1, 0.7, 0.5], [0.7, 1, 0.6], [0.5, 0.6, 1]])
    x = special.ndtri(gaussian_rows(rho, 2000))
    x[:, :2], x[:50, 1] = np.round(x[:, :2]), np.nan
    u, lower = jc.discrete_obs(x, [0, 1])
    vine = jc.fit_vine(u, "gaussian", None, jc.Structure.dvine([0, 1, 2]), lower=lower)
    np.testing.assert_allclose([vine.pair(0, 0).rho, vine.pair(0, 1).rho], [0.7, 0.6], atol=0.04)
    jc.save(vine, tmp_path / "vine")
    loaded = jc.load(tmp_path / "vine")
    np.testing.assert_array_equal(loaded.sample(KEY, 9), vine.sample(KEY, 9))
    with pytest.raises(ValueError, match="discrete_obs"):
        loaded.log_prob(u)
    assert np.isnan(vine.log_prob(u, lower)).sum() == 50
    uniform = np.asarray(vine.rosenblatt(u[50:], lower[50:], KEY))
    np.testing.assert_allclose(np.cov(uniform.T), np.eye(3) / 12, atol=0.006)
    again = jc.refit(jax.tree.map(lambda leaf: leaf / 2, vine), u, lower=lower)
    np.testing.assert_allclose(again.stacks[0].rho, vine.stacks[0].rho, atol=2e-3)


def test_bad_left_limits():
    with pytest.raises(ValueError, match="lower exceeds u in column 1"):
        KERNEL.log_prob([[0.5, 0.5]], [[0.5, 0.6]])
    with pytest.raises(ValueError, match="shape of u"):
        jc.fit_vine(np.full((9, 2), 0.5), lower=np.zeros((8, 2)))
