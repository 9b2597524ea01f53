"""`refine`: maximum likelihood over all parameters at once."""

import functools
import typing
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxcop.core import xp
from jaxcop.core.arrays import to_host
from jaxcop.core.inputs import Scale, as_count
from jaxcop.core.model import Model
from jaxcop.core.unconstrained import off_bounds
from jaxcop.execution.choice import on_the_host, xla
from jaxcop.execution.executor import Formula
from jaxcop.execution.maps import weighted_pieces
from jaxcop.execution.progress import counted
from jaxcop.fitting.arguments import as_optimizer, as_weights, complete_intervals, complete_rows
from jaxcop.fitting.ties import density, for_density, untied
from jaxcop.numerics.solver import Optimizer
from jaxcop.vine.model import Vine

type Batch = tuple[Array, Array]  # Scores, and weights that sum to about 1.

# L-BFGS stops when five steps together have gained less log-likelihood than this.
_TOLERANCE = 1e-3
# It takes the rows in pieces of at most this many, on all cores.
_PIECE = 8192


@on_the_host("refine")
def refine[M: Model](
    model: M,
    data: ArrayLike,
    optimizer: Optimizer | None = None,
    *,
    steps: int = 500,
    batch_size: int | None = None,
    weights: ArrayLike | None = None,
    lower: ArrayLike | None = None,
    grids: bool = False,
    scale: Scale = "uniform",
) -> M:
    """Maximise the likelihood of `data` over all parameters jointly. The result never fits it worse.

    Args:
        model: Where to start. Its structure, families and rotations stay.
        data: Complete rows, as `model.log_prob` takes them. A copula's ties are intervals, as in `fit_vine`.
        optimizer: Any Optax optimiser. The default is L-BFGS or, with minibatches, Adam with a cosine decay.
        steps: The most steps to take.
        batch_size: Take each step on this many rows, in a fixed shuffled order.
        weights: One for each row, at least 0.
        lower: For a copula on discrete data, the left limits F(x-).
        grids: Also move the values of kernel grids. They are many, so watch the fit on held-out rows.
        scale: `"normal"` if `data` holds normal scores.
    """
    if not isinstance(model, Model):
        raise TypeError(f"refine takes a model and then the data, not a {type(model).__name__}.")
    start, scores, mass = _rows(model, data, lower, weights, scale)
    steps = as_count(steps, "steps")
    optimizer = as_optimizer(optimizer)
    if batch_size is not None and model.batch_shape:
        raise ValueError("batch_size cannot split parameters that vary by row. Leave it out.")
    theta, rebuild = off_bounds(start).unconstrained(grids)
    if not theta.size or not steps:
        return model
    share = mass / mass.sum()
    if batch_size is None and optimizer is None:
        pieces = weighted_pieces(scores, share, None if model.batch_shape else _PIECE)
        theta = _in_pieces(rebuild, np.asarray(theta), pieces, steps, _TOLERANCE / mass.sum())
    else:
        batches = weighted_pieces(
            scores, share, None if batch_size is None else as_count(batch_size, "batch_size", 1)
        )
        theta = _descend(optimizer or _adam(steps), rebuild, theta, batches, steps)
    refined = rebuild(theta)
    before, after = (share @ np.asarray(_log_prob(each, scores)) for each in (start, refined))
    if isinstance(model, Vine):
        refined = refined._replace(layout=model.layout.without_remarks)
    return typing.cast(M, refined if after > before else model)


def _rows(
    model: Any, data: Any, lower: Any, weights: Any, scale: Scale
) -> tuple[Any, np.ndarray, np.ndarray]:
    """The model to start from; its own form of the data, or a copula's scores; and the rows' weights."""
    if hasattr(model, "_encode"):
        if lower is not None:
            raise TypeError("lower is for a copula. A margin or a joint model knows its own atoms.")
        rows = model._encode(data)
        complete_rows(np.isnan(rows).reshape(len(rows), -1).any(axis=1), "refine")
        return model, rows, as_weights(weights, len(rows))
    intervals = complete_intervals(model, data, lower, scale, "refine")
    mass = as_weights(weights, len(intervals.high))
    found = untied(intervals, mass)
    # Copies of a row may have other parameters than it has.
    return *for_density(model, found.rows), mass if model.batch_shape else found.weights


def _log_prob(model: Any, rows: Any) -> Array:
    return model._density(rows) if hasattr(model, "_encode") else density(model, rows)


def _loss(theta: Array, rebuild: Callable[[Array], Model], batch: Batch) -> Array:
    return -xp.sum(batch[1] * _log_prob(rebuild(theta), batch[0]))


