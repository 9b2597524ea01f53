"""Estimators for scikit-learn's pipelines and searches."""

from collections.abc import Sequence
from typing import Any, Self

import jax
import narwhals as nw
import numpy as np

from jaxcop.core.extras import extra
from jaxcop.core.inputs import FEWEST_ROWS
from jaxcop.data.frames import Source
from jaxcop.joint.fit import fit
from jaxcop.joint.model import Joint

with extra("sklearn"):
    from sklearn.base import BaseEstimator, DensityMixin, RegressorMixin
    from sklearn.utils import validation

_NUMBERS: dict[str, Any] = {"dtype": np.float64, "ensure_all_finite": "allow-nan"}


class _VineEstimator(BaseEstimator):
    model_: Joint

    def _columns(self, X: Any, fitting: bool) -> dict[Any, Any]:
        """A frame keeps its categories and text. Anything else must be numbers, and NaN is missing."""
        fewest = FEWEST_ROWS if fitting else 1
        if nw.dependencies.is_into_dataframe(X):
            validation.validate_data(self, X, reset=fitting, skip_check_array=True)
            return Source(X).columns
        rows: Any = validation.validate_data(self, X, reset=fitting, ensure_min_samples=fewest, **_NUMBERS)
        return dict(enumerate(rows.T))

    def _new(self, X: Any) -> dict[Any, Any]:
        """scikit-learn matches columns by position, and has checked their names."""
        validation.check_is_fitted(self)
        return dict(zip(self.model_.names, self._columns(X, False).values(), strict=False))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class VineRegressor(RegressorMixin, _VineEstimator):
    """Regression by a vine that is built for the target. The arguments are those of `jaxcop.fit`.

    After `fit`, `model_` is the joint model, whose last column is the target.
    """

    def __init__(
        self, margins: Any = "auto", families: Any = "auto", truncate: Any = "auto", types: Any = None
    ) -> None:
        self.margins, self.families, self.truncate, self.types = margins, families, truncate, types

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        columns, name = self._columns(X, True), "y"
        y = validation.column_or_1d(
            validation.check_array(y, ensure_2d=False, dtype="float64", input_name="y"), warn=True
        )
        validation.check_consistent_length(y, next(iter(columns.values())))
        while name in columns:
            name += "_"
        self.model_ = fit(
            columns | {name: y},
            target=name,
            weights=sample_weight,
            progress=False,
            **self.get_params(deep=False),
        )
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The conditional mean."""
        columns = self._new(X)
        return np.array(self.model_.predict(columns, self.model_.names[-1]))

    def predict_quantiles(self, X: Any, q: Sequence[float]) -> np.ndarray:
        """Conditional quantiles of shape `(n, len(q))`."""
        columns = self._new(X)
        return np.array(self.model_.predict_quantiles(columns, self.model_.names[-1], q))


class VineDensity(DensityMixin, _VineEstimator):
    """Density estimation by `jaxcop.fit`, whose arguments these are. After `fit`, `model_` is the joint
    model.
    """

    def __init__(
        self,
        margins: Any = "auto",
        copula: Any = "vine",
        families: Any = "auto",
        truncate: Any = "auto",
        types: Any = None,
    ) -> None:
        self.margins, self.copula, self.families, self.truncate, self.types = (
            margins,
            copula,
            families,
            truncate,
            types,
        )

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        columns = self._columns(X, True)
        table = X if nw.dependencies.is_into_dataframe(X) else np.column_stack(list(columns.values()))
        self.model_ = fit(table, weights=sample_weight, progress=False, **self.get_params(deep=False))
        return self

    def score_samples(self, X: Any) -> np.ndarray:
        """Each row's log-density, with any missing values integrated out."""
        columns = self._new(X)
        return np.array(self.model_.log_prob(columns, integrate_missing=True))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:  # pyright: ignore[reportIncompatibleMethodOverride]
        """The total log-density of the rows, as in scikit-learn's `KernelDensity`."""
        return float(
            np.sum(
                self.score_samples(X) * (1 if sample_weight is None else np.asarray(sample_weight)),
                dtype=float,
            )
        )

    def sample(self, n_samples: int = 1, *, random_state: Any) -> Any:
        """Rows like those of the fit. `random_state` is a seed or a `RandomState`."""
        validation.check_is_fitted(self)
        seed = validation.check_random_state(random_state).randint(2**31)
        return self.model_.sample(jax.random.key(seed), n_samples)
