"""Scenarios from a coupling of ranks and the values of each margin, after Kaut and Wallace."""

import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from jax import Array

from jaxcop.core.inputs import as_choice, as_count, as_key, as_numbers
from jaxcop.data.columns import Column, Schema
from jaxcop.data.ranks import strict_ranks
from jaxcop.execution.choice import on_the_host
from jaxcop.margins import Margin
from jaxcop.margins.wrappers import placement_of
from jaxcop.numerics import random
from jaxcop.numerics.random import host_generator
from jaxcop.scenarios import coupling as couplings
from jaxcop.scenarios.moments import Moments, correct, correlation_of, standardised
from jaxcop.scenarios.reference import Reference, numbered, of_rows, reference
from jaxcop.scenarios.result import Scenarios
from jaxcop.scenarios.values import METHODS, as_source, moments_of, values_of

# A pass of swaps costs three times the greedy assignment. By default there is one for each of these bounds
# that d² n² stays under.
_WORK_FOR_PASS = (1e8, 1e9)
# The swaps hold tables of n² numbers.
_MOST_MATCHED = 4096


def _size(n: Any) -> int:
    return as_count(n, "n, the number of scenarios,", 2)


@on_the_host("Making scenarios")
def match_ranks(key: Array, source: Any, n: int, *, passes: int | None = None) -> np.ndarray:
    """Ranks 1, ..., n for each column, assigned greedily to match all bivariate cdfs of `source`, and then
    improved by so many `passes` of swaps. The key breaks the source's ties, or draws from a model.
    """
    if _size(n) > _MOST_MATCHED:
        raise ValueError(
            f"Ranks are matched for at most {_MOST_MATCHED} scenarios, not {n}. Use coupling='sampled'."
        )
    target = reference(as_key(key), source, n).target(n)
    passes = sum((target.dim * n) ** 2 <= most for most in _WORK_FOR_PASS) if passes is None else passes
    return couplings.improve(couplings.greedy(target), target, as_count(passes, "passes")) + 1


@on_the_host("Making scenarios")
def sample_ranks(key: Array, source: Any, n: int) -> np.ndarray:
    """The ranks of n random rows of `source`. Data's rows are repeated only if there are too few."""
    keys, rng = reference(as_key(key), source, _size(n)).keys, host_generator(random.derived(as_key(key), 2))
    chosen = keys[np.resize(rng.permutation(len(keys)), n)]
    return strict_ranks(chosen, rng.random(chosen.T.shape).T)


def _as_ranks(ranks: Any, shape: tuple[int, int] | None = None) -> np.ndarray:
    ranks = as_numbers(ranks, "ranks")
    if ranks.ndim != 2 or shape not in (None, ranks.shape):
        raise ValueError(f"ranks must have shape {shape or '(n, d)'}, but have shape {ranks.shape}.")
    if len(
        wrong := np.flatnonzero(
            (np.not_equal(np.sort(ranks, axis=0).T, np.arange(_size(len(ranks))) + 1)).any(axis=1)
        )
    ):
        raise ValueError(f"Column {wrong[0]} of ranks must hold each of 1, ..., {len(ranks)} once.")
    return ranks.astype(int)


@on_the_host("Making scenarios")
def deviation(key: Array, ranks: Any, source: Any) -> float:
    """The mean absolute difference between the bivariate cdfs of `ranks` and those of `source`."""
    n = len(ranks)
    target = reference(as_key(key), source, n).target(n)
    return couplings.deviation(_as_ranks(ranks, (n, target.dim)) - 1, target)


@on_the_host("Making scenarios")
def margin_values(margin: Any, n: int, method: str = "quantiles", key: Array | None = None) -> np.ndarray:
    """n sorted values for a margin, a SciPy distribution, a column of data, or four `Moments`.

    `method` is `"quantiles"` at (i - 1/2) / n; `"means"` of n slices; a `"sample"`, which needs a key; or
    `"moments"`, the slices' means corrected to the margin's first four.
    """
    rng = host_generator(as_key(key)) if as_choice(method, "method", METHODS) == "sample" else None
    margin = as_source(margin, "the column")
    return values_of(rng, margin, _size(n), method, 0, isinstance(margin, Margin) and margin._lattice)


