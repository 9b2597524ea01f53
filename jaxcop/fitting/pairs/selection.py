"""Which edges count as dependent, how much of their dependence they keep, and what a tree adds.

A candidate's gain is its penalised log-likelihood: an estimate of its log-likelihood on as many new rows.
"""

import numpy as np
from scipy import special

from jaxcop.core.precision import float_type
from jaxcop.execution.on_numpy import quietly, widened
from jaxcop.pairs import BB8, Gaussian, PairCopula

# The share of selected edges that may be noise.
FALSE_DISCOVERY_RATE = 0.25
# Choosing a rotation gains half as much again from noise as the parameters alone do.
ROTATION_FACTOR = 1.5
# A falsely selected edge lowers the held-out likelihood, so truncation is stricter than selection.
TRUNCATION_FACTOR = 1.5

# The level of the test that a vine's first dependent edge must pass. The best of all families and rotations
# passes it about five times as often.
FALSE_ALARMS = 0.008
# Gains that differ by under this share of themselves, and by no more than this, are a near tie.
NEAR_TIE_SHARE = 0.02
NEAR_TIE = 2.0
# A coefficient of tail dependence from which a candidate has the whole benefit of the doubt.
CLEAR_TAIL = 0.25
# BB8 can copy a tail-dependent family as far as the data go, and have no tail past them. It must lead by so
# many near ties.
IMITATION_TIES = 2
# Where intervals hide all the variance, tau is an extrapolation, and a family must lead the Gaussian by this.
GAUSSIAN_LEAD = 4.0


def penalty(family: type[PairCopula]) -> float:
    """The log-likelihood that fitting gains from noise: 1 a parameter (Akaike), more with rotations."""
    return len(family._parameters()) * (ROTATION_FACTOR if len(family._rotations) > 1 else 1)


def small_sample_penalty(parameters: int, rows: np.ndarray) -> np.ndarray:
    """The further penalty on few rows, as in the corrected AIC: k (k + 2) / (n - k - 2)."""
    return parameters * (parameters + 2) / np.maximum(rows - parameters - 2, 0.1)


def _levels(count: int, rate: float, candidates: int) -> np.ndarray:
    """The gains at which the best, the second best, ... of the candidates pass Simes's test at this rate."""
    return special.erfcinv(rate * np.arange(1, count + 1) / max(candidates, count)) ** 2 - 1


def threshold(gains: np.ndarray, candidates: int) -> float:
    """What an edge must gain to be taken for more than luck.

    It is at least the log-odds that an edge of this tree is noise. But the edges are the best of many
    `candidates`, so it is also the level at which Benjamini and Hochberg's rule holds the false discovery
    rate.
    """
    log_odds = float(np.log((1 + np.sum(gains < 1)) / (1 + np.sum(gains >= 1))))
    levels = _levels(len(gains), FALSE_DISCOVERY_RATE, candidates)
    passed = np.flatnonzero(np.sort(gains)[::-1] >= levels)
    return max(log_odds, float(levels[passed.max(initial=0)]), 0)


def rejects_independence(gains: np.ndarray, pairs: int) -> bool:
    """Whether these edges show that some of so many `pairs` of variables are dependent."""
    return bool(np.any(np.sort(gains)[::-1] >= _levels(len(gains), FALSE_ALARMS, pairs)))


def allowance(stack: PairCopula, gains: np.ndarray, hidden: np.ndarray | float) -> np.ndarray:
    """What each member may trail the other candidates by, and still win.

    The likelihood hardly sees the far tails. Families that tie in it can differ there a hundredfold, and to
    lose a tail is the worse mistake. `hidden` is the share of the variance that intervals hide.
    """
    if isinstance(stack, Gaussian):
        return GAUSSIAN_LEAD * hidden * np.clip(NEAR_TIE_SHARE * gains / NEAR_TIE, 0, 1)
    with quietly():
        tail = np.minimum(np.maximum(*widened(stack)._tails()) / CLEAR_TAIL, 1)
    ties = tail * (1 - hidden) - IMITATION_TIES * isinstance(stack, BB8) * (1 - tail)
    return ties * np.clip(NEAR_TIE_SHARE * gains, 0, NEAR_TIE)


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
    Σ g_e - TRUNCATION_FACTOR · t · #{e: g_e > 0} - t. A tree with no such edge adds and costs nothing.
    """
    if not len(gains):
        return 0.0
    return float(gains.sum() - TRUNCATION_FACTOR * threshold * np.count_nonzero(gains > 0) - threshold)
