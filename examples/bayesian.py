"""Run NUTS over the parameters of a vine, and recover them."""

import jax
import numpy as np
import numpyro
from jax import Array
from numpyro import distributions
from numpyro.infer import MCMC, NUTS

import jaxcop as jc
from jaxcop.pairs import Clayton, Gaussian

TRUTH = {"theta": 2.0, "rho": 0.6, "partial": -0.3}


def vine(theta: Array | float, rho: Array | float, partial: Array | float) -> jc.Vine:
    return jc.Vine(jc.Structure.dvine([0, 1, 2]), [[Clayton(theta), Gaussian(rho)], [Gaussian(partial)]])


def model(u: Array) -> None:
    theta = numpyro.sample("theta", distributions.LogNormal(0, 1))
    rho = numpyro.sample("rho", distributions.Uniform(-1, 1))
    partial = numpyro.sample("partial", distributions.Uniform(-1, 1))
    with numpyro.plate("rows", len(u)):
        numpyro.sample("u", jc.numpyro.Distribution(vine(theta, rho, partial)), obs=u)


def main() -> dict[str, np.ndarray]:
    u = vine(**TRUTH).sample(jax.random.key(0), 400)
    chain = MCMC(NUTS(model), num_warmup=200, num_samples=300, progress_bar=False)
    chain.run(jax.random.key(1), u)
    draws = {name: np.asarray(values) for name, values in chain.get_samples().items()}
    for name, truth in TRUTH.items():
        print(f"{name}: {draws[name].mean():.2f} ± {draws[name].std():.2f}, where the truth is {truth}")
    return draws


if __name__ == "__main__":
    main()
