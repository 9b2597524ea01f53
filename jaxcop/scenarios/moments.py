"""Four moments and correlations, matched by the method of Høyland, Kaut and Wallace. All on the host."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy

from jaxcop.core.inputs import as_numbers

_TOLERANCE, _MOST_ROUNDS = 1e-7, 200


class Moments(NamedTuple):
    """Of one column, or arrays with a value for each. They divide by the number of scenarios.

    A normal distribution has kurtosis 3.
    """

    mean: Any
    sd: Any
    skewness: Any = 0.0
    kurtosis: Any = 3.0

    @classmethod
    def of(cls, values: Any) -> "Moments":
        x = np.asarray(values, float)
        y = standardised(x)
        return cls(
            x.mean(axis=0),
            x.std(axis=0) * (np.ptp(x, axis=0) > 0),
            np.mean(y**3, axis=0),
            np.mean(y**4, axis=0),
        )


def standardised(x: np.ndarray) -> np.ndarray:
    """A constant column becomes 0."""
    varies = np.ptp(x, axis=0) > 0
    return (x - x.mean(axis=0)) * varies / np.where(varies, x.std(axis=0), 1)


def correlation_of(x: np.ndarray) -> np.ndarray:
    y = standardised(x)
    return y.T @ y / len(y)


def checked(moments: Moments, n: int, labels: Sequence[str]) -> np.ndarray:
    """Of shape (4, columns)."""
    try:
        table = np.array(
            [np.broadcast_to(as_numbers(part, "moments"), len(labels)) for part in Moments(*moments)], float
        )
    except ValueError:
        raise ValueError(
            f"Each of the moments must be one number, or one for each of {len(labels)} columns."
        ) from None
    for label, (mean, sd, skewness, kurtosis) in zip(labels, table.T, strict=True):
        if not (np.isfinite([mean, sd, skewness, kurtosis]).all() and sd > 0):
            raise ValueError(f"The moments of {label} must be finite, with sd above 0.")
        if kurtosis < skewness**2 + 1 - 1e-9:
            raise ValueError(
                f"No distribution has the moments of {label}: kurtosis {kurtosis:.4g} must be at least "
                f"skewness² + 1 = {skewness**2 + 1:.4g}. A normal distribution has kurtosis 3."
            )
        if kurtosis > (most := n - 2 + 1 / (n - 1)) + 1e-9:
            raise ValueError(
                f"{n} scenarios have a kurtosis of at most {most:.4g}, and {label} needs {kurtosis:.4g}. "
                "Ask for more."
            )
    return table


def cubic(y: np.ndarray, skewness: float, kurtosis: float) -> tuple[np.ndarray, float]:
    """Coefficients that give the standardised y these moments, with mean 0 and sd 1; and the error left."""
    powers, orders = y[:, None] ** np.arange(4), np.arange(1, 5)[:, None]
    found = scipy.optimize.least_squares(
        lambda c: np.mean((powers @ c) ** orders, axis=1) - [0, 1, skewness, kurtosis],
        [0, 1, 0, 0],
        lambda c: orders * (powers @ c) ** (orders - 1) @ powers / len(y),  # pyright: ignore[reportArgumentType]
        method="lm",
        xtol=1e-13,
        ftol=1e-13,
    )
    return found.x, float(np.abs(found.fun).max())


def with_correlation(y: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """Standardised columns, mixed so that `factor` is the Cholesky factor of their correlation matrix."""
    try:
        own = np.linalg.cholesky(correlation_of(y))
    except np.linalg.LinAlgError:
        raise ValueError(
            "Some columns of the scenarios are collinear, so their correlations cannot be set. Ask for more."
        ) from None
    return scipy.linalg.solve_triangular(own, standardised(y).T, lower=True).T @ factor.T


def _factor(correlation: Any, n: int, dim: int) -> np.ndarray:
    matrix = as_numbers(correlation, "correlation").astype(float)
    if matrix.shape != (dim, dim) or not np.allclose(matrix, matrix.T) or not np.allclose(np.diag(matrix), 1):
        raise ValueError(f"correlation must be a symmetric {dim} x {dim} matrix with ones on its diagonal.")
    if (least := np.linalg.eigvalsh(matrix)[0]) <= 1e-12:
        raise ValueError(
            f"The target correlation must be positive definite, but its least eigenvalue is {least:.3g}."
        )
    if n <= dim:
        raise ValueError(
            f"Matching the correlations of {dim} columns takes more than {dim} scenarios, not {n}."
        )
    return np.linalg.cholesky(matrix)


def correct(
    values: Any, moments: Moments, correlation: Any = None, names: Sequence[Any] | None = None
) -> np.ndarray:
    """`values` of shape `(n, d)`, moved until they have these moments and, if given, Pearson correlations.

    The shape of the dependence stays roughly as it was. Values may leave a column's support.
    """
    y = as_numbers(values, "values").astype(float)
    if y.ndim != 2 or len(y) < 2 or not np.isfinite(y).all():
        raise ValueError(
            f"values must be finite, of shape (n, d) with n of 2 or more, but have shape {y.shape}."
        )
    labels = [f"column {name!r}" for name in names or range(y.shape[1])]
    mean, sd, *shapes = checked(moments, len(y), labels)
    factor, errors = None if correlation is None else _factor(correlation, *y.shape), np.zeros(y.shape[1])
    missed = 0.0
    for _ in range(1 if factor is None else _MOST_ROUNDS):
        y = standardised(y) if factor is None else with_correlation(y, factor)
        for j, wanted in enumerate(zip(*shapes, strict=True)):
            coefficients, errors[j] = cubic(y[:, j], *wanted) if len(y) > 3 else ([0, 1], np.inf)
            y[:, j] = np.polynomial.polynomial.polyval(y[:, j], coefficients)
        missed = 0.0 if factor is None else np.abs(correlation_of(y) - factor @ factor.T).max()
        if max(missed, errors.max()) < _TOLERANCE:
            return mean + sd * y
    reason = (
        f"the correlations stay off by {missed:.2g}"
        if errors.max() < _TOLERANCE
        else f"no cubic gives {labels[errors.argmax()]} its skewness and kurtosis"
    )
    raise ValueError(
        f"{len(y)} scenarios cannot meet these targets: {reason}. Ask for more scenarios, or milder moments."
    )
