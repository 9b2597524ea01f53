"""Every family by name. A family listed here can be put in a vine and saved."""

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

CLASSIC: tuple[type[PairCopula], ...] = (Gaussian, Student, Clayton, Gumbel, Frank, Joe)
PARAMETRIC: tuple[type[PairCopula], ...] = (*CLASSIC, BB1, BB6, BB7, BB8, Tawn)
FITTED: tuple[type[PairCopula], ...] = (Independence, *PARAMETRIC, Kernel)
# These are built from a rank correlation, and never chosen by a fit.
STATED: tuple[type[PairCopula], ...] = (DiagonalBand, Elliptical, MinimumInformation)

FAMILIES: dict[str, type[PairCopula]] = {
    family.__name__.lower(): family for family in (*FITTED, TLL, *STATED)
}
