"""Rank correlations from an expert's probabilities of exceeding medians."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import scipy

from jaxcop.core.arrays import to_device, to_host
from jaxcop.numerics import random
from jaxcop.pairs import Gaussian, PairCopula
from jaxcop.specify.vines import as_family, parse_edge, strongest, vine

_RTOL = 2e-4


def exceedance(pair: PairCopula) -> Any:
    """P(V above its median | U above its median)."""
    return to_device(2 * to_host(pair.cdf(np.array([0.5, 0.5]))))


def _solve(
    probability: Callable[[float], float], answer: float, most: float, what: str, xtol: float
) -> float:
    low, high = sorted(map(probability, (-most, most)))
    if not low <= answer <= high:
        raise ValueError(f"The answer for {what} must lie between {low:.4g} and {high:.4g}, but is {answer}.")
    found: Any = scipy.optimize.brentq(lambda r: probability(r) - answer, -most, most, xtol=xtol)
    return float(found)


def from_exceedance(answer: float, family: Any = Gaussian) -> float:
    """The rank correlation with this `exceedance`. It depends on the family, so record that too.

    For a conditional correlation, ask within a group that shares the given values, about that group's
    medians.
    """
    family = as_family(family)
    return _solve(
        lambda r: float(exceedance(family.from_spearman(r))), answer, strongest(family), family.__name__, 1e-9
    )


def _question(
    correlations: Mapping[Any, Any], edge: Any, target: Hashable, given: Sequence[Hashable], family: Any
) -> Callable[[float], float]:
    first, second, rest = parse_edge(edge)
    others = {
        key: r
        for key, r in correlations.items()
        if (set((e := parse_edge(key))[:2]), set(e[2])) != ({first, second}, set(rest))
    }
    high = dict.fromkeys([given] if isinstance(given, str) else given, (0.5, None))

    def probability(r: float) -> float:
        model, key = vine(others | {edge: r}, family), random.fixed_key()
        both, evidence = (
            model.probability(key, box, rtol=_RTOL).value for box in (high | {target: (0.5, None)}, high)
        )
        return min(float(both / evidence), 1.0)

    return probability


def feasible_range(
    correlations: Mapping[Any, Any],
    edge: Any,
    target: Hashable,
    given: Sequence[Hashable],
    family: Any = Gaussian,
) -> tuple[float, float]:
    """The values that P(`target` above its median | all `given` above theirs) takes as the correlation of
    `edge` runs from -1 to 1. `correlations` are the earlier answers, as `vine` takes them. It is good to
    about 0.001.
    """
    most = strongest(as_family(family))
    low, high = sorted(map(_question(correlations, edge, target, given, family), (-most, most)))
    return low, high


def elicit(
    correlations: Mapping[Any, Any],
    edge: Any,
    target: Hashable,
    given: Sequence[Hashable],
    answer: float,
    family: Any = Gaussian,
) -> float:
    """The rank correlation of `edge` at which the probability of `feasible_range` is the `answer`."""
    question = _question(correlations, edge, target, given, family)
    return _solve(question, answer, strongest(as_family(family)), f"the edge {edge!r}", 1e-4)
