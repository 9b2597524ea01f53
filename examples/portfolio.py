"""Minimise a portfolio's expected shortfall through samples of a vine, and ask what drives that risk."""

import jax
import jax.numpy as jnp
import optax
from jax import Array

import jaxcop as jc
from jaxcop.pairs import Clayton, Gaussian

KEY, DRAWS = jax.random.key(0), 8192


def shortfall(logits: Array, vine: jc.Vine) -> Array:
    """The mean loss in the worst 5% of draws. Each return is normal, with a volatility of 2%."""
    returns = 0.02 * vine.sample(KEY, DRAWS, method="sobol", scale="normal")
    return jax.lax.top_k(-returns @ jax.nn.softmax(logits), DRAWS // 20)[0].mean()


def main() -> float:
    # Assets 0 and 1 crash together. Asset 2 is nearly unrelated, so it should get about half the weight.
    vine = jc.Vine(jc.Structure.dvine([0, 1, 2]), [[Clayton(3.0), Gaussian(0.1)]])
    risk_and_gradients = jax.jit(jax.value_and_grad(shortfall, argnums=(0, 1)))

    optimizer, logits = optax.adam(0.05), jnp.zeros(3)
    state, start = optimizer.init(logits), risk_and_gradients(logits, vine)[0]
    for _ in range(150):
        risk, (by_logits, by_vine) = risk_and_gradients(logits, vine)
        updates, state = optimizer.update(by_logits, state)
        logits = optax.apply_updates(logits, updates)

    weights = jax.nn.softmax(logits)
    print(f"Expected shortfall: {start:.2%} with equal weights, {risk:.2%} with {weights.round(2)}")
    print(f"Its slope in the correlation of assets 1 and 2: {by_vine.pair(0, 1).rho:.2%}")
    return float(weights[2])


if __name__ == "__main__":
    main()
