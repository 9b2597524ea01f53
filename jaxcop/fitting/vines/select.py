"""`fit_pair` and `fit_vine`."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from jax.typing import ArrayLike

from jaxcop.core.inputs import Names, Scale, as_choice, as_count, matched, names_of
from jaxcop.execution import costs
from jaxcop.execution.choice import choose_for_fit, on_the_host
from jaxcop.execution.executor import TableExecutor
from jaxcop.execution.progress import progress_bar
from jaxcop.execution.sharding import on_mesh_of
from jaxcop.fitting.arguments import as_families, as_optimizer
from jaxcop.fitting.gaps.completion import Sample
from jaxcop.fitting.pairs.edges import Settings
from jaxcop.fitting.vines.assembly import assemble, trees_of
from jaxcop.fitting.vines.criteria import CRITERIA, Criterion
from jaxcop.fitting.vines.data import CheckedRows, Data, check_memory
from jaxcop.fitting.vines.growth import Tree, fit_tree, grow
from jaxcop.fitting.vines.trees import Chooser, Fixed, Spanning, Stars
from jaxcop.numerics.solver import Optimizer
from jaxcop.pairs import Independence, Kernel, PairCopula
from jaxcop.vine.model import Vine
from jaxcop.vine.structure import Structure, as_structure, count_edges

# Automatic truncation stops once this many further trees have added nothing.
_PATIENCE = 3
# What the best of several useless features gains by luck.
_FEATURE_COST = 1.5
# Past this many variables, Kendall's tau of every pair costs more than fitting a few trees.
_MOST_FOR_TAU = 100


class Interrupted(KeyboardInterrupt):
    """What Ctrl-C raises in `fit_vine`. `vine` has the finished trees; pass it as `resume` to go on."""

    def __init__(self, vine: Vine) -> None:
        super().__init__(
            f"The fit stopped after {vine.num_trees} trees. To go on, pass resume=error.vine, or in a "
            "notebook resume=sys.last_value.vine, with the same other arguments."
        )
        self.vine = vine


@on_the_host("Choosing families")
def fit_pair(
    u: ArrayLike,
    families: str | Sequence[str] = "all",
    *,
    weights: ArrayLike | None = None,
    lower: ArrayLike | None = None,
    optimizer: Optimizer | None = None,
    scale: Scale = "uniform",
) -> PairCopula:
    """The pair copula that should fit new rows best. `u` is `(n, 2)`; the rest is as in `fit_vine`."""
    settings = Settings(as_families(families), as_optimizer(optimizer), untested_pairs=1)

    def fit(rows: CheckedRows) -> Vine:
        data = rows.on(choose_for_fit(rows.load(1), needs_xla=settings.needs_xla))
        return assemble(data, [fit_tree(data, np.array([[0, 1]]), settings)], None)

    with on_mesh_of(u):
        vine = fit(Sample.of_ranks(CheckedRows.of(u, lower, 2, weights, scale), names_of(u)).completed(fit))
    return vine.pair(0, 0)._replace(names=names_of(u))


@on_the_host("Choosing families")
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
    shrink: bool | None = None,
    optimizer: Optimizer | None = None,
    scale: Scale = "uniform",
    resume: Vine | None = None,
    callback: Callable[[Vine], Any] | None = None,
    progress: bool = True,
) -> Vine:
    """Fit a vine copula, tree by tree.

    Args:
        u: Shape `(n, d)`, on the copula scale; see `pseudo_obs`. A tied group is fitted as an interval of
            ranks, and NaN is missing at random. If it is sharded, so is the fit.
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
            and otherwise `"tau"` or, past 100 variables, `"spearman"`.
        shrink: Pull weak parametric edges toward independence, which fits new rows better. False gives the
            maximum-likelihood estimates. By default, edges are shrunk if they had to win against
            independence.
        optimizer: Any Optax optimiser for the parametric families, in place of the quasi-Newton default.
        scale: `"normal"` if `u` holds normal scores.
        resume: The vine of a fit that stopped early. Its trees are kept, and more are added.
        callback: Called after each tree with the vine so far, for example to save it.
        progress: Show a progress bar once a fit has taken three seconds.

    Raises:
        Interrupted: On Ctrl-C. It holds the finished trees.
        MemoryError: Before any work, if the fit cannot fit in memory.
    """
    options = Options(
        families, truncate, structure, given, target, criterion, shrink, optimizer, resume, callback, progress
    )
    options.settings()
    if isinstance(resume, Vine):
        u = matched(u, resume.names)[0]
    with on_mesh_of(u):
        check_memory(u, lower is not None, _sure_trees(truncate, structure))
        sample = Sample.of_ranks(CheckedRows.of(u, lower, None, weights, scale), names_of(u))
        return select_vine(sample, options, names_of(u))


class Options(NamedTuple):
    """The arguments of `fit_vine` that are not data."""

    families: str | Sequence[str]
    truncate: Literal["auto"] | int | None
    structure: Structure | None
    given: Sequence[int]
    target: int | None
    criterion: str = "auto"
    shrink: bool | None = None
    optimizer: Optimizer | None = None
    resume: Vine | None = None
    callback: Callable[[Vine], Any] | None = None
    progress: bool = True

    def settings(self) -> Settings:
        """For the edges. It checks what can be checked without the data."""
        kinds = as_families(self.families)
        if self.shrink not in (None, True, False):
            raise TypeError(f"shrink must be True, False or None, but is {self.shrink!r}.")
        if not (self.callback is None or callable(self.callback)):
            raise TypeError(f"callback must be a function of a vine, but is {self.callback!r}.")
        _sure_trees(self.truncate, self.structure)
        # An edge that won against independence was probably lucky, and shrinking takes that luck back.
        shrinks = Independence in kinds if self.shrink is None else self.shrink
        return Settings(
            kinds, as_optimizer(self.optimizer), shrinks=shrinks, sharpens=self.target is not None
        )


def select_vine(sample: Sample, options: Options, names: Names | None) -> Vine:
    def labelled(vine: Vine) -> Vine:
        remarks = vine.layout.remarks._replace(apart=sample.apart)
        return vine._replace(names=names, layout=dataclasses.replace(vine.layout, remarks=remarks))

    preliminary = options._replace(resume=None, callback=None)
    return _grown(sample.completed(lambda rows: _grown(rows, preliminary, labelled)), options, labelled)


def _grown(rows: CheckedRows, options: Options, labelled: Callable[[Vine], Vine]) -> Vine:
    settings, structure, target = options.settings(), options.structure, options.target
    automatic = isinstance(options.truncate, str)
    # Chosen trees take the strongest dependence first. Given ones may hold it anywhere.
    may_stop = automatic and structure is None
    limit = _tree_limit(options.truncate, structure, rows.dim)
    criterion = _criterion(options.criterion, settings.families, rows.dim)
    chooser = _chooser(rows.dim, structure, options.given, target, criterion)

    def executor_after(done: Sequence[Tree]) -> TableExecutor:
        edges = costs.edges_ahead(rows.dim, [tree.dependent_edges for tree in done], limit, may_stop)
        return choose_for_fit(rows.load(edges), options.resume, needs_xla=settings.needs_xla)

    data = rows.on(executor_after([]))
    finished = _finished(options.resume, data, structure)[:limit]
    trees: list[Tree] = []

    def so_far() -> Vine:
        kept = trees[: _trees_to_keep(trees, target) if automatic else None]
        return labelled(assemble(data, finished + kept, structure))

    total, done = (count_edges(data.dim, count) for count in (limit, len(finished)))
    try:
        with progress_bar(total, "edge", done, options.progress) as advance:
            for tree in grow(data, finished, limit, chooser, settings, executor_after):
                trees.append(tree)
                advance(len(tree.inputs))
                if options.callback is not None:
                    options.callback(so_far())
                if may_stop and _trees_to_keep(trees, target) + _PATIENCE <= len(trees):
                    break
    except KeyboardInterrupt:
        raise Interrupted(so_far()) from None
    return so_far()


def _criterion(name: str, families: Sequence[type[PairCopula]], dim: int) -> Criterion:
    if as_choice(name, "criterion", ["auto", *CRITERIA]) == "auto":
        name = "information" if Kernel in families else "tau" if dim <= _MOST_FOR_TAU else "spearman"
    return CRITERIA[name]


def _finished(resume: Any, data: Data, structure: Structure | None) -> list[Tree]:
    if resume is None:
        return []
    if not isinstance(resume, Vine) or resume.batch_shape:
        raise TypeError(f"resume must be a vine that fit_vine made, but is {resume!r}.")
    if (resume.dim, resume.discrete) != (data.dim, data.discrete):
        raise ValueError(
            f"resume has {resume.dim} variables, of which {list(resume.discrete)} are discrete, but u has "
            f"{data.dim} and {list(data.discrete)}. Pass the data of its own fit."
        )
    for t, (own, wanted) in enumerate(
        zip(resume.structure.inputs, structure.inputs if structure else (), strict=False)
    ):
        if not np.array_equal(own, wanted):
            raise ValueError(
                f"Tree {t} of resume is not that of structure. Pass the arguments of its own fit."
            )
    return trees_of(resume, data)


def _trees_to_keep(trees: list[Tree], target: int | None) -> int:
    """How many trees to keep. In a star, the target's edge is the first."""
    gains = (
        tree.fitted.tree_gain if target is None else tree.fitted.gains[0] - _FEATURE_COST for tree in trees
    )
    return int(np.argmax(np.cumsum([0, *gains])))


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


def _sure_trees(truncate: Any, structure: Structure | None) -> int | None:
    """How many trees will be fitted whatever the data; None for all."""
    if isinstance(truncate, str):
        if truncate != "auto":
            raise ValueError(f"truncate must be 'auto', a number of trees or None, but is {truncate!r}.")
        return _PATIENCE
    if truncate is None:
        return None if structure is None else as_structure(structure).num_trees
    return as_count(truncate, "truncate")


def _tree_limit(truncate: Any, structure: Structure | None, dim: int) -> int:
    if structure is not None and as_structure(structure).dim != dim:
        raise ValueError(f"structure has {structure.dim} variables, but u has {dim} columns.")
    most = dim - 1 if structure is None else structure.num_trees
    return most if truncate in (None, "auto") else min(most, int(truncate))
