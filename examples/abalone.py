"""Two-step selection on the abalone data: margins first, then a copula. Usage: abalone.py abalone.csv

The table is from Nash, Sellers, Talbot, Cawthorn and Ford (1994), through the UCI repository, and the
analysis follows the vignette "Copula Modeling" of Jonas Moss's R package univariateML.

The results differ from that vignette's, which picks a lognormal for age. It prints an AIC of 394429.5 for the
log-logistic, because the two parameters were swapped when the likelihood was evaluated; the true value,
20928.7, is the best. It also transforms `age` with a margin that was fitted to `rings`, which is 1.5 less, so
the AICs of its copulas differ too.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

import jaxcop as jc

COLUMNS = ["diameter", "height", "shell_weight", "age"]
COPULAS = ["gaussian", "student", "clayton", "gumbel", "joe"]


def main(path: str | Path, families: str | Sequence[str] = "all") -> jc.Joint:
    table = pd.read_csv(path).query("height < 0.5").eval("age = rings + 1.5")[COLUMNS]
    model = jc.fit(table, margins="classic", copula=[*COPULAS, "vine"], families=families)
    for name, ranking in model.margin_rankings.items():
        print(f"Margins for {name}\n{ranking}\n")
    print(model)
    print(
        "\nunivariateML's vignette picks a lognormal for age. Its log-logistic AIC (394429.5) comes from "
        "swapped\nparameters, and it transforms age with a fit to rings."
    )
    return model


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("Usage: python examples/abalone.py path/to/abalone.csv")
    main(sys.argv[1])
