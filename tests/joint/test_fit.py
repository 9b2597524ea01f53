import copy
import functools
import pickle

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import jaxcop as jc
from tests.cases import KEY, approx, central_difference, shared_table

fit = functools.partial(jc.fit, families=["independence", "gaussian", "kernel"])
Z, E, F = np.random.default_rng(0).normal(size=(3, 400))
NOISE = np.random.default_rng(1).normal(size=(4, 400))
GROUP = np.digitize(Z + 0.3 * F, [-0.5, 0.5])


@functools.cache
def table():
    return pd.DataFrame(
        {
            "height": (170 + 9 * Z).astype("float32"),
            "spend": np.where(E + NOISE[0] > 0, np.exp((Z + F) / 2), 0),
            "visits": pd.array(
                stats.poisson(2).ppf(stats.norm.cdf(0.6 * Z + 0.48 * E + 0.64 * NOISE[1])), "UInt8"
            ),
            "smoker": E + F + NOISE[2] > 1,
            "town": np.array(["Oslo", "Bern", "Rome"])[GROUP],
            "grade": pd.Categorical.from_codes(
                np.digitize(E + NOISE[3], [0, 1]), ["low", "mid", "high", "top"], ordered=True
            ),
            "rate": 0.1,
        }
    ).mask(np.arange(400)[:, None] % 40 == [0, 1, 2, -1, 3, 4, -1])


@functools.cache
def fitted(bits=64):
    return fit(table())


def test_samples_are_like_the_table(bits):
    model, data = fitted(bits), table()
    sample = model.sample(KEY, 4000)
    assert [column.type for column in model.columns] == [
        "continuous",
        "mixed",
        "integer",
        "ordinal",
        "categorical",
        "ordinal",
        "constant",
    ]
    assert sample.dtypes.equals(data.dtypes)
    assert (sample.rate == 0.1).all()
    assert (sample.spend == 0).mean() == approx((data.spend.dropna() == 0).mean(), abs=0.03)
    for name in ("town", "grade", "smoker"):
        shares = [each[name].value_counts(normalize=True).to_dict() for each in (sample, data)]
        assert shares[0] == approx(shares[1], abs=0.03)
    means = [each.groupby("town").height.mean().to_dict() for each in (sample, data)]
    assert means[0] == approx(means[1], abs=1)
    np.testing.assert_allclose(
        *(each.select_dtypes("number").iloc[:, :3].corr("spearman") for each in (sample, data)), atol=0.1
    )


def test_only_incomplete_rows_are_nan_and_columns_match_by_name():
    model, data = fitted(), table()
    log_prob = np.asarray(model.log_prob(data))
    np.testing.assert_array_equal(np.isfinite(log_prob), data.notna().all(axis=1))
    np.testing.assert_array_equal(model.log_prob(data.iloc[:, ::-1].assign(when=pd.Timestamp(0))), log_prob)
    np.testing.assert_array_equal(model.log_prob({name: data[name].tolist() for name in data}), log_prob)
    assert model.score.aic == approx(jc.aic(model, data.dropna()))
    assert np.isfinite(
        model.log_prob(data.dropna().assign(grade="top", rate=0.2, spend=-1.0, visits=99))
    ).all()
    with pytest.raises(ValueError, match="50 have a missing value"):
        jc.aic(model, data)


def test_summary_names_columns_and_counts_rows():
    text = str(fitted())
    for word in ["AIC", "BIC", "350 complete rows", "LogNormal", "390", "380", "tau"]:
        assert word in text, text
    assert "height,town" in text or "town,height" in text
    assert "support" in str(fitted().margin_rankings["height"])


def test_hostile_names_stay_text():
    model = fit(pd.DataFrame({"<script>x</script>": Z, "a\nb\x1b[2J": Z + E}), "normal")
    assert "<script>" not in model._repr_html_()
    assert "&lt;script&gt;" in model._repr_html_()
    assert "\x1b" not in str(model)


