"""What do the other stocks do on a day when five fall hard? Usage: stress_test.py sp500_returns.csv.gz

The table holds daily log returns, such as `stockdata` of the R package huge (Zhao, Liu, Roeder, Lafferty and
Wasserman).
"""

import sys
from pathlib import Path

import jax
import pandas as pd

import jaxcop as jc

FAMILIES = ["independence", "gaussian", "student", "clayton", "gumbel"]


def main(path: str | Path, stocks: int = 40) -> None:
    table = pd.read_csv(path)
    # The prices are not adjusted for splits, so take stocks that had no jump of that size.
    returns = 100 * table.loc[:, table.abs().max() < 0.3].iloc[:, :stocks]
    model = jc.fit(returns, "student", families=FAMILIES)

    falls = {name: (None, returns[name].quantile(0.02)) for name in returns.columns[:5]}
    chance = model.probability(jax.random.key(0), falls)
    print(
        f"All of {', '.join(falls)} among their worst 2% of days: {chance.value:.2e} ± {chance.stderr:.0e}."
    )
    print(f"Were they independent, it would be {0.02**5:.1e}.")

    stress = model.condition(falls)
    days, ess = stress.draw(jax.random.key(1), 5000)
    rest = days.drop(columns=list(falls))
    print(f"\nThe other stocks on such a day, in %, from {ess:.0f} effective draws:")
    print(
        pd.DataFrame({"mean": rest.mean(), "5% quantile": rest.quantile(0.05)})
        .sort_values("mean")
        .head(8)
        .round(2)
    )
    print(f"An even portfolio of them loses {-rest.mean(axis=None):.2f}% on average.")
    print(jc.scenarios.generate(jax.random.key(2), stress, 50), "are ready for an optimiser.")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("Usage: python examples/stress_test.py path/to/sp500_returns.csv.gz")
    main(sys.argv[1])
