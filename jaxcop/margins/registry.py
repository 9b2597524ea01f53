"""Every family by name. A family listed here can be fitted and saved."""

from jaxcop.margins.atoms import Categorical, Inflated, PointMass
from jaxcop.margins.base import Margin
from jaxcop.margins.counts import NegativeBinomial, Poisson, ZeroInflatedNegativeBinomial, ZeroInflatedPoisson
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

Families = tuple[type[Margin], ...]

CLASSIC: Families = (
    *(Normal, Gumbel, Laplace, Logistic, Exponential, Gamma, InverseGamma, InverseGaussian, InverseWeibull),
    *(LogLogistic, LogNormal, Rayleigh, Weibull, LogGamma, Pareto, Beta, Kumaraswamy, LogitNormal),
)
COUNTS: Families = (Poisson, NegativeBinomial, ZeroInflatedPoisson, ZeroInflatedNegativeBinomial)
PARAMETRIC: Families = (*CLASSIC, Student, SkewStudent, *COUNTS)
FITTED: Families = (*PARAMETRIC, Categorical, Kernel, KernelPareto)

FAMILIES: dict[str, type[Margin]] = {
    family.__name__.lower(): family
    for family in (*FITTED, Uniform, PointMass, Inflated, Rounded, Guarded, Shifted)
}
