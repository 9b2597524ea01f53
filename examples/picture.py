"""Draw the README's picture. Usage: picture.py [plot.png]

The data are by W. Wolberg, W. N. Street and O. Mangasarian (CC BY 4.0), and ship with scikit-learn.
"""

import sys
from pathlib import Path

import jax
from matplotlib.figure import Figure
from sklearn.datasets import load_breast_cancer

import jaxcop as jc

X, Y, GIVEN = "mean radius", "mean concavity", "mean fractal dimension"


def main(picture: str | Path = "picture.png") -> None:
    frame, key = load_breast_cancer(as_frame=True).data[[X, Y, GIVEN]], jax.random.key(0)
    model = jc.fit(frame)
    panels = {
        "data": frame,
        "model.sample(...)": model.sample(key, len(frame)),
        "given a high fractal dimension": model.condition({GIVEN: 0.075}).sample(key, len(frame)),
    }
    figure = Figure((10, 3), layout="constrained")
    for number, (ax, (title, rows)) in enumerate(
        zip(figure.subplots(1, 3, sharex=True, sharey=True), panels.items(), strict=True)
    ):
        ax.scatter(rows[X], rows[Y], s=7, alpha=0.6, color=f"C{number}", linewidths=0)
        ax.set(title=title, xlabel=X, ylabel=None if number else Y, xlim=(5, 30), ylim=(-0.01, 0.5))
        ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(picture, dpi=100)


if __name__ == "__main__":
    main(*sys.argv[1:2])
