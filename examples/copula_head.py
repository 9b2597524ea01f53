"""Train a small network whose output is a copula's parameter, so that dependence varies with a covariate."""

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxcop.pairs import Clayton

Layers = list[tuple[Array, Array]]


def copula(layers: Layers, x: Array) -> Clayton:
    (w1, b1), (w2, b2) = layers
    return Clayton(jax.nn.softplus(jnp.tanh(x[:, None] * w1 + b1) @ w2 + b2))  # One theta for each row.


def main() -> float:
    keys = jax.random.split(jax.random.key(0), 4)
    x = jax.random.uniform(keys[0], (4000,), minval=-2, maxval=2)
    truth = Clayton(2 + 1.7 * jnp.sin(2 * x))
    u = truth.sample(keys[1], 1)[0]

    optimizer = optax.adam(0.03)
    layers = [
        (jax.random.normal(keys[2], (16,)), jax.random.normal(keys[3], (16,))),
        (jnp.zeros(16), jnp.zeros(())),
    ]

    @jax.jit
    def step(layers: Layers, state: optax.OptState) -> tuple[Layers, optax.OptState]:
        gradient = jax.grad(lambda layers: -copula(layers, x).log_prob(u).mean())(layers)
        updates, state = optimizer.update(gradient, state)
        return optax.apply_updates(layers, updates), state

    state = optimizer.init(layers)
    for _ in range(600):
        layers, state = step(layers, state)

    error = float(jnp.abs(copula(layers, x).tau() - truth.tau()).mean())
    print(
        f"Kendall's tau runs from {truth.tau().min():.2f} to {truth.tau().max():.2f}; mean error {error:.3f}"
    )
    return error


if __name__ == "__main__":
    main()
