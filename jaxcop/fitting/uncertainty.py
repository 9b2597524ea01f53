"""Sandwich standard errors for the parameters of a vine or a pair."""

import dataclasses
from typing import Any, Literal, NamedTuple, Self

import jax
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike
from scipy import special

from jaxcop.core.inputs import Scale, as_choice
from jaxcop.core.parameters import Interval, Parameter
from jaxcop.core.precision import float_type
from jaxcop.core.tables import Table
from jaxcop.execution.choice import on_the_host, xla
from jaxcop.execution.executor import Formula
from jaxcop.execution.maps import each_row
from jaxcop.execution.progress import counted
from jaxcop.fitting.arguments import as_vine, as_weights, complete_intervals
from jaxcop.fitting.ties import density, for_density, untied
from jaxcop.fitting.vines.refit import refit
from jaxcop.numerics.normal import LOG_SQRT_2PI, Conditioned, Score, ScoreInterval, max_score
from jaxcop.pairs import PairCopula
from jaxcop.pairs.intervals import Rule
from jaxcop.pairs.oriented import Oriented
from jaxcop.vine.model import Vine

# Each parameter takes a pass over the data that yields a number for every row and parameter.
_MOST_ENTRIES = 2**28
# About what the derivatives of one row hold at a time.
_NUMBERS_FOR_A_ROW = 8192


class Label(NamedTuple):
    tree: int
    edge: int
    name: str


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Uncertainty:
    """Parameters in the order of their edges, and the covariance of their estimates.

    `estimate` holds the model's own parameters, and `unshrunk` the maximum-likelihood estimates, which the
    covariance and the intervals describe. A parameter on a bound of the fit is held fixed, since it
    has no normal limit: its standard error is NaN.
    """

    labels: list[Label]
    estimate: np.ndarray
    covariance: np.ndarray
    unshrunk: np.ndarray
    _domains: np.ndarray

    @property
    def stderr(self) -> np.ndarray:
        return np.sqrt(np.diag(self.covariance))

    def interval(self, level: float = 0.95) -> np.ndarray:
        """Wald confidence intervals of shape `(parameters, 2)`, cut to the valid values.

        They are centred on the maximum-likelihood estimate, even if the fit shrank it.
        """
        Interval(0, 1).check(level, "level")
        ends = self.unshrunk + np.outer([-1, 1], special.ndtri((1 + level) / 2) * self.stderr)
        return np.clip(ends, *self._domains.T).T

    def __repr__(self) -> str:
        table = [["tree", "edge", "parameter", "estimate", "unshrunk", "stderr", "95% interval"]]
        for label, value, unshrunk, error, (low, high) in zip(
            self.labels, self.estimate, self.unshrunk, self.stderr, self.interval(), strict=True
        ):
            spread = ["on a bound", ""] if np.isnan(error) else [f"{error:.3g}", f"{low:.4g} to {high:.4g}"]
            table.append([*map(str, label), f"{value:.5g}", f"{unshrunk:.5g}", *spread])
        return Table(table, ">><>>><").text()


@on_the_host("standard_errors")
def standard_errors(
    model: Vine | PairCopula,
    u: ArrayLike,
    method: Literal["sequential", "joint"] = "sequential",
    margins: Literal["ranks", "known"] = "ranks",
    *,
    weights: ArrayLike | None = None,
    lower: ArrayLike | None = None,
    scale: Scale = "uniform",
) -> Uncertainty:
    """Standard errors and confidence intervals for a model that was fitted to the complete rows `u`.

    Args:
        method: `"sequential"` for the estimates of `fit_vine` and `refit`; `"joint"` for those of `refine`.
        margins: `"ranks"` allows for margins that `pseudo_obs` estimated; `"known"` takes `u` as exact.
        weights: Those of the fit.
        lower: For discrete data, the left limits F(x-).

    The structure, the families and any kernel edges are taken as given. Ties and repeated rows are treated as
    in `fit_vine`.
    """
    vine = as_vine(model, "standard_errors")
    sequential = as_choice(method, "method", ("sequential", "joint")) == "sequential"
    ranked = as_choice(margins, "margins", ("ranks", "known")) == "ranks"
    given = complete_intervals(vine, u, lower, scale, "standard_errors")
    rows, mass, _ = untied(given, as_weights(weights, len(given.high)))
    vine, z = for_density(vine, rows)
    estimate = theta = _flat(vine)
    if len(theta) * max(len(z), len(theta)) > _MOST_ENTRIES:
        raise ValueError(
            f"{len(theta)} parameters on {len(z)} rows need over 2 GB. Truncate the vine, or bootstrap "
            "with refit."
        )
    if sequential:
        theta = _flat(refit(vine, rows.high, mass, rows.low, scale="normal"))
    labels, specs = _describe(vine)
    bounds = np.array([spec.bounds for spec in specs], float_type()).reshape(-1, 2)
    free = ~np.isclose(theta[:, None], bounds, rtol=0, atol=1e-6 * np.maximum(np.abs(bounds), 1) / 2).any(
        axis=1
    )
    covariance, shift = np.full((len(theta),) * 2, np.nan), np.zeros(len(theta))
    if free.any():
        formula = Formula(_scores_and_slopes, sequential)

        def derive(*direction: np.ndarray) -> Any:
            # Second derivatives in all the parameters need JAX.
            return xla().map_rows(formula, (vine, theta, direction), z, z[0].size)

        covariance[np.ix_(free, free)], shift[free] = _sandwich(derive, free, z, mass / mass.sum(), ranked)
    order = sorted(range(len(labels)), key=lambda i: labels[i][:2])
    domains = np.array([(spec.domain.low, spec.domain.high) for spec in specs]).reshape(-1, 2)
    return Uncertainty(
        [labels[i] for i in order],
        estimate[order].astype(float),
        covariance[order][:, order],
        (theta + shift)[order],
        domains[order],
    )