@on_the_host("Making scenarios")
def combine(ranks: Any, margins: Sequence[Any] | Mapping[Hashable, Any]) -> Scenarios:
    """Give each column's n values, or a margin's quantiles, to the scenarios in the order of the `ranks`."""
    ranks = _as_ranks(ranks)
    named = dict(margins.items() if hasattr(margins, "items") else enumerate(margins))  # pyright: ignore
    if len(named) != ranks.shape[1]:
        raise ValueError(f"ranks have {ranks.shape[1]} columns, but there are {len(named)} margins.")
    sources = [as_source(margin, f"column {name!r}") for name, margin in named.items()]
    for name, source in zip(named, sources, strict=True):
        if isinstance(source, np.ndarray) and len(source) != len(ranks):
            raise ValueError(
                f"column {name!r} has {len(source)} values for {len(ranks)} scenarios. To reduce data to "
                "that many, use margin_values."
            )
    columns = [
        values_of(None, s, len(ranks), "quantiles", name, False)
        for name, s in zip(named, sources, strict=True)
    ]
    return Scenarios(_joined(ranks, columns), ranks, Schema(tuple(map(Column, named))))


def _joined(ranks: np.ndarray, columns: Sequence[np.ndarray]) -> np.ndarray:
    return np.take_along_axis(np.column_stack(columns), ranks - 1, axis=0)


@on_the_host("Making scenarios")
def moment_matching(key: Array, n: int, moments: Moments, correlation: Any) -> Scenarios:
    """The baseline that knows four moments and Pearson correlations alone: corrected normal draws."""
    noise = host_generator(as_key(key)).standard_normal((_size(n), len(correlation)))
    rows, targets = (
        correct(noise, moments, correlation),
        Moments(*(np.broadcast_to(part, len(correlation)) for part in Moments(*moments))),
    )
    return Scenarios(
        rows,
        strict_ranks(rows, noise),
        numbered(len(correlation)),
        None,
        lambda: (targets, np.asarray(correlation)),
    )


@on_the_host("Making scenarios")
def generate(
    key: Array,
    source: Any,
    n: int,
    *,
    coupling: Any = "greedy",
    margins: Any = "quantiles",
    correction: str | None = None,
    components: int | None = None,
    passes: int | None = None,
) -> Scenarios:
    """n equally likely scenarios.

    Args:
        source: A table with no gaps, a copula, a joint model, or a conditioned model.
        coupling: `"greedy"` (see `match_ranks`), `"sampled"` (see `sample_ranks`), `"moments"` for the
            `moment_matching` baseline, or ranks of shape `(n, d)`.
        margins: A `method` of `margin_values`; or a mapping from some columns' names to one, or to whatever
            `margin_values` takes in place of the source's own margin; or a list with one for each column.
        correction: `"scale"` makes means and variances exact, and keeps the ranks. `"moments"` makes four
            moments and the correlations exact.
        components: Build the scenarios for so many principal components. The other variance is lost.
        passes: Of swaps after the greedy assignment. By default 2, and fewer for large problems.
    """
    own, first, second = random.split(as_key(key), 3)
    if correction is not None:
        as_choice(correction, "correction", ("scale", "moments"))
    method = (
        as_choice(coupling, "coupling", ("greedy", "sampled", "moments"))
        if isinstance(coupling, str)
        else None
    )
    found, rng = reference(own, source, _size(n)), host_generator(second)
    chosen, dim = _margins(found, margins), len(found.margins)
    if components is not None:
        _require_continuous(found, chosen, "Principal components")
        inner, restore = _components(own, found, components, margins)
        rows = restore(generate(first, inner, n, coupling=coupling, margins=margins, passes=passes).values)
        ranks = strict_ranks(rows, rows)
    elif method == "moments":
        rows, correction = rng.standard_normal((n, dim)), "moments"
        ranks = strict_ranks(rows, rows)
    else:
        if method is None:
            ranks = _as_ranks(coupling, (n, dim))
        else:
            ranks = (
                match_ranks(first, found, n, passes=passes)
                if method == "greedy"
                else sample_ranks(first, found, n)
            )
        parts = zip(chosen, found.schema.names, strict=True)
        rows = _joined(
            ranks,
            [
                _exact(found, j, c, values_of(rng, c.source, n, c.method, name, c.discrete))
                for j, (c, name) in enumerate(parts)
            ],
        )

    def targets() -> tuple[Moments, np.ndarray]:
        each = [c.source if isinstance(c.source, Moments) else moments_of(c.source) for c in chosen]
        return Moments(*np.array(each, float).T), correlation_of(found.rows)

    if correction is not None:
        rows = _corrected(found, chosen, rows, correction, *targets())
    return Scenarios(rows, strict_ranks(rows, ranks), found.schema, found, targets)


