"""Time whole scripts, each in a fresh process with nothing cached, from `import jaxcop` to the results."""

import argparse
import compileall
import json
import os
import pickle
import re
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bench.data import CORES, TABLES, factor_rows, train_and_test
from bench.jobs import FAMILIES, PEER_FAMILIES
from bench.run import seconds

# A run is repeated, up to three times, while the runs so far have taken less than this.
_PATIENCE = 20
# Real tables, each with the columns to use, one to condition on and one to predict.
_MIXED = {
    "airquality": (6, "Temp", "Ozone"),
    "auto_mpg": (8, "weight", "mpg"),
    "abalone": (9, "length", "rings"),
    "concrete": (9, "age", "compressive_strength"),
    "credit": (10, "Age", "Income"),
    "nmes1988": (10, "chronic", "visits"),
}
# Variables, rows and trees.
_SIZES = [
    (2, 50, "auto"),
    (10, 500, "auto"),
    (30, 2500, "auto"),
    (2, 1_000_000, "auto"),
    (10, 100_000, "auto"),
    (100, 500, "auto"),
    (300, 1257, "auto"),
    (3000, 500, 3),
    (30, 20_000, "auto"),
    (61, 400_000, "auto"),
]


class Timing(NamedTuple):
    seconds: float
    compiling: float
    score: float


def timed(script: str, *arguments: Any, limit: float | None = None) -> Timing:
    """The median run of one of `bench.scripts`. Past the `limit` it is stopped, and takes infinitely long."""
    environment = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    runs: list[Timing] = []
    while len(runs) < 3 and sum(run.seconds for run in runs) < _PATIENCE:
        try:
            command = [sys.executable, "-m", "bench.scripts"]
            given = pickle.dumps((script, arguments))
            done = subprocess.run(
                command, input=given, stdout=subprocess.PIPE, env=environment, timeout=limit, check=True
            )
        except subprocess.TimeoutExpired:
            return Timing(np.inf, np.nan, np.nan)
        runs.append(Timing(*json.loads(done.stdout)))
    return statistics.median_low(runs)


def _cells(ours: Timing, peer: Timing | None = None) -> list[str]:
    against = ["", ""] if peer is None else [seconds(peer.seconds), f"{peer.seconds / ours.seconds:.1f}x"]
    score = f"{ours.score:.3f}" + ("" if peer is None else f" / {peer.score:.3f}")
    return [seconds(ours.seconds), f"{ours.compiling:.2f} s", *against, score]


def _vine(dim: int, n: int, families: str) -> list[str]:
    train, test = train_and_test((dim, n), Path())
    ours = timed("vine", train, test, FAMILIES[families], "auto" if families == "all" else None, "auto")
    return _cells(ours, timed("peer_vine", train, test, PEER_FAMILIES.get(families), CORES))


def scripts(folder: Path) -> Iterator[tuple[str, Callable[[], list[str]]]]:
    for dim, n, families in [(10, 500, "all"), (15, 2000, "all"), (30, 2500, "six")]:
        name = "default" if families == "all" else "six families"
        yield f"fit, score, sample: {name} | {n} x {dim}", lambda row=(dim, n, families): _vine(*row)
    for name, (columns, *roles) in _MIXED.items():
        if (path := folder / TABLES[name][0]).exists():
            frame = pd.read_csv(path).sample(frac=1, random_state=0).iloc[:1000, :columns]
            yield (
                f"six steps on a table | {name}, {len(frame)} x {columns}",
                lambda row=(frame, *roles): _cells(timed("table", *row)),
            )
    yield "quickstart | 285 x 30", lambda: _cells(timed("quickstart"))
    u = train_and_test((2, 1000), Path())[0]
    x = np.random.default_rng(0).gamma(3, size=1000)
    yield "fit_pair | 1000 x 2", lambda: _cells(timed("one_fit", "fit_pair", u))
    yield "fit_margin | 1000", lambda: _cells(timed("one_fit", "fit_margin", x))


def _modes(dim: int, n: int, trees: Any) -> list[str]:
    rows = factor_rows(dim, n + 2000)
    job = "vine", rows[:n], rows[n:], "all", trees
    auto = timed(*job, "auto")
    # A mode that takes longer than this is not the better one.
    forced = [timed(*job, mode, limit=auto.seconds + 30) for mode in ("numpy", "xla")]
    times = [seconds(each.seconds) if each.seconds < np.inf else "longer" for each in (auto, *forced)]
    ratio = auto.seconds / min(auto.seconds, *(each.seconds for each in forced))
    return [
        *times,
        f"{ratio:.2f}",
        " / ".join(f"{each.score:.4f}" for each in forced if each.seconds < np.inf),
    ]


def modes() -> Iterator[tuple[str, Callable[[], list[str]]]]:
    for dim, n, trees in _SIZES:
        yield (
            f"{n} x {dim}" + f", {trees} trees" * (trees != "auto"),
            lambda row=(dim, n, trees): _modes(*row),
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.first", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run the rows that match this expression")
    parser.add_argument("--data", type=Path, default="../shared/data", help="the folder of real tables")
    parser.add_argument("--modes", action="store_true", help="compare 'auto' with 'numpy' and 'xla'")
    arguments = parser.parse_args()
    # As pip does when it installs a package, such as the peer.
    compileall.compile_dir(Path(__file__).parents[1] / "jaxcop", quiet=1)
    if arguments.modes:
        header, rows = ["data", "auto", "numpy", "xla", "auto over the best", "score"], modes()
    else:
        header, rows = (
            ["job", "data", "time", "of it compiling", "peer", "speed-up", "score"],
            scripts(arguments.data),
        )
    print("| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for label, measure in rows:
        if re.search(arguments.pattern, label):
            print("| " + " | ".join([label, *measure()]) + " |", flush=True)


if __name__ == "__main__":
    main()
