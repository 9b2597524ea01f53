"""`fit_pair` and `fit_vine`."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
import optax
from jax.typing import ArrayLike
from tqdm.auto import tqdm

from jaxcop.base.inputs import Scale, as_choice, as_count
from jaxcop.fitting.arguments import Data, as_data, as_families, as_optimizer
from jaxcop.fitting.conditioning import next_scores
from jaxcop.fitting.criteria import CRITERIA, Criterion
from jaxcop.fitting.edges import Edges, FittedEdges, Settings, fit_edges
from jaxcop.fitting.latent import midpoints, stand_ins
from jaxcop.fitting.trees import Chooser, Fixed, Spanning, Stars
from jaxcop.pairs import Kernel, PairCopula
from jaxcop.pairs.spans import Rule
from jaxcop.vine.layout import Layout, stack_key
from jaxcop.vine.model import Vine
from jaxcop.vine.structure import Structure, as_structure, count_edges

# Automatic truncation stops once this many further trees have added nothing.
_PATIENCE = 3
_QUIET_SECONDS = 3
# What the best of several useless features gains by luck.
_FEATURE_COST = 1.5


class Tree(NamedTuple):
    inputs: np.ndarray
    fitted: FittedEdges
    rules: Rule | None  # For spans: the quadrature across each input.


def fit_pair(
    u: ArrayLike,
    families: str | Sequence[str] = "all",
    *,
    weights: ArrayLike | None = None,
    lower: ArrayLike | None = None,
    optimizer: optax.GradientTransformation | None = None,
    scale: Scale = "uniform",
) -> PairCopula:
    """The pair copula that should fit new rows best. `u` is `(n, 2)`; the rest is as in `fit_vine`."""
    data, settings = (
        as_data(u, lower, 2, weights, scale),
        Settings(as_families(families), as_optimizer(optimizer)),
    )
    return assemble(data, [fit_tree(data, np.array([[0, 1]]), settings, False)], None).pair(0, 0)


def fit_vine(
    u: ArrayLike,
    families: str | Sequence[str] = "all",
    truncate: Literal["auto"] | int | None = "auto",
    structure: Structure | None = None,
    weights: ArrayLike | None = None,
    lower: ArrayLike | None = None,
    *,
    given: Sequence[int] = (),
    target: int | None = None,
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
        lower: For discrete data, the left limits F(x-); see `discrete_obs`. They equal `u` where a variable
            is continuous.
        given: Variables to put first in the sampling order, so that conditioning on them is exact.
        target: A variable to predict. Each tree is then a star around the feature that tells most about it,
            and automatic truncation leaves out those that tell nothing more.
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
    data = as_data(u, lower, None, weights, scale)
    limit = _tree_limit(truncate, structure, data.dim)
    choose = _chooser(data.dim, structure, given, target, CRITERIA[criterion])
    trees: list[Tree] = []
    with tqdm(
        total=count_edges(data.dim, limit),
        unit="edge",
        delay=_QUIET_SECONDS,
        leave=False,
        disable=not progress,
    ) as bar:
        for tree in _grow(data, limit, choose, settings):
            trees.append(tree)
            bar.update(len(tree.inputs))
            # Chosen trees take the strongest dependence first. A given structure may hold it anywhere.
            if (
                truncate == "auto"
                and structure is None
                and _worthwhile(trees, target) + _PATIENCE <= len(trees)
            ):
                break
    kept = trees[: _worthwhile(trees, target)] if truncate == "auto" else trees
    return assemble(data, kept, structure)


def _worthwhile(trees: list[Tree], target: int | None) -> int:
    """How many trees to keep. In a star, the target's edge is the first."""
    worths = (tree.fitted.worth if target is None else tree.fitted.gains[0] - _FEATURE_COST for tree in trees)
    return int(np.argmax(np.cumsum([0, *worths])))


def _chooser(dim: int, structure: Structure | None, given: Any, target: Any, criterion: Criterion) -> Chooser:
    if not np.iterable(given):
        raise TypeError(f"given must list variables, as in given=[{given!r}].")
    named = [
        as_count(j, "A given or target variable") for j in (*given, *([] if target is None else [target]))
    ]
    if max(named, default=0) >= dim:
        raise ValueError(f"There is no variable {max(named)}: they are numbered from 0 to {dim - 1}.")
    if (structure is not None) + bool(list(given)) + (target is not None) > 1:
        raise ValueError("structure, given and target each settle the trees. Pass only one of them.")
    if structure is not None:
        return Fixed(structure)
    return Spanning(dim, named, criterion) if target is None else Stars(dim, target, criterion)


def _tree_limit(truncate: Any, structure: Structure | None, dim: int) -> int:
    if structure is not None and as_structure(structure).dim != dim:
        raise ValueError(f"structure has {structure.dim} variables, but u has {dim} columns.")
    most = dim - 1 if structure is None else structure.num_trees
    if isinstance(truncate, str) and truncate != "auto":
        raise ValueError(f"truncate must be 'auto', a number of trees or None, but is {truncate!r}.")
    return most if truncate in (None, "auto") else min(most, as_count(truncate, "truncate"))


def fit_tree(data: Data, inputs: np.ndarray, settings: Settings, compile_all: bool) -> Tree:
    """Fit the pairs of variables that `inputs` lists."""
    if not data.discrete:
        return Tree(inputs, fit_edges(Edges(data.scores, inputs, data.weights), settings, compile_all), None)
    points, latent = stand_ins(data.scores, inputs, data.weights)
    edges = Edges(points, np.arange(2 * len(inputs)).reshape(-1, 2), data.weights, latent)
    return Tree(inputs, fit_edges(edges, settings, compile_all), latent.rules)


def _grow(data: Data, limit: int, choose: Chooser, settings: Settings) -> Iterator[Tree]:
    for t in range(limit):
        inputs, wanted = choose(t, midpoints(data.scores) if data.discrete else data.scores, data.weights)
        # A vine this large meets most families sooner or later, and they compile faster side by side.
        # Programs for spans take too long to compile for that.
        compile_all = t == 0 and data.dim > 8 and not data.discrete
        yield (tree := fit_tree(data, inputs, settings, compile_all))
        if t + 1 < limit:
            scores = next_scores(data.scores, inputs, tree.fitted.groups, wanted, compile_all, tree.rules)
            data = data._replace(scores=scores)


def assemble(data: Data, trees: list[Tree], given: Structure | None) -> Vine:
    dim = data.dim
    structure = (
        Structure(dim, [tree.inputs for tree in trees]) if given is None else given.truncated(len(trees))
    )
    kinds: dict[Any, list[Any]] = {}
    for t, tree in enumerate(trees):
        for edges, rotation, stack in tree.fitted.groups:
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
    rows = np.concatenate([np.zeros(0, int), *(tree.fitted.rows for tree in trees)])
    complete = np.all(rows == np.count_nonzero(np.asarray(data.weights)))
    layout = Layout(structure, numbers, rotations, None if complete else rows, data.discrete)
    return Vine._unchecked(layout=layout, stacks=tuple(stacks), atoms=data.atoms)
