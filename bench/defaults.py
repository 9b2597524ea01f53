"""What users take from a default fit: means, quantiles, joint extremes, and fits to ties and gaps."""

import argparse
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyvinecopulib as pv
from scipy import special, stats
from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split

from bench.jobs import libraries, peer_controls

jax, jc = libraries()

# A case, what was measured, and the target.
type Result = tuple[str, str, str]

# The constants of the fits were chosen on other seeds.
_SEED = 2000
_SKEWED = {
    "lognormal(1.2)": stats.lognorm(1.2),
    "gamma(0.8)": stats.gamma(0.8),
    "Lomax(2.5)": stats.lomax(2.5),
}
_REAL_SKEWED = {
    "loss_alae.csv": ["loss", "alae"],
    "credit.csv": ["Assets", "Debt"],
    "nmes1988.csv.gz": ["income"],
    "wine_white.csv": ["residual_sugar"],
}


def _generator(seed: int) -> np.random.Generator:
    return np.random.default_rng(_SEED + seed)


def _skewed_samples(folder: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Twenty samples of 1,500 rows, or a whole column that is no longer."""
    for name, source in _SKEWED.items():
        yield name, source.rvs(size=(1500, 20), random_state=_generator(0))
    for file, columns in _REAL_SKEWED.items():
        for column in columns if (folder / file).exists() else ():
            x = pd.read_csv(folder / file)[column].dropna().to_numpy(float)
            seeds = range(20 if len(x) > 1500 else 1)
            yield column, np.column_stack([_generator(seed).permutation(x)[:1500] for seed in seeds])


def means(folder: Path) -> Iterator[Result]:
    for name, samples in _skewed_samples(folder):
        own = np.c_[samples.mean(axis=0), np.quantile(samples, 0.99, axis=0)]
        ratios = [
            np.mean(
                [[margin.mean(), margin.icdf(0.99)] for margin in jc.fit_margin(samples, families)] / own, 0
            )
            for families in ("all", "kernel")
        ]
        yield name, "{:.3f}, {:.3f}; kernel {:.3f}, {:.3f}".format(*np.ravel(ratios)), "within 3% and 10%"


def few_rows(_: Path) -> Iterator[Result]:
    for name, source in {
        "normal": stats.norm(),
        "5 + exponential": stats.expon(5),
        "lognormal": stats.lognorm(0.7),
    }.items():
        new = source.ppf((np.arange(2000) + 0.5) / 2000)
        margins = jc.fit_margin(source.rvs(size=(30, 300), random_state=_generator(0)))
        worst = min(float(np.mean(np.asarray(margin.log_prob(new)))) for margin in margins)
        yield name, f"{source.logpdf(new).mean() - worst:.2f} under the truth", "within 1"


def _joint_tail(cdf: Callable[[Any], Any], q: float, upper: bool) -> float:
    """P(both beyond q), from a copula's cdf."""
    corner = np.full((1, 2), q if upper else 1 - q)
    return float(np.ravel(cdf(corner))[0]) + (1 - 2 * q) * upper


def _draws(pair: Any, n: int, seed: int) -> np.ndarray:
    return jc.pseudo_obs(np.asarray(pair.sample(jax.random.key(_SEED + seed), n)))


def _two_normals(n: int, seed: int) -> np.ndarray:
    """In none of the families: Gaussian, with correlation 0.9 in 40% of the rows and 0.1 otherwise."""
    rng = _generator(seed)
    rho, (first, noise) = np.where(rng.random(n) < 0.4, 0.9, 0.1), rng.normal(size=(2, n))
    return jc.pseudo_obs(np.c_[first, rho * first + np.sqrt(1 - rho**2) * noise])


def kernel_extremes(_: Path) -> Iterator[Result]:
    pairs = jc.pairs
    truths = [
        (repr(pair), pair.cdf, lambda n, seed, pair=pair: _draws(pair, n, seed), upper)
        for pair, upper in [
            (pairs.Gumbel(1.5), True),
            (pairs.Clayton(2), False),
            (pairs.Student(0.5, 4), True),
        ]
    ]
    truths.append(
        (
            "two Gaussians",
            lambda u: 0.4 * pairs.Gaussian(0.9).cdf(u) + 0.6 * pairs.Gaussian(0.1).cdf(u),
            _two_normals,
            True,
        )
    )
    controls = pv.FitControlsBicop(family_set=peer_controls("kernel").family_set)
    for name, cdf, draw, upper in truths:
        samples = [draw(2500, seed) for seed in range(20)]
        fits = [
            [jc.fit_pair(u, "kernel") for u in samples],
            [pv.Bicop.from_data(u, controls=controls) for u in samples],
        ]
        ratios = [
            np.mean([_joint_tail(fit.cdf, q, upper) for fit in side]) / _joint_tail(cdf, q, upper)
            for side in fits
            for q in (0.9, 0.99)
        ]
        yield name, "{:.3f}, {:.3f}; peer {:.3f}, {:.3f}".format(*ratios), "within 4% and 12%"


def far_tails(_: Path) -> Iterator[Result]:
    pairs = jc.pairs
    for pair in (pairs.Gumbel(2), pairs.Clayton(2), pairs.Gaussian(0.7), pairs.Frank(6)):
        upper = pair.family != "clayton"
        found = [_joint_tail(jc.fit_pair(_draws(pair, 500, seed)).cdf, 1 - 1e-4, upper) for seed in range(50)]
        ratios = np.array(found) / _joint_tail(pair.cdf, 1 - 1e-4, upper)
        target = "least over 1/3" if max(pair.tail_dependence()) > 0 else "median within a factor of 2"
        yield repr(pair), f"least {ratios.min():.2f}, median {np.median(ratios):.2f}", target


def _correlation(pair: Any) -> float:
    """Of the Gaussian copula that has the pair's tau."""
    return float(np.sin(np.pi / 2 * pair.tau()))


def ties(_: Path) -> Iterator[Result]:
    cuts = {
        "70% zeros": lambda z: np.maximum(z - special.ndtri(0.7), 0),
        "90% zeros": lambda z: np.maximum(z - special.ndtri(0.9), 0),
        "Poisson(2, 5, 1)": lambda z: stats.poisson([2, 5, 1]).ppf(special.ndtr(z)),
    }
    for name, cut in cuts.items():
        tables = [_generator(seed).normal(size=(5000, 3)) for seed in range(20)]
        independent = sum(jc.fit_vine(jc.pseudo_obs(cut(z))).num_params == 0 for z in tables)
        factor = np.linalg.cholesky(0.6 + 0.4 * np.eye(3))
        errors = [_correlation(jc.fit_pair(jc.pseudo_obs(cut(z @ factor.T)[:, :2]))) - 0.6 for z in tables]
        found = f"independence in {independent} of 20; correlation off by {np.mean(np.abs(errors)):.3f}"
        yield name, f"{found}, at worst {np.max(np.abs(errors)):.3f}", "18 of 20; 0.05"


def gaps(_: Path) -> Iterator[Result]:
    for slope in (1, 3):
        errors = []
        for rng in map(_generator, range(20)):
            x, noise = rng.normal(size=(2, 2000))
            model = jc.fit(
                np.c_[x, np.where(rng.random(2000) < special.expit(slope * x), np.nan, 0.8 * x + 0.6 * noise)]
            )
            errors.append(
                [model.margins[1].mean(), np.corrcoef(model.sample(jax.random.key(0), 50_000).T)[0, 1] - 0.8]
            )
        sizes = np.abs(errors)
        found = "mean off by {:.3f}, correlation by {:.3f}; at worst {:.3f}, {:.3f}"
        yield (
            f"missing with chance logistic({slope} x)",
            found.format(*sizes.mean(0), *sizes.max(0)),
            "0.1; 0.05",
        )


def wine(_: Path) -> Iterator[Result]:
    x = stats.zscore(load_wine().data)
    halves = (train_test_split(x, test_size=0.5, random_state=seed) for seed in range(100, 110))
    types = dict.fromkeys(range(x.shape[1]), "continuous")
    score = np.mean([jc.fit(train, types=types).log_prob(test).mean() for train, test in halves])
    yield "10 halves", f"{score:.2f}", "above -14.5"


GROUPS: dict[str, Callable[[Path], Iterator[Result]]] = {
    "mean, 99% quantile": means,
    "worst of 300 margins on 30 rows": few_rows,
    "kernel's joint extremes at 0.9, 0.99": kernel_extremes,
    "default pair's at 1e-4": far_tails,
    "ties": ties,
    "gaps": gaps,
    "wine": wine,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.defaults", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run the groups that match this expression")
    parser.add_argument("--data", type=Path, default="../shared/data", help="the folder of real tables")
    arguments = parser.parse_args()
    print("| measure | case | found | target |\n" + "|---" * 4 + "|")
    for name, group in GROUPS.items():
        for result in group(arguments.data) if re.search(arguments.pattern, name) else ():
            print("| " + " | ".join([name, *result]) + " |", flush=True)


if __name__ == "__main__":
    main()
