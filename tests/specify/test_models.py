import runpy
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxcop as jc
from jaxcop import pairs, specify
from tests.cases import KEY, approx, central_difference, random_structure

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "blood_pressure.py"))
PATH, PARTIALS = jc.Structure.dvine(range(4)), [[0.8, 0.6, 0.3], [0.5, -0.4], [0.2]]
EARLIER = {("B", "W"): 0.8, ("W", "F"): 0.6}


def ranks(model, n=2**15):
    return jc.pseudo_obs(model.sample(KEY, n, method="sobol"))


def test_cholesky_sets_the_covariance_and_loses_the_margins():
    y = specify.cholesky(12**0.5 * (stats.qmc.Sobol(2, rng=0).random(2**14) - 0.5), [[1, 0.8], [0.8, 1]])
    assert [*stats.kurtosis(y), np.cov(y.T)[0, 1]] == approx([-1.2, -0.647, 0.8], abs=2e-3)


@pytest.mark.parametrize(
    ("family", "expected"),
    [
        (pairs.DiagonalBand, [0.728, 0.895, 0.087, 0.385, 0.821, 0.874, 0.906]),
        (pairs.Elliptical, [0.72, 0.894, 0.084, 0.382, 0.860, 0.905, 0.905]),
        (pairs.MinimumInformation, [0.724, 0.877, 0.081, 0.386, 0.834, 0.880, 0.909]),
        (pairs.Gaussian, [0.722434, 0.896869, 0.089164, 0.391333, 0.883, 0.919, 0.918]),
    ],
)
@pytest.mark.slow
def test_blood_pressure_tree_against_vine(family, expected):
    tree, vine = (
        ranks(specify.vine(EXAMPLE[name], family, dict.fromkeys("BWFH", jc.margins.Normal(0, 1))))
        for name in ("TREE", "VINE")
    )
    first, second = np.corrcoef(tree.T), np.corrcoef(vine.T)
    tops = [*tree[tree[:, 0] > 0.9, 1:3].mean(axis=0), vine[vine[:, 0] > 0.9, 2].mean()]
    np.testing.assert_allclose([first[1, 2], *second[0, 2:], second[1, 3], *tops], expected, atol=0.005)
    np.testing.assert_allclose(
        [first[0, 1], first[0, 2], first[0, 3], second[1, 2], second[2, 3]], [0.8, 0.9, 0, 0.6, 0], atol=0.005
    )


def test_zero_is_independence_unless_indifference_is_asked_for():
    found = [ranks(specify.vine({("a", "b"): r}, pairs.Elliptical)) for r in (0, pairs.Elliptical(0.0))]
    assert [np.corrcoef((u.T - 0.5) ** 2)[0, 1] for u in found] == approx([0, -0.5], abs=0.01)


def test_gaussian_belief_net_equals_the_vine_and_takes_evidence():
    net = specify.belief_net(
        {"W": {"F": 0.6, "H": 0.5}, "B": {"W": 0.8, "H": -0.430898, "F": 0.852422}},
        margins=dict.fromkeys("BWFH", jc.margins.Uniform(0, 1)),
    )
    np.testing.assert_allclose(
        specify.spearman(net.copula.correlation)[[0, 0, 1], [2, 3, 3]],
        [0.896869, 0.089164, 0.391333],
        atol=2e-6,
    )
    assert np.median(net.condition({"W": 0.9}).sample(KEY, 20_000)[:, 0]) == approx(0.851412, abs=0.004)


def test_belief_net_of_another_family_runs_as_a_vine():
    arcs = {"c": {"a": 0.6, "b": 0.5}, "d": {"c": -0.7}, "e": {"d": 0.4, "c": 0.3}}
    exact, embedded = (
        specify.belief_net(arcs),
        specify.belief_net(arcs | {"d": {"c": pairs.Gaussian.from_spearman(-0.7)}}),
    )
    u = np.random.default_rng(0).uniform(size=(9, 5))
    np.testing.assert_allclose(embedded.log_prob(u), exact.log_prob(u), atol=1e-8)
    found = np.corrcoef(ranks(specify.belief_net(arcs, pairs.DiagonalBand)).T)
    np.testing.assert_allclose(found[[0, 0, 2, 3], [1, 2, 3, 4]], [0, 0.6, -0.7, 0.4], atol=0.005)


