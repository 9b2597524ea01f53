import itertools

import jax
import numpy as np
import pytest
from scipy import integrate, special, stats

import jaxcop as jc
from jaxcop import copulas, margins, pairs
from jaxcop.inference import probability
from tests.cases import KEY, approx, gaussian_rows
from tests.inference.cases import Disguised, gaussian_given, gaussian_vine

CURVED = jc.Vine(
    jc.Structure.dvine([0, 1, 2, 3]),
    [
        [pairs.Clayton(3.0), Disguised(0.7), pairs.Clayton(2.0, 270)],
        [pairs.Clayton(1.0, 180), Disguised(-0.4)],
        [Disguised(0.3)],
    ],
)


def equicorrelated(dim):
    return jc.Vine(
        jc.Structure.dvine(range(dim)), [[Disguised(1 / (t + 2))] * (dim - 1 - t) for t in range(dim - 1)]
    )


def orthant(dim, z):
    """Of the equicorrelated Gaussian, as an integral over its common factor."""
    return integrate.quad(
        lambda f: stats.norm.pdf(f) * special.ndtr(z * 2**0.5 - f) ** dim, -12, 12, epsabs=0
    )[0]


@pytest.mark.parametrize("dim", [4, 20])
def test_moments_on_awkward_subsets_match_the_gaussian_closed_form(dim, bits):
    vine, matrix = gaussian_vine(dim)
    given = {j: 2.0 * (-1) ** j for j in (*vine.structure.order[-1::-3], vine.structure.order[-2])}
    conditional = vine.condition(given, scale="normal")
    (z, ess), (free, mean, covariance) = conditional.draw(KEY, 4000), gaussian_given(matrix, given)
    assert dim == 4 or not conditional.exact
    assert ess > 3500
    np.testing.assert_array_equal(z[:, list(given)], np.tile(list(given.values()), (4000, 1)))
    assert np.abs((z[:, free].mean(axis=0) - mean) / np.sqrt(np.diag(covariance) / ess)).max() < 4
    np.testing.assert_allclose(np.cov(z[:, free].T), covariance, atol=0.08)


def test_gaussian_vines_and_copulas_condition_exactly():
    vine, matrix = gaussian_vine(6, pairs.Gaussian)
    given = {vine.structure.order[-1]: 1.5, vine.structure.order[2]: -1.0}
    free, mean, covariance = gaussian_given(matrix, given)
    for model in (vine, copulas.Gaussian(matrix)):
        conditional = model.condition(given, scale="normal")
        assert conditional.exact
        z = np.asarray(conditional.sample(KEY, 20_000))[:, free]
        np.testing.assert_allclose(z.mean(axis=0), mean, atol=0.03)
        np.testing.assert_allclose(np.cov(z.T), covariance, atol=0.03)


def test_both_ends_of_a_path_against_quadrature():
    grid = np.stack(np.meshgrid(*[np.linspace(-5, 5, 101)] * 2), axis=-1).reshape(-1, 2)
    ends = np.array([[-2.0, 1.0], [1.5, 1.5]])
    z = np.asarray(CURVED.condition({0: ends[:, 0], 3: ends[:, 1]}, scale="normal").sample(KEY, 5000))
    assert z.shape == (5000, 2, 4)
    for row, (first, last) in enumerate(ends):
        rows = np.c_[np.full(len(grid), first), grid, np.full(len(grid), last)]
        p = special.softmax(np.asarray(CURVED.log_prob(rows, scale="normal")) - np.sum(grid**2, axis=1) / 2)
        np.testing.assert_allclose(z[:, row, 1:3].mean(axis=0), p @ grid, atol=0.04)
        np.testing.assert_allclose(z[:, row, 1:3].std(axis=0), np.sqrt(p @ (grid - p @ grid) ** 2), atol=0.04)


@pytest.mark.parametrize("model", [CURVED, copulas.Clayton(2, 4)], ids=["vine", "clayton"])
@pytest.mark.slow
def test_intervals_against_filtered_samples(model):
    u, box = np.asarray(model.sample(KEY, 200_000)), {0: (None, 0.4), 3: (0.3, 0.6), 1: (0.2, None)}
    inside = (u[:, 0] < 0.4) & (u[:, 3] > 0.3) & (u[:, 3] < 0.6) & (u[:, 1] > 0.2)
    draws = np.asarray(model.condition(box).sample(KEY, 5000))
    assert draws[:, 0].max() <= 0.4
    assert min(stats.ks_2samp(draws[:, j], u[inside, j]).pvalue for j in range(4)) > 1e-3
    found = model.probability(KEY, box)
    assert found.value == approx(inside.mean(), rel=0.03)
    assert 0 < found.stderr < 0.01 * found.value


def test_a_joint_tail_of_one_in_a_billion(bits):
    vine, truth = equicorrelated(8), orthant(8, special.ndtri(1e-4))
    found = [
        vine.probability(key, dict.fromkeys(range(8), (None, 1e-4))) for key in jax.random.split(KEY, 30)
    ]
    values, errors = np.transpose(found)
    assert truth == approx(1.8e-9, rel=0.05)
    assert (errors / values).max() < 0.05
    assert 0.6 < np.sqrt(np.mean(((values - truth) / errors) ** 2)) < 1.5


