"""Rank couplings that match every bivariate cdf of a target on the grid of ranks. All on the host.

Ranks count from 0 here. An error is the coupling's cdf less the target's, in units of one scenario.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from jaxcop.execution.progress import counted
from jaxcop.execution.threads import map_threads

_NUMBERS_AT_ONCE = 2**18


class Target:
    """The bivariate cdfs of `dim` variables at (i / size, j / size), times `size`."""

    dim: int
    size: int

    def masses(self, column: int, others: np.ndarray, lines: slice) -> np.ndarray:
        """[j, k, i] is the mass of the cell with rank j in `column` and rank i in `others[k]`, for some j."""
        raise NotImplementedError

    def lines(self, column: int, others: np.ndarray) -> Iterator[np.ndarray]:
        """For each rank j of `column`, the cdf's growth from line j - 1, of shape (others, size)."""
        step = max(_NUMBERS_AT_ONCE // (len(others) * self.size), 1)
        for start in range(0, self.size, step):
            yield from self.masses(column, others, slice(start, min(start + step, self.size))).cumsum(axis=-1)


class SampleTarget(Target):
    """From the ranks of n rows."""

    def __init__(self, ranks: np.ndarray, size: int) -> None:
        (n, self.dim), self.size = ranks.shape, size
        self.cells, self.orders = -(-(ranks.T + 1) * size // n) - 1, ranks.T.argsort(axis=1)

    def masses(self, column: int, others: np.ndarray, lines: slice) -> np.ndarray:
        n, shape = self.cells.shape[1], (lines.stop - lines.start, len(others), self.size)
        rows = self.orders[column, lines.start * n // self.size : lines.stop * n // self.size]
        line = (self.cells[column, rows] - lines.start) * len(others) + np.arange(len(others))[:, None]
        places = line * self.size + self.cells[others[:, None], rows]
        return np.bincount(places.ravel(), minlength=np.prod(shape)).reshape(shape) * (self.size / n)


class TableTarget(Target):
    """From one cdf, of shape (size, size), that every pair of an earlier and a later variable shares."""

    def __init__(self, cdf: np.ndarray, dim: int) -> None:
        self.dim, self.size = dim, len(cdf)
        self.cells = np.diff(np.diff(cdf * self.size, axis=0, prepend=0), axis=1, prepend=0)

    def masses(self, column: int, others: np.ndarray, lines: slice) -> np.ndarray:
        return np.where((others < column)[:, None], self.cells.T[lines, None], self.cells[lines, None])


def greedy(target: Target) -> np.ndarray:
    """Kaut's heuristic: give each rank of each column, in turn, to the scenario where it adds the least
    error.
    """
    size, grid = target.size, np.arange(target.size)
    ranks = np.tile(grid, (target.dim, 1))
    for column in counted(range(1, target.dim), "column"):
        # Held from the top rank down, so that the sum over the ranks from r up is a running sum.
        errors, taken = np.full((column, size), 0.5), np.zeros(size)
        down = size - 1 - ranks[:column]
        places = down + size * np.arange(column)[:, None]
        for rank, growth in enumerate(target.lines(column, np.arange(column))):
            errors -= growth[:, ::-1]
            # |e + 1| - |e| is twice e + 1/2, cut to [-1, 1].
            costs = np.minimum(np.maximum(errors, -0.5), 0.5).cumsum(axis=1).take(places).sum(axis=0) + taken
            chosen = np.argmax(costs <= costs.min() + 5e-10 * size)
            ranks[column, chosen], taken[chosen] = rank, np.inf
            errors += grid <= down[:, chosen, None]
    return ranks.T


def _errors(ranks: np.ndarray, target: Target, column: int, others: np.ndarray) -> np.ndarray:
    """Of shape (size, others, size), in the order of `Target.masses`."""
    cells = -target.masses(column, others, slice(0, target.size))
    cells[ranks[:, column, None], np.arange(len(others)), ranks[:, others]] += 1
    return _running(cells).cumsum(axis=2)


def _running(table: np.ndarray) -> np.ndarray:
    """A running sum down the first axis, in place. On long lines NumPy's own is several times slower."""
    if table[0].size < 512:
        return table.cumsum(axis=0, out=table)
    for before, line in itertools.pairwise(table):
        line += before
    return table


def _groups(others: np.ndarray, size: int) -> list[np.ndarray]:
    return np.array_split(others, min(len(others), 1 + len(others) * size**2 // _NUMBERS_AT_ONCE))


def deviation(ranks: np.ndarray, target: Target) -> float:
    """The mean absolute difference of the cdfs, over the pairs and the grid."""
    jobs = [(c, group) for c in range(1, target.dim) for group in _groups(np.arange(c), target.size)]
    total = sum(map_threads(lambda job: np.abs(_errors(ranks, target, *job)).sum(), jobs))
    return float(total / target.size**3 / max(target.dim * (target.dim - 1) / 2, 1))


def _swap_costs(ranks: np.ndarray, target: Target, column: int, others: np.ndarray, reach: int) -> np.ndarray:
    """[j, w] is half the change in the error if ranks j and j + w + 1 of `column` change places.

    That moves one scenario out of, or into, a rectangle of the grid, whose cost a table of sums gives.
    """
    size, errors = target.size, _errors(ranks, target, column, others).astype(np.float32)
    sums = np.zeros((2, size + 1, len(others), size + 1), np.float32)
    for table, gains in zip(sums, (0.5 - errors, 0.5 + errors), strict=True):
        gains.clip(-0.5, 0.5, out=gains).cumsum(axis=2, out=table[1:, :, 1:])
        _running(table)
    low = np.arange(size)[:, None]
    high = np.minimum(low + np.arange(1, reach + 1), size - 1)
    across = ranks[:, others][ranks[:, column].argsort()]
    first, second = across[low], across[high]
    base = (first > second) * sums[0].size + (size + 1) * np.arange(len(others))
    left, right, stride = base + np.minimum(first, second), base + np.maximum(first, second), sums[0, 0].size
    top, bottom = stride * high[..., None], stride * low[..., None]
    return (
        sums.take(top + right) - sums.take(top + left) - sums.take(bottom + right) + sums.take(bottom + left)
    ).sum(axis=-1)


def _best_swaps(costs: np.ndarray) -> list[tuple[int, int]]:
    """The cheapest set whose ranges of ranks do not overlap. Their costs then add up."""
    size = len(costs)
    best, choice = np.zeros(size + costs.shape[1] + 1), [0] * size
    for low in range(size - 2, -1, -1):
        totals = costs[low, : size - 1 - low] + best[low + 2 : low + 2 + min(costs.shape[1], size - 1 - low)]
        width = int(totals.argmin())
        helps = totals[width] < best[low + 1] - 1e-3
        best[low], choice[low] = (totals[width], width + 1) if helps else (best[low + 1], 0)
    swaps, low = [], 0
    while low < size:
        swaps += [(low, low + choice[low])] * (choice[low] > 0)
        low += choice[low] + 1
    return swaps


def improve(ranks: np.ndarray, target: Target, passes: int, reach: int = 12) -> np.ndarray:
    """Swap ranks within each column, against all the other columns, wherever that lowers the deviation."""
    ranks = ranks.copy()
    for column in counted(list(range(target.dim))[::-1] * passes if target.dim > 1 else (), "column"):
        groups = _groups(np.delete(np.arange(target.dim), column), target.size)
        costs = map_threads(
            lambda others, column=column: _swap_costs(ranks, target, column, others, reach), groups
        )
        holder = ranks[:, column].argsort()
        for low, high in _best_swaps(np.sum(costs, axis=0)):
            ranks[holder[[low, high]], column] = high, low
    return ranks
