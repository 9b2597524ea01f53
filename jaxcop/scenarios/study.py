"""How much the solution of a stochastic programme depends on the scenarios that it was solved for."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxcop.core.inputs import as_count, as_key
from jaxcop.core.tables import Shown, Summary, Table
from jaxcop.execution.progress import counted
from jaxcop.numerics import random
from jaxcop.numerics.random import host_generator
from jaxcop.scenarios.build import generate
from jaxcop.scenarios.reference import Reference, numbered, reference
from jaxcop.scenarios.result import Scenarios

_METHODS: dict[str, dict[str, Any]] = {"greedy": {}, "sampled ranks": {"coupling": "sampled"}}


class Trials(NamedTuple):
    """For each set of scenarios: the optimal value on that set, and the solution's true value."""

    in_sample: np.ndarray
    out_of_sample: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Stability(Shown):
    """`trials[method, size]`. A method is stable where both kinds of value vary little."""

    trials: dict[tuple[str, int], Trials]

    def summary(self) -> Summary:
        rows = [["method", "scenarios", "in sample", "sd", "out of sample", "sd"]]
        for (method, size), both in self.trials.items():
            rows.append(
                [
                    method,
                    str(size),
                    *(text for x in both for text in (f"{x.mean():.5g}", f"{x.std(ddof=1):.2g}")),
                ]
            )
        return Summary.of(Table(rows, "<>>>>>"))


def stability(
    key: Array,
    source: Any,
    solve: Callable[[Scenarios], tuple[Any, float]],
    evaluate: Callable[[Any], float],
    sizes: Sequence[int] = (25, 50, 100),
    methods: Mapping[str, Any] | None = None,
    repeats: int = 20,
) -> Stability:
    """Solve a problem on many sets of scenarios, for each method and size.

    Args:
        solve: From scenarios to `(solution, optimal value)`.
        evaluate: From a solution to its value under the true distribution, or on a large reference set.
        methods: By name, options for `generate`, or a function of `(key, source, n)` that gives scenarios. By
            default: the greedy coupling, and sampled ranks.
        repeats: The sets for each method and size. The greedy coupling is deterministic, so each set takes
            the columns in another order.
    """
    keys, trials = random.split(as_key(key), as_count(repeats, "repeats", 2)), {}
    for size in sizes:
        values: dict[str, list[tuple[float, float]]] = {}
        for each in counted(keys, "set"):
            found = reference(each, source, size)
            for name, method in (methods or _METHODS).items():
                scenarios: Any = (
                    method(each, source, size) if callable(method) else _shuffled(each, found, size, method)
                )
                solution, value = solve(scenarios)
                values.setdefault(name, []).append((float(value), float(evaluate(solution))))
        trials |= {(name, size): Trials(*np.transpose(pairs)) for name, pairs in values.items()}
    return Stability(
        dict(sorted(trials.items(), key=lambda item: list(methods or _METHODS).index(item[0][0])))
    )


def _shuffled(key: Array, found: Reference, size: int, options: Mapping[str, Any]) -> Scenarios:
    if options.get("coupling", "greedy") != "greedy" or options.get("components"):
        return generate(key, found, size, **options)
    order = host_generator(key).permutation(len(found.margins))
    turned = Reference(numbered(len(order)), found.rows[:, order], found.keys[:, order], (None,) * len(order))
    ranks = generate(key, turned, size, **{name: options[name] for name in options.keys() & {"passes"}}).ranks
    others = {name: value for name, value in options.items() if name != "coupling"}
    return generate(key, found, size, coupling=ranks[:, order.argsort()], **others)