def _sandwich(
    derive: Any, free: Any, z: np.ndarray, shares: np.ndarray, ranked: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The covariance, and the Newton step toward the root of the estimating functions."""
    count, ends = len(free), z.reshape(len(z), -1)
    dim = z.shape[-1]

    def along(index: int) -> list[np.ndarray]:
        unit = (np.arange(count + ends.shape[1]) == index).astype(z.dtype)
        parts = derive(unit[:count], unit[count:].reshape(z.shape[1:]))
        return [part[:, free].astype(float) for part in parts]

    slopes = [shares @ along(index)[1] for index in counted(np.flatnonzero(free).tolist(), "parameter")]
    influence, inverse = along(-1)[0], np.linalg.pinv(np.stack(slopes, axis=1))
    step = -inverse @ (shares @ influence)
    # A row also moves the estimates by raising the empirical cdf at every end that it does not exceed.
    for j in counted(range(ends.shape[1] if ranked else 0), "column"):
        column, own = ends[:, j].astype(float), ends[:, j % dim - dim]
        is_finite = np.abs(column) < max_score()
        stretch = is_finite * shares * np.exp(np.where(is_finite, column, 0) ** 2 / 2 + LOG_SQRT_2PI)
        order = np.argsort(column)
        by_u = np.r_[along(count + j)[1][order] * stretch[order, None], np.zeros_like(influence[:1])]
        influence += np.cumsum(by_u[::-1], axis=0)[::-1][np.searchsorted(column[order], own)]
    spread = inverse @ (influence - shares @ influence).T * shares
    covariance = spread @ spread.T
    # On a ridge of the likelihood, a longer step is not to be trusted.
    reach = 2 * np.sqrt(np.diag(covariance))
    return covariance, np.clip(step, -reach, reach)


def _flat(vine: Vine) -> np.ndarray:
    return np.asarray(ravel_pytree(_values(vine))[0], float_type())


def _values(vine: Vine) -> list[list[Array]]:
    return [[getattr(stack, name) for name in stack._parameters()] for stack in vine.stacks]


def _describe(vine: Vine) -> tuple[list[Label], list[Parameter]]:
    """In the order of `_values`."""
    described = [
        (Label(*vine.structure.locate(position), name), spec)
        for number, stack in enumerate(vine.stacks)
        for name, spec in stack._parameters().items()
        for position in np.flatnonzero(vine.layout.stack == number).tolist()
    ]
    return [label for label, _ in described], [spec for _, spec in described]


class _Split(PairCopula):
    """An edge whose density and h-functions have separate parameters.

    The gradient in the density's alone is what a tree-by-tree fit sets to zero.
    """

    density: PairCopula
    passing: PairCopula

    def _conditional(self, a: Score, b: Score) -> Conditioned:
        return Conditioned(self.density._conditional(a, b)[0], self.passing._conditional(a, b)[1])

    def _averaged(self, a: ScoreInterval, b: Score, rule: Rule) -> Conditioned:
        return Conditioned(self.density._averaged(a, b, rule)[0], self.passing._averaged(a, b, rule)[1])

    def _between(
        self, oriented: Oriented, a: ScoreInterval, b: ScoreInterval, rule: Rule
    ) -> tuple[Array, ScoreInterval]:
        own, passing = (
            oriented._replace(pair=pair).between(a, b, rule) for pair in (self.density, self.passing)
        )
        return own[0], passing[1]

    def _transposed(self) -> Self:
        return self._replace(density=self.density._transposed(), passing=self.passing._transposed())


def _scores_and_slopes(sequential: bool, fixed: tuple[Vine, Array, tuple[Array, ...]], z: Array) -> Any:
    """Each row's estimating function, and its derivative in a `direction` of the parameters and the row."""
    vine, theta, direction = fixed
    unravel = ravel_pytree(_values(vine))[1]

    def stacks(theta: Array) -> list[PairCopula]:
        pairs = zip(vine.stacks, unravel(theta), strict=True)
        return [stack._replace(**dict(zip(stack._parameters(), new, strict=True))) for stack, new in pairs]

    def log_prob(own: Array, passing: Array, row: Array) -> Array:
        edges = map(_Split, stacks(own), stacks(passing)) if sequential else stacks(own)
        return density(vine._replace(stacks=tuple(edges)), row, 1)

    def one_row(row: Array) -> Any:
        return jax.jvp(lambda theta, row: jax.grad(log_prob)(theta, theta, row), (theta, row), direction)

    return each_row(one_row, z, _NUMBERS_FOR_A_ROW)