def test_cdf_with_its_standard_error_and_under_jit():
    vine, u = (
        equicorrelated(4),
        np.array([[0.5] * 4, [1, 1, 0.3, 1], [0, 0.5, 0.5, 0.5], [np.nan, 0.5, 0.5, 0.5]]),
    )
    value, error = vine.cdf_estimate(u)
    np.testing.assert_allclose(value, [0.2, 0.3, 0, np.nan], atol=1e-3)
    assert abs(value[0] - 0.2) < 4 * error[0]
    assert jax.jit(vine.cdf)(u[0]) == approx(0.2, abs=1e-3)


def test_discrete_evidence_against_enumeration():
    vine = jc.Vine(jc.Structure.dvine([0, 1, 2]), [[Disguised(0.8), Disguised(-0.6)], [Disguised(0.5)]])
    model = jc.Joint(dict.fromkeys("abc", margins.Categorical([0.2, 0.5, 0.3], [1, 2, 5])), vine)
    p = np.asarray(model.pdf(list(itertools.product([1, 2, 5], repeat=3)))).reshape(3, 3, 3)
    draws = np.asarray(model.condition({"a": 5, "c": (1.5, 5)}).sample(KEY, 8000))
    wanted = p[2, :, 1:].sum(axis=1)
    assert set(draws[:, 2]) == {2, 5}
    np.testing.assert_allclose(
        np.mean(draws[:, 1, None] == [1, 2, 5], axis=0), wanted / wanted.sum(), atol=0.02
    )
    assert model.probability(KEY, {"a": 5, "c": (1.5, 5)}).value == approx(wanted.sum(), rel=0.02)
    assert model.cdf([2, 2, 1]) == approx(p[:2, :2, 0].sum(), rel=0.02)
    rows = {"a": [1, 5], "c": [2, np.nan]}
    np.testing.assert_allclose(
        model.predict_proba(rows, "b"), [p[0, :, 1] / p[0, :, 1].sum(), p[2].sum(1) / p[2].sum()], atol=0.01
    )


@pytest.mark.parametrize("given", [[0, 5], [4, 1, 2], [3]])
@pytest.mark.parametrize("truncate", [1, None])
def test_a_fit_can_make_its_given_variables_exact(given, truncate):
    vine = jc.fit_vine(gaussian_rows(gaussian_vine(6)[1], 500), "gaussian", truncate, given=given)
    disguised = jc.Vine(vine.structure, [[Disguised(pair.rho) for pair in tree] for tree in vine.pairs])
    assert disguised.condition(dict.fromkeys(given, 0.9)).exact


def test_fixed_budget_forms_work_under_transformations():
    vine = equicorrelated(3)

    def middle(end):
        z, log_weights, ess = vine.condition({0: end, 2: end}, scale="normal").weighted_sample(KEY, 4000)
        return jax.numpy.exp(log_weights) @ z[:, 1], ess

    (value, ess), slope = jax.jit(jax.value_and_grad(middle, has_aux=True))(1.0)
    np.testing.assert_allclose([value, slope], 2 / 3, atol=0.05)
    assert 2000 < ess < 4000
    exact = jax.jit(lambda end: vine.condition({0: end}, scale="normal").sample(KEY, 4000))(1.0)
    np.testing.assert_allclose(exact.mean(axis=0), [1, 0.5, 0.5], atol=0.05)
    with pytest.raises(TypeError, match="weighted_sample"):
        jax.jit(lambda end: vine.condition({0: end, 2: end}).sample(KEY, 9))(0.5)


def test_a_question_that_is_out_of_reach_raises(monkeypatch):
    monkeypatch.setattr(probability, "_MOST_POINTS", 4096)
    with pytest.raises(ValueError, match=r"row 0 cannot be found to rtol=1e-07.*larger rtol"):
        CURVED.probability(KEY, dict.fromkeys(range(4), (0.2, 0.7)), rtol=1e-7)


def test_impossible_evidence_is_refused():
    band = jc.Vine(jc.Structure.dvine(range(3)), [[pairs.DiagonalBand(0.9)] * 2])
    with pytest.raises(ValueError, match="row 1 is impossible"):
        band.condition({0: [0.5, 0.1], 2: [0.5, 0.9]}).sample(KEY, 100)
    assert band.probability(KEY, {0: (None, 0.1), 2: (0.9, None)}) == (0, 0)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({7: 0.5}, "no variable 7"),
        ({0: 1.5}, "variable 0 must lie in"),
        ({0: (0.6, 0.4)}, "low end above"),
        ({0: (0.4, 0.4)}, "probability 0"),
        ({0: (0.1, 0.2, 0.3)}, "pass a list"),
        ({0: [0.1, 0.2], 1: [0.1, 0.2, 0.3]}, "same number"),
    ],
)
def test_bad_evidence(given, message):
    with pytest.raises(ValueError, match=message):
        CURVED.condition(given)
