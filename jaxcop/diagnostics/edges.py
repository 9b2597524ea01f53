"""Checks of a vine's edges, one by one."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from jaxcop.core.tables import Listed, Summary, Table
from jaxcop.diagnostics.rosenblatt import legendre
from jaxcop.execution.choice import choose_for_fit, on_the_host
from jaxcop.execution.progress import counted
from jaxcop.fitting.arguments import as_vine
from jaxcop.fitting.ties import untied
from jaxcop.fitting.vines.assembly import trees_of
from jaxcop.fitting.vines.data import CheckedRows, Data
from jaxcop.fitting.vines.growth import climb, known_tree
from jaxcop.fitting.vines.trees import EveryOutput
from jaxcop.joint.model import Joint
from jaxcop.numerics import random
from jaxcop.numerics.random import host_generator
from jaxcop.numerics.scale import checked_intervals
from jaxcop.vine.summary import edge_label

_FEWEST_ROWS, _MOST_SHOWN, _MOST_GIVEN = 20, 20, 4


class EdgeTest(NamedTuple):
    tree: int
    edge: int
    variables: str
    family: str
    rows: int
    statistic: float
    p_value: float


@dataclasses.dataclass(frozen=True, repr=False)
class EdgeTests(Listed[EdgeTest]):
    """The edges, the worst first. `p_value` is for all of them together, by Bonferroni's bound."""

    edges: tuple[EdgeTest, ...]
    _key = "variables"

    @property
    def p_value(self) -> float:
        return min([1.0, *(len(self.edges) * edge.p_value for edge in self.edges[:1])])

    def summary(self) -> Summary:
        rows = [
            [*map(str, edge[:5]), f"{edge.statistic:.1f}", f"{edge.p_value:.2g}"]
            for edge in self.edges[:_MOST_SHOWN]
        ]
        table = Table(
            [["tree", "edge", "variables", "copula", "rows", "statistic", "p-value"], *rows], ">><<>>>"
        )
        return Summary.of(f"{len(self)} edges tested, with an overall p-value of {self.p_value:.2g}", table)


class _Residuals(NamedTuple):
    """If the edge is right, these two are independent uniforms, and independent of its given variables."""

    head: tuple[int, int, str, str]
    first: np.ndarray
    second: np.ndarray
    given: np.ndarray


def _residuals(model: Any, data: Any, lower: Any, caller: str) -> Iterator[_Residuals]:
    """Atoms are spread by fixed random numbers. Each edge has the rows that it can use."""
    if isinstance(model, Joint):
        vine = as_vine(model.copula, caller)
        names = list(map(str, model.names))
        rows = model._read(model._encode(data))[1]
    else:
        vine = as_vine(model, caller)
        if lower is None:
            vine._require_points()
        names = list(map(str, vine.names or range(vine.dim)))
        rows = checked_intervals(data, data if lower is None else lower, vine.names or vine.dim, "uniform")
    checked = CheckedRows.of_scores(*untied(rows, np.ones(len(rows.high))))
    scores = checked.on(
        choose_for_fit(2 * len(vine.layout.stack) * len(rows.high) / (len(vine.stacks) + 1), vine)
    )
    trees = trees_of(vine, scores)
    rng = host_generator(random.fixed_key())

    def uniforms(values: Data) -> np.ndarray:
        u = special.ndtr(values.scores.to_host())
        return u[::2] + (u[1::2] - u[::2]) * rng.random(u[::2].shape) if values.has_intervals else u

    variables = uniforms(scores)
    levels = climb(
        scores, len(trees), EveryOutput(vine.structure), lambda t, data: known_tree(data, trees[t])
    )
    for t, level in zip(counted(range(vine.num_trees), "tree"), levels, strict=False):
        first = uniforms(level.data)[level.tree.inputs[:, 0]]
        second = uniforms(level.outputs)[1::2]
        for e, edge in enumerate(vine.structure.edges(t)):
            table = np.c_[first[e], second[e], variables[list(edge.given)].T]
            table = table[~np.isnan(table).any(axis=1)]
            if len(table) >= _FEWEST_ROWS:
                head = t, e, edge_label(edge, names), type(vine.pair(t, e)).__name__
                yield _Residuals(head, table[:, 0], table[:, 1], table[:, 2:])


def _ranked(tests: list[tuple[_Residuals, float, int]]) -> EdgeTests:
    found = (
        EdgeTest(*edge.head, len(edge.first), float(value), float(special.chdtrc(df, value)))
        for edge, value, df in tests
    )
    return EdgeTests(tuple(sorted(found, key=lambda edge: (edge.p_value, -edge.statistic))))


@on_the_host("worst_edges")
def worst_edges(model: Any, data: Any, lower: Any = None) -> EdgeTests:
    """Rank the edges of a vine, or of a joint model's, by the dependence that they leave unexplained.

    The statistic sums 16 squared correlations of polynomials. On the rows of the fit its p-values err on the
    large side; on new rows they also feel the error of the estimates.
    """

    def test(edge: _Residuals) -> tuple[_Residuals, float, int]:
        products = np.array(legendre(edge.first)) @ np.array(legendre(edge.second)).T
        return edge._replace(given=edge.given[:0]), np.sum(products**2) / len(edge.first), products.size

    return _ranked(list(map(test, _residuals(model, data, lower, "worst_edges"))))


@on_the_host("simplifying_assumption")
def simplifying_assumption(model: Any, data: Any, lower: Any = None) -> EdgeTests:
    """Test whether the dependence on each edge past the first tree changes with the variables that it is
    given.

    The product of the edge's residuals is regressed on a line and a parabola in each of them or, if there are
    more than four, in their mean.
    """

    def test(edge: _Residuals) -> tuple[_Residuals, float, int]:
        given = edge.given if edge.given.shape[1] <= _MOST_GIVEN else edge.given.mean(axis=1, keepdims=True)
        features, product = np.hstack(legendre(given)[:2]), (edge.first - 0.5) * (edge.second - 0.5)
        scores = (features - features.mean(axis=0)) * (product - product.mean())[:, None]
        slopes, _, rank, _ = np.linalg.lstsq(scores, np.ones(len(scores)))
        return edge._replace(given=given[:0]), float(scores.sum(axis=0) @ slopes), int(rank)

    return _ranked(
        [test(edge) for edge in _residuals(model, data, lower, "simplifying_assumption") if edge.head[0]]
    )
