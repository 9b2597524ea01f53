"""Models from stated rank correlations, for when there are margins and opinions but no joint data."""

from jaxcop.specify.elicitation import elicit, exceedance, feasible_range, from_exceedance
from jaxcop.specify.matrices import (
    cholesky,
    complete,
    completion_range,
    from_rank_matrix,
    pearson,
    repair,
    spearman,
)
from jaxcop.specify.nets import belief_net
from jaxcop.specify.partials import from_partials, to_partials
from jaxcop.specify.vines import rank_vine, vine

__all__ = [
    "belief_net",
    "cholesky",
    "complete",
    "completion_range",
    "elicit",
    "exceedance",
    "feasible_range",
    "from_exceedance",
    "from_partials",
    "from_rank_matrix",
    "pearson",
    "rank_vine",
    "repair",
    "spearman",
    "to_partials",
    "vine",
]
