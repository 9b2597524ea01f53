import jax
import mpmath as mp
import numpy as np
import pytest
from scipy import special

from jaxcop.core.precision import float_type
from jaxcop.core.primitives import with_slope
from jaxcop.numerics import elementary, normal, student
from jaxcop.numerics.roots import solve_increasing
from tests.cases import approx

SCORES = np.r_[np.linspace(0, 8, 81), np.geomspace(8, 1e8, 47)]


@pytest.fixture(params=["numpy", "jax"])
def array(request, bits):
    """Makes the arrays that a formula gets on either executor."""
    if request.param == "jax":
        yield lambda x: jax.numpy.asarray(x, float_type())
    else:
        with np.errstate(all="ignore"):
            yield lambda x: np.asarray(x, float_type()).astype(float)


def test_normal_tail_and_its_inverse(bits, array):
    z, tolerance = array(SCORES), {64: 2e-13, 32: 2e-6}[bits]
    log_p = special.log_ndtr(-np.asarray(z, float))
    np.testing.assert_allclose(normal.tail(z).log, log_p, rtol=tolerance)
    np.testing.assert_allclose(normal.tail_quantile(array(log_p)), z, rtol=tolerance, atol=tolerance)


def test_normal_functions_are_smooth_through_the_middle():
    assert jax.grad(normal.cdf)(0.0) == approx((2 * np.pi) ** -0.5)
    assert jax.grad(normal.from_unit)(0.5) == approx((2 * np.pi) ** 0.5)
    assert jax.hessian(normal.from_unit)(0.5) == approx(0, abs=1e-7)


@pytest.mark.parametrize("df", [1, 2, 2.5, 7.3, 50, 1000])
def test_student_quantiles_against_mpmath(df, bits, array):
    z, nu = array([0.01, 0.3, 1, 2, 3.5, 5, 8, 13, 37, 200]), array(df)
    w, tolerance = student.from_normal(z, nu), {64: 1e-9, 32: 2e-5}[bits]
    with mp.workdps(40):
        tails = [
            mp.betainc(df / 2, 0.5, 0, mp.exp(-(mp.mpf(float(x)) ** 2) / df), regularized=True) / 2 for x in w
        ]
    np.testing.assert_allclose(
        [float(mp.log(p)) for p in tails], special.log_ndtr(-np.asarray(z, float)), rtol=tolerance
    )
    np.testing.assert_allclose(student.to_normal(w, nu), z, rtol=tolerance)


def test_root_survives_a_function_that_defeats_newton_and_has_implicit_derivatives():
    def root(a):
        return solve_increasing(with_slope(lambda x: jax.numpy.arctan(x - a**3)), jax.numpy.array(500.0))

    assert (root(2.0), jax.grad(root)(2.0), jax.hessian(root)(2.0)) == approx((8, 12, 12))


def test_ratios_that_are_smooth_through_zero(bits, array):
    x = array(np.r_[0, np.geomspace(1e-30, 0.5, 30), -np.geomspace(1e-30, 0.5, 30), 1])
    for ratio, function in ((elementary.exprel, mp.expm1), (elementary.log1prel, mp.log1p)):
        exact = [float(function(mp.mpf(each)) / each) if each else 1 for each in x.tolist()]
        np.testing.assert_allclose(ratio(x), exact, rtol={64: 1e-14, 32: 1e-6}[bits])
