"""What holds for every vine, over random structures, families, rotations, truncations and variable types."""

import itertools

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import jaxcop as jc
from jaxcop import pairs
from jaxcop.pairs.registry import PARAMETRIC
from tests.cases import KEY, approx, random_vine

SEEDS = st.integers(0, 10_000)
AXIS = np.linspace(-5.5, 5.5, 45)
GRID = np.array(list(itertools.product(AXIS, repeat=3)))
LOG_PRIOR = stats.norm.logpdf(GRID).sum(axis=1)
N = 20_000


def kernel(seed):
    x, noise = np.random.default_rng(seed).normal(size=(2, 400))
    return pairs.Kernel.from_data(jc.pseudo_obs(np.c_[x, np.abs(x + 0.5) + noise]), 0.5)


@st.composite
def vines(draw, dims, families=(pairs.Independence, *PARAMETRIC)):
    dim, seed = draw(dims), draw(SEEDS)
    vine = random_vine(dim, families, seed, dim - 1 - draw(st.integers(0, dim - 2)))
    edges = vine.pairs
    if draw(st.booleans()):
        draw(st.sampled_from(edges))[0] = kernel(seed)
    return jc.Vine(vine.structure, edges)


@settings(max_examples=15)
@given(vine=vines(st.just(3)))
def test_the_density_integrates_to_one_and_samples_follow_it(bits, vine):
    mass = np.exp(np.asarray(vine.log_prob(GRID, scale="normal"), float) + LOG_PRIOR)
    mass *= np.diff(AXIS)[0] ** 3
    assert mass.sum() == approx(1, abs=2e-3)

    def features(z):
        """Odd and even in each variable, so that a wrong rotation or transposition shows."""
        a, b, c = (np.stack([1 + 0 * t, t, t * t]) for t in np.tanh(z.T))
        return (a[:, None, None] * b[:, None] * c).reshape(27, -1).T

    drawn = features(np.asarray(vine.sample(KEY, N, scale="normal"), float))
    assert np.all(
        np.abs(drawn.mean(axis=0) - mass @ features(GRID)) < 4.5 * drawn.std(axis=0) / N**0.5 + 2e-3
    )


@given(vine=vines(st.integers(2, 4)), seed=SEEDS)
def test_rosenblatt_round_trips_and_saving_changes_nothing(bits, tmp_path, vine, seed):
    noise = np.random.default_rng(seed).normal(size=(4000, vine.dim))
    z = vine.inverse_rosenblatt(noise, scale="normal")
    np.testing.assert_allclose(vine.rosenblatt(z, scale="normal"), noise, atol={64: 1e-8, 32: 2e-3}[bits])
    jc.save(vine, tmp_path / "vine.json")
    loaded = jc.load(tmp_path / "vine.json")
    np.testing.assert_array_equal(loaded.log_prob(z, scale="normal"), vine.log_prob(z, scale="normal"))
    np.testing.assert_array_equal(loaded.inverse_rosenblatt(noise, scale="normal"), z)


@settings(max_examples=8)
@given(
    vine=vines(st.just(3), (pairs.Independence, pairs.Clayton)),
    discrete=st.lists(st.booleans(), min_size=3, max_size=3).filter(any),
)
def test_models_of_any_variable_types_sum_to_one_and_samples_follow_them(bits, tmp_path, vine, discrete):
    levels = jc.margins.Categorical([0.2, 0.5, 0.3])
    model = jc.Joint([levels if each else jc.margins.Normal(0, 1) for each in discrete], vine)
    rows = np.array(list(itertools.product(*(range(3) if each else AXIS for each in discrete))), float)
    rows, count = np.resize(rows, (8000, 3)), len(rows)  # One size, so one program.
    log_prob = model.log_prob(rows)
    mass = np.exp(np.asarray(log_prob[:count], float)) * np.diff(AXIS)[0] ** discrete.count(False)
    assert mass.sum() == approx(1, abs=2e-3)
    drawn = special.ndtr(np.asarray(model.sample(KEY, N), float) - discrete) - 0.5
    expected = special.ndtr(rows[:count] - discrete) - 0.5
    assert drawn.T @ drawn / N == approx(expected.T * mass @ expected, abs=3e-3)
    jc.save(model, tmp_path / "model.json")
    np.testing.assert_array_equal(jc.load(tmp_path / "model.json").log_prob(rows), log_prob)


@settings(max_examples=10)
@given(vine=vines(st.just(4)), order=st.permutations(range(4)), truncate=st.sampled_from(["auto", 1, None]))
def test_permuting_the_columns_permutes_the_fit(bits, vine, order, truncate):
    train, test = np.split(np.asarray(vine.sample(KEY, 4500), float), [500])
    first, second = (
        jc.fit_vine(
            train[:, columns], ["independence", "gaussian", "gumbel", "kernel"], truncate, shrink=True
        )
        for columns in (range(4), order)
    )
    tolerance = {64: 1e-6, 32: 2e-2}[bits]
    np.testing.assert_allclose(second.log_prob(test[:, order]), first.log_prob(test), atol=tolerance)
