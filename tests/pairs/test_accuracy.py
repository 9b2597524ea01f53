import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

from jaxcop import pairs
from tests.cases import approx, every_family, member, shared_table
from tests.pairs import truth

# Every test here has 11 rows, so that each method compiles once.
ROWS = 11
unit = st.floats(-27, 27).map(lambda x: float(special.expit(x)))


def evaluate(pair, u):
    return np.array([pair.pdf(u), pair.cdf(u), pair.hfunc1(u), pair.hfunc2(u)], float).T


def extremes(family):
    return itertools.product(*(spec.bounds for spec in family._parameters().values()))


def within_bounds(family):
    def values(spec):
        low, high = spec.bounds
        return st.one_of(
            st.sampled_from(spec.bounds), st.floats(0, 1).map(lambda t: low + (high - low) * t**2)
        )

    return st.tuples(*map(values, family._parameters().values()))


@every_family
def test_reference_table(family, bits):
    if family is pairs.Tawn:
        pytest.skip("the table has no Tawn rows")
    table = shared_table("bicop_reference.csv").query(f"family == '{family.__name__.lower()}'")
    assert len(table) >= 3 * ROWS
    tolerance = {64: {"rtol": 1e-8}, 32: {"rtol": 1e-4, "atol": 1e-36}}[bits]
    for values, rows in table.groupby(["par1", "par2"], dropna=False):
        pair = family(*values[: len(family._parameters())])
        expected = rows[["pdf", "cdf", "h_v_given_u", "h_u_given_v"]]
        np.testing.assert_allclose(evaluate(pair, rows[["u", "v"]]), expected, **tolerance)
        np.testing.assert_allclose(pair.tau(), rows["tau"], **tolerance)


@pytest.mark.parametrize("name", truth.CDF)
@given(data=st.data(), u=st.lists(st.tuples(unit, unit), min_size=ROWS, max_size=ROWS))
def test_any_parameter_and_rotation_against_mpmath(name, data, u):
    family = pairs.registry.FAMILIES[name]
    values = data.draw(within_bounds(family).filter(lambda values: values != (0,)))
    rotation = data.draw(st.sampled_from(family._rotations))
    expected = [truth.values(name, values, rotation, *row) for row in u]
    np.testing.assert_allclose(
        evaluate(member(family, values, rotation), u), expected, rtol=1e-7, atol=1e-290
    )


@pytest.mark.parametrize("df", [None, 1.0, 3.7, 50.0])
@pytest.mark.parametrize("rho", [-0.9999, -0.8, 0.0, 0.5, 0.9999])
def test_elliptical_cdf_against_placketts_integral(rho, df):
    """dC/d rho is a density-like function, and C is known at rho = -1."""
    u = np.r_[
        special.expit(np.random.default_rng(1).normal(0, 7, (ROWS - 2, 2))), [[0.3, 0.701], [1e-9, 1e-9]]
    ]

    def cdf(row):
        x, y = (stats.norm if df is None else stats.t(df)).ppf(row)

        def integrand(t):
            q = ((x + y) ** 2 * (1 + np.exp(-2 * t)) + (x - y) ** 2 * (1 + np.exp(2 * t))) / 4
            return (np.exp(-q / 2) if df is None else (1 + q / df) ** (-df / 2)) / np.cosh(t) / (2 * np.pi)

        cuts = np.arctanh(rho) - np.r_[np.geomspace(60, 1e-4, 40), 0]
        parts = [integrate.fixed_quad(integrand, *ends, n=60)[0] for ends in itertools.pairwise(cuts)]
        return max(row.min() - (1 - row.max()), 0) + sum(parts)

    pair = pairs.Gaussian(rho) if df is None else pairs.Student(rho, df)
    np.testing.assert_allclose(pair.cdf(u), [cdf(row) for row in u], rtol=1e-7, atol=1e-290)


@every_family
def test_inverses_round_trip_far_in_the_tails(family, bits):
    rng = np.random.default_rng(0)
    reach, tolerance = {64: (30, 1e-6), 32: (6, 2e-2)}[bits]
    members = [None, *(values for values in extremes(family) if bits == 64 or abs(values[0]) != 0.999999)]
    for values, rotation in itertools.product(members, family._rotations):
        pair, z = member(family, values, rotation), rng.uniform(-reach, reach, (ROWS, 2))
        second, first = pair.hinv1(z, scale="normal"), pair.hinv2(z, scale="normal")
        np.testing.assert_allclose(
            pair.hfunc1(np.c_[z[:, 0], second], scale="normal"), z[:, 1], atol=tolerance
        )
        np.testing.assert_allclose(
            pair.hfunc2(np.c_[first, z[:, 1]], scale="normal"), z[:, 0], atol=tolerance
        )


@every_family
def test_corners_and_huge_scores_are_finite(family, bits):
    corners = np.array([*itertools.product([0, 0.5, 1], repeat=2), [1e-30, 1 - 1e-16], [1e-300, 0.2]])
    far = np.array([*itertools.product([-1e30, 300, 1e4], repeat=2), [-50, -50], [0, 1e9]])
    for values, rotation in itertools.product(extremes(family), family._rotations):
        pair = member(family, values, rotation)
        probabilities = np.array([pair.cdf(corners), pair.hfunc1(corners), pair.hfunc2(corners)])
        assert np.isfinite(pair.log_prob(corners)).all(), pair
        assert ((probabilities >= 0) & (probabilities <= 1)).all(), pair
        assert np.isfinite([pair.hfunc1(far, scale="normal"), pair.hinv1(far, scale="normal")]).all(), pair


def test_known_values():
    def at(method, *row):
        return float(method(np.tile(row, (ROWS, 1)))[0])

    assert at(pairs.BB7(5, 20).log_prob, 1e-9, 1e-9) == approx(22.3468, abs=1e-4)
    assert at(pairs.BB7(5, 20).log_prob, 0.99999, 0.99999) == approx(11.6516, abs=1e-4)
    assert at(pairs.Clayton(3, 90).pdf, 0.95, 0.05) == approx(15.8763, abs=1e-4)
    assert at(pairs.Clayton(3, 270).pdf, 0.95, 0.05) == approx(3.0848, abs=1e-4)
    assert at(pairs.Clayton(3).hfunc1, 0.2, 0.7) == approx(0.979928, rel=1e-6)
    assert at(pairs.Clayton(3).hfunc2, 0.2, 0.7) == approx(0.00653013, rel=1e-6)


@pytest.mark.parametrize(
    "pair",
    [
        pairs.Independence(),
        pairs.Frank(0),
        pairs.Clayton(0),
        pairs.BB1(0, 1),
        pairs.BB8(1, 1),
        pairs.Tawn(0, 0.5, 9),
    ],
    ids=repr,
)
def test_closed_bounds_give_independence(pair):
    u = special.expit(np.random.default_rng(0).normal(0, 6, (ROWS, 2)))
    np.testing.assert_allclose(evaluate(pair, u), np.c_[np.ones(ROWS), u.prod(axis=1), u[:, ::-1]], rtol=1e-9)
