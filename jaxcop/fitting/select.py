"""`fit_pair` and `fit_vine`."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import jax
import numpy as np
import optax
from jax import Array
from jax.typing import ArrayLike
from tqdm.auto import tqdm

from jaxcop.base.inputs import Scale, as_choice, as_count
from jaxcop.fitting.arguments import as_data, as_families, as_optimizer
from jaxcop.fitting.conditioning import next_scores
from jaxcop.fitting.criteria import CRITERIA, Criterion
from jaxcop.fitting.edges import FittedEdges, Settings, fit_edges
from jaxcop.fitting.trees import best_tree
from jaxcop.pairs import Kernel, PairCopula
from jaxcop.vine.layout import Layout, stack_key
from jaxcop.vine.model import Vine
from jaxcop.vine.structure import Structure, count_edges, shared_nodes

# Automatic truncation stops once this many further trees have added nothing.
_PATIENCE = 3
_QUIET_SECONDS = 3

Tree = tuple[np.ndarray, FittedEdges]


def fit_pair(
    u: ArrayLike,
    families: str | Sequence[str] = "all",
    *,
    weights: ArrayLike | None = None,
    optimizer: optax.GradientTransformation | None = None,
    scale: Scale = "uniform",
) -> PairCopula:
    """The pair copula that should fit new rows best. `u` is `(n, 2)`; the rest is as in `fit_vine`."""
    scores, mass, _ = as_data(u, 2, weights, scale)
    inputs = np.array([[0, 1]])
    fitted = fit_edges(scores, inputs, mass, Settings(as_families(families), as_optimizer(optimizer)), False)
    return _assemble(2, [(inputs, fitted)], None, None).pair(0, 0)


def fit_vine(
    u: ArrayLike,
    families: str | Sequence[str] = "all",
    truncate: Literal["auto"] | int | None = "auto",
    structure: Structure | None = None,
    weights: ArrayLike | None = None,
    *,
    criterion: str = "auto",
    optimizer: optax.GradientTransformation | None = None,
    scale: Scale = "uniform",
    progress: bool = True,
) -> Vine:
    """Fit a vine copula, tree by tree.

    Args:
        u: Shape `(n, d)`, on the copula scale; see `pseudo_obs`. Each edge uses the rows without a NaN.
        families: `"all"`, `"parametric"`, `"kernel"`, or a list of names such as `["independence", "bb1"]`.
            Rotations come with a name. The three presets include independence; a list only if it says so.
        truncate: `"auto"` keeps trees while they are expected to help on new rows; a number keeps that many;
            None keeps all.
        structure: The trees to use. By default each is the maximum spanning tree of the `criterion`.
        weights: One for each row, at least 0. Only their ratios matter.
        criterion: `"tau"`, `"spearman"`, `"correlation"` (of normal scores) or `"information"`, which also
            sees dependence that is not monotone. `"auto"` is the last if the kernel is among the families,
            and `"tau"` otherwise.
        optimizer: Any Optax optimiser for the parametric families, in place of the quasi-Newton default.
        scale: `"normal"` if `u` holds normal scores.
        progress: Show a progress bar once a fit has taken three seconds.
    """
    settings = Settings(as_families(families), as_optimizer(optimizer))
    if as_choice(criterion, "criterion", ["auto", *CRITERIA]) == "auto":
        criterion = "information" if Kernel in settings.families else "tau"
    scores, mass, dim = as_data(u, None, weights, scale)
    limit = _tree_limit(truncate, structure, dim)
    trees: list[Tree] = []
    with tqdm(
        total=count_edges(dim, limit), unit="edge", delay=_QUIET_SECONDS, leave=False, disable=not progress
    ) as bar:
        for tree in _grow(scores, mass, dim, limit, structure, CRITERIA[criterion], settings):
            trees.append(tree)
            bar.update(len(tree[0]))
            # Chosen trees take the strongest dependence first. A given structure may hold it anywhere.
            if truncate == "auto" and structure is None and _worthwhile(trees) + _PATIENCE <= len(trees):
                break
    kept = trees[: _worthwhile(trees)] if truncate == "auto" else trees
    return _assemble(dim, kept, structure, int(np.count_nonzero(np.asarray(mass))))


def _worthwhile(trees: list[Tree]) -> int:
    return int(np.argmax(np.cumsum([0, *(fitted.worth for _, fitted in trees)])))


def _tree_limit(truncate: Any, structure: Structure | None, dim: int) -> int:
    if structure is not None and not isinstance(structure, Structure):
        raise TypeError(f"structure must be a Structure, such as Structure.dvine(order), not {structure!r}.")
    if structure is not None and structure.dim != dim:
        raise ValueError(f"structure has {structure.dim} variables, but u has {dim} columns.")
    most = dim - 1 if structure is None else structure.num_trees
    if isinstance(truncate, str) and truncate != "auto":
        raise ValueError(f"truncate must be 'auto', a number of trees or None, but is {truncate!r}.")
    return most if truncate in (None, "auto") else min(most, as_count(truncate, "truncate"))


def _grow(
    scores: Array,
    weights: Array,
    dim: int,
    limit: int,
    given: Structure | None,
    criterion: Criterion,
    settings: Settings,
) -> Iterator[Tree]:
    shared, nodes = np.zeros(dim, int), np.arange(dim)
    for t in range(limit):
        inputs = best_tree(scores, weights, shared, nodes, criterion) if given is None else given.inputs[t]
        # A vine this large meets most families sooner or later, and they compile faster side by side.
        compile_all = t == 0 and dim > 3
        fitted = fit_edges(scores, inputs, weights, settings, compile_all)
        yield inputs, fitted
        if t + 1 < limit:
            shared, nodes = shared_nodes(inputs, t), np.arange(2 * len(inputs)) // 2
            if given is None:
                wanted = np.bincount(shared)[shared] > 1
            else:
                wanted = np.isin(np.arange(len(shared)), given.inputs[t + 1])
            scores = next_scores(scores, inputs, fitted.groups, wanted, compile_all)


def _assemble(dim: int, trees: list[Tree], given: Structure | None, complete_rows: int | None) -> Vine:
    structure = (
        Structure(dim, [inputs for inputs, _ in trees]) if given is None else given.truncated(len(trees))
    )
    kinds: dict[Any, list[Any]] = {}
    for t, (_, fitted) in enumerate(trees):
        for edges, rotation, stack in fitted.groups:
            if len(edges):
                kinds.setdefault(stack_key(stack, 1), []).append(
                    (count_edges(dim, t) + edges, rotation, stack)
                )
    numbers, rotations = (
        np.full(count_edges(dim, len(trees)), -1),
        np.zeros(count_edges(dim, len(trees)), int),
    )
    stacks = []
    for number, key in enumerate(sorted(kinds)):
        edges, rotation, stack = jax.tree.map(lambda *parts: np.concatenate(parts), *kinds[key])
        numbers[edges], rotations[edges] = number, rotation
        stacks.append(jax.device_put(stack))
    rows = np.concatenate([np.zeros(0, int), *(fitted.rows for _, fitted in trees)])
    layout = Layout(structure, numbers, rotations, None if np.all(rows == complete_rows) else rows)
    return Vine._unchecked(layout=layout, stacks=tuple(stacks))
