"""The benchmarks' inputs. They are made without jaxcop, so that the peer's process never loads JAX."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pyvinecopulib as pv

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
SIX = ["gaussian", "student", "clayton", "gumbel", "frank", "joe"]
# Each table's file, and how many of its leading columns to use.
TABLES = {
    "dax": ("daxreturns.csv", 15),
    "magic": ("magic.csv.gz", 10),
    "stocks": ("sp500_returns.csv.gz", 40),
    "all stocks": ("sp500_returns.csv.gz", 452),
    "credit": ("credit.csv", 14),
    "nmes1988": ("nmes1988.csv.gz", 19),
    "concrete": ("concrete.csv", 9),
    "airquality": ("airquality.csv", 6),
    "auto_mpg": ("auto_mpg.csv", 8),
    "abalone": ("abalone.csv", 9),
    "wine_red": ("wine_red.csv", 12),
    "wine_white": ("wine_white.csv", 12),
    "uranium": ("uranium.csv", 7),
    "wdbc": ("wdbc.csv", 30),
}


def random_vine(dim: int, families: list[str]) -> pv.Vinecop:
    """A random structure with the families in turn, and dependence that weakens from tree to tree."""
    rng = np.random.default_rng(0)

    def pair(family: str, tree: int) -> pv.Bicop:
        x = rng.uniform(0.2, 0.7) / (1 + tree) ** 0.7
        values = {"gaussian": [x], "student": [x, rng.uniform(3, 12)], "frank": [6 * x], "gumbel": [1 + x]}
        parameters = np.array(values.get(family, [2 * x + (family == "joe")]))[:, None]
        rotation = 90 * int(rng.integers(4)) if family in ("clayton", "gumbel", "joe") else 0
        return pv.Bicop(family=getattr(pv.BicopFamily, family), rotation=rotation, parameters=parameters)

    edges = [[pair(families[(t + e) % len(families)], t) for e in range(dim - 1 - t)] for t in range(dim - 1)]
    return pv.Vinecop.from_structure(structure=pv.RVineStructure.sample(dim, seeds=[1]), pair_copulas=edges)


def draws(vine: pv.Vinecop, n: int) -> np.ndarray:
    return np.ascontiguousarray(vine.sample(n, seeds=[1], num_threads=CORES))


def factor_rows(dim: int, n: int) -> np.ndarray:
    """Ranks of heavy-tailed variables with a common and a group factor. One in seven is V-shaped."""
    rng, groups = np.random.default_rng(0), max(dim // 15, 3)
    factors, scale = rng.normal(size=(groups + 1, n)), np.sqrt(6 / rng.chisquare(6, n))
    u = np.empty((n, dim))
    for j in range(dim):
        own = factors[1 + j % groups] if j % 7 else np.abs(factors[1 + j % groups])
        x = (rng.uniform(0.3, 0.9) * factors[0] + rng.uniform(0.3, 1.2) * own + rng.normal(size=n)) * scale
        u[x.argsort(), j] = np.arange(1, n + 1) / (n + 1)
    return u


def ranked_table(source: str, folder: Path, seed: int = 0) -> np.ndarray:
    """The numeric columns of a real table, with ties broken at random and the rows shuffled."""
    (name, columns), rng = TABLES[source], np.random.default_rng(seed)
    x = pd.read_csv(folder / name).select_dtypes("number").to_numpy(float)[:, :columns]
    return rng.permutation((np.lexsort((rng.random(x.T.shape), x.T)).argsort().T + 1) / (len(x) + 1))


def train_and_test(
    source: str | tuple[int, int], folder: Path, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Halves of a real table; or n and 2,000 draws in d dimensions."""
    if isinstance(source, tuple):
        dim, n = source
        u = draws(random_vine(dim, SIX), n + 2000)
        return u[:n], u[n:]
    u = ranked_table(source, folder, seed)
    return u[: len(u) // 2], u[len(u) // 2 :]


def frame_halves(source: str, folder: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    frame = pd.read_csv(folder / TABLES[source][0]).sample(frac=1, random_state=0)
    return frame.iloc[: len(frame) // 2], frame.iloc[len(frame) // 2 :]


def mixed_halves(source: str, folder: Path) -> tuple[list[tuple[np.ndarray, np.ndarray]], np.ndarray]:
    """Halves of the complete rows as `(u, lower)`, and which columns are discrete: those with a value that
    holds 5% of the rows. Ties in the others are broken at random.
    """
    frame = pd.concat(frame_halves(source, folder)).dropna()
    discrete = np.array([frame[name].value_counts(normalize=True).max() > 0.05 for name in frame])
    high, low, n = frame.rank(method="max").to_numpy(), frame.rank(method="min").to_numpy() - 1, len(frame)
    points = (np.lexsort((np.random.default_rng(0).random(high.T.shape), high.T)).argsort().T + 1) / (n + 1)
    u, lower = (np.where(discrete, ends / n, points) for ends in (high, low))
    return [(u[rows], lower[rows]) for rows in (slice(n // 2), slice(n // 2, None))], discrete
