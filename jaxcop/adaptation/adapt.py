"""`adapt`, after Lopez-Paz, Hernández-Lobato and Schölkopf (2012)."""

import dataclasses
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from jax import Array

from jaxcop.adaptation import mmd
from jaxcop.core.inputs import as_count, as_key
from jaxcop.core.parameters import Interval
from jaxcop.core.tables import Listed, Summary, Table
from jaxcop.data.frames import Source
from jaxcop.execution.choice import choose_for_fit, on_the_host
from jaxcop.execution.maps import map_values
from jaxcop.execution.progress import counted
from jaxcop.execution.threads import map_threads
from jaxcop.fitting.arguments import as_families, as_vine
from jaxcop.fitting.pairs.edges import Settings
from jaxcop.fitting.pairs.group import both_ends
from jaxcop.fitting.ties import untied
from jaxcop.fitting.vines.assembly import assemble
from jaxcop.fitting.vines.data import CheckedRows, Data
from jaxcop.fitting.vines.growth import Tree, climb, fit_tree, pass_on
from jaxcop.fitting.vines.trees import Fixed
from jaxcop.joint import prediction, stacking
from jaxcop.joint.fit import fit, pair_families, vine_intervals
from jaxcop.joint.margins import fit_margins
from jaxcop.joint.model import Joint
from jaxcop.joint.table import described, read_table
from jaxcop.numerics import normal
from jaxcop.numerics.normal import ScoreInterval
from jaxcop.numerics.random import host_generator
from jaxcop.vine.structure import Structure, count_edges
from jaxcop.vine.summary import edge_label

_FEWEST_TO_TEST = 5
# A changed edge with fewer target rows than this is topped up from the source, or it would fit noise.
_FEWEST_FOR_EDGE = 200
_FEWEST_TO_VALIDATE, _MOST_TO_VALIDATE, _TREE_COST = 20, 2000, 0.5


class Factor(NamedTuple):
    """A margin or an edge. The `decision` is "changed" (fitted to the target), "pooled" or "untested"."""

    kind: Literal["margin", "edge"]
    name: Hashable
    source_rows: int
    target_rows: int
    p_value: float
    decision: str


@dataclasses.dataclass(frozen=True, repr=False)
class Changes(Listed[Factor]):
    """Every factor's test: the margins, and then the edges tree by tree. Index it by position or by name."""

    factors: tuple[Factor, ...]
    _key = "name"

    @property
    def changed(self) -> list[Hashable]:
        return [factor.name for factor in self if factor.decision == "changed"]

    def summary(self) -> Summary:
        rows = [["factor", "name", "source rows", "target rows", "p-value", "decision"]]
        for kind, name, n, m, p, decision in self:
            rows.append([kind, str(name), str(n), str(m), "" if math.isnan(p) else f"{p:.3f}", decision])
        return Summary.of(f"{len(self.changed)} of {len(self)} factors changed", Table(rows, "<<>>><"))


class Adaptation(NamedTuple):
    """The `model` for the target domain, the `report` of what changed, and the model of the source alone."""

    model: Joint
    report: Changes
    source_model: Joint


@dataclasses.dataclass
class _Tests:
    """Tests on columns that hold the source's rows and then the target's."""

    rng: np.random.Generator
    in_target: np.ndarray
    alpha: float
    permutations: int

    def __call__(self, kind: Any, names: Sequence[Hashable], samples: Sequence[np.ndarray]) -> list[Factor]:
        present = [~np.isnan(sample).reshape(len(sample), -1).any(axis=1) for sample in samples]
        sizes = [
            (int(np.sum(rows & ~self.in_target)), int(np.sum(rows & self.in_target))) for rows in present
        ]
        factors, seeds = {}, self.rng.spawn(len(samples))
        # Factors with the same numbers of rows share their permutations.
        for size in dict.fromkeys(sizes):
            deals = mmd.deal(self.rng, *size, self.permutations) if min(size) >= _FEWEST_TO_TEST else None

            def test(i: int, deals: Any = deals) -> Factor:
                if deals is None:
                    return Factor(kind, names[i], *sizes[i], math.nan, "untested")
                x = samples[i][present[i]]
                p = mmd.p_value(
                    mmd.margin_statistics(x, deals)
                    if x.ndim == 1
                    else mmd.copula_statistics(seeds[i], x, deals)
                )
                return Factor(kind, names[i], *sizes[i], p, "changed" if p <= self.alpha else "pooled")

            members = [i for i, each in enumerate(sizes) if each == size]
            factors |= dict(zip(members, map_threads(test, members), strict=True))
        return [factors[i] for i in range(len(samples))]


