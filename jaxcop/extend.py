"""What you need to write a pair copula or a margin of your own."""

from jaxcop.core.parameters import FISHER, LINEAR, Interval, Link, around, at_least, parameter
from jaxcop.margins.base import Sample, location, positive
from jaxcop.margins.transformed import Transform, Transformed
from jaxcop.numerics.normal import Score, from_tails
from jaxcop.pairs import generators
from jaxcop.pairs.archimedean import Archimedean
from jaxcop.pairs.rotatable import Rotatable, unrotated

__all__ = [
    "FISHER",
    "LINEAR",
    "Archimedean",
    "Interval",
    "Link",
    "Rotatable",
    "Sample",
    "Score",
    "Transform",
    "Transformed",
    "around",
    "at_least",
    "from_tails",
    "generators",
    "location",
    "parameter",
    "positive",
    "unrotated",
]
