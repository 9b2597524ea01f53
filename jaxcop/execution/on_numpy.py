"""The NumPy executor, which compiles nothing. It computes in float64, in pieces that stay in cache."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import numpy as np

from jaxcop.core.arrays import is_sharded, to_host
from jaxcop.core.precision import float_type
from jaxcop.core.primitives import NUMBERS_AT_ONCE
from jaxcop.execution.executor import Formula, RowWeights, Table, TableExecutor, Work
from jaxcop.execution.padding import padded
from jaxcop.execution.pairwise import PairTiling, cpu_block
from jaxcop.execution.threads import map_threads
from jaxcop.numerics.random import HostKey, is_key

# The most jobs whose results wait for their `Work.then`.
_JOBS_AT_ONCE = 256
# A sort takes as long as arithmetic on so many times the numbers, so threads pay sooner.
_SORT_COST = 8


def widened[T](tree: T) -> T:
    """Concrete arguments as a formula takes them on NumPy."""

    def widen(leaf: Any) -> Any:
        if is_key(leaf):
            return HostKey.of(leaf)
        array = np.asarray(to_host(leaf) if is_sharded(leaf) else leaf)
        return array.astype(float, copy=False) if array.dtype.kind == "f" else array

    return jax.tree.map(widen, tree)


def narrowed[T](tree: T) -> T:
    def narrow(leaf: Any) -> np.ndarray:
        array = np.asarray(leaf)
        return array.astype(dtype, copy=False) if array.dtype.kind == "f" else array

    dtype = float_type()
    return jax.tree.map(narrow, tree)


def quietly() -> np.errstate:
    """A formula computes both sides of a `where`, and the side that it drops may overflow."""
    return np.errstate(all="ignore")


def _joined(results: Sequence[Any], join: Callable[[Any], np.ndarray] = np.concatenate) -> Any:
    return jax.tree.map(lambda *parts: join(parts), *results)


class NumPyExecutor(TableExecutor):
    def run(self, formula: Formula, *arguments: Any) -> Any:
        with quietly():
            return narrowed(formula(*widened(arguments)))

    def map_rows(self, formula: Formula, fixed: Any, rows: Any, row_size: int = 1) -> Any:
        fixed = widened(fixed)
        rows = to_host(rows)
        n = len(jax.tree.leaves(rows)[0])
        # What a formula derives from `fixed` alone, such as a Cholesky factor, it derives for each piece.
        numbers = max(NUMBERS_AT_ONCE, sum(leaf.size for leaf in jax.tree.leaves(fixed)))
        step = max(numbers // row_size, 1)

        def piece(start: int) -> Any:
            part = jax.tree.map(lambda leaf: leaf[start : start + step], rows)
            return narrowed(formula(fixed, widened(part)))

        with quietly():
            if n == 0:  # Reductions have no value on no rows.
                one_row = jax.tree.map(lambda leaf: padded(leaf, [1]), rows)
                return jax.tree.map(lambda leaf: leaf[:0], self.run(formula, fixed, one_row))
            return piece(0) if n <= step else _joined(map_threads(piece, range(0, n, step), numbers))

    def table(
        self, rows: Any, weights: np.ndarray, convert: Formula | None = None, grows: bool = False
    ) -> Table:
        def line(column: np.ndarray) -> np.ndarray:
            values = np.array(column, float)
            return values if convert is None else convert(values)

        with quietly():
            return NumPyTable(map_threads(line, list(to_host(rows).T), len(weights)), weights)

    def table_bytes(self, rows: int, lines: int) -> float:
        return 2 * 2 * lines * rows * np.dtype(float).itemsize


NUMPY = NumPyExecutor()


class NumPyTable(Table):
    """Each line is an array of its own, so a line that passes on unchanged is not copied."""

    def __init__(self, values: Sequence[np.ndarray], weights: np.ndarray) -> None:
        self.executor = NUMPY
        self.weights = weights
        self.lines = len(values)
        self._values = list(values)
        self._row_weights = weights.astype(float)

    def to_host(self) -> np.ndarray:
        return np.array(self._values)

    def _take(self, lines: Any) -> np.ndarray:
        return np.array([self._values[line] for line in lines])

    def _map[T, R](self, function: Callable[[T], R], items: Sequence[T], copies: int = 1) -> list[R]:
        with quietly():
            return map_threads(function, items, min(copies * len(self.weights), 2 * NUMBERS_AT_ONCE))

    def _each_job(
        self, works: Sequence[Work], job: Callable[[Work, np.ndarray, Any], Any]
    ) -> list[list[Any]]:
        """For each work, `job(work, lines, arguments)` of each of its jobs."""
        flat = [jax.tree.flatten(widened(work.arguments)) for work in works]

        def run(place: tuple[int, int]) -> Any:
            number, j = place
            leaves, structure = flat[number]
            arguments = structure.unflatten([leaf[j, ...] for leaf in leaves])
            return job(works[number], self._take(works[number].picks[j]), arguments)

        places = [(number, j) for number, work in enumerate(works) for j in range(len(work.picks))]
        # A solver takes a few values of the parameters at once.
        results = iter(self._map(run, places, 3 if any(work.solves for work in works) else 1))
        return [[next(results) for _ in work.picks] for work in works]

    def _whole_job(self, work: Work, lines: np.ndarray, arguments: Any) -> Any:
        return work.formula(lines, arguments, RowWeights(self._row_weights))  # pyright: ignore[reportArgumentType]

    def map_jobs(self, works: Sequence[Work]) -> list[Any]:
        direct = iter(self._each_job([work for work in works if work.then is None], self._whole_job))
        with quietly():
            return [
                narrowed(_joined(next(direct), np.array)) if w.then is None else self._staged(w, *w.then)
                for w in works
            ]

    def _staged(self, work: Work, then: Formula, constants: Any) -> Any:
        def batch(start: int) -> Any:
            picks, arguments = jax.tree.map(
                lambda leaf: leaf[start : start + _JOBS_AT_ONCE], (work.picks, work.arguments)
            )
            (results,) = self._each_job([work._replace(picks=picks, arguments=arguments)], self._whole_job)
            return narrowed(then(_joined(results, np.array), constants))

        return _joined([batch(start) for start in range(0, len(work.picks), _JOBS_AT_ONCE)])

    def derive(self, work: Work, targets: np.ndarray) -> tuple[Self, Any]:
        (results,) = self._each_job([work], self._whole_job)
        lines, facts = zip(*results, strict=True)
        values = np.concatenate(lines)[np.argsort(targets.ravel())]
        with quietly():
            return type(self)(list(values), self.weights), narrowed(_joined(facts, np.array))

    def advance(self, sources: np.ndarray, works: Sequence[Work], targets: Sequence[np.ndarray]) -> Self:
        def in_pieces(work: Work, lines: np.ndarray, arguments: Any) -> np.ndarray:
            starts = range(0, lines.shape[1], NUMBERS_AT_ONCE)
            pieces = [
                work.formula(lines[:, start : start + NUMBERS_AT_ONCE], arguments)[1] for start in starts
            ]
            return np.atleast_2d(np.concatenate(pieces, axis=-1))

        values = [self._values[line] for line in sources]
        for places, results in zip(targets, self._each_job(works, in_pieces), strict=True):
            for place, line in zip(
                places.ravel(), (line for lines in results for line in lines), strict=True
            ):
                values[place] = line
        return type(self)(values, self.weights)

    def map_lines(self, formula: Formula, group: int = 1, sorts: bool = False) -> tuple[Self, Any]:
        step = group * max(NUMBERS_AT_ONCE // (group * len(self.weights)), 1)

        def some(start: int) -> Any:
            return formula(np.array(self._values[start : start + step]), self._row_weights)

        copies = step * (_SORT_COST if sorts else 1)
        lines, facts = zip(*self._map(some, range(0, self.lines, step), copies), strict=True)
        values = [line for part in lines if part is not None for line in part]
        return type(self)(values, self.weights), _joined(facts)

    def map_pairs(self, features: Formula, summary: Formula, pairs: np.ndarray) -> np.ndarray:
        step = max(NUMBERS_AT_ONCE // len(self.weights), 1)

        def block(lines: np.ndarray) -> np.ndarray:
            parts = [lines[start : start + step] for start in range(0, len(lines), step)]
            return np.concatenate(
                self._map(lambda part: features(self._take(part), self._row_weights), parts, step)
            )

        tiling = PairTiling.of(pairs, self.lines, cpu_block(len(pairs)))
        blocks = [block(lines) for lines in tiling.blocks]
        total = np.float64(self.total_weight)
        with quietly():
            return tiling.gather([summary(blocks[i], blocks[j], total) for i, j in tiling.products])

    def subset(self, rows: np.ndarray, weights: np.ndarray) -> Self:
        return type(self)([line[rows] for line in self._values], weights)
