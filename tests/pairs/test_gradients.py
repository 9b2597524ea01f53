import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcop as jc
from jaxcop import pairs
from jaxcop.core.precision import float_type
from jaxcop.numerics import normal
from jaxcop.pairs.oriented import Oriented, orientation
from tests.cases import KEY, TYPICAL, approx, central_difference, every_family, member

POINTS = [(0.5, 0.5), (0.23, 0.61), (0.97, 0.9), (0.02, 0.04), (0.5, 0.99)]


def outputs(family, x, turn):
    """Log-density, h-function and inverse. The rotation is data, so that one program serves all."""
    *values, u, v = x
    oriented = Oriented(
        family._unchecked(**dict(zip(family._parameters(), values, strict=True)))._rotated(0), *turn
    )
    z = normal.from_unit(u), normal.from_unit(v)
    return jnp.stack([*oriented.conditional(*z), oriented.inverse(*z)])


# Second derivatives make large programs, which these settings compile three times faster.
QUICK = {"xla_backend_optimization_level": 0}


@functools.partial(jax.jit, static_argnums=0, compiler_options=QUICK)
def derivatives(family, x, turn, output, direction):
    """One output, its gradient, and the Hessian times a direction."""
    (value, gradient), (_, curvature) = jax.jvp(
        jax.value_and_grad(lambda x: outputs(family, x, turn) @ output), (x,), (direction,)
    )
    return value, gradient, curvature


def turns(family):
    return [orientation(np.array(r), np.array(back)) for r in family._rotations for back in (False, True)]


@every_family
def test_first_and_second_derivatives_match_central_differences(family):
    members = [TYPICAL[family], *([(0.0,)] if family in (pairs.Gaussian, pairs.Frank) else [])]
    direction = np.linspace(1, -0.7, len(family._parameters()) + 2)
    for values, point, turn, output in itertools.product(members, POINTS, turns(family), np.eye(3)):
        at = functools.partial(derivatives, family, turn=turn, output=output, direction=direction)
        x = np.array([*values, *point])
        _, gradient, curvature = at(x)
        np.testing.assert_allclose(
            gradient, central_difference(lambda x, at=at: at(x)[0], x, 4e-6), rtol=1e-5, atol=1e-5
        )
        hessian = central_difference(lambda x, at=at: at(x)[1], x, 4e-6)
        np.testing.assert_allclose(curvature, hessian @ direction, rtol=1e-5, atol=1e-5)


@pytest.mark.slow
@every_family
def test_float32_gradients_match_float64_differences(family):
    names, u = list(family._parameters()), np.array(POINTS)

    def log_prob(values):
        return family(**dict(zip(names, values, strict=True))).log_prob(u)

    with jc.execution("numpy"):
        wanted = central_difference(log_prob, TYPICAL[family])
    with jax.enable_x64(False):
        found = jax.jit(jax.jacrev(log_prob))(np.array(TYPICAL[family], np.float32))
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=1e-4)


@every_family
@pytest.mark.slow
def test_derivatives_are_finite_on_the_bounds(family, bits):
    specs = family._parameters()
    closed = [
        [end for end in (s.domain.low, s.domain.high) if s.domain.contains(end)] for s in specs.values()
    ]
    members = itertools.product(*({*s.bounds, *ends} for s, ends in zip(specs.values(), closed, strict=True)))
    points = [*POINTS, (1e-6, 1e-6), (1e-6, 1 - 1e-6), (1 - 1e-6, 1 - 1e-6)]
    for values, point in itertools.product(members, points):
        x = np.array([*values, *point], float_type())
        arguments = {"turn": turns(family)[0], "output": np.ones(3, x.dtype), "direction": np.ones_like(x)}
        assert np.isfinite(np.hstack(derivatives(family, x, **arguments))).all(), x


@pytest.mark.parametrize(
    ("family", "values", "inward"),
    [
        (pairs.Clayton, (0.0,), (1,)),
        (pairs.Gumbel, (1.0,), (1,)),
        (pairs.Joe, (1.0,), (1,)),
        (pairs.BB1, (0.0, 1.0), (1, 1)),
        (pairs.BB8, (3.0, 1.0), (0, -1)),
        (pairs.Tawn, (1.0, 1.0, 2.0), (-1, -2, 0)),
        (pairs.Tawn, (0.5, 0.7, 1.0), (0, 0, 1)),
    ],
)
def test_gradient_on_a_closed_bound_is_the_one_sided_one(family, values, inward):
    x, move = np.array([*values, 0.23, 0.61]), np.array([*inward, 0.0, 0.0])
    for output in np.eye(3):
        at = functools.partial(derivatives, family, turn=turns(family)[0], output=output, direction=move)
        slope = (4 * at(x + 1e-5 * move)[0] - 3 * at(x)[0] - at(x + 2e-5 * move)[0]) / 2e-5
        assert at(x)[1] @ move == approx(slope, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize(
    "pair", [member(pairs.Student), member(pairs.Frank), member(pairs.Joe, rotation=180)], ids=repr
)
def test_hfunc_is_the_derivative_of_the_cdf(pair):
    u = np.array([*POINTS, (0.3, 0.7), (1e-7, 1e-7)])
    slopes = jax.grad(lambda u: pair.cdf(u).sum())(u)
    np.testing.assert_allclose(slopes, np.c_[pair.hfunc1(u), pair.hfunc2(u)], rtol=1e-6)


def test_samples_are_reparameterised():
    def mean(values):
        return pairs.Student(values[0], values[1]).sample(KEY, 50).prod(axis=1).mean()

    np.testing.assert_allclose(
        jax.grad(mean)(np.array([0.4, 5.0])), central_difference(mean, [0.4, 5.0]), rtol=1e-5
    )
