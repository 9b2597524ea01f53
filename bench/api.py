"""Time the public functions, through arrays and frames, from one row to a million: `python -m bench.api`.

All share one process, as in a notebook, so a first call compiles only what no earlier line has.
"""

import argparse
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from matplotlib import pyplot as plt

import jaxcop as jc
from bench.run import seconds

SIZES = (1, 1000, 1_000_000)
# The last size is cut by tens until the others predict no more than this many seconds.
_PATIENCE = 10
KEY = jax.random.key(0)
Call = tuple[str, Callable[[int], Any]]


def _frame(n: int) -> pd.DataFrame:
    z = np.random.default_rng(0).normal(size=(n, 5)).cumsum(axis=1) / np.sqrt(np.arange(1, 6))
    return pd.DataFrame(
        {"a": np.exp(z[:, 0]), "b": z[:, 1], "c": z[:, 2] ** 3, "d": z[:, 3] ** 2, "e": z[:, 4]}
    )


def calls(folder: Path) -> Iterator[Call]:
    """Each takes a number of rows. Fits take at least 50."""
    frame = _frame(SIZES[-1])
    x, gaps = frame.to_numpy(), frame.assign(b=frame["b"].mask(frame.index % 10 == 0))
    u = jc.pseudo_obs(x)

    def some(table: Any, n: int) -> Any:
        return table[: max(n, 50)]

    yield "pseudo_obs", lambda n: jc.pseudo_obs(x[:n])
    yield "pseudo_obs, frame", lambda n: jc.pseudo_obs(frame[:n])
    yield "soft_pseudo_obs", lambda n: jc.soft_pseudo_obs(x[:n])
    yield "discrete_obs", lambda n: jc.discrete_obs(x[:n].round())
    pair = jc.pairs.Gumbel(2.0)
    for name in ("log_prob", "cdf", "hfunc1", "hinv1"):
        yield f"Gumbel.{name}", lambda n, name=name: getattr(pair, name)(u[:n, :2])
    yield "Gumbel.sample", lambda n: pair.sample(KEY, n)
    yield "Kernel.from_data", lambda n: jc.pairs.Kernel.from_data(some(u, n)[:, :2])
    yield "fit_pair", lambda n: jc.fit_pair(some(u, n)[:, :2])
    yield "fit_vine", lambda n: jc.fit_vine(some(u, n), progress=False)
    vine = jc.fit_vine(u[:1000], progress=False)
    yield "Vine.cdf, a hundredth of the rows", lambda n: vine.cdf(u[: -(-n // 100)])
    for name in ("log_prob", "rosenblatt", "inverse_rosenblatt"):
        yield f"Vine.{name}", lambda n, name=name: getattr(vine, name)(u[:n])
    yield "Vine.sample", lambda n: vine.sample(KEY, n)
    yield "refit", lambda n: jc.refit(vine, some(u, n))
    yield "refine", lambda n: jc.refine(vine, some(u, n))
    yield "standard_errors", lambda n: jc.standard_errors(vine, some(u, n))
    yield "fit_copula, Student", lambda n: jc.fit_copula(some(u, n), "student")
    copula = jc.fit_copula(u[:1000], "student")
    yield "Student.log_prob", lambda n: copula.log_prob(u[:n])
    yield "Student.sample", lambda n: copula.sample(KEY, n)
    yield "fit_margin", lambda n: jc.fit_margin(some(x, n)[:, 0])
    margin = jc.margins.Gamma(2.0, 1.0)
    yield "Gamma.cdf", lambda n: margin.cdf(x[:n, 0])
    yield "Gamma.sample", lambda n: margin.sample(KEY, n)
    yield "fit, frame", lambda n: jc.fit(some(frame, n), progress=False)
    model = jc.fit(frame[:1000], progress=False)
    yield "Joint.log_prob, frame", lambda n: model.log_prob(frame[:n])
    yield "Joint.log_prob, array", lambda n: model.log_prob(x[:n])
    yield "Joint.sample, frame", lambda n: model.sample(KEY, n)
    yield "Joint.condition, sample", lambda n: model.condition({"a": 1.0}).sample(KEY, n)
    yield "Joint.predict", lambda n: model.predict(frame[:n], "e")
    yield "Joint.predict_quantiles", lambda n: model.predict_quantiles(frame[:n], "e", [0.1, 0.9])
    yield "Joint.impute", lambda n: model.impute(gaps[:n])
    yield "aic", lambda n: jc.aic(model, frame[:n])
    yield "scenarios.generate, 50", lambda n: jc.scenarios.generate(KEY, some(frame, n), 50)
    yield "diagnostics.kendall", lambda n: jc.diagnostics.kendall(some(frame, n))
    yield "diagnostics.spearman", lambda n: jc.diagnostics.spearman(some(frame, n))
    yield "diagnostics.tail_dependence", lambda n: jc.diagnostics.tail_dependence(some(frame, n))
    for name in ("worst_edges", "simplifying_assumption"):
        yield f"diagnostics.{name}", lambda n, name=name: getattr(jc.diagnostics, name)(vine, some(u, n))
    yield "diagnostics.vuong", lambda n: jc.diagnostics.vuong(vine, copula, some(u, n))
    yield "plot.cobweb", lambda n: plt.close(jc.plot.cobweb(some(frame, n)).figure)
    yield "specify.vine (no rows)", lambda _: jc.specify.vine({("a", "b"): 0.8, ("b", "c"): 0.5})
    yield (
        "to, from_vinecopulib (no rows)",
        lambda _: jc.interop.from_vinecopulib(jc.interop.to_vinecopulib(vine)),
    )
    yield "Joint.probability (no rows)", lambda _: model.probability(KEY, {"a": (5, None), "b": (2, None)})
    yield (
        "save, load (no rows)",
        lambda _: (jc.save(model, folder / "model.json"), jc.load(folder / "model.json")),
    )


def _time(call: Callable[[int], Any], n: int) -> float:
    start = time.perf_counter()
    jax.block_until_ready(call(n))
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.api", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="time the calls that match this expression")
    parser.add_argument("--execution", default="auto", choices=["auto", "numpy", "xla"], help="jaxcop's mode")
    arguments = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    print("| call | " + " | ".join(f"n = {n:,}" for n in SIZES) + " |\n" + "|---" * (len(SIZES) + 1) + "|")
    with tempfile.TemporaryDirectory() as folder, jc.execution(arguments.execution):
        for name, call in calls(Path(folder)):
            if not re.search(arguments.pattern, name):
                continue
            cells, warm = [], []
            for n in SIZES[:1] if "no rows" in name else SIZES:
                rows = n
                while len(warm) == 2 and (warm[1] - warm[0]) * rows / SIZES[1] > _PATIENCE and rows > 10_000:
                    rows //= 10
                first = _time(call, rows)
                warm.append(min(_time(call, rows) for _ in range(1 if n == SIZES[-1] or first > 3 else 3)))
                cells.append(f"{seconds(first)} / {seconds(warm[-1])}" + f" for {rows:,}" * (rows < n))
            print(f"| {name} | " + " | ".join(cells + [""] * (len(SIZES) - len(cells))) + " |", flush=True)


if __name__ == "__main__":
    main()
