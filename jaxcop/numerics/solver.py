"""Maximum likelihood for a few bounded parameters, through Optax. Pure, so it runs under `jit` and `vmap`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

# Steps allowed to the default optimiser, which seldom needs ten, and to a first-order one.
_NEWTON_STEPS, _OTHER_STEPS = 60, 2000
Box = tuple[Array, Array]


class Evaluation(NamedTuple):
    """The mean negative log-likelihood at x, its gradient, and the mean outer product of the rows' scores."""

    x: Array
    value: Array
    gradient: Array
    curvature: Array


def _newton_step(at: Evaluation, box: Box) -> Array:
    """The step over those coordinates that no bound holds back."""
    free = ~(((at.x <= box[0]) & (at.gradient > 0)) | ((at.x >= box[1]) & (at.gradient < 0)))
    # The ridge covers parameters that have no effect, such as Tawn's psi at independence.
    ridge = jnp.where(free, 1e-6 * jnp.diagonal(at.curvature) + 1e-9, 1)
    matrix = jnp.where(free & free[:, None], at.curvature, 0) + jnp.diag(ridge)
    gradient = jnp.where(free, at.gradient, 0)
    return -gradient / matrix[0] if len(gradient) == 1 else -jnp.linalg.solve(matrix, gradient)


def shortfall(at: Evaluation, box: Box) -> Array:
    """About how much further the value could fall."""
    return jnp.abs(jnp.sum(_newton_step(at, box) * at.gradient)) / 2


def _improves(new: Array, old: Array) -> Array:
    """Near the optimum the gradient still points the way when values differ by rounding alone."""
    return new < old + 8 * jnp.finfo(new.dtype).eps * (1 + jnp.abs(new))


def _choose(condition: Array, chosen: Any, other: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, other)


def _unvisited(x: Array) -> Evaluation:
    return Evaluation(x, jnp.array(jnp.inf, x.dtype), jnp.zeros_like(x), jnp.eye(len(x), dtype=x.dtype))


def quasi_newton(box: Box) -> optax.GradientTransformationExtraArgs:
    """BFGS in a box, started from the scores' outer product. It backs off from a point that is worse."""

    def update(updates: Any, state: Any, params: Any = None, **extra: Any) -> tuple[Array, Any]:
        gradient, (best, reach) = updates, state
        moved, change = params - best.x, gradient - best.gradient
        pushed = jnp.sum(best.curvature * moved, axis=-1)
        secant, expected = jnp.sum(moved * change), jnp.sum(moved * pushed)
        updated = best.curvature + jnp.outer(change, change) / secant - jnp.outer(pushed, pushed) / expected
        curvature = jnp.where(secant > 0.01 * expected, updated, extra["curvature"])
        here = Evaluation(params, extra["value"], gradient, curvature)
        better = _improves(here.value, best.value) & jnp.isfinite(curvature).all()
        best = _choose(better, here, best)
        reach = jnp.where(better, jnp.minimum(4 * reach, 1), jnp.abs(moved).max() / 3)
        step = _newton_step(best, box)
        return best.x + step * jnp.minimum(1, reach / (jnp.abs(step).max() + 1e-30)) - params, (best, reach)

    def init(params: Any) -> Any:
        return _unvisited(params), jnp.ones((), params.dtype)

    return optax.GradientTransformationExtraArgs(init, update)


def minimise(
    evaluate: Callable[[Array], Evaluation],
    start: Array,
    box: Box,
    tolerance: Array,
    optimizer: optax.GradientTransformation | None = None,
) -> Evaluation:
    """The best point visited, once a Newton step promises to gain less than `tolerance`."""
    solver = quasi_newton(box) if optimizer is None else optax.with_extra_args_support(optimizer)
    limit = _NEWTON_STEPS if optimizer is None else _OTHER_STEPS
    tolerance = jnp.maximum(tolerance, 0.01 * jnp.finfo(start.dtype).eps)

    @jax.custom_jvp
    def value_fn(x: Array) -> Array:
        return evaluate(jnp.clip(x, *box)).value

    @value_fn.defjvp
    def _(primals: Any, tangents: Any) -> tuple[Array, Array]:
        at = evaluate(jnp.clip(primals[0], *box))
        return at.value, jnp.sum(at.gradient * tangents[0])

    def step(carry: Any) -> Any:
        x, state, best, count, _ = carry
        here = evaluate(x)
        extra = (
            {"curvature": here.curvature}
            if optimizer is None
            else {"grad": here.gradient, "value_fn": value_fn}
        )
        updates, state = solver.update(here.gradient, state, x, value=here.value, **extra)
        moved = jnp.clip(optax.apply_updates(x, updates), *box)  # pyright: ignore[reportArgumentType]
        better = _improves(here.value, best.value)
        # The default optimiser's own step is a better Newton step than the outer product gives.
        newton = moved - x if optimizer is None else _newton_step(here, box)
        done = (better | (optimizer is None)) & ~(jnp.sum(jnp.abs(newton * here.gradient)) > 2 * tolerance)
        return moved, state, _choose(better, here, best), count + 1, done

    carry = start, solver.init(start), _unvisited(start), 0, False
    return lax.while_loop(lambda carry: ~carry[4] & (carry[3] < limit), step, carry)[2]
