"""Copulas of any dimension with one formula for all variables."""

from jaxcop.copulas.archimedean import Clayton, Frank, Gumbel, Joe
from jaxcop.copulas.base import Copula
from jaxcop.copulas.elliptical import Gaussian, Student
from jaxcop.copulas.empirical import Empirical

FAMILIES: dict[str, type[Copula]] = {
    family.__name__.lower(): family for family in (Gaussian, Student, Clayton, Gumbel, Frank, Joe, Empirical)
}

__all__ = ["Clayton", "Copula", "Empirical", "Frank", "Gaussian", "Gumbel", "Joe", "Student"]
