"""Jobs on large problems, first calls, and the quality of the default fit."""

from pathlib import Path
from typing import Any

import numpy as np
import pyvinecopulib as pv

from bench.data import CORES, draws, factor_rows, random_vine, ranked_table, train_and_test
from bench.jobs import FAMILIES, Job, fit, libraries, peer_controls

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


def first_fit(ours: bool, folder: Path, shape: tuple[int, int]) -> Job:
    """The timed call imports JAX and jaxcop too."""
    if not ours:
        return fit(False, folder, shape, "six")[0], None
    u = train_and_test(shape, folder)[0]
    return lambda: libraries()[1].fit_vine(u, FAMILIES["six"], None, progress=False), None


def next_fit(ours: bool, folder: Path, shape: tuple[int, int], earlier: tuple[int, int]) -> Job:
    if ours:
        first_fit(True, folder, earlier)[0]()
    return first_fit(ours, folder, shape)


def first_table(_: bool, __: Path, shape: tuple[int, int], mixed: bool) -> Job:
    """`jaxcop.fit` with no options, import included. A mixed table has a count and a category."""
    z = np.random.default_rng(0).normal(size=shape[::-1]).cumsum(axis=1)
    x = np.c_[np.exp(z[:, :1]), z[:, 1:]]
    x[:, -2:] = np.c_[np.floor(np.exp(z[:, -2] / 2)), z[:, -1] > 0] if mixed else x[:, -2:]
    return lambda: libraries()[1].fit(x, progress=False), None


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
