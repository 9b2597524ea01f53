"""Pictures, by matplotlib. Each function draws on the given axes or on new ones, and returns them."""

from jaxcop.core.extras import extra

with extra("plot"):
    import matplotlib  # noqa: F401

from jaxcop.plot.graphs import belief_net, trees
from jaxcop.plot.margins import margin, pp, qq, quantile_bands
from jaxcop.plot.pairs import contour, edges
from jaxcop.plot.rows import cobweb, cobwebs, compare, scenarios, tau_matrix

__all__ = [
    "belief_net",
    "cobweb",
    "cobwebs",
    "compare",
    "contour",
    "edges",
    "margin",
    "pp",
    "qq",
    "quantile_bands",
    "scenarios",
    "tau_matrix",
    "trees",
]
