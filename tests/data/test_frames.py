"""No observed value is changed, and no row is matched with the wrong one."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

import jaxcop as jc
from jaxcop import margins, pairs
from tests.cases import KEY, approx

LARGE = [2**60 + 1, None, 2**61 + 3, 2**59 + 7]
OTHER = [0.5, -1.0, 2.0, 0.1]


def model(scale=2.0**60):
    return jc.Joint({"a": margins.Normal(scale, scale / 4), "b": margins.Normal(0, 1)}, pairs.Gaussian(0.5))


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame({"a": pd.array(LARGE, "Int64"), "b": OTHER}, index=list("wxyz")),
        pd.DataFrame({"a": pd.array(LARGE, "UInt64"), "b": OTHER}),
        pd.DataFrame({"a": pd.Series(LARGE, dtype=object), "b": OTHER}),
        pl.DataFrame({"a": LARGE, "b": OTHER}),
        {"a": LARGE, "b": OTHER},
        {"a": [np.nan if x is None else x for x in LARGE], "b": OTHER},
        {"a": pd.Series(LARGE, dtype="Int64"), "b": OTHER},
        {"a": np.ma.masked_equal([x or 0 for x in LARGE], 0), "b": OTHER},
    ],
)
def test_imputing_keeps_integers_that_float64_cannot_hold(table, bits):
    for filled in (model().impute(table), model().impute(table, KEY)):
        first, gap, *others = map(int, filled["a"])
        assert [first, None, *others] == LARGE
        assert 0 < gap < 2**62
        if hasattr(table, "columns"):
            assert filled["a"].dtype == table["a"].dtype


def test_imputing_keeps_large_integers_in_arrays_and_decimals_in_frames():
    filled = model().impute([list(row) for row in zip(LARGE, OTHER, strict=True)])
    assert [int(x) for x in filled[[0, 2, 3], 0]] == [LARGE[0], *LARGE[2:]]
    assert int(model().impute(np.array([[LARGE[0], 1]]))[0, 0]) == LARGE[0]
    money = [Decimal("1.10"), None, Decimal("0.12345678901234567891"), Decimal(2)]
    for library in (pd, pl):
        filled = list(model(1.0).impute(library.DataFrame({"a": money, "b": OTHER}))["a"])
        assert [filled[0], None, *filled[2:]] == money
        assert float(filled[1]) == approx(1 - 0.5 / 4, abs=0.01)


def test_series_are_matched_by_their_index_as_pandas_matches_them():
    x, noise = np.random.default_rng(0).normal(size=(2, 300))
    columns = {"a": pd.Series(x), "b": pd.Series(x + 0.5 * noise).sample(frac=1, random_state=0)}
    fitted = jc.fit(columns, "normal", families="gaussian")
    assert fitted.copula.pair(0, 0).rho == approx(np.corrcoef(x, x + 0.5 * noise)[0, 1], abs=0.01)
    np.testing.assert_array_equal(fitted.log_prob(columns), fitted.log_prob(pd.DataFrame(columns)))
    np.testing.assert_allclose(fitted.condition(columns).sample(KEY, 1)[0], pd.DataFrame(columns))


def test_a_label_that_one_series_lacks_is_a_gap():
    columns = {"a": pd.Series([LARGE[2], LARGE[0]], index=[2, 0]), "b": pd.Series(OTHER[:3])}
    assert np.isnan(model().log_prob(columns)).tolist() == [False, True, False]
    filled = model().impute(columns)
    assert [filled["a"][0], filled["a"][2]] == [LARGE[0], LARGE[2]]
    assert filled["a"].notna().sum() == 3


def test_repeated_labels_in_different_orders_are_refused():
    columns = {"a": pd.Series([1.0, 2, 3], index=[0, 0, 1]), "b": pd.Series([1.0, 2, 3], index=[1, 0, 0])}
    with pytest.raises(ValueError, match="column 'a' repeats a label"):
        model().log_prob(columns)
