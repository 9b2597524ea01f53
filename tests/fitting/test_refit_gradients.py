import jax
import numpy as np
import pytest
from scipy import optimize, special

import jaxcop as jc
from jaxcop import pairs
from tests.cases import KEY, approx

VINE = jc.Vine(
    jc.Structure.dvine([0, 1, 2]), [[pairs.Clayton(2.0, 90), pairs.Gaussian(0.6)], [pairs.Gaussian(0.3)]]
)


def best(family, bounds, z, weights, **options):
    """The maximum-likelihood pair, by SciPy."""

    def loss(theta):
        return -weights @ np.asarray(family(theta, **options).log_prob(z, scale="normal"))

    return family(optimize.minimize_scalar(loss, bounds=bounds, options={"xatol": 1e-10}).x, **options)


def last_rho(z, weights):
    first = best(pairs.Clayton, (0.5, 5), z[:, :2], weights, rotation=90)
    second = best(pairs.Gaussian, (0, 0.9), z[:, 1:], weights)
    given = np.c_[first.hfunc2(z[:, :2], scale="normal"), second.hfunc1(z[:, 1:], scale="normal")]
    return float(best(pairs.Gaussian, (-0.9, 0.9), given, weights).rho)


def test_both_modes_match_finite_differences_of_an_exact_fit():
    rng = np.random.default_rng(0)
    z = np.asarray(VINE.sample(KEY, 200, scale="normal")).copy()
    z[:5, 0] = np.nan
    weights, dz, dw = rng.uniform(0.5, 2, 200), rng.normal(size=z.shape), rng.normal(size=200)
    # The rows with a gap still move the second edge, so the check keeps to complete ones.
    weights[:5] = dw[:5] = 0
    optimum = jc.refit(VINE, z, weights, scale="normal")

    def rho(z, weights):
        return jc.refit(optimum, z, weights, scale="normal").pair(1, 0).rho

    with jc.execution("numpy"):
        ends = [last_rho((z + h * dz)[5:], (weights + h * dw)[5:]) for h in (1e-3, -1e-3)]
    truth = (ends[0] - ends[1]) / 2e-3
    assert jax.jvp(rho, (z, weights), (dz, dw))[1] == approx(truth, rel=5e-3)
    by_z, by_weight = jax.jit(jax.grad(rho, (0, 1)))(z, weights)
    assert np.sum(by_z * dz) + by_weight @ dw == approx(truth, rel=5e-3)


@pytest.mark.slow
def test_second_derivatives_and_bounds():
    z = np.asarray(pairs.Gaussian(0.5).sample(KEY, 200, scale="normal"))

    def rho(stretch):
        return jc.refit(pairs.Gaussian(0.1), stretch * z, scale="normal").rho

    ends = [float(best(pairs.Gaussian, (0, 0.9), (1 + h) * z, np.ones(200)).rho) for h in (0.01, 0, -0.01)]
    assert jax.grad(jax.grad(rho))(1.0) == approx(np.diff(ends, 2)[0] / 1e-4, rel=0.02)
    # Negative dependence leaves a Gumbel copula on its bound, where it stays.
    on_bound = jax.grad(lambda z: jc.refit(pairs.Gumbel(1.5), z, scale="normal").theta)(z * [1, -1])
    assert not np.any(on_bound)


@pytest.mark.slow
def test_gradients_through_atoms_and_kernel_edges():
    z = np.random.default_rng(0).normal(size=(2000, 2))
    u, lower = jc.discrete_obs(np.c_[z[:, 0].round(), z.sum(axis=1)], [0])
    direction = special.ndtri(u[:, 1]) ** 2

    def rho(tilt):
        return jc.refit(pairs.Gaussian(0.5), u, 1 + tilt * direction, lower).rho

    assert jax.grad(rho)(0.2) == approx((rho(0.25) - rho(0.15)) / 0.1, rel=0.03)
    kernel = pairs.Kernel.from_data(z, scale="normal")

    def level(bend):
        bent = jax.numpy.c_[z[:, 0], (z[:, 1] + bend * (z[:, 0] ** 2 - 1)) / (1 + 2 * bend**2) ** 0.5]
        return jc.refit(kernel, bent, scale="normal").hfunc1(np.array([[0.05, 0.5], [0.5, 0.5], [0.9, 0.7]]))

    # The estimate moves in small steps, so a gradient is compared with its trend.
    trend = (level(0.6) - level(0.4)) / 0.2
    assert jax.jacrev(level)(0.5) == approx(trend, rel=0.25)
