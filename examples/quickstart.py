"""Fit, score and sample a vine on the 30 measurements of the Wisconsin breast-cancer table.

The data are by W. Wolberg, W. N. Street and O. Mangasarian (CC BY 4.0), and ship with scikit-learn.
"""

import jax
import numpy as np
from scipy.stats import kendalltau
from sklearn.datasets import load_breast_cancer

import jaxcop as jc


def main() -> float:
    table = load_breast_cancer()
    u = jc.pseudo_obs(table.data, jax.random.key(0))
    train, test = u[::2], u[1::2]

    vine = jc.fit_vine(train)
    print(vine.summary(max_edges=8))

    held_out = float(vine.log_prob(test).mean())
    print(f"\nMean log-density of the held-out rows: {held_out:.2f} (independence has 0)")

    draws = np.asarray(vine.sample(jax.random.key(1), 2000))
    real, drawn = (kendalltau(rows[:, 0], rows[:, 6]).statistic for rows in (test, draws))
    print(f"Kendall's tau of radius and concavity: {real:.2f} held out, {drawn:.2f} sampled")
    return held_out


if __name__ == "__main__":
    main()
