"""Measures of dependence in data, and checks of a model against data."""

from jaxcop.diagnostics.comparison import cross_validate, vuong
from jaxcop.diagnostics.edges import simplifying_assumption, worst_edges
from jaxcop.diagnostics.matrices import kendall, spearman, tail_dependence
from jaxcop.diagnostics.rosenblatt import goodness_of_fit

__all__ = [
    "cross_validate",
    "goodness_of_fit",
    "kendall",
    "simplifying_assumption",
    "spearman",
    "tail_dependence",
    "vuong",
    "worst_edges",
]
