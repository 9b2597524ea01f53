"""The two executors give the same results, of the same types, for every family and every algorithm."""

import jax
import numpy as np
import pandas as pd
import pytest

import jaxcop as jc
from jaxcop import copulas, margins, pairs
from jaxcop.core.precision import float_type
from jaxcop.pairs.registry import PARAMETRIC
from tests.cases import KEY, SIX, approx, member, random_vine, v_shaped_rows
from tests.copulas.test_families import MEMBERS
from tests.margins.cases import CONTINUOUS, COUNTS, OTHERS

RNG = np.random.default_rng(0)
U = np.r_[RNG.uniform(size=(60, 6)), np.full((1, 6), 1e-7), np.full((1, 6), 0.9999), np.full((1, 6), np.nan)]
LOWER = np.floor(4 * U) / 4
UPPER = LOWER + 0.25
SAMPLE = RNG.standard_t(4, 300)


def on_both(compute):
    results = []
    for mode in ("numpy", "xla"):
        with jc.execution(mode):
            results.append(compute())
    return results


def assert_agree(compute, tolerance=1e-8):
    for on_numpy, on_xla in zip(*map(jax.tree.leaves, on_both(compute)), strict=True):
        assert isinstance(on_numpy, jax.Array)
        assert isinstance(on_xla, jax.Array)
        assert on_numpy.dtype == on_xla.dtype == float_type()
        assert on_numpy.shape == on_xla.shape
        np.testing.assert_allclose(on_numpy, on_xla, rtol=tolerance, atol=tolerance)


PAIRS = {
    **{
        family.__name__: lambda family=family: member(family, rotation=family._rotations[-1])
        for family in PARAMETRIC
    },
    "Independence": pairs.Independence,
    "Kernel": lambda: pairs.Kernel.from_data(v_shaped_rows(400)),
    "TLL": lambda: pairs.TLL(np.ones((5, 5))),
    "DiagonalBand": lambda: pairs.DiagonalBand(-0.4),
    "Elliptical": lambda: pairs.Elliptical(0.5),
    "MinimumInformation": lambda: pairs.MinimumInformation(9.0),
    "by row": lambda: pairs.Gumbel(np.linspace(1, 3, len(U)), 90),
}


@pytest.mark.parametrize("name", PAIRS)
def test_pairs(name):
    pair, u = PAIRS[name](), U[:, :2]
    assert_agree(lambda: (pair.log_prob(u), pair.hfunc1(u), pair.cdf(u), pair.sample(KEY, 20), pair.tau()))


@pytest.mark.parametrize("name", ["Gaussian", "Student", "Joe", "Tawn", "Kernel"])
def test_pairs_on_discrete_data(name):
    pair = PAIRS[name]()
    assert_agree(lambda: (pair.log_prob(UPPER[:, :2], LOWER[:, :2]), pair.hfunc2(UPPER[:, :2], LOWER[:, :2])))


MARGINS = [
    *(margin for margin, _ in CONTINUOUS + COUNTS),
    *OTHERS,
    margins.Uniform(-1, 2),
    margins.PointMass(2),
    margins.Categorical([0.2, 0.5, 0.3]),
    margins.Guarded(margins.Inflated(margins.Rounded(margins.Normal(2, 3)), [0], [0.3]), 2, 1),
    jc.fit_margin(SAMPLE, "kernelpareto"),
]


@pytest.mark.parametrize("margin", MARGINS, ids=lambda margin: type(margin).__name__)
def test_margins(margin):
    x = np.r_[-1, 0, 0.3, 0.9, 1, 2, 2.5, 7, 40, np.inf, np.nan]
    assert_agree(lambda: (margin.log_prob(x), margin.cdf(x), margin.sample(KEY, 30)))


@pytest.mark.parametrize(
    "copula",
    [*MEMBERS, jc.fit_copula(U[:60, :3], "empirical"), copulas.Joe(np.linspace(1, 3, len(U)), 3)],
    ids=lambda copula: copula.family,
)
def test_copulas(copula):
    assert_agree(lambda: (copula.log_prob(U[:, :3]), copula.sample(KEY, 16, method="sobol")))


@pytest.mark.parametrize("copula", MEMBERS[1:3], ids=lambda copula: copula.family)
def test_copulas_on_discrete_data(copula):
    assert_agree(lambda: copula.log_prob(UPPER[-8:, :3], LOWER[-8:, :3]))


@pytest.mark.parametrize(
    "families", [(pairs.Gaussian,), (pairs.Student, pairs.Clayton, pairs.Frank)], ids=["linear", "mixed"]
)
def test_vines_and_their_draws(families, bits):
    vine = random_vine(6, families)
    assert_agree(lambda: (vine.log_prob(U), vine.sample(KEY, 700)), {64: 1e-8, 32: 2e-4}[bits])


def test_fitted_vines():
    u = np.asarray(random_vine(5, PARAMETRIC[:6], seed=3).sample(KEY, 2400))
    on_numpy, on_xla = on_both(lambda: jc.fit_vine(u[:400], [*SIX, "kernel"]))
    assert on_numpy.layout == on_xla.layout
    assert on_numpy.log_prob(u[400:]).mean() == approx(on_xla.log_prob(u[400:]).mean(), rel=1e-4)


def test_a_table_with_atoms_and_gaps():
    z = RNG.normal(size=(300, 3)).cumsum(axis=1)
    frame = pd.DataFrame({"size": np.exp(z[:, 0]), "big": z[:, 1] > 0, "score": z[:, 2]})
    frame.loc[::17, "score"] = np.nan

    def answers():
        model = jc.fit(frame, ["normal", "weibull"], families=["gaussian", "frank"])
        draws = model.condition({"score": 1.0}).sample(KEY, 300, as_array=True)
        return (
            model.log_prob(frame),
            model.sample(KEY, 50, as_array=True),
            model.predict(frame[:20], "size"),
            draws,
        )

    assert_agree(answers, 1e-4)


@pytest.mark.parametrize("family", ["student", "gumbel"])
def test_fitted_copulas_and_refits(family):
    u = np.asarray(MEMBERS[1].sample(KEY, 300))
    pair = jc.fit_pair(u[:150, :2], family)
    assert_agree(lambda: (jc.fit_copula(u, family), jc.refit(pair, u[:, :2])), 1e-4)
