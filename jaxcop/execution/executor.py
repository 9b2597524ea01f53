"""What every executor offers: run a formula once, over rows, or over the jobs of a table."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from jax import Array


class Formula:
    """A pure function of arrays, with its leading arguments, which are not arrays, filled in.

    Equal formulas share their compiled programs, so the function must not be a closure.
    """

    def __init__(self, function: Callable[..., Any], *options: Hashable) -> None:
        self.function = function
        self.options = options

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*self.options, *arguments)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Formula) and (self.function, self.options) == (other.function, other.options)

    def __hash__(self) -> int:
        return hash((self.function, self.options))


class RowWeights(NamedTuple):
    """A weight for each row. If `rows` is given, all weights past so many rows are 0."""

    values: Array
    rows: Any = None

    def narrowed_to(self, values: Array, rows: Any = None) -> "RowWeights":
        """Other weights, which are 0 wherever these are, and past so many `rows`."""
        return RowWeights(values, self.rows if self.rows is None or rows is None else rows)


class Work(NamedTuple):
    """For each job j: `formula(table[picks[j]], arguments[j], row weights)`."""

    formula: Formula
    picks: np.ndarray
    arguments: Any = ()  # On the host, with the jobs along the first axis of each leaf.
    solves: bool = False  # Whether the formula runs a solver, which is slow to compile.
    quick: bool = False  # Whether a job is so quick that it pays to take more at a time.
    extra: int = 0  # The numbers that a job carries besides its rows, such as a grid.
    then: tuple[Formula, Any] | None = None  # Applied to many jobs' stacked results, with these constants.


class Table(ABC):
    """Lines of numbers, each with a value for every row of the data, held as an executor needs them.

    A job may see more rows than the data have. Those are finite and have weight 0.
    """

    executor: "TableExecutor"
    weights: np.ndarray
    lines: int

    @property
    def total_weight(self) -> float:
        return float(self.weights.sum())

    @abstractmethod
    def to_host(self) -> np.ndarray:
        """The values, of shape (lines, rows)."""

    @abstractmethod
    def map_jobs(self, works: Sequence[Work]) -> list[Any]:
        """For each work, which must have some jobs, their results stacked on the host."""

    @abstractmethod
    def derive(self, work: Work, targets: np.ndarray) -> tuple[Self, Any]:
        """For a work whose jobs give `(lines, facts)`: a table with the lines at `targets`, and the facts."""

    @abstractmethod
    def advance(self, sources: np.ndarray, works: Sequence[Work], targets: Sequence[np.ndarray]) -> Self:
        """The lines `sources` of this table, which is used up, with the jobs' results at their `targets`.

        The works' formulas treat each row by itself, get no weights, and give `(by-product, lines)`. Nobody
        reads the first, but with one result XLA fuses a long formula into one kernel, three times as slow.
        """

    @abstractmethod
    def map_lines(self, formula: Formula, group: int = 1, sorts: bool = False) -> tuple[Self, Any]:
        """`formula(lines, weights)` gives new lines or None, and facts, for any number of groups of lines.

        Say whether it `sorts`, which XLA does slowly on a CPU.
        """

    @abstractmethod
    def map_pairs(self, features: Formula, summary: Formula, pairs: np.ndarray) -> np.ndarray:
        """A number for each of the `pairs` of lines, from blocks of lines.

        `features(lines, weights)` prepares a block, and `summary(first, second, total weight)` gives a matrix
        for two blocks.
        """

    @abstractmethod
    def subset(self, rows: np.ndarray, weights: np.ndarray) -> Self:
        """Some of the rows, with new weights."""


class Executor(ABC):
    """A way to run formulas. Results come in the working precision."""

    @abstractmethod
    def run(self, formula: Formula, *arguments: Any) -> Any:
        """`formula(*arguments)`, as arrays of either library."""

    def map_rows(self, formula: Formula, fixed: Any, rows: Any, row_size: int = 1) -> Any:
        """`formula(fixed, rows)`, for a formula that treats each row, on the first axis, by itself.

        `row_size` is about how many numbers the work on one row holds at a time.
        """
        return self.run(formula, fixed, rows)


class TableExecutor(Executor):
    """An executor of concrete arguments, which can also hold the table of a fit."""

    @abstractmethod
    def table(
        self, rows: Any, weights: np.ndarray, convert: Formula | None = None, grows: bool = False
    ) -> Table:
        """A line for each column of `rows`, through `convert`. If it `grows`, it may double its lines."""

    @abstractmethod
    def table_bytes(self, rows: int, lines: int) -> float:
        """The memory that one device needs for a table that grows from this size, and for its successor."""

    def constant[T](self, tree: T) -> T:
        """Host arrays where the formulas will read them, for a caller that keeps them."""
        return tree
