"""What is known about the variables, and how a model weighs it."""

from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from jaxcop.core.arrays import is_traced, to_host
from jaxcop.numerics import normal
from jaxcop.numerics.normal import ScoreInterval

# A variable's mode. A given one has a value, which may be an atom.
FREE, INTERVAL, GIVEN = range(3)

type Modes = tuple[int, ...]
# What a walk gives beside its log-weight: nothing; the variables' scores; or the evidence's residuals, which
# are its normal scores given the variables before it. A residual changes sign across every ridge.
type Output = Literal["weight", "scores", "residuals"]


class SequentialSampler(NamedTuple):
    """Draws the variables one by one, each given those before it, and weighs a row by the evidence.

    The weighted scores follow the conditional distribution, and the mean weight is the copula's mean density
    over the box.

    Attributes:
        walk: From a box, standard normal noise and an `Output`, the log-weight and that output.
        order: The variables, as they are drawn.
        active: Whether a variable's noise moves the weight. With none, the draws are exact.
        locate: From a box and scores, the noise that draws them. None if no other order is worth a try.
        is_log_concave: Whether the conditional distribution is known to have a single mode.
    """

    walk: Callable[[ScoreInterval, Any, Output], tuple[Any, Any]]
    order: np.ndarray
    active: np.ndarray
    locate: Callable[[ScoreInterval, np.ndarray], np.ndarray] | None = None
    is_log_concave: bool = False

    @property
    def active_first(self) -> np.ndarray:
        """The active variables and then the others, each as they are drawn."""
        return self.order[np.argsort(~self.active[self.order], stable=True)]


class Conditionable(Protocol):
    """A copula of several variables, as inference sees it."""

    def _sequential_sampler(self, modes: Modes, wanted: np.ndarray) -> SequentialSampler:
        """The sampler whose order is nearest to the `wanted` one."""
        ...

    def _completed(self, rows: ScoreInterval, drawn: np.ndarray, gives: Output) -> tuple[np.ndarray, Any]:
        """The log-density of whole rows, and their residuals if those are wanted.

        Where the mask `drawn` is true, a row holds a point that stands for the atom around it, if any.
        """
        ...

    def _precision(self) -> np.ndarray:
        """The inverse correlation matrix of a Gaussian copula that is like this one."""
        ...

    def _exact_cdf(self, z: Any, bounded: np.ndarray) -> Any:
        """At rows that are infinite but for the `bounded` variables; None if it has no closed form."""
        ...


class Evidence(NamedTuple):
    """A question concerns some `rows` of an (m, d) box on the host. NaN there leaves a variable free."""

    model: Conditionable
    box: ScoreInterval
    modes: Modes
    rows: np.ndarray


def free_variables(box: ScoreInterval, modes: Modes) -> np.ndarray:
    """In each row: a NaN, or an interval that is the whole line."""
    whole = (box.low <= -normal.max_score()) & (box.high >= normal.max_score())
    return np.isnan(box.low + box.high) | (whole & (np.array(modes) != GIVEN))


def log_masses(box: ScoreInterval) -> np.ndarray:
    """Each interval's log-probability, in float64; 0 for a point."""
    wide = box.low < box.high
    ends = np.where(wide, box.low, 0).astype(float), np.where(wide, box.high, 1).astype(float)
    with np.errstate(all="ignore"):
        return np.where(wide, normal.log_mass(ScoreInterval(*ends)), 0)


def preferred_order(box: ScoreInterval, modes: Modes) -> np.ndarray:
    """Values, then intervals, then free variables; and the least likely first, so that weights vary least."""
    if is_traced(box):
        return np.argsort(-np.array(modes), stable=True)
    box = to_host(box)
    log_chance = np.where(box.low < box.high, log_masses(box), -np.square(np.clip(box.high, -40, 40)) / 2)
    # Rounded, or the last bits would order equal intervals, and differently on each executor.
    return np.lexsort((np.round(log_chance.sum(axis=0) / max(len(log_chance), 1), 4), -np.array(modes)))


class Pattern(NamedTuple):
    """Rows of evidence in which the same variables are free."""

    rows: np.ndarray
    box: ScoreInterval
    modes: Modes

    def sampler(self, model: Conditionable) -> SequentialSampler:
        return model._sequential_sampler(self.modes, preferred_order(self.box, self.modes))


def groups_of(keys: np.ndarray) -> list[np.ndarray]:
    """The numbers of the rows that share each distinct row of `keys`."""
    if not len(keys):
        return []
    _, group, counts = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
    return np.split(np.argsort(group.ravel(), stable=True), counts.cumsum()[:-1])


def by_pattern(box: ScoreInterval, modes: Modes) -> Iterator[Pattern]:
    """The (m, d) rows of a box, in groups. Those of intervals alone also share their tightest interval."""
    free = free_variables(box, modes)
    far = normal.max_score()
    box = ScoreInterval(np.where(free, -far, box.low), np.where(free, far, box.high))
    tightest = np.zeros(len(free)) if GIVEN in modes else np.round(log_masses(box), 4).argmin(axis=1)
    for rows in groups_of(np.c_[np.packbits(free, axis=1), tightest]):
        yield Pattern(rows, rows_of(box, rows), tuple(np.where(free[rows[0]], FREE, modes).tolist()))


def walk_rows(sampler: SequentialSampler, box: ScoreInterval, noise: Any, gives: Output) -> tuple[Any, Any]:
    """On noise of shape (m, n, d), for the m rows of the box."""
    return to_host(
        sampler.walk(rows_of(box, np.s_[:, None]), noise.astype(box.high.dtype, copy=False), gives)
    )


def rows_of(box: ScoreInterval, rows: Any) -> ScoreInterval:
    return ScoreInterval(box.low[rows], box.high[rows])
