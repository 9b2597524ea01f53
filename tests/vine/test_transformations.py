import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcop as jc
from jaxcop import pairs
from tests.cases import KEY, approx, central_difference, random_vine, v_shaped_rows

PATH = jc.Structure.dvine(range(3))
U = np.random.default_rng(0).uniform(0.05, 0.95, (40, 3))


def rotated(theta):
    return jc.Vine(
        PATH, [[pairs.Clayton(theta[0], 90), pairs.Gumbel(theta[1], 270)], [pairs.Joe(theta[2], 180)]]
    )


def test_gradient_and_hessian_in_every_tree():
    theta, total = np.array([2, 1.8, 1.5]), lambda theta: rotated(theta).log_prob(U).sum()
    gradient = jax.jit(jax.grad(total))
    np.testing.assert_allclose(gradient(theta), central_difference(total, theta), rtol=1e-6)
    np.testing.assert_allclose(jax.hessian(total)(theta), central_difference(gradient, theta), rtol=1e-6)


def test_gradient_with_respect_to_the_vine_itself(bits):
    def by_hand(rho, theta):
        first, second, top = pairs.Gaussian(rho), pairs.Frank(theta), pairs.Gaussian(0.3)
        inner = jnp.stack([first.hfunc2(U[:, :2]), second.hfunc1(U[:, 1:])], axis=1)
        return (first.log_prob(U[:, :2]) + second.log_prob(U[:, 1:]) + top.log_prob(inner)).sum()

    vine = jc.Vine(PATH, [[pairs.Gaussian(0.5), pairs.Frank(3.0)], [pairs.Gaussian(0.3)]])
    gradient = jax.grad(lambda vine: vine.log_prob(U).sum())(vine)
    found = gradient.pair(0, 0).rho, gradient.pair(0, 1).theta
    np.testing.assert_allclose(found, jax.grad(by_hand, (0, 1))(0.5, 3.0), rtol={64: 1e-9, 32: 1e-4}[bits])


@pytest.mark.parametrize("method", ["log_prob", "inverse_rosenblatt"])
def test_kernel_vine_gradients_in_the_data(method):
    kernel = pairs.Kernel.from_data(v_shaped_rows(600))
    function, at = (
        getattr(jc.Vine(PATH, [[kernel, kernel.transpose()], [kernel]]), method),
        np.array([0.23, 0.61, 0.84]),
    )
    expected = central_difference(function, at, 1e-6)
    np.testing.assert_allclose(jax.jacrev(function)(at), expected, rtol=1e-5, atol=1e-7)
    np.testing.assert_allclose(
        jax.jit(jax.vmap(jax.jacfwd(function)))(at[None])[0], expected, rtol=1e-5, atol=1e-7
    )


@pytest.mark.slow
def test_sample_gradients():
    def statistic(theta):
        return rotated(theta).sample(KEY, 40).prod(axis=1).mean()

    theta = np.array([2, 1.8, 1.5])
    np.testing.assert_allclose(jax.grad(statistic)(theta), central_difference(statistic, theta), rtol=1e-5)


@pytest.mark.parametrize("method", ["random", "sobol"])
def test_jit_and_vmap_give_the_eager_samples_over_several_chunks(method, bits):
    vine, keys = random_vine(5, [pairs.Gaussian, pairs.Independence]), jax.random.split(KEY, 2)
    traced = jax.jit(jax.vmap(lambda key: vine.sample(key, 4500, method=method)))(keys)
    np.testing.assert_allclose(
        traced[1], vine.sample(keys[1], 4500, method=method), atol={64: 1e-12, 32: 1e-5}[bits]
    )


def test_parameters_that_vary_by_row_are_chunked_with_the_rows():
    rng = np.random.default_rng(0)
    rho, u = rng.uniform(-0.8, 0.8, 2500), rng.uniform(size=(2500, 3))

    def build(rho):
        return jc.Vine(PATH, [[pairs.Gaussian(rho), pairs.Gaussian(0.2)], [pairs.Frank(5 * rho)]])

    for row in (0, 2499):
        assert build(rho).log_prob(u)[row] == approx(build(rho[row]).log_prob(u[row]))
    slopes = jax.grad(lambda rho: build(rho).log_prob(u).sum())(rho)
    expected = (build(rho + 1e-6).log_prob(u) - build(rho - 1e-6).log_prob(u)) / 2e-6
    np.testing.assert_allclose(slopes, expected, rtol=1e-5, atol=1e-6)
    draws = build(np.array([-0.9, 0.9])).sample(KEY, 2000, scale="normal")
    assert draws.shape == (2000, 2, 3)
    np.testing.assert_allclose([np.corrcoef(draws[:, i].T)[0, 1] for i in (0, 1)], [-0.9, 0.9], atol=0.02)


def test_traced_bad_values_give_nan_and_missing_rows_spare_the_gradient():
    def total(rho, u):
        return jnp.nansum(jc.Vine(PATH, [[pairs.Gaussian(rho)] * 2]).log_prob(u))

    assert jax.grad(total)(0.5, np.r_[U, [[0.1, np.nan, 0.3]]]) == approx(jax.grad(total)(0.5, U))
    assert np.isnan(
        jax.jit(lambda theta: jc.Vine(PATH, [[pairs.Clayton(theta)] * 2]).sample(KEY, 4))(-0.1)
    ).all()


def test_program_size_does_not_grow_with_the_vine():
    def size(dim):
        vine = jc.Vine(
            jc.Structure.dvine(range(dim), 3), [[pairs.Frank(1.0)] * (dim - 1 - t) for t in range(3)]
        )
        return jax.jit(vine.log_prob).lower(np.zeros((2000, dim))).as_text().count("\n")

    assert size(200) < 1.1 * size(20)


def test_gradient_memory_is_bounded_by_the_row_chunk():
    theta, rebuild = random_vine(30, [pairs.Gaussian]).unconstrained()
    gradient = jax.jit(jax.grad(lambda theta, u: rebuild(theta).log_prob(u).sum()))
    small, large = (
        gradient.lower(theta, jax.ShapeDtypeStruct((n, 30), float))
        .compile()
        .memory_analysis()
        .temp_size_in_bytes
        for n in (10_240, 102_400)
    )
    assert large - small < 3 * 8 * 30 * (102_400 - 10_240)  # Copies of the data, and nothing for each edge.