def test_partial_correlations_both_ways():
    matrix = np.asarray(specify.from_partials(PATH, PARTIALS))
    assert [*matrix[[0, 1, 0], [2, 3, 3]], np.linalg.det(matrix)] == approx(
        [0.72, -0.125261, 0.131335, 0.126805], abs=1e-6
    )
    np.testing.assert_allclose(specify.to_partials(PATH, matrix), np.concatenate(PARTIALS), atol=1e-12)
    structure, theta = random_structure(5, 0), np.linspace(-1, 1, 10)
    total = jax.jit(lambda theta: specify.from_partials(structure, jax.numpy.tanh(theta)).sum())
    np.testing.assert_allclose(jax.grad(total)(theta), central_difference(total, theta), rtol=1e-6)
    round_trip = jax.jit(
        jax.jacfwd(lambda p: specify.to_partials(structure, specify.from_partials(structure, p)))
    )
    np.testing.assert_allclose(round_trip(np.tanh(theta)), np.eye(10), atol=1e-9)


def test_completion():
    matrix = np.array(specify.from_partials(PATH, PARTIALS))
    matrix[0, 3] = matrix[3, 0] = np.nan
    assert [*specify.completion_range(matrix, 0, 3), specify.complete(matrix)[0, 3]] == approx(
        [-0.413824, 0.494775, 0.040475], abs=2e-6
    )
    cycle = np.array(
        [[1, 0.9, np.nan, 0.7], [0.9, 1, 0.9, np.nan], [np.nan, 0.9, 1, 0.9], [0.7, np.nan, 0.9, 1]]
    )
    np.testing.assert_allclose(np.linalg.inv(specify.complete(cycle))[np.isnan(cycle)], 0, atol=1e-8)
    # Correlations are cosines, and three angles must reach around to the fourth.
    assert np.cos(np.arccos(-0.7) - 2 * np.arccos(0.9)) == approx(0.1263, abs=1e-4)
    with pytest.raises(ValueError, match=r"2 and 3 must lie in \(.*, 0.1263\), but is 0.9"):
        specify.complete(np.where(cycle == 0.7, -0.7, cycle))


def test_repair():
    found = specify.repair(pd.DataFrame([[1, 0.9, 0.8], [0.9, 1, 0.2], [0.8, 0.2, 1]], columns=list("abc")))
    assert [move[:3] for move in found.moved] == [("b", "c", 0.2)]
    assert found.matrix[1, 2] == approx(0.461081, abs=1e-6)
    assert "b,c" in str(found)
    assert not specify.repair(found.matrix, eps=0.009).moved


def test_rank_matrix():
    stated = np.array([[1, 0.7, 0.6], [0.7, 1, 0], [0.6, 0, 1]])
    np.testing.assert_allclose(np.corrcoef(ranks(specify.from_rank_matrix(stated)).T), stated, atol=0.005)
    with pytest.raises(ValueError, match=r"1 and 2 must lie in \(0.026"):
        specify.from_rank_matrix(np.where(stated == 0.6, 0.7, stated))


def test_elicitation():
    edge = ("B", "F", "W")
    assert specify.from_exceedance(0.75) == approx(0.690160, abs=1e-6)
    assert specify.feasible_range(EARLIER, edge, "B", ["W", "F"]) == approx((0.722536, 1), abs=1e-3)
    assert specify.feasible_range(EARLIER, edge, "B", ["F"]) == approx((0.514497, 0.909645), abs=1e-3)
    assert [specify.elicit(EARLIER, edge, "B", ["W", "F"], q) for q in (0.830098, 0.898368)] == approx(
        [0, 0.5], abs=3e-3
    )
    with pytest.raises(ValueError, match=r"\('B', 'F', 'W'\) must lie between 0.72"):
        specify.elicit(EARLIER, edge, "B", ["W", "F"], 0.6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: specify.vine({("a", "b"): 1.2}), r"a,b must lie in \[-1, 1\]"),
        (lambda: specify.rank_vine(PATH, [[0.1, np.nan, 0.1]]), r"edge 1 of tree 0 \(1,2\)"),
        (lambda: specify.vine(EARLIER | {("B", "F"): 0.9}), "B,F closes a cycle"),
        (lambda: specify.vine(EARLIER | {("W", "B"): 0.9}), "stated twice"),
        (lambda: specify.vine(EARLIER | {("B", "W", "F"): 0.9}), "needs an edge among B,F"),
        (lambda: specify.vine(EARLIER, margins={"B": stats.norm(), "W": stats.norm()}), "'F' is not among"),
        (lambda: specify.belief_net({"a": {"b": 0.5}, "b": {"a": 0.5}}), "cycle: 'a' -> 'b' -> 'a'"),
        (
            lambda: specify.belief_net(
                {"b": {"a": 0.5}, "c": {"b": 0.5}, "d": {"a": 0.5, "c": 0.5}}, pairs.Frank
            ),
            "Node 'd' needs",
        ),
        (lambda: specify.from_partials(PATH, [0, 0, 0, 1, 0, 0.0]), r"0,2 \| 1 must lie in"),
        (lambda: specify.repair([[1, 1.5], [1.5, 1]]), r"0 and 1 is 1.5"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
