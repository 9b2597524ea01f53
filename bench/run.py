"""Print a Markdown table of jaxcop beside pyvinecopulib. Each side of each row runs in a fresh process."""

import argparse
import multiprocessing
import os
import re
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bench import inference, jobs, scale
from bench.data import CORES, SIX, TABLES


class Row(NamedTuple):
    name: str
    job: Callable[..., jobs.Job]
    source: str | tuple[int, int]  # A table's name, or (variables, rows).
    options: tuple[Any, ...] = ()
    has_peer: bool = True
    once: bool = False  # Compare first calls, and make no others.
    peer_factor: float = 1  # If the peer gets part of the work.

    @property
    def label(self) -> str:
        return f"{self.name} | " + (
            self.source if isinstance(self.source, str) else "{} x {}".format(*self.source[::-1])
        )


class Result(NamedTuple):
    first: float
    warm: float
    megabytes: float
    score: np.ndarray | None


FITS = [(10, 500), (10, 20_000), (100, 500), "dax", "magic", "stocks"]
SHAPES = [(10, 500), (10, 20_000), (30, 2500), (100, 2000)]
MIXED = ["airquality", "concrete", "credit", "nmes1988"]
VINES = {"mixed": SIX, "Gaussian": ["gaussian"]}
ROWS = [
    *(
        Row(f"fit {families}", jobs.fit, source, (families,))
        for families in ("six", "kernel")
        for source in FITS
    ),
    *(Row("fit parametric", jobs.fit, source, ("parametric",)) for source in [(10, 500), (50, 500), "dax"]),
    *(
        Row(f"{method} {kind}", jobs.evaluate, shape, (method, families))
        for kind, families in VINES.items()
        for method in ("log_prob", "sample")
        for shape in SHAPES
    ),
    Row("1000 refits mixed", jobs.refit, (5, 500), (SIX,)),
    *(Row("jit value mixed", jobs.under_jit, (dim, 2000), (False, SIX), False) for dim in (20, 200, 100)),
    Row("jit gradient mixed", jobs.under_jit, (100, 2000), (True, SIX), False),
    Row("jit value Gaussian", jobs.under_jit, (100, 2000), (False, ["gaussian"]), False),
    Row("jit gradient Gaussian", jobs.under_jit, (100, 2000), (True, ["gaussian"]), False),
    Row("select margins", jobs.select_margins, (500, 2000)),
    *(
        Row(f"fit discrete {families}", jobs.fit_mixed, source, (families,))
        for families in ("six", "kernel", "all")
        for source in (MIXED[1:3] if families == "all" else MIXED)
    ),
    *(Row("fit table", jobs.fit_table, source, (), False) for source in MIXED[2:]),
    Row("condition", inference.condition, (20, 1000)),
    Row("rare event", inference.rare_event, (8, 1), (), False),
    Row("cdf, 45 edges", inference.cdf, (10, 200), (False,), False),
    Row("cdf, 2 trees", inference.cdf, (10, 200), (True,), False),
    Row("impute, default fit", inference.impute, (200, 1000), ("auto",), False, once=True),
    Row("impute, 5 trees", inference.impute, (200, 1000), (5,), False, once=True),
    *(Row("regression", inference.regress, source) for source in inference.TARGETS),
    *(
        Row(rival, inference.regress, source, (rival,), False)
        for rival in ("least squares", "boosting")
        for source in inference.TARGETS
    ),
    Row("adapt", inference.adapt, "wine_red", (), False),
    *(Row("scenarios", inference.scenarios, shape) for shape in [(10, 100), (20, 200)]),
    *(Row("scenarios", inference.scenarios, shape, (), False) for shape in [(50, 500), (100, 1000)]),
    Row("kendall matrix", inference.kendall, "all stocks"),
    *(
        Row(f"sample specified {name}", inference.specified, (100, 2000), (name,), False)
        for name in ("gaussian", "diagonalband", "elliptical", "minimuminformation")
    ),
    Row("default fit, score, sample", jobs.everything, "all stocks", (), False),
    *(Row("best default", scale.best_default, source) for source in scale.RIVALS),
    Row("scale: six, 3 trees", scale.large_fit, "all stocks", ("six", 3)),
    *(
        Row(f"scale: six, {trees} trees", scale.large_fit, shape, ("six", trees), False)
        for shape, trees in [((300, 1257), 3), ((3000, 1257), 3), ((300, 12_570), 3), ((300, 1257), 30)]
    ),
    Row("scale: six, 3 trees", scale.large_fit, (30_000, 1257), ("six", 3), False, once=True),
    *(
        Row(
            "scale: default", scale.corner_fit, shape, ("all", "auto"), True, True, scale.corner_factor(shape)
        )
        for shape in [(61, 40_000), (61, 400_000)]
    ),
    Row("200 varied fits", scale.varied_fits, (12, 5000), (200,), False, once=True),
    Row("one row under jit", scale.one_row, (5, 1), (SIX,), False),
]
GPU_ROWS = [
    Row(
        "fit all, 20 trees",
        scale.corner_fit,
        (1000, 10_000),
        ("all", 20),
        peer_factor=scale.corner_factor((1000, 10_000), 20),
    ),
    Row("fit all, every tree", scale.large_fit, "all stocks", ("all", None), False),
    Row("fit six", jobs.fit, (100, 2000), ("six",)),
    # 4,950 edges, so a billion edge-rows.
    Row("jit log_prob mixed", scale.resident_density, (100, 202_000), (SIX,)),
    *(
        Row(f"{method} mixed", jobs.evaluate, (100, 100_000), (method, SIX))
        for method in ("log_prob", "sample")
    ),
    Row("jit gradient mixed", jobs.under_jit, (100, 20_000), (True, SIX), False),
]


