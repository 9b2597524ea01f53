"""Blood pressure, weight, dietary fat and height, from stated rank correlations. Usage: blood_pressure.py
[plot.png]

The tree is from Roger Cooke's talk "Modeling Dependence in Uncertainty Analysis". The margins and the vine's
other correlations are made up.
"""

import sys
from pathlib import Path

import jax
import numpy as np
from matplotlib import pyplot as plt

import jaxcop as jc
from jaxcop.margins import Gamma, LogNormal, Normal

MARGINS = {"B": Normal(125, 15), "W": LogNormal(4.3, 0.18), "F": Gamma(9, 0.11), "H": Normal(171, 9)}
TREE = {("B", "F"): 0.9, ("B", "W"): 0.8}
VINE = {
    ("B", "W"): 0.8,
    ("W", "F"): 0.6,
    ("F", "H"): 0,
    ("B", "F", "W"): 0.87,
    ("W", "H", "F"): 0.5,
    ("B", "H", ("W", "F")): -0.3,
}


def main(picture: str | Path = "blood_pressure.png") -> None:
    samples = {}
    for name, correlations in {"tree": TREE, "vine": VINE}.items():
        model = jc.specify.vine(correlations, jc.pairs.MinimumInformation, MARGINS)
        rows = np.asarray(model.sample(jax.random.key(0), 2**15, method="sobol"))
        samples[name] = dict(zip(model.names, rows.T, strict=True))
        ranks = jc.pseudo_obs(rows)
        print(
            f"The {name}'s rank correlations among "
            f"{', '.join(MARGINS)}:\n{jc.diagnostics.spearman(rows).round(2)}"
        )
        print(f"Mean ranks in the top 10% of B: {ranks[ranks[:, 0] > 0.9].mean(axis=0).round(2)}\n")
    print("The tree forces r(W, F) to about 0.72. The vine lets the analyst choose it.")

    figure, axes = plt.subplots(2, 2, figsize=(10, 7), layout="constrained")
    jc.plot.cobwebs(samples, scale="natural", axes=axes[0])
    jc.plot.cobwebs(
        {f"{name}, top 10% of B": rows for name, rows in samples.items()}, {"B": (90, None)}, axes=axes[1]
    )
    figure.savefig(picture)


if __name__ == "__main__":
    main(*sys.argv[1:2])
