"""Distributions of one variable."""

from jaxcop.margins.atoms import Categorical, Inflated, PointMass
from jaxcop.margins.base import Margin
from jaxcop.margins.counts import NegativeBinomial, Poisson, ZeroInflatedNegativeBinomial, ZeroInflatedPoisson
from jaxcop.margins.custom import Custom
from jaxcop.margins.kernel import Kernel, KernelPareto
from jaxcop.margins.positive import Beta, Exponential, Gamma, InverseGaussian, Kumaraswamy, Pareto, Rayleigh
from jaxcop.margins.real import Gumbel, Laplace, Logistic, Normal, SkewStudent, Student, Uniform
from jaxcop.margins.transformed import (
    InverseGamma,
    InverseWeibull,
    LogGamma,
    LogitNormal,
    LogLogistic,
    LogNormal,
    Weibull,
)
from jaxcop.margins.wrappers import Guarded, Rounded, Shifted

__all__ = [
    "Beta",
    "Categorical",
    "Custom",
    "Exponential",
    "Gamma",
    "Guarded",
    "Gumbel",
    "Inflated",
    "InverseGamma",
    "InverseGaussian",
    "InverseWeibull",
    "Kernel",
    "KernelPareto",
    "Kumaraswamy",
    "Laplace",
    "LogGamma",
    "LogLogistic",
    "LogNormal",
    "Logistic",
    "LogitNormal",
    "Margin",
    "NegativeBinomial",
    "Normal",
    "Pareto",
    "PointMass",
    "Poisson",
    "Rayleigh",
    "Rounded",
    "Shifted",
    "SkewStudent",
    "Student",
    "Uniform",
    "Weibull",
    "ZeroInflatedNegativeBinomial",
    "ZeroInflatedPoisson",
]