def _loss_and_gradient(theta: Any, rebuild: Callable[[Array], Model], batch: Batch) -> tuple[Array, Array]:
    """A gradient in all the parameters at once needs reverse mode, which only JAX has."""
    return xla().run(_LOSS_AND_GRADIENT, theta, rebuild, batch)


_LOSS_AND_GRADIENT = Formula(jax.value_and_grad(_loss))


@functools.cache
def _adam(steps: int) -> Optimizer:
    import optax

    return optax.adam(optax.cosine_decay_schedule(0.02, steps))


def _update(optimizer: Any, theta: Array, state: Any, value: Array, gradient: Array, *fixed: Any) -> Any:
    import optax

    extra = {"value": value, "grad": gradient, "value_fn": lambda x: _loss(x, *fixed)}
    updates, state = optax.with_extra_args_support(optimizer).update(gradient, state, theta, **extra)
    return optax.apply_updates(theta, updates), state


def _descend(optimizer: Any, rebuild: Any, theta: Array, batches: list[Batch], steps: int) -> Array:
    """With one batch, the best point visited. Minibatch losses cannot be compared, so otherwise the last."""
    state, best, lowest = optimizer.init(theta), theta, np.inf
    for step in counted(range(steps + 1), "step"):
        batch = batches[step % len(batches)]
        value, gradient = _loss_and_gradient(theta, rebuild=rebuild, batch=batch)
        if not np.isfinite(value := float(value)) or (not np.any(gradient) and len(batches) == 1):
            return theta if value < lowest else best
        if value < lowest or len(batches) > 1:
            best, lowest = theta, value
        theta, state = xla().run(
            Formula(_update, optimizer), theta, state, np.array(value, theta.dtype), gradient, rebuild, batch
        )
    return best


@functools.cache
def _direction() -> Optimizer:
    import optax

    return optax.scale_by_lbfgs(memory_size=30)


def _in_pieces(rebuild: Any, theta: np.ndarray, pieces: list[Batch], steps: int, tolerance: float) -> Any:
    """L-BFGS on the sum of the pieces. If they are many, a few first give it a start and the curvature."""

    def over(pieces: list[Batch], theta: np.ndarray) -> tuple[Any, Any]:
        found = xla().side_by_side(
            lambda piece: _loss_and_gradient(theta, rebuild=rebuild, batch=piece), pieces
        )
        value, gradient = (np.mean(part, axis=0, dtype=float) for part in zip(*to_host(found), strict=True))
        return value, gradient.astype(theta.dtype)

    if len(pieces) < max(8, len(theta) / 4):
        return _lbfgs(functools.partial(over, pieces), theta, steps, tolerance)
    few = functools.partial(over, pieces[:2])
    # A sample may drive a parameter onto a bound, from which the whole could not bring it back.
    start = np.clip(_lbfgs(few, theta, min(steps, 20), 0), theta - 1, theta + 1)
    slope, moves = few(start)[1], 0.01 * np.eye(len(theta), dtype=theta.dtype)
    hessian = np.nan_to_num([(few(start + move)[1] - slope) / 0.01 for move in moves])
    curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2)
    basis = (axes / np.sqrt(np.abs(curvatures) + 1e-4)).astype(theta.dtype)

    def whitened(x: np.ndarray) -> tuple[Any, Any]:
        value, gradient = over(pieces, start + basis @ x)
        return value, gradient @ basis

    return start + basis @ _lbfgs(whitened, 0 * theta, steps, tolerance)


def _lbfgs(evaluate: Callable[[Any], tuple[Any, Any]], start: Any, steps: int, tolerance: float) -> Any:
    """Optax's L-BFGS, backtracking on the host: its own line search would compile the gradient twice."""
    theta, state, fresh = np.asarray(start), _direction().init(start), True
    value, gradient = evaluate(theta)
    history = [value]
    for _ in counted(range(steps), "step"):
        direction, state = xla().run(Formula(_direction().update), gradient, state, theta)
        for move in _moves(-np.asarray(direction)):
            trial = evaluate(theta + move)
            if trial[0] < value + 1e-4 * min(move @ gradient, 0) and np.isfinite(trial[1]).all():
                theta, (value, gradient), fresh = theta + move, trial, False
                break
        else:
            if fresh:
                break
            state, fresh = _direction().init(start), True
        history.append(value)
        if len(history) > 5 and history[-6] - value < tolerance:
            break
    return theta


def _moves(step: np.ndarray) -> Iterator[np.ndarray]:
    """Shrinking steps. The first is capped, since the logistic coordinates flatten out."""
    first = step / max(np.abs(step).max() / 2, 1)
    return (first / 3**count for count in range(12))