@on_the_host("adapt")
def adapt(
    key: Array,
    source: Any,
    target: Any,
    *,
    response: Hashable | None = None,
    alpha: float = 0.05,
    permutations: int = 199,
    margins: Any = "auto",
    types: Mapping[Hashable, str] | None = None,
    families: str | Sequence[str] = "auto",
    truncate: Literal["auto"] | int | None = "auto",
) -> Adaptation:
    """A model for the `target` table that borrows from the `source` table whatever has not changed.

    Args:
        response: The column to predict, for which the vine is then built. The target may lack it, wholly or
            in part. By default it is the one column, if there is one, that most of the target's rows lack.
        alpha: A factor has changed if its p-value is at most this. For margins it rises where most have
            changed.
        permutations: Of each test.

    The other options are those of `fit`.
    """
    rng = host_generator(as_key(key))
    Interval(0, 1).check(alpha, "alpha")
    if (as_count(permutations, "permutations") + 1) * alpha < 1:
        raise ValueError(f"With {permutations} permutations no p-value reaches {alpha}. Raise either.")
    table = read_table(source, types or {})
    new, response = _read_target(table.schema, target, response)
    settings = Settings(as_families(pair_families(families, response)), None, sharpens=response is not None)
    base = fit(
        source, margins, types=types, target=response, families=families, truncate=truncate, progress=False
    )
    pooled = [np.r_[old, more] for old, more in zip(table.values, new, strict=True)]
    in_target = np.arange(len(pooled[0])) >= len(table.values[0])
    tests = _Tests(rng, in_target, alpha, permutations)

    factors = _with_prior(tests("margin", base.names, pooled), alpha)
    changed = [factor.decision == "changed" for factor in factors]
    table = table._replace(
        values=[np.where(own & ~in_target, np.nan, x) for own, x in zip(changed, pooled, strict=True)]
    )
    parts = tuple(ranking.best for ranking in fit_margins(table, margins, "aic"))
    old_parts = [old if own else part for own, old, part in zip(changed, base.parts, parts, strict=True)]
    before, after = (
        stacking.read(each, stacking.working_rows(each, pooled))[1] for each in (old_parts, parts)
    )
    intervals = vine_intervals(
        ScoreInterval(*(np.where(in_target[:, None], *ends) for ends in zip(after, before, strict=True)))
    )

    structure = as_vine(base.copula, "adapt").structure
    checked = CheckedRows.of_scores(*untied(intervals, np.ones(len(in_target))))
    data = checked.on(choose_for_fit(checked.load(count_edges(structure.dim, structure.num_trees))))
    trees = _adapt_trees(data, structure, settings, tests, [str(name) for name in base.names])
    model = base._replace(parts=parts, schema=described(table, parts, after), report=None, score=None)
    depths = range(len(trees) + 1) if response is not None else [len(trees)]
    vines = [
        assemble(data, [tree for tree, _ in trees[:count]], structure)._replace(atoms=None)
        for count in depths
    ]
    model = _best_depth([model._replace(copula=vine) for vine in vines], new, response)
    edges = (factor for _, tested in trees[: model.copula.num_trees] for factor in tested)  # pyright: ignore
    return Adaptation(model, Changes((*factors, *edges)), base)


def _best_depth(models: list[Joint], columns: list[np.ndarray], response: Hashable | None) -> Joint:
    """The source chose the features. The target's labelled rows say how many of them still help."""
    rows = stacking.working_rows(models[0].parts, columns)
    rows = rows[~np.isnan(rows).any(axis=1)][:_MOST_TO_VALIDATE]
    if response is None or len(rows) < _FEWEST_TO_VALIDATE or len(models) < 3:
        return models[-1]
    scores = [prediction.log_prob(model, rows, model._index(response)).sum() for model in models[1:]]
    return models[1 + int(np.argmax(scores - _TREE_COST * np.arange(len(scores))))]


