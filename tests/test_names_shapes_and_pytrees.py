import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest

import jaxcop as jc
from jaxcop import margins, pairs
from tests.cases import KEY, approx

TRUTH = jc.Vine(jc.Structure.dvine([0, 1, 2]), [[pairs.Clayton(3.0, 90), pairs.Gaussian(0.6)]])
FITS = {
    "vine": lambda u: jc.fit_vine(u, ["clayton", "gaussian"]),
    "copula": lambda u: jc.fit_copula(u, "gaussian"),
    "pair": lambda u: jc.fit_pair(u[["a", "b"]], "clayton"),
    "kernel": lambda u: pairs.Kernel.from_data(u[["a", "b"]]),
}


def frame():
    return pd.DataFrame(np.asarray(TRUTH.sample(KEY, 300)), columns=list("abc"))


@pytest.mark.parametrize("kind", FITS)
def test_a_copula_matches_a_frames_columns_by_name(kind, tmp_path):
    u = frame()
    model = FITS[kind](u)
    jc.save(model, tmp_path / "model.json")
    plain, reordered = u.to_numpy()[:, : model.dim], u[list("cba")]
    truth = model.log_prob(plain)
    for each in (model, jc.load(tmp_path / "model.json"), jax.jit(lambda model: model)(model)):
        np.testing.assert_array_equal(each.log_prob(reordered), truth)
    np.testing.assert_array_equal(model.log_prob(pl.DataFrame(reordered.to_dict("list"))), truth)
    np.testing.assert_array_equal(model.log_prob(pd.DataFrame(plain)), truth)
    np.testing.assert_array_equal(model.cdf(reordered[:2]), model.cdf(plain[:2]))
    with pytest.raises(ValueError, match=r"lacks the columns \['a'\]"):
        model.log_prob(u.rename(columns={"a": "x"}))


def test_all_that_takes_a_vine_and_its_data_matches_by_name():
    u = frame()
    vine, reordered = FITS["vine"](u), u[list("cab")]
    for function in (
        lambda data: jc.refit(vine, data).log_prob(u),
        lambda data: vine.rosenblatt(data),
        lambda data: vine.log_prob(data, 0.9 * u),
        lambda data: vine.log_prob(data, 0.9 * data.to_numpy()),
        lambda data: jc.diagnostics.worst_edges(vine, data)[0].p_value,
        lambda data: jc.diagnostics.goodness_of_fit(KEY, vine, data, 3).statistic,
    ):
        np.testing.assert_array_equal(function(reordered), function(u))
    np.testing.assert_array_equal(*(vine.condition({j: 0.9}).sample(KEY, 3) for j in ("b", 1)))
    with pytest.raises(ValueError, match="order of the copula's columns"):
        jc.Joint(dict.fromkeys("cab", margins.Normal(0, 1)), vine)


def test_a_column_of_parameters_is_not_crossed_with_the_rows():
    column, u = np.full((5, 1), 0.5), np.full((5, 3), 0.4)
    structure = TRUTH.structure
    for call in (
        lambda: pairs.Gaussian(column).log_prob(u[:, :2]),
        lambda: jax.jit(lambda rho: pairs.Gaussian(rho).log_prob(u[:, :2]))(column),
        lambda: pairs.Student(column, np.full(5, 4.0)),
        lambda: jc.Vine(structure, [[pairs.Gaussian(column), pairs.Gaussian(0.1)]]).log_prob(u),
        lambda: jc.Vine(structure, [[pairs.Gaussian(column), pairs.Gaussian(column[:, 0])]]),
        lambda: jc.copulas.Clayton(column, 3).log_prob(u),
        lambda: margins.Normal(column, 1).log_prob(u[:, 0]),
        lambda: margins.Normal(column[:, 0], 1).log_prob(u[:, :1]),
    ):
        with pytest.raises(ValueError, match=r"shapes \(5, 1\) and \(5,\)"):
            call()
    assert pairs.Gaussian(column).log_prob(u[None, :, :2]).shape == (5, 5)


def fit_of_the_design(seed):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(300 + seed, 4)).cumsum(axis=1)
    data = pd.DataFrame({"a": np.exp(z[:, 0]), "b": z[:, 1], "time": 1.7e9 + 1e5 * z[:, 2], "d": z[:, 3]})
    data = data.assign(k=np.digitize(z[:, 3], [-1, 1])).mask(rng.random((len(z), 5)) < 0.03)
    choices = {"a": "kernel", "b": "normal", "d": "student"}
    structure = jc.Structure.dvine(range(5), 1)
    return jc.fit(
        data, choices | {"time": "normal"}, families=["gaussian"], structure=structure, types={"k": "ordinal"}
    )


def test_fits_of_one_design_are_alike_as_pytrees():
    models = [fit_of_the_design(seed) for seed in range(3)]
    row, traces = np.array([1.0, 0.5, 1.7e9, 0.2, 1]), []
    truth = [model.log_prob(row) for model in models]

    @jax.jit
    def density(model):
        traces.append(None)
        return model.log_prob(row)

    assert [density(model) for model in models] == approx(truth)
    assert len(traces) == 1
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *models)
    assert jax.vmap(density)(stacked) == approx(truth)
    last, _ = jax.lax.scan(lambda _, model: (model, None), models[0], stacked)
    assert last.log_prob(row) == approx(truth[-1])


def test_a_report_does_not_pass_from_one_model_to_another():
    first, second = map(fit_of_the_design, range(2))
    copy = jax.jit(lambda model: model)
    copy(first)
    assert (first.report.rows, second.report.rows) == (300, 301)
    assert copy(second).report is copy(second).score is copy(second).copula.layout.remarks.rows is None


def test_selected_structures_that_agree_are_equal():
    chain = np.random.default_rng(0).normal(size=(4, 2000, 5)).cumsum(axis=-1)[..., [3, 0, 4, 1, 2]]
    vines = [jc.fit_vine(jc.pseudo_obs(x), ["gaussian"], None) for x in chain]
    assert len({jax.tree.structure(vine) for vine in vines}) == 1
