"""The 18 classic margins through `scipy.stats`, with the same free parameters as jaxcop's."""

import numpy as np
from scipy import optimize, special, stats

FREE = {"normal": stats.norm, "gumbel": stats.gumbel_r, "laplace": stats.laplace, "logistic": stats.logistic}
FROM_ZERO = {
    "exponential": stats.expon,
    "gamma": stats.gamma,
    "inversegamma": stats.invgamma,
    "inversegaussian": stats.invgauss,
    "inverseweibull": stats.invweibull,
    "loglogistic": stats.fisk,
    "lognormal": stats.lognorm,
    "rayleigh": stats.rayleigh,
    "weibull": stats.weibull_min,
    "pareto": stats.pareto,
}


def positive_columns(dim: int, n: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    sources = [stats.gamma, stats.weibull_min, stats.lognorm, stats.pareto, lambda a: stats.beta(a, 4)]
    return np.column_stack([sources[j % 5](rng.uniform(0.7, 3)).rvs(n, random_state=rng) for j in range(dim)])


def _kumaraswamy(x: np.ndarray) -> float:
    """SciPy lacks it, so it gets SciPy's default search on the plain formula."""

    def loss(logs: np.ndarray) -> float:
        a, b = np.exp(logs)
        return -np.sum(logs.sum() + (a - 1) * np.log(x) + (b - 1) * np.log1p(-(x**a)))

    return -optimize.minimize(loss, [0, 0], method="Nelder-Mead").fun


@np.errstate(all="ignore")
def scipy_fits(x: np.ndarray) -> dict[str, float]:
    """The log-likelihood of each family whose support holds x."""

    def best(family: stats.rv_continuous, values: np.ndarray, **fixed: float) -> float:
        return family.logpdf(values, *family.fit(values, **fixed)).sum()

    found = {name: best(family, x) for name, family in FREE.items()}
    found |= {name: best(family, x, floc=0) for name, family in FROM_ZERO.items()}
    if x.min() > 1:
        found["loggamma"] = best(stats.gamma, np.log(x), floc=0) - np.log(x).sum()
    if x.max() < 1:
        found["beta"], found["kumaraswamy"] = best(stats.beta, x, floc=0, fscale=1), _kumaraswamy(x)
        found["logitnormal"] = best(stats.norm, special.logit(x)) - np.log(x - x * x).sum()
    return found