def _with_prior(margins: list[Factor], alpha: float) -> list[Factor]:
    """Where most margins have changed, so has one with too few rows to show it. As in Storey's procedure, the
    level is divided by the share of unchanged margins, which the large p-values tell.
    """
    p = np.array([factor.p_value for factor in margins if factor.decision != "untested"])
    level = min(alpha / min((1 + np.sum(p > 0.5)) / (len(p) / 2 + 1e-9), 1), max(alpha, 0.5))
    return [factor._replace(decision="changed") if factor.p_value <= level else factor for factor in margins]


def _read_target(
    schema: Any, target: Any, response: Hashable | None
) -> tuple[list[np.ndarray], Hashable | None]:
    source, dim = Source(target), len(schema.names)
    if source.named:
        absent = [j for j, name in enumerate(schema.names) if name not in source.columns]
    else:
        absent = [schema.index(response)] if response is not None and len(source.columns) < dim else []
    values = schema.read(target, absent if len(absent) == 1 else ())
    scarce = [name for name, x in zip(schema.names, values, strict=True) if np.isnan(x).mean() > 0.5]
    return values, scarce[0] if response is None and len(scarce) == 1 and dim > 1 else response


def _adapt_trees(
    data: Data, structure: Structure, settings: Settings, tests: _Tests, names: Sequence[str]
) -> list[tuple[Tree, list[Factor]]]:
    """Each domain passes its scores on through its own version of the edges."""
    in_target = tests.in_target
    # The order in which the source's rows top up an edge that has too few of the target's.
    queue = np.full(len(in_target), len(in_target))
    queue[~in_target] = tests.rng.permutation(np.count_nonzero(~in_target))
    tested: list[list[Factor]] = []

    def changed() -> np.ndarray:
        return np.array([factor.decision == "changed" for factor in tested[-1]])[:, None, None]

    def for_target(t: int, data: Data) -> Tree:
        inputs = structure.inputs[t]
        points = lines = _lines(data, inputs)
        if data.has_intervals:
            noise = tests.rng.standard_normal(lines[:, ::2].shape)
            points = map_values(normal.within, ScoreInterval(lines[:, ::2], lines[:, 1::2]), noise)
        tested.append(
            tests("edge", [edge_label(edge, names) for edge in structure.edges(t)], list(points.mT))
        )
        lacking = np.array([_FEWEST_FOR_EDGE - factor.target_rows for factor in tested[-1]])[:, None, None]
        return _fit_without(data, inputs, changed() & ~in_target & (queue >= lacking), settings)

    def advance(data: Data, tree: Tree, wanted: np.ndarray) -> Data:
        if not changed().any():
            return pass_on(data, tree, wanted)
        for_source = _fit_without(data, tree.inputs, changed() & in_target, settings)
        old = pass_on(data.with_lines(data.scores.to_host()), for_source, wanted).scores.to_host()
        return data.with_lines(np.where(in_target, pass_on(data, tree, wanted).scores.to_host(), old))

    levels = climb(data, structure.num_trees, Fixed(structure), for_target, advance)
    trees = [next(levels).tree for _ in counted(range(structure.num_trees), "tree")]
    return list(zip(trees, tested, strict=True))


def _lines(data: Data, inputs: np.ndarray) -> np.ndarray:
    """Each edge's input scores, on the host."""
    return data.scores.to_host()[both_ends(inputs) if data.has_intervals else inputs]


def _fit_without(data: Data, inputs: np.ndarray, dropped: np.ndarray, settings: Settings) -> Tree:
    """Each edge gets its own copy of its inputs, in which the rows that it must not see are missing."""
    own = data.with_lines(np.where(dropped, np.nan, _lines(data, inputs)).reshape(-1, data.rows))
    return fit_tree(own, np.arange(inputs.size).reshape(-1, 2), settings)._replace(inputs=inputs)
