"""Refit a vine to 1,000 bootstrap samples at once, and compare with the analytic standard errors."""

import jax
import jax.numpy as jnp
from jax import Array

import jaxcop as jc
from jaxcop.pairs import Frank, Gaussian


def main() -> float:
    truth = jc.Vine(jc.Structure.dvine([0, 1, 2]), [[Gaussian(0.7), Frank(-4.0)], [Gaussian(0.3)]])
    x = truth.sample(jax.random.key(0), 500)
    u = jc.pseudo_obs(x)
    vine = jc.refit(truth, u)

    def replicate(key: Array) -> jc.Vine:
        # Ranking each sample again carries the uncertainty of the margins.
        return jc.refit(vine, jc.pseudo_obs(jax.random.choice(key, x, (len(x),))))

    vines = jax.jit(jax.vmap(replicate))(jax.random.split(jax.random.key(1), 1000))
    spread = jax.tree.map(lambda leaf: jnp.std(leaf, axis=0), vines)

    analytic = jc.standard_errors(vine, u)
    print(analytic)
    print("Bootstrap standard errors:", *(pair for tree in spread.pairs for pair in tree))
    return float(spread.pair(1, 0).rho) / analytic.stderr[2]


if __name__ == "__main__":
    main()
