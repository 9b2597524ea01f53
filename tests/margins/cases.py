"""A member of each family, beside the same distribution in SciPy."""

import numpy as np
from scipy import special, stats

from jaxcop import margins as m


class Mapped:
    """A SciPy distribution under an increasing map."""

    def __init__(self, base, forward, inverse, log_slope):
        self.logpdf = lambda x: base.logpdf(forward(x)) + log_slope(x)
        self.cdf, self.sf = (lambda x: base.cdf(forward(x))), (lambda x: base.sf(forward(x)))
        self.ppf, self.isf = (lambda p: inverse(base.ppf(p))), (lambda p: inverse(base.isf(p)))


def _logged(base):
    return Mapped(base, np.log, np.exp, lambda x: -np.log(x))


CONTINUOUS = [
    (m.Normal(1.5, 2), stats.norm(1.5, 2)),
    (m.Gumbel(-1, 3), stats.gumbel_r(-1, 3)),
    (m.Laplace(2, 0.5), stats.laplace(2, 0.5)),
    (m.Logistic(2, 0.5), stats.logistic(2, 0.5)),
    (m.Exponential(4), stats.expon(scale=0.25)),
    (m.Gamma(2.5, 4), stats.gamma(2.5, scale=0.25)),
    (m.InverseGamma(3.5, 2), stats.invgamma(3.5, scale=2)),
    (m.InverseGaussian(2, 5), stats.invgauss(0.4, scale=5)),
    (m.InverseWeibull(3, 2), stats.invweibull(3, scale=2)),
    (m.LogLogistic(4, 2), _logged(stats.logistic(np.log(2), 0.25))),
    (m.LogNormal(0.5, 0.8), stats.lognorm(0.8, scale=np.exp(0.5))),
    (m.Rayleigh(3), stats.rayleigh(scale=3)),
    (m.Weibull(1.7, 3), stats.weibull_min(1.7, scale=3)),
    (m.LogGamma(9, 8), _logged(stats.gamma(9, scale=1 / 8))),
    (m.Pareto(3, 2), stats.pareto(3, scale=2)),
    (m.Beta(2, 7), stats.beta(2, 7)),
    (m.Kumaraswamy(3, 9), Mapped(stats.beta(1, 9), lambda x: x**3, np.cbrt, lambda x: np.log(3 * x**2))),
    (
        m.LogitNormal(-1, 0.7),
        Mapped(stats.norm(-1, 0.7), special.logit, special.expit, lambda x: -np.log(x - x * x)),
    ),
    (m.Student(4.5, 1, 2), stats.t(4.5, 1, 2)),
]
COUNTS = [(m.Poisson(3.5), stats.poisson(3.5)), (m.NegativeBinomial(6, 1.5), stats.nbinom(1.5, 0.2))]
OTHERS = [
    m.SkewStudent(5, 1.6, 1, 2),
    m.ZeroInflatedPoisson(4, 0.3),
    m.ZeroInflatedNegativeBinomial(6, 2, 0.3),
]