def measure_ours(row: Row, folder: Path, mode: str) -> Result:
    with jobs.libraries()[1].execution(mode):
        return measure(row, True, folder)


def measure(row: Row, ours: bool, folder: Path) -> Result:
    call, score = row.job(ours, folder, row.source, *row.options)
    times: list[float] = []
    # The warm time is the best of two seconds of calls. The peer compiles nothing, so one long call will do.
    skipped = ours and not row.once
    while len(times) <= skipped or (sum(times[skipped:]) < 2 and not row.once):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    warm = min(times[skipped:]) * (1 if ours else row.peer_factor)
    return Result(times[0], warm, peak, None if score is None else np.ravel(score(result)))


def _device() -> str:
    return jobs.libraries()[0].devices()[0].device_kind


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def seconds(value: float) -> str:
    return (
        f"{value:,.0f} s"
        if value >= 100
        else f"{value:.3g} s"
        if value >= 0.9995
        else f"{1000 * value:.3g} ms"
    )


def cells(row: Row, ours: Result, peer: Result | None) -> list[str]:
    both = [ours] if peer is None else [ours, peer]
    against = ["", ""] if peer is None else [seconds(peer.warm), f"{peer.warm / ours.warm:.1f}x"]
    memory = " / ".join(f"{each.megabytes:.0f}" for each in both)
    scores = " / ".join(", ".join(f"{x:.3f}" for x in each.score) for each in both if each.score is not None)
    return [seconds(ours.first), "" if row.once else seconds(ours.warm), *against, memory, scores]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument(
        "pattern", nargs="?", default="", help="run the rows that match this regular expression"
    )
    parser.add_argument("--data", type=Path, default="../shared/data", help="the folder of real tables")
    parser.add_argument("--gpu", action="store_true", help="run the accelerator's rows, in float32")
    parser.add_argument("--execution", default="xla", choices=["auto", "numpy", "xla"], help="jaxcop's mode")
    arguments = parser.parse_args()
    device = in_fresh_process(_device)
    if arguments.gpu:
        if device == "cpu":
            parser.error('JAX finds no accelerator. Install its plugin: pip install ".[bench,cuda]"')
        os.environ[jobs.FLOAT32] = "1"
    versions = ", ".join(f"{name} {version(name)}" for name in ("jax", "pyvinecopulib"))
    print(f"{device}, {CORES} cores, float{32 if arguments.gpu else 64}, {arguments.execution}, {versions}")
    print("\n| job | data | first call | warm | peer | speed-up | peak MB | score |")
    print("|---" * 8 + "|")
    for row in (
        row for row in (GPU_ROWS if arguments.gpu else ROWS) if re.search(arguments.pattern, row.label)
    ):
        if isinstance(row.source, str) and not (arguments.data / TABLES[row.source][0]).exists():
            print(f"Skipped: {TABLES[row.source][0]} is not in {arguments.data}.", file=sys.stderr)
            continue
        ours = in_fresh_process(measure_ours, row, arguments.data, arguments.execution)
        peer = in_fresh_process(measure, row, False, arguments.data) if row.has_peer else None
        print("| " + " | ".join([row.label, *cells(row, ours, peer)]) + " |", flush=True)
