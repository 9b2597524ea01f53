"""The maximum-likelihood correlation matrix of normal rows whose variances are known to be 1."""

import numpy as np
import scipy

_MOST_STEPS = 100
_MOST_HALVINGS = 20
# Stop when a step adds less than this to the mean log-likelihood.
_TOLERANCE = 1e-12


def _log_likelihood(correlation: np.ndarray, moments: np.ndarray) -> float:
    """-(log |R| + tr(R⁻¹ S)) / 2, or -inf if R is not positive definite."""
    try:
        factor = scipy.linalg.cho_factor(correlation)
    except np.linalg.LinAlgError:
        return -np.inf
    return float(-np.log(np.diag(factor[0])).sum() - np.trace(scipy.linalg.cho_solve(factor, moments)) / 2)


def fit_correlation(moments: np.ndarray, start: np.ndarray) -> np.ndarray:
    """From the rows' second moments S, by Fisher's scoring.

    At the maximum R = S + R Λ R, where the diagonal matrix Λ makes the diagonal of R equal to 1.
    """
    correlation = start
    value = _log_likelihood(correlation, moments)
    for _ in range(_MOST_STEPS):
        multipliers = np.linalg.solve(correlation**2, 1 - np.diag(moments))
        step = moments + (correlation * multipliers) @ correlation - correlation
        step = (step + step.T) / 2
        np.fill_diagonal(step, 0)
        trials = (correlation + step / 2**halving for halving in range(_MOST_HALVINGS))
        scored = ((trial, _log_likelihood(trial, moments)) for trial in trials)
        correlation, better = next((each for each in scored if each[1] >= value), (correlation, value))
        if better - value < _TOLERANCE:
            break
        value = better
    return correlation
