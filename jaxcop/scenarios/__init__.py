"""Short lists of scenarios for stochastic programmes, which keep the shape of the dependence."""

from jaxcop.scenarios.build import (
    combine,
    deviation,
    generate,
    margin_values,
    match_ranks,
    moment_matching,
    sample_ranks,
)
from jaxcop.scenarios.moments import Moments, correct
from jaxcop.scenarios.result import Scenarios
from jaxcop.scenarios.study import stability

__all__ = [
    "Moments",
    "Scenarios",
    "combine",
    "correct",
    "deviation",
    "generate",
    "margin_values",
    "match_ranks",
    "moment_matching",
    "sample_ranks",
    "stability",
]
