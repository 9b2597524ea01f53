"""Evidence that conflicts, whose conditional distribution has several modes."""

import jax
import numpy as np
import pytest
from scipy import stats

import jaxcop as jc
from jaxcop import margins, pairs
from jaxcop.inference import draws
from tests.cases import KEY, approx
from tests.inference.brute_force import BruteForce, random_case

CONFLICT = {1: (2.0, None), 2: (None, -2.0)}


def star(pair, leaves):
    return jc.Vine(jc.Structure.cvine(range(leaves + 1)), [[pair] * leaves])


def path(pair, dim):
    return jc.Vine(jc.Structure.dvine(range(dim)), [[pair] * (dim - 1)])


def errors_in_standard_errors(seed):
    """Of a random case's evidence; and of its draws' means and quantiles."""
    vine, evidence = random_case(seed)
    key = jax.random.key(seed)
    with jc.execution("numpy"):
        truth = BruteForce(vine, evidence)
        totals = [truth.total, BruteForce(vine, evidence, 1.3).total]
    conditional = vine.condition(evidence, scale="normal")
    if all(isinstance(each, tuple) for each in evidence.values()):
        value, stderr = vine.probability(key, evidence, scale="normal")
        value, stderr = np.log(value), stderr / value
    else:
        value, stderr = conditional.log_evidence(key)
    assert stderr <= 0.01
    if abs(value - np.log(truth.total)) > 3 * stderr:
        # Across a kernel's kinks, two rules can agree by chance and both be less exact than the estimate.
        with jc.execution("numpy"):
            totals.insert(0, BruteForce(vine, evidence, 0.8).total)
    own_error = np.ptp(np.log(totals)) / 2 + 1e-9
    z, ess = map(np.asarray, conditional.draw(key, 1000))
    of_draws = []
    for j in (j for j in range(vine.dim) if len(truth.nodes[j]) > 1):
        of_draws.append((z[:, j].mean() - truth.mean(j)) / truth.spread(j) * ess**0.5)
        for quantile, level in (truth.quantile_near(j, level) for level in (0.1, 0.5, 0.9)):
            variance = level * (1 - level) / ess + 1 / ess**2
            of_draws.append((np.mean(z[:, j] < quantile) - level) / variance**0.5)
    return (value - np.log(totals[0])) / np.hypot(stderr, own_error), of_draws


@pytest.mark.slow
def test_200_random_conflicts_against_brute_force():
    of_evidence, of_draws = zip(*map(errors_in_standard_errors, range(200)), strict=True)
    for errors in (np.abs(of_evidence), np.abs(np.concatenate(of_draws))):
        assert np.mean(errors < 1.96) >= 0.92
        assert errors.max() < 5


@pytest.mark.parametrize("rho", [0.95, 0.99])
def test_a_hub_between_opposite_leaves_goes_either_way(rho, bits):
    vine = star(pairs.Student(rho, 4), 2)
    for key in jax.random.split(KEY, 4):
        z, ess = vine.condition({1: 2.0, 2: -2.0}, scale="normal").draw(key, 1000)
        assert np.mean(z[:, 0] > 0) == approx(0.5, abs=4 * 0.5 / ess**0.5)
        assert ess > 900
    filled = jc.Joint([margins.Normal(0, 1)] * 3, vine).impute(np.tile([np.nan, 2, -2], (1000, 1)), KEY)
    assert np.mean(filled[:, 0] > 0) == approx(0.5, abs=0.06)


@pytest.mark.parametrize(("rho", "truth"), [(0.95, 2.82e-6), (0.99, 5.26e-8)])
def test_the_probability_of_opposite_leaves(rho, truth):
    vine = star(pairs.Student(rho, 4), 2)
    for key in jax.random.split(KEY, 4):
        value, stderr = vine.probability(key, CONFLICT, scale="normal")
        assert value == approx(truth, abs=4 * stderr + 0.002 * truth)


def test_a_break_may_fall_on_any_edge_of_a_path():
    vine, evidence = path(pairs.Student(0.97, 4), 6), {0: 3.5, 5: -3.5}
    truth, conditional = BruteForce(vine, evidence), vine.condition(evidence, scale="normal")
    value, stderr = conditional.log_evidence(KEY)
    assert value == approx(np.log(truth.total), abs=4 * stderr)
    z = np.asarray(conditional.sample(KEY, 2000))
    wanted = [truth.masses[j][truth.nodes[j] > 0].sum() for j in range(1, 5)]
    np.testing.assert_allclose(np.mean(z[:, 1:5] > 0, axis=0), wanted, atol=0.05)


@pytest.mark.slow
def test_more_modes_than_a_search_can_list():
    """Ten hubs, each between opposite values, make 1,024 modes."""
    pair, given = pairs.Student(0.97, 4), {j: 2.5 * (-1) ** (j // 2) for j in range(0, 21, 2)}
    value, stderr = path(pair, 21).condition(given, scale="normal").log_evidence(KEY)
    assert value == approx(10 * np.log(BruteForce(path(pair, 3), {0: 2.5, 2: -2.5}).total), abs=4 * stderr)


def test_runs_that_disagree_lower_the_effective_size():
    x = np.random.default_rng(0).normal(size=(1, 16, 100, 3))
    assert draws._disagreement(x) < 1
    x[:, :3, :, 0] += 5
    assert draws._disagreement(x) > 10


@pytest.mark.slow
def test_under_jit_error_bars_cover_or_the_status_says_not():
    factor = np.linspace(-12, 12, 2001)
    chance = stats.norm.cdf((stats.norm.ppf(1e-4) - 0.5 * factor) / 0.75**0.5) ** 5
    rare = np.trapezoid(stats.norm.pdf(factor) * chance, factor)
    two_modes = star(pairs.Student(0.99, 4), 2)
    cases = [
        (star(pairs.Gaussian(0.5), 5), dict.fromkeys(range(1, 6), (None, stats.norm.ppf(1e-4))), rare),
        (two_modes, CONFLICT, BruteForce(two_modes, CONFLICT).total),
    ]
    shares = []
    for vine, box, truth in cases:
        estimate = jax.jit(lambda key, vine, box=box: vine.probability(key, box, scale="normal"))
        found = [estimate(key, vine) for key in jax.random.split(KEY, 200)]
        assert np.mean([abs(each.value - truth) < 1.96 * each.stderr for each in found]) >= 0.92
        shares.append(np.mean([each.reliable for each in found]))
    assert shares[0] == 1
    assert shares[1] < 0.9
