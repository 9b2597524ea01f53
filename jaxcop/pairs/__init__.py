"""Pair copulas."""

from jaxcop.pairs.archimedean import Clayton, Gumbel, Joe
from jaxcop.pairs.base import PairCopula
from jaxcop.pairs.bb import BB1, BB6, BB7, BB8
from jaxcop.pairs.bounded import DiagonalBand, Elliptical
from jaxcop.pairs.elliptical import Gaussian, Student
from jaxcop.pairs.frank import Frank
from jaxcop.pairs.independence import Independence
from jaxcop.pairs.information import MinimumInformation
from jaxcop.pairs.kernel import Kernel
from jaxcop.pairs.tawn import Tawn
from jaxcop.pairs.tll import TLL

__all__ = [
    "BB1",
    "BB6",
    "BB7",
    "BB8",
    "TLL",
    "Clayton",
    "DiagonalBand",
    "Elliptical",
    "Frank",
    "Gaussian",
    "Gumbel",
    "Independence",
    "Joe",
    "Kernel",
    "MinimumInformation",
    "PairCopula",
    "Student",
    "Tawn",
]