@dataclasses.dataclass(frozen=True)
class _Choice:
    source: Any
    method: str
    discrete: bool
    own: bool = True


def _margins(found: Reference, margins: Any) -> list[_Choice]:
    names = found.schema.names
    if isinstance(margins, str):
        asked = dict.fromkeys(range(len(names)), margins)
    elif hasattr(margins, "items"):
        asked = {found.schema.index(name): choice for name, choice in margins.items()}
    elif len(asked := dict(enumerate(margins))) != len(names):
        raise ValueError(f"The source has {len(names)} columns, but there are {len(asked)} margins.")

    def choice(j: int, wanted: Any) -> _Choice:
        if isinstance(wanted, str):
            source = np.sort(found.rows[:, j]) if found.margins[j] is None else found.margins[j]
            return _Choice(source, as_choice(wanted, "margins", METHODS), found.is_discrete(j))
        source = as_source(wanted, f"column {names[j]!r}")
        return _Choice(source, "quantiles", isinstance(source, Margin) and source._lattice, own=False)

    return [choice(j, asked.get(j, "quantiles")) for j in range(len(names))]


def _exact(found: Reference, j: int, choice: _Choice, values: np.ndarray) -> np.ndarray:
    """A fitted margin's values as its table held them, whatever the working precision."""
    if not (choice.own and isinstance(choice.source, Margin)):
        return values
    placement = placement_of(choice.source)
    return found.schema.columns[j]._replace(labels=None).decoded(placement.to_own(values), placement)


def _require_continuous(found: Reference, chosen: Sequence[_Choice], what: str) -> None:
    for name, choice, column in zip(found.schema.names, chosen, found.rows.T, strict=True):
        if choice.discrete and np.ptp(column) > 0:
            raise ValueError(
                f"{what} would move the discrete column {name!r} off its values. Leave it out, or do without."
            )


def _components(key: Array, found: Reference, count: int, margins: Any) -> tuple[Reference, Any]:
    """The leading components' scores, which are uncorrelated but not independent; and the way back."""
    if not isinstance(margins, str):
        raise ValueError(
            "With components, margins must be one method: the columns' own margins are not kept."
        )
    mean = found.rows.mean(axis=0)
    axes = np.linalg.svd(found.rows - mean, full_matrices=False)[2]
    if as_count(count, "components", 1) > len(axes):
        raise ValueError(f"components must be at most {len(axes)}, but is {count}.")
    return of_rows(
        key, numbered(count), (found.rows - mean) @ axes[:count].T
    ), lambda z: mean + z @ axes[:count]


def _corrected(
    found: Reference,
    chosen: Sequence[_Choice],
    rows: np.ndarray,
    kind: str,
    moments: Moments,
    correlation: Any,
) -> np.ndarray:
    """A constant column is left as it is, and under "scale" so is a discrete one."""
    discrete, constant = np.array([choice.discrete for choice in chosen]), moments.sd == 0
    if kind == "scale":
        return np.where(discrete, rows, moments.mean + moments.sd * standardised(rows))
    _require_continuous(found, chosen, "Matching moments")
    free, result = np.flatnonzero(~constant), np.where(constant, moments.mean, rows)
    wanted, names = Moments(*(part[free] for part in moments)), [found.schema.names[j] for j in free]
    result[:, free] = correct(rows[:, free], wanted, correlation[np.ix_(free, free)], names)
    return result