def test_saving_copying_and_pickling_change_nothing(tmp_path):
    model = fitted()
    jc.save(model, tmp_path / "model")
    for other in (jc.load(tmp_path / "model"), copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert str(other) == str(model)
        np.testing.assert_array_equal(other.log_prob(table()), model.log_prob(table()))
        pd.testing.assert_frame_equal(other.sample(KEY, 4000), model.sample(KEY, 4000))


def test_spelling_of_categories_does_not_matter():
    respelled = table().assign(town=table().town.map({"Oslo": "a", "Bern": "z", "Rome": "m"}))
    np.testing.assert_array_equal(fit(respelled).log_prob(respelled), fitted().log_prob(table()))
    assert fitted().columns["town"].labels[1] == "Bern"


def test_polars_gives_the_same_model_and_its_own_dtypes():
    dtypes = {
        "height": pl.Float32,
        "visits": pl.UInt8,
        "town": pl.Categorical,
        "grade": pl.Enum(["low", "mid", "high", "top"]),
    }
    data = pl.DataFrame(
        {name: [None if pd.isna(x) else x for x in table()[name].tolist()] for name in table()}
    ).cast(dtypes)
    model = fit(data)
    np.testing.assert_array_equal(model.log_prob(data), fitted().log_prob(table()))
    assert model.sample(KEY, 4000).schema == data.schema


def test_nullable_and_object_columns():
    gaps = np.arange(400) % 9 == 0
    data = pd.DataFrame(
        {
            "a": pd.Series(Z > 0, dtype="boolean").mask(gaps),
            "b": pd.Series(Z + E, dtype="Float64").mask(gaps),
            "c": pd.Series(E > 0, dtype=object).mask(gaps, None),
            "d": pd.cut(F, 3),
        }
    )
    sample = fit(data).sample(KEY, 4000)
    assert sample.dtypes.equals(data.dtypes)
    assert {type(value) for value in sample.c} == {bool}


def test_density_is_the_closed_form_and_works_under_transformations():
    x = np.c_[Z, 2 * (Z + E) + 5]
    model, truth = (
        fit(x, "normal", "gaussian"),
        stats.multivariate_normal(x.mean(axis=0), np.cov(x.T, ddof=0)),
    )
    np.testing.assert_allclose(model.log_prob(x), truth.logpdf(x), atol=1e-3)
    np.testing.assert_allclose(jax.jit(jax.vmap(model.log_prob))(x), model.log_prob(x), rtol=1e-9)
    np.testing.assert_allclose(
        jax.jit(jc.Joint.sample, static_argnums=2)(model, KEY, 5), model.sample(KEY, 5), rtol=1e-9
    )
    theta, rebuild = model.unconstrained()
    total = jax.jit(lambda theta: rebuild(theta).log_prob(x[:9]).sum())
    np.testing.assert_allclose(jax.grad(total)(theta), central_difference(total, theta), rtol=1e-5)
    assert jc.refine(rebuild(theta + 0.3), x).log_prob(x).sum() == approx(truth.logpdf(x).sum(), abs=0.01)


def test_mixed_model_under_jit():
    model = fit(
        pd.DataFrame({"x": Z, "code": np.array([30, 10, 20])[GROUP]}),
        "normal",
        types={"code": "categorical"},
        families="gaussian",
    )
    rows = jax.jit(lambda key: model.sample(key, 9, as_array=True))(KEY)
    np.testing.assert_allclose(rows, model.sample(KEY, 9), rtol=1e-9)
    np.testing.assert_allclose(jax.jit(model.log_prob)(rows), model.log_prob(model.sample(KEY, 9)), rtol=1e-9)
    assert np.isnan(jax.jit(model.log_prob)(rows + 1)).all()
    with pytest.raises(TypeError, match="as_array=True"):
        jax.jit(lambda key: model.sample(key, 9))(KEY)


def test_large_offsets_go_in_and_come_out_whole_in_float32(tmp_path):
    data = pd.DataFrame({"time": 1.7e9 + 3 * Z, "tick": 1_700_000_000 + np.round(40 * (Z + E)).astype(int)})
    jc.save(fit(data), tmp_path / "model")
    with jax.enable_x64(False):
        for model in (fit(data), jc.load(tmp_path / "model")):
            sample = model.sample(KEY, 4000)
            assert sample.time.nunique() > 3900
            np.testing.assert_allclose(sample.std(), data.std(), rtol=0.1)
            np.testing.assert_allclose(
                model.log_prob(data), fit(data - 1.7e9).log_prob(data - 1.7e9), atol=0.02
            )
            with pytest.raises(TypeError, match=r"column 'time'.*float32"):
                jax.jit(model.log_prob)(data.to_numpy())


def test_dependent_columns_are_named_and_usable(bits):
    data = pd.DataFrame({"z": Z, "copy": Z, "falling": np.exp(-Z), "e": E, "sum": Z + 2 * E, "square": E**2})
    model = fit(data)
    assert model.report.relations == (
        "'copy' duplicates 'z'",
        "'falling' is a monotone function of 'z'",
        "'sum' is a linear combination of 'z', 'e'",
        "'square' is a function of 'e', or very nearly",
    )
    sample = model.sample(KEY, 4000)
    assert np.isfinite(model.log_prob(sample)).all()
    assert sample.z.corr(sample["copy"]) > 0.999
    assert fitted().report.relations == ()


def test_no_complete_row():
    x = np.c_[Z, Z + E, E]
    x[:200, 0] = x[200:, 2] = np.nan
    with pytest.warns(UserWarning, match="never seen together"):
        model = fit(x, "normal", truncate=None)
    assert model.copula.layout.remarks.rows.tolist() == [200, 200, 0]
    assert "Independence" in str(model)
    assert np.isfinite(model.sample(KEY, 9)).all()


def test_users_own_margins():
    data = pd.DataFrame(
        {"a": Z, "b": np.exp(Z + E), "c": stats.poisson(2).ppf(stats.norm.cdf(E)), "d": F, "e": E + F}
    )
    own = {
        "a": jc.margins.Normal(0, 1),
        "b": lambda x: jc.fit_margin(x, "lognormal"),
        "c": stats.poisson(2),
        "d": stats.norm,
        "e": jc.margins.Logistic,
    }
    model = fit(data, own, truncate=0)
    assert model.margins["a"] is own["a"]
    expected = (
        stats.norm.logpdf(Z) + stats.poisson(2).logpmf(data.c) + stats.norm(F.mean(), F.std()).logpdf(F)
    )
    expected += model.margins["b"].log_prob(data.b) + model.margins["e"].log_prob(data.e)
    np.testing.assert_allclose(jax.jit(model.log_prob)(data.to_numpy()), expected, rtol=1e-9)
    assert model.sample(KEY, 4000).c.mean() == approx(2, abs=0.1)
    with pytest.raises(ValueError, match=r"column 'a' holds -0.13.*rules out"):
        fit(data, own | {"a": stats.expon()})


def test_copulas_are_compared_in_one_call():
    x = np.asarray(jc.copulas.Clayton(3, 3).sample(KEY, 400, scale="normal"))
    model = fit(x, "normal", ["gaussian", "clayton"], criterion="bic")
    assert [each.family for each in model.copula_ranking] == ["clayton", "gaussian"]
    assert model.copula_ranking[0].bic == approx(jc.bic(model.copula, model.to_copula(x)[0]))
    assert "Copulas compared" in str(model)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([f"{x:.2f}".replace(".", ",") for x in Z], "holds text such as '0,13'. Convert it to numbers"),
        (["?", *map(str, GROUP[1:])], "beside '\\?'"),
        ([f"id{i}" for i in range(400)], "looks like an identifier"),
        (pd.date_range("2020", periods=400), "dates or times"),
        (pd.date_range("2020", periods=400).date, "dates or times"),
        (["2020-01-05", "2020-02-05"] * 200, "Convert the dates"),
        (np.nan, "has no values"),
        (None, "has no values"),
        (np.r_[np.inf, Z[1:]], "an infinity in row 0"),
        ([[1]] * 400, "nested"),
        (2**62 + np.arange(400), "cannot tell apart"),
    ],
)
def test_bad_columns_are_named_with_a_remedy(column, message):
    with pytest.raises((ValueError, TypeError), match=f"column 'bad'.*{message}"):
        jc.fit(pd.DataFrame({"z": Z, "bad": column}))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jc.fit(pd.DataFrame(np.c_[Z, E], columns=["a", "a"])), "2 columns are named 'a'"),
        (lambda: jc.fit("table.csv"), "reads no files"),
        (lambda: jc.fit(Z), "fit_margin"),
        (lambda: jc.fit(pl.DataFrame({"a": Z}).lazy()), "collect"),
        (lambda: jc.fit(table(), types={"heigth": "integer"}), "Did you mean 'height'"),
        (lambda: jc.fit(table(), types={"height": "integer"}), "column 'height' holds"),
        (lambda: jc.fit(table(), {"spend": "lognormal"}), "column 'spend': lognormal"),
        (lambda: fitted().log_prob(table().assign(town="Paris")), "column 'town' holds 'Paris', a category"),
        (lambda: fitted().log_prob(table().assign(height="tall")), "column 'height' holds 'tall'"),
        (lambda: fitted().log_prob(table().drop(columns="spend")), "lacks the columns 'spend'"),
        (lambda: fitted().log_prob(np.zeros((3, 2))), "7 columns"),
    ],
)
def test_bad_calls(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_types_can_be_overridden():
    data = pd.DataFrame({"a": np.round(3 * Z), "b": np.round(E, 1), "c": GROUP.astype(str)})
    model = fit(data, types={"a": "continuous", "b": "ordinal", "c": "categorical"}, truncate=0)
    sample = model.sample(KEY, 4000)
    assert sample.a.nunique() == 4000
    assert set(sample.b) <= set(data.b)


@pytest.mark.parametrize("name", ["airquality.csv", "concrete.csv"])
@pytest.mark.slow
def test_real_tables(name):
    data = shared_table(name)
    train = data.sample(frac=0.75, random_state=0)
    model, test = fit(train), data.drop(train.index).dropna()
    independent = jc.Joint(model.margins, jc.Vine(model.copula.structure, []))
    assert model.log_prob(test).mean() > independent.log_prob(test).mean() > -np.inf
    sample = model.sample(KEY, 4000)
    assert max(stats.ks_2samp(sample[c], train[c].dropna()).statistic for c in data) < 0.11
    np.testing.assert_allclose((sample == 0).mean(), (train == 0).mean(), atol=0.03)
    np.testing.assert_allclose(sample.corr("spearman"), train.corr("spearman"), atol=0.25)
