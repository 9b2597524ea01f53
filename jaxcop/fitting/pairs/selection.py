"""Which edges count as dependent, how much of their dependence they keep, and what a tree adds.

A candidate's gain is its penalised log-likelihood: an estimate of its log-likelihood on as many new rows.
"""

import numpy as np
from scipy import special

from jaxcop.core.precision import float_type
from jaxcop.pairs import PairCopula

# The share of selected edges that may be noise.
FALSE_DISCOVERY_RATE = 0.25
# Choosing a rotation gains half as much again from noise as the parameters alone do.
ROTATION_FACTOR = 1.5
# A falsely selected edge lowers the held-out likelihood, so truncation is stricter than selection.
TRUNCATION_FACTOR = 1.5


def penalty(family: type[PairCopula]) -> float:
    """The log-likelihood that fitting gains from noise: 1 a parameter (Akaike), more with rotations."""
    return len(family._parameters()) * (ROTATION_FACTOR if len(family._rotations) > 1 else 1)


def small_sample_penalty(parameters: int, rows: np.ndarray) -> np.ndarray:
    """The further penalty on few rows, as in the corrected AIC: k (k + 2) / (n - k - 2)."""
    return parameters * (parameters + 2) / np.maximum(rows - parameters - 2, 0.1)


def threshold(gains: np.ndarray, candidates: int) -> float:
    """What an edge must gain to be taken for more than luck.

    It is at least the log-odds that an edge of this tree is noise. But the edges are the best of many
    `candidates`, so it is also the level at which Benjamini and Hochberg's rule holds the false discovery
    rate.
    """
    log_odds = float(np.log((1 + np.sum(gains < 1)) / (1 + np.sum(gains >= 1))))
    p_values = FALSE_DISCOVERY_RATE * np.arange(1, len(gains) + 1) / max(candidates, len(gains))
    levels = special.erfcinv(p_values) ** 2 - 1
    passed = np.flatnonzero(np.sort(gains)[::-1] >= levels)
    return max(log_odds, float(levels[passed.max(initial=0)]), 0)


def shrinkage(gains: np.ndarray, penalty: float, threshold: float, rows: np.ndarray) -> np.ndarray:
    """The share of its dependence that a fitted edge should keep.

    The first factor is Breiman's garrote: a strong edge hardly moves, and one that barely passed, and so was
    probably lucky, keeps little. The second is about the variance of the ranks' normal scores. It falls short
    of 1, which a copula can only explain as more dependence.
    """
    garrote = np.clip((gains - threshold / 2) / np.maximum(gains + penalty, penalty), 0, 1)
    return (garrote * np.maximum(1 - 6 / rows, 0.1)).astype(float_type())


def tree_gain(gains: np.ndarray, threshold: float) -> float:
    """The held-out log-likelihood that a tree is expected to add.

    With g_e the gain of selected edge e, and t the threshold, it is
    Σ g_e - TRUNCATION_FACTOR · t · #{e: g_e > 0} - t.
    """
    return float(gains.sum() - TRUNCATION_FACTOR * threshold * np.count_nonzero(gains > 0) - threshold)
