import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import jaxcop as jc
from jaxcop import copulas, margins, pairs
from jaxcop.sklearn import VineDensity, VineRegressor
from jaxcop.vine.engine.tasks import FullConditional, tasks_for
from tests.cases import KEY, approx
from tests.inference.cases import gaussian_given, gaussian_vine
from tests.joint.test_fit import fit, fitted, table

G, NORMALS = pairs.Gaussian, [margins.Normal(0, 1)] * 3
PATH = jc.Vine(jc.Structure.dvine([0, 1, 2]), [[G(0.5), G(0.4)], [G(0.4 / 0.63**0.5)]])
ROOTED = jc.Vine(jc.Structure.cvine([2, 0, 1]), [[G(0.6), G(0.4)], [G(0.354604)]])
MATRIX = copulas.Gaussian([[1, 0.5, 0.6], [0.5, 1, 0.4], [0.6, 0.4, 1]])


@pytest.mark.parametrize("copula", [PATH, ROOTED, MATRIX], ids=["path", "rooted", "matrix"])
def test_known_conditional_distribution(copula, bits):
    model, x = jc.Joint(NORMALS, copula), np.array([[1, -0.5]])
    assert model.predict(x, 2) == approx([0.466667], abs=1e-5)
    assert model.predict_quantiles(x, 2, [0.9, 0.5])[0] == approx([1.481172, 0.466667], abs=1e-3)
    assert model.predict_log_prob([[1, -0.5, 0]], 2) == approx([-0.859027], abs=1e-5)
    assert model.predict_cdf([[1, -0.5, 1.481172]], 2) == approx([0.9], abs=2e-4)


def test_only_edges_that_involve_the_target_are_evaluated():
    cut = jc.Vine(PATH.structure, PATH.pairs[:1])
    assert jc.Joint(NORMALS, cut).predict([[1, -0.5], [np.nan, -0.5]], 2) == approx([-0.2, -0.2], abs=1e-5)
    assert [
        int(tasks_for(vine.layout, FullConditional(2, True)).in_density.sum()) for vine in (cut, PATH, ROOTED)
    ] == [
        1,
        2,
        3,
    ]


@pytest.mark.parametrize("rho", [0.99, 0.99999])
def test_narrow_and_remote_conditionals_are_found(rho):
    model, x = jc.Joint(NORMALS[:2], G(rho)), np.array([[0.123], [-9.0]])
    expected = rho * x + np.sqrt(1 - rho**2) * stats.norm.ppf([0.05, 0.7])
    np.testing.assert_allclose(
        model.predict_quantiles(x, 1, [0.05, 0.7]), expected, atol=0.01 * np.sqrt(1 - rho**2)
    )


@pytest.mark.parametrize("noise", [1, 0.1, 3e-3, 1e-4])
def test_a_sharp_relation_is_not_stepped_over(noise, bits):
    a, error = np.random.default_rng(0).normal(size=(2, 2500))
    y = a + noise * error
    model = fit({"a": a[:2000], "y": y[:2000]}, "normal", target="y")
    missed = np.asarray(model.predict({"a": a[2000:]}, "y")) - y[2000:]
    assert np.sqrt(np.mean(missed**2)) < max(1.5 * noise, 0.01 * y.std())


def test_two_ridges_on_heavy_tails_are_both_found():
    model = jc.Joint(NORMALS, jc.Vine(PATH.structure, [[pairs.Student(0.999999, 3)] * 2]))
    x = np.array([[1.234, -1.234], [0.31, 0.32]])
    assert model.predict_cdf(np.insert(x, 1, [0, 0.315], axis=1), 1) == approx([0.5, 0.5], abs=0.005)
    assert model.predict_quantiles(x[:1], 1, [0.25, 0.75])[0] == approx([-1.234, 1.234], abs=0.002)
    traced = jax.jit(lambda x: model.predict_quantiles(x, 1, np.array([0.25])))(x[:1])
    assert np.isnan(traced) or traced == approx(-1.234, abs=0.002)


@pytest.mark.parametrize(
    ("relation", "noise"), [(np.exp, 1e-4), (lambda a: np.sin(2 * a), 0.01)], ids=["exp", "sin"]
)
def test_a_curved_relation_between_awkward_margins(relation, noise):
    rng = np.random.default_rng(1)
    a = rng.uniform(0, 3, 2500)
    y = relation(a) + noise * rng.normal(size=2500)
    model = jc.fit({"a": a[:2000], "y": y[:2000]}, target="y")
    missed = np.asarray(model.predict({"a": a[2000:]}, "y")) - y[2000:]
    assert np.sqrt(np.mean(missed**2)) < max(1.5 * noise, 0.01 * y.std())
    assert np.isfinite(model.log_prob({"a": a[2000:], "y": y[2000:]})).all()
    assert model.margins["a"].icdf(1e-9) >= 0


def test_the_density_of_a_target_with_missing_features():
    vine, matrix = gaussian_vine(4)
    x = np.array([[0.4, np.nan, -1.0, 0.7], [0.4, 0.1, -1.0, 0.7]])
    found = jc.Joint([margins.Normal(0, 1)] * 4, vine).predict_log_prob(x, 0)
    for row, log_prob in zip(x, found, strict=True):
        _, mean, covariance = gaussian_given(matrix, {j: row[j] for j in (1, 2, 3) if row[j] == row[j]})
        assert log_prob == approx(stats.norm.logpdf(0.4, mean[0], covariance[0, 0] ** 0.5), abs=0.01)


