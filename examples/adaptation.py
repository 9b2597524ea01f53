"""Rate red wines with the help of white ones. Usage: adaptation.py wine_white.csv wine_red.csv

The tables are from Cortez, Cerdeira, Almeida, Matos and Reis (2009), through the UCI repository.
"""

import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd

import jaxcop as jc


def main(white_path: str | Path, red_path: str | Path) -> None:
    white, red = (pd.read_csv(path).drop_duplicates() for path in (white_path, red_path))
    red = red.sample(frac=1, random_state=0).reset_index(drop=True)
    # Only 5% of the red wines that the fit sees have been rated.
    seen, test = red[:1000].assign(quality=red.quality[:50]), red[1000:]
    adapted = jc.adapt(jax.random.key(0), white, seen)
    print(adapted.report)

    models = {
        "adapted": adapted.model,
        "white only": adapted.source_model,
        "red only": jc.fit(seen, target="quality"),
        "pooled": jc.fit(pd.concat([white, seen]), target="quality"),
    }
    print("\nSquared error on new red wines, as a share of the variance:")
    for name, model in models.items():
        error = np.mean((model.predict(test, "quality") - test.quality.to_numpy()) ** 2)
        print(f"{name:>12}  {error / test.quality.var(ddof=0):.3f}")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("Usage: python examples/adaptation.py path/to/wine_white.csv path/to/wine_red.csv")
    main(*sys.argv[1:])
