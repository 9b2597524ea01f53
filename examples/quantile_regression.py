"""Prediction intervals for the strength of concrete. Usage: quantile_regression.py concrete.csv

The table is I-Cheng Yeh's (1998), through the UCI repository.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import jaxcop as jc

TARGET = "compressive_strength"


def main(path: str | Path) -> None:
    table = pd.read_csv(path).drop_duplicates()
    train = table.sample(frac=0.75, random_state=0)
    test = table.drop(train.index)
    model = jc.fit(train, target=TARGET)
    print(model.summary(max_edges=10))

    low, high = np.transpose(model.predict_quantiles(test, TARGET, [0.05, 0.95]))
    error, cover = (
        np.std(model.predict(test, TARGET) - test[TARGET].to_numpy()),
        test[TARGET].between(low, high).mean(),
    )
    print(
        f"\nHeld out: error {error:.1f} MPa; 90% intervals cover {cover:.0%}, and are "
        f"{np.mean(high - low):.1f} MPa wide."
    )

    ages = [3, 7, 28, 90, 365]
    mix = test.iloc[[0] * len(ages)].assign(age=ages)
    print("\nOne mix as it cures:")
    print(
        pd.DataFrame(
            np.asarray(model.predict_quantiles(mix, TARGET, [0.05, 0.5, 0.95])), ages, ["5%", "median", "95%"]
        ).round(1)
    )


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("Usage: python examples/quantile_regression.py path/to/concrete.csv")
    main(sys.argv[1])
