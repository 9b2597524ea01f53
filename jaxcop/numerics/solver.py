"""Minimise a negative log-likelihood over a few bounded parameters. Pure, so it runs on every executor."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxcop.core import xp
from jaxcop.core.primitives import while_loop

if TYPE_CHECKING:
    from optax import GradientTransformation

# Steps allowed to the default optimiser, which seldom needs ten, and to a first-order one.
_NEWTON_STEPS = 60
_OTHER_STEPS = 2000
# A BFGS update needs a curvature along the last step of at least this share of the one that it expected.
_LEAST_SECANT = 0.01
# A whole BFGS step leaves a few hundredths of the gain that it promised. So one that promises less than so
# many tolerances is the last, and needs no evaluation, unless it is too long for the quadratic model.
_LAST_STEP_TOLERANCES = 30
_LONGEST_LAST_STEP = 0.02

type Optimizer = GradientTransformation


class Box(NamedTuple):
    low: np.ndarray
    high: np.ndarray


class Evaluation(NamedTuple):
    """The mean negative log-likelihood at x, its gradient, and the mean outer product of row gradients."""

    x: Array
    value: Array
    gradient: Array
    curvature: Array


class Solution(NamedTuple):
    """The best point found. Its `shortfall`, about how much further the value could fall, is the status."""

    x: Array
    value: Array
    shortfall: Array


class _Proposal(NamedTuple):
    x: Array
    state: Any
    promised: Array  # The gain that is still to be had from the point just evaluated.
    is_whole: Any  # Whether this is a whole Newton step from that point, on a curvature that was measured.


class _Method(NamedTuple):
    """`propose(here, state)` gives the next point."""

    state: Any
    propose: Callable[[Evaluation, Any], _Proposal]
    most_steps: int


def _newton_step(at: Evaluation, box: Box) -> Array:
    """The step over those coordinates that no bound holds back."""
    free = ~(((at.x <= box.low) & (at.gradient > 0)) | ((at.x >= box.high) & (at.gradient < 0)))
    # The ridge covers parameters that have no effect, such as Tawn's psi at independence.
    ridge = xp.where(free, 1e-6 * at.curvature.diagonal() + 1e-9, 1)
    matrix = xp.where(free & free[:, None], at.curvature, 0) + xp.diag(ridge)
    gradient = xp.where(free, at.gradient, 0)
    return -gradient / matrix[0] if len(gradient) == 1 else -xp.solve(matrix, gradient)


def _promised(newton_step: Array, at: Evaluation) -> Array:
    return abs(newton_step * at.gradient).sum() / 2


def _improves(new: Array, old: Array) -> Array:
    """Near the optimum the gradient still points the way when values differ by rounding alone."""
    return new < old + 8 * np.finfo(new.dtype).eps * (1 + abs(new))


def _choose(condition: Array, chosen: Evaluation, other: Evaluation) -> Evaluation:
    return Evaluation(*(xp.where(condition, a, b) for a, b in zip(chosen, other, strict=True)))


def _unvisited(x: Array) -> Evaluation:
    return Evaluation(x, xp.full_like(x[0], np.inf), xp.zeros_like(x), xp.diag(xp.ones_like(x)))


def _quasi_newton(start: Array, box: Box) -> _Method:
    """BFGS in a box, started from the gradients' outer product. It backs off from a point that is worse."""

    def propose(here: Evaluation, state: tuple[Evaluation, Array]) -> _Proposal:
        best, radius = state
        moved = here.x - best.x
        change = here.gradient - best.gradient
        pushed = (best.curvature * moved).sum(axis=-1)
        secant = (moved * change).sum()
        expected = (moved * pushed).sum()
        updated = best.curvature + change[:, None] * change / secant - pushed[:, None] * pushed / expected
        is_measured = secant > _LEAST_SECANT * expected
        curvature = xp.where(is_measured, updated, here.curvature)

        better = _improves(here.value, best.value) & xp.isfinite(curvature).all()
        best = _choose(better, here._replace(curvature=curvature), best)
        radius = xp.where(better, xp.minimum(4 * radius, 1), abs(moved).max() / 3)
        step = _newton_step(best, box)
        following = xp.clip(best.x + step * xp.minimum(1, radius / (abs(step).max() + 1e-30)), *box)
        is_inside = ((box.low <= best.x + step) & (best.x + step <= box.high)).all()
        is_whole = better & is_measured & is_inside & (abs(step).max() < radius)
        # This is a better Newton step than the outer product gives.
        return _Proposal(following, (best, radius), _promised(following - here.x, here), is_whole)

    return _Method((_unvisited(start), xp.ones_like(start[0])), propose, _NEWTON_STEPS)


def _through_optax(
    optimizer: Optimizer, evaluate: Callable[[Array], Evaluation], start: Array, box: Box
) -> _Method:
    """A user's optimiser, on JAX alone."""
    import optax

    solver = optax.with_extra_args_support(optimizer)

    @jax.custom_jvp
    def value_fn(x: Array) -> Array:
        return evaluate(xp.clip(x, *box)).value

    @value_fn.defjvp
    def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
        at = evaluate(xp.clip(primals[0], *box))
        return at.value, xp.sum(at.gradient * tangents[0])

    def propose(here: Evaluation, state: tuple[Array, Any]) -> _Proposal:
        lowest, inner = state
        extra = {"value": here.value, "grad": here.gradient, "value_fn": value_fn}
        updates, inner = solver.update(here.gradient, inner, here.x, **extra)
        following = xp.clip(optax.apply_updates(here.x, updates), *box)
        # Only the best point so far may end the search.
        better = _improves(here.value, lowest)
        promised = xp.where(better, _promised(_newton_step(here, box), here), np.inf)
        return _Proposal(following, (xp.where(better, here.value, lowest), inner), promised, np.False_)

    return _Method((_unvisited(start).value, solver.init(start)), propose, _OTHER_STEPS)


class _Progress(NamedTuple):
    x: Array
    state: Any
    best: Evaluation
    steps: Any
    done: Any


def minimise(
    evaluate: Callable[[Array], Evaluation],
    start: Array,
    box: Box,
    tolerance: Array,
    optimizer: Optimizer | None = None,
) -> Solution:
    """Search from `start` until a Newton step promises to gain less than `tolerance`."""
    method = (
        _quasi_newton(start, box) if optimizer is None else _through_optax(optimizer, evaluate, start, box)
    )
    tolerance = xp.maximum(tolerance, 0.01 * np.finfo(start.dtype).eps)

    def step(progress: _Progress) -> _Progress:
        here = evaluate(progress.x)
        following, state, promised, is_whole = method.propose(here, progress.state)
        best = _choose(_improves(here.value, progress.best.value), here, progress.best)
        move = following - here.x
        is_short = abs(move).max() < _LONGEST_LAST_STEP
        is_last = is_whole & is_short & (promised < _LAST_STEP_TOLERANCES * tolerance)
        foreseen = Evaluation(
            following, here.value + (move * here.gradient).sum() / 2, 0 * move, here.curvature
        )
        done = is_last | ~(promised > tolerance)
        return _Progress(following, state, _choose(is_last, foreseen, best), progress.steps + 1, done)

    def goes_on(progress: _Progress) -> Array:
        return ~progress.done & (progress.steps < method.most_steps)

    best = while_loop(
        goes_on, step, _Progress(start, method.state, _unvisited(start), np.int32(0), np.False_)
    ).best
    return Solution(best.x, best.value, abs((_newton_step(best, box) * best.gradient).sum()) / 2)
