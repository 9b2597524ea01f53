"""Which scenarios give a stable portfolio of least CVaR? Usage: scenarios.py sp500_returns.csv.gz [plot.png]

The table holds daily log returns, such as `stockdata` of the R package huge (Zhao, Liu, Roeder, Lafferty and
Wasserman). All its days stand for the true distribution.
"""

import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import optimize, sparse

import jaxcop as jc

LEVEL = 0.9
METHODS = {
    "greedy": {},
    "greedy, corrected": {"correction": "moments"},
    "sampled ranks": {"coupling": "sampled"},
    "moment matching": {"coupling": "moments"},
}


def cvar(returns: np.ndarray, weights: np.ndarray, level: float) -> float:
    """The mean loss in the worst 1 - level of the outcomes."""
    losses, worst = np.sort(-returns @ weights)[::-1], (1 - level) * len(returns)
    return float(np.clip(worst - np.arange(len(losses)), 0, 1) @ losses / worst)


def _programme(returns: np.ndarray, level: float, limit: float | None) -> tuple[np.ndarray, float]:
    """Rockafellar and Uryasev's linear programme, in the weights, a threshold and each scenario's excess
    loss.
    """
    n, d = returns.shape
    risk = np.r_[np.zeros(d), 1, np.full(n, 1 / (1 - level) / n)]
    rows, ends, cost = sparse.hstack([-returns, -np.ones((n, 1)), -sparse.eye(n)]), np.zeros(n), risk
    if limit is not None:
        rows, ends, cost = (
            sparse.vstack([rows, risk]),
            np.r_[ends, limit],
            np.r_[-returns.mean(axis=0), np.zeros(n + 1)],
        )
    bounds = [(0, None)] * d + [(None, None)] + [(0, None)] * n
    found = optimize.linprog(cost, rows, ends, [np.arange(len(risk)) < d], [1], bounds, method="highs")
    return found.x[:d], found.fun


def least_cvar(returns: np.ndarray, level: float) -> tuple[np.ndarray, float]:
    return _programme(returns, level, None)


def best_mean(returns: np.ndarray, level: float, limit: float) -> tuple[np.ndarray, float]:
    weights, loss = _programme(returns, level, limit)
    return weights, -loss


def main(path: str | Path, picture: str | Path = "scenarios.png") -> None:
    table = pd.read_csv(path)
    # The prices are not adjusted for splits, so take ten stocks that had no jump of that size.
    returns = 100 * table.loc[:, table.abs().max() < 0.1].iloc[:, :10]
    truth, sizes = returns.to_numpy(), [40, 80, 160]
    study = jc.scenarios.stability(
        jax.random.key(0),
        returns,
        solve=lambda scenarios: least_cvar(scenarios.values, LEVEL),
        evaluate=lambda weights: cvar(truth, weights, LEVEL),
        sizes=sizes,
        methods=METHODS,
    )
    weights, best = least_cvar(truth, LEVEL)
    print(study)
    print(f"The true least CVaR is {best:.4f}%, at a mean return of {truth.mean(axis=0) @ weights:.4f}%.")
    print(f"With a tenth more risk the best mean is {best_mean(truth, LEVEL, 1.1 * best)[1]:.4f}%.")

    figure = Figure((10, 4), layout="constrained")
    for side, axes in enumerate(figure.subplots(1, 2, sharey=True)):
        for place, method in enumerate(METHODS):
            values = np.array([study.trials[method, size][side] for size in sizes])
            axes.errorbar(
                np.arange(len(sizes)) + 0.1 * (place - 1.5),
                values.mean(axis=1),
                values.std(axis=1),
                fmt="o",
                label=method,
            )
        axes.axhline(best, color="grey", linestyle=":", label="true optimum")
        axes.set_xticks(range(len(sizes)), map(str, sizes))
        axes.set(xlabel="scenarios", title=["On its own scenarios", "On all days"][side])
    figure.axes[0].set_ylabel("CVaR of the chosen portfolio, % (mean ± sd)")
    figure.axes[1].legend()
    figure.savefig(picture)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit("Usage: python examples/scenarios.py path/to/sp500_returns.csv.gz [plot.png]")
    main(*sys.argv[1:])