def test_prediction_under_jit_has_gradients():
    model = jc.Joint(NORMALS, PATH)
    np.testing.assert_allclose(
        jax.jit(jax.grad(lambda x: model.predict(x, 2)))(np.array([1, -0.5])), [8 / 15, 2 / 15], atol=1e-3
    )


def test_missing_features_are_integrated_out_and_imputed():
    vine, matrix = gaussian_vine(6)
    model, rng = jc.Joint([margins.Normal(0, 1)] * 6, vine), np.random.default_rng(0)
    x = np.where(rng.random((8, 6)) < 0.4, np.nan, rng.normal(size=(8, 6)))
    x[:, 0], x[:, 5] = np.nan, 1.0
    means, deviations = x.copy(), np.zeros(x.shape)
    for row, mean, deviation in zip(x, means, deviations, strict=True):
        free, mean[free], covariance = gaussian_given(matrix, {j: v for j, v in enumerate(row) if v == v})
        deviation[free] = np.sqrt(np.diag(covariance))
    np.testing.assert_allclose(
        model.predict_quantiles(x, 0, [stats.norm.cdf(1)])[:, 0], (means + deviations)[:, 0], atol=0.05
    )
    np.testing.assert_allclose(model.impute(x), means, atol=0.05)
    draws = model.impute(np.tile(x[0], (300, 1)), KEY)
    np.testing.assert_allclose(draws.mean(axis=0), means[0], atol=0.2)
    np.testing.assert_allclose(draws.std(axis=0), deviations[0], atol=0.15)


def test_a_fit_for_a_target_leaves_out_useless_features():
    x = np.random.default_rng(0).normal(size=(1000, 7))
    x[:, 1] += x[:, 0]
    x[:, 6] = np.abs(x[:, 4]) + x[:, 1] + 0.3 * x[:, 6]
    model = fit(x[:700], target=6)
    assert np.flatnonzero(model._markov_blanket(6)).tolist() == [1, 4]
    assert np.std(model.predict(x[700:], 6) - x[700:, 6]) < 0.38


def test_frames_in_conditioning_prediction_and_imputation():
    model, data = fitted(), table()
    rows = model.condition({"town": ["Oslo", "Rome"], "spend": (0.1, None), "grade": ("mid", None)}).sample(
        KEY, 300
    )
    assert rows.dtypes.equals(data.dtypes)
    assert rows.town.tolist() == ["Oslo"] * 300 + ["Rome"] * 300
    assert rows.spend.min() >= 0.1
    assert set(rows.grade) == {"mid", "high"}
    assert rows.height[:300].mean() + 10 < rows.height[300:].mean()
    whole = data.dropna()
    towns = np.array(model.classes("town"))[
        np.argmax(model.predict_proba(whole.drop(columns="town"), "town"), axis=1)
    ]
    assert np.mean(towns == whole.town) > 0.8
    for name in ("spend", "visits"):
        assert model.predict(whole, name).mean() == approx(whole[name].mean(), rel=0.2)
    part = data.iloc[:6].assign(note="kept").set_axis(list("uvwxyz"))
    for filled in (model.impute(part), model.impute(part, KEY)):
        assert filled.notna().all(axis=None)
        pd.testing.assert_frame_equal(filled.where(part.notna()), part)
    filled = model.impute(
        pl.DataFrame({name: [None if pd.isna(x) else x for x in part[name].tolist()] for name in part})
    )
    assert filled["town"].to_list() == model.impute(part).town.tolist()
    for call, message in [
        (lambda: model.predict(whole, "town"), "predict_proba"),
        (lambda: model.predict_proba(whole, "height"), "no list of classes"),
        (lambda: model.condition({"town": ("Oslo", "Rome")}), "no interval"),
        (lambda: model.condition({"spend": (None, -1)}), "probability 0"),
        (lambda: model.predict_quantiles(whole, "height", [1.5]), "q must lie"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_given_values_come_back_whole_in_float32():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"time": 1.7e9 + 3 * (z := rng.normal(size=400)), "size": 0.1 * (z + rng.normal(size=400))}
    )
    with jax.enable_x64(False):
        model = fit(data, "normal")
        rows = model.condition({"time": 1.7e9 + 0.123456, "size": 0.1}).sample(KEY, 3)
        assert rows.to_numpy().tolist() == [[1.7e9 + 0.123456, 0.1]] * 3
        assert model.predict({"size": 0.1}, "time") - 1.7e9 == approx([1.5], abs=0.3)


@pytest.mark.parametrize("kind", [VineRegressor, VineDensity])
def test_scikit_learns_own_checks(kind):
    check_estimator(kind(margins="normal", families=["independence", "gaussian"]), on_skip=None)


def test_pipelines_and_searches():
    x = np.random.default_rng(0).normal(size=(300, 3))
    pipeline = make_pipeline(StandardScaler(), VineRegressor("normal", ["gaussian"]))
    search = GridSearchCV(pipeline, {"vineregressor__truncate": [1, 2]}, cv=2).fit(x[:, :2], x.sum(axis=1))
    assert search.best_params_ == {"vineregressor__truncate": 2}
    assert search.best_score_ == approx(2 / 3, abs=0.1)
    data = table().dropna()
    regressor = VineRegressor(families=["independence", "gaussian"]).fit(data[["town", "grade"]], data.height)
    assert regressor.score(data[["town", "grade"]], data.height) > 0.6
