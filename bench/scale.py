"""Jobs on large problems and long loops, and the quality of the default fit."""

from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyvinecopulib as pv

from bench.data import CORES, draws, factor_rows, random_vine, ranked_table, train_and_test
from bench.jobs import FAMILIES, Job, libraries, peer_controls

# Of the peer's Gaussian, kernel, six, all and all with mBICV: those that fit each table best on one split.
RIVALS = {
    "abalone": ["all"],
    "uranium": ["six", "all"],
    "dax": ["six", "all"],
    "wdbc": ["six"],
    "magic": ["kernel"],
    "concrete": ["kernel", "all"],
    "stocks": ["mbicv"],
}
_SPLITS = 3
# The peer would take more than a day on the largest tables, so it gets this corner of them.
_CORNER = 5000, 10


def best_default(ours: bool, folder: Path, source: str) -> Job:
    """The score is the held-out mean log-density over three splits; for the peer, at its best setting."""
    splits = [train_and_test(source, folder, seed) for seed in range(_SPLITS)]
    if ours:
        jc = libraries()[1]
        return lambda: np.mean([jc.fit_vine(a, progress=False).log_prob(b).mean() for a, b in splits]), float

    def held_out(setting: str) -> float:
        controls = peer_controls(setting)
        return np.mean([pv.Vinecop.from_data(a, controls=controls).logpdf(b).mean() for a, b in splits])

    return lambda: max(map(held_out, RIVALS[source])), float


def _rows(source: Any, folder: Path) -> np.ndarray:
    return factor_rows(*source) if isinstance(source, tuple) else ranked_table(source, folder)


def large_fit(ours: bool, folder: Path, source: Any, families: str, trees: Any) -> Job:
    """On all the rows. The score is the number of trees."""
    u = _rows(source, folder)
    if ours:
        jc = libraries()[1]
        return lambda: jc.fit_vine(u, FAMILIES[families], trees, progress=False), lambda vine: vine.num_trees
    controls = peer_controls(families, **({"trunc_lvl": trees} if isinstance(trees, int) else {}))
    return lambda: pv.Vinecop.from_data(u, controls=controls), None


def corner_fit(ours: bool, folder: Path, shape: tuple[int, int], families: str, trees: Any) -> Job:
    """`large_fit`, with the peer on a corner of the table. `corner_factor` scales its time."""
    return large_fit(ours, folder, shape if ours else _CORNER[::-1], families, trees if ours else None)


def corner_factor(shape: tuple[int, int], trees: int | None = None) -> float:
    """The edges times rows of a table, over those of the peer's corner."""
    (dim, n), (rows, columns) = shape, _CORNER
    trees = dim - 1 if trees is None else trees
    return trees * (2 * dim - 1 - trees) * n / (columns * (columns - 1) * rows)


def varied_fits(_: bool, __: Path, largest: tuple[int, int], count: int) -> Job:
    """Tables of random shapes, a third with counts, each fitted, scored and sampled.

    The score is the process's thousands of memory maps after each quarter of the fits.
    """
    (jax, jc), rng = libraries(), np.random.default_rng(0)

    def fit_one(with_counts: bool) -> None:
        dim, n = rng.integers(2, largest[0] + 1), int(np.geomspace(50, largest[1], 1000)[rng.integers(1000)])
        x = np.exp(rng.normal(size=(n, dim)) @ rng.normal(size=(dim, dim)) / dim)
        if with_counts:
            x[:, 0] = np.floor(3 * x[:, 0])
        model = jc.fit(x, progress=False)
        model.log_prob(x)
        model.sample(jax.random.key(0), n)

    def quarter() -> float:
        for k in range(count // 4):
            fit_one(with_counts=k % 3 == 0)
        return len(psutil.Process().memory_maps(grouped=False)) / 1000

    return lambda: [quarter() for _ in range(4)], np.array


def one_row(_: bool, __: Path, shape: tuple[int, int], families: list[str]) -> Job:
    jax, jc = libraries()
    log_prob = jax.jit(jc.interop.from_vinecopulib(random_vine(shape[0], families).to_json()).log_prob)
    u = jax.numpy.linspace(0.2, 0.8, shape[0])
    return lambda: log_prob(u).block_until_ready(), None


def resident_density(ours: bool, _: Path, shape: tuple[int, int], families: list[str]) -> Job:
    """Under `jit`, on rows that are on the device already."""
    peer = random_vine(shape[0], families)
    u = np.tile(draws(peer, 1000), (shape[1] // 1000, 1))
    if not ours:
        return lambda: peer.logpdf(u, num_threads=CORES), np.mean
    jax, jc = libraries()
    log_prob, rows = jax.jit(jc.interop.from_vinecopulib(peer.to_json()).log_prob), jax.numpy.asarray(u)
    return lambda: log_prob(rows).block_until_ready(), np.mean
