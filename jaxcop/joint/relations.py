"""What columns say about each other before any fit: an order for categories, and exact relations."""

from collections.abc import Hashable, Sequence

import numpy as np
import scipy
from scipy import special

from jaxcop.data.ranks import pseudo_obs

_MOST_INDICATORS, _MOST_ROWS, _MOST_COLUMNS = 30, 1000, 200
_ROWS_FOR_ORDER = 20_000


def by_frequency(codes: np.ndarray) -> np.ndarray:
    """The codes that occur, the most common first; ties go to the first to appear. Spelling plays no part."""
    found, first, counts = np.unique(codes[~np.isnan(codes)], return_index=True, return_counts=True)
    return found[np.lexsort((first, -counts))]


def order_categories(columns: Sequence[np.ndarray], unordered: Sequence[int]) -> dict[int, np.ndarray]:
    """An order for the codes of each `unordered` column, which count `by_frequency`.

    It is that of the categories' first principal component among the other columns, so that dependence is as
    nearly monotone as one order can make it.
    """
    if all(np.nanmax(columns[j]) < 2 for j in unordered):
        return {j: np.arange(int(np.nanmax(columns[j])) + 1) for j in unordered}
    step, blocks = -(-len(columns[0]) // _ROWS_FOR_ORDER), []
    for j, column in enumerate(column[::step] for column in columns):
        if j in unordered:
            block = (column[:, None] == np.arange(_MOST_INDICATORS)).astype(float)
            block = (block - block.mean(axis=0)) / np.sqrt(block.sum(axis=0) / len(block) + 0.02)
        else:
            block = np.nan_to_num(special.ndtri(pseudo_obs(column)))[:, None]
        blocks.append(block)
    features, owner = (
        np.hstack(blocks),
        np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks]),
    )
    orders = {}
    for j in unordered:
        rows, levels = np.flatnonzero(~np.isnan(column := columns[j][::step])), int(np.nanmax(columns[j])) + 1
        members = scipy.sparse.csr_array(
            (np.ones(len(rows)), (column[rows].astype(int), rows)), (levels, len(column))
        )
        sizes = members.sum(axis=1)[:, None] + 5  # A rare category's mean is shrunk toward the middle.
        means = (members @ features)[:, owner != j] / sizes
        score = means @ np.linalg.svd(means * np.sqrt(sizes), full_matrices=False)[2][:1].T
        score = np.round(score.sum(axis=1), 9)
        orders[j] = np.argsort(-score if score[0] > 0 else score, kind="stable")
    return orders


def exact_relations(
    columns: Sequence[np.ndarray], names: Sequence[Hashable], numeric: Sequence[bool]
) -> list[str]:
    """Sentences that name the columns which others determine."""
    notes, kept, seen = [], [], {}
    for j, column in enumerate(columns):
        ranks = pseudo_obs(column)
        if not np.nanmin(ranks) < np.nanmax(ranks):
            continue
        steps = np.nan_to_num(np.round((2 * ranks - 1) * (np.sum(~np.isnan(ranks)) + 1)), nan=0.5)
        lead = np.sign(steps[np.argmax(np.abs(steps) >= 1)])
        first = seen.setdefault(hash(np.where(steps == 0.5, 0.5, lead * steps + 0.0).tobytes()), j)
        if first == j or len(column) < 10:
            kept.append(j)
        elif np.array_equal(column, columns[first], equal_nan=True):
            notes.append(f"{names[j]!r} duplicates {names[first]!r}")
        else:
            notes.append(f"{names[j]!r} is a monotone function of {names[first]!r}")
    if not kept:
        return notes
    step = -(-len(columns[0]) // max(_MOST_ROWS, 4 * len(kept)))
    table = np.column_stack([columns[j][::step] for j in kept])
    table, labels = table[~np.isnan(table).any(axis=1)], [repr(names[j]) for j in kept]
    sums = [place for place, j in enumerate(kept) if numeric[j]]
    return notes + _sums(table[:, sums], [labels[place] for place in sums]) + _functions(table, labels)


def _sums(table: np.ndarray, labels: list[str]) -> list[str]:
    if len(table) < 2 * table.shape[1] + 10 or table.shape[1] < 3:
        return []
    varies = np.flatnonzero(np.ptp(table, axis=0) > 0)
    centred = table[:, varies] - table[:, varies].mean(axis=0)
    triangle = np.linalg.qr(centred / np.linalg.norm(centred, axis=0), "r")
    notes, free = [], np.abs(np.diag(triangle)) > 1e-6
    for j in np.flatnonzero(~free):
        earlier = np.flatnonzero(free[:j])
        weights = np.asarray(scipy.linalg.lstsq(triangle[:, earlier], triangle[:, j])[0])  # pyright: ignore
        parts = ", ".join(labels[varies[i]] for i in earlier[np.abs(weights) > 1e-5])
        notes.append(f"{labels[varies[j]]} is a linear combination of {parts}")
    return notes


def _functions(table: np.ndarray, labels: list[str]) -> list[str]:
    """By Chatterjee's coefficient: whether one column's ranks barely move between neighbours in another."""
    n, dim = table.shape
    if n < 100 or dim > _MOST_COLUMNS:
        return []
    ranks, notes = pseudo_obs(table), {}
    # Shuffled, or the order of the rows would break ties in a telling way.
    ranks = np.random.default_rng(0).permutation(ranks)
    chance = np.abs(np.diff(ranks, axis=0)).sum(axis=0)
    for i in range(dim):
        moved = np.abs(np.diff(ranks[np.argsort(ranks[:, i], kind="stable")], axis=0)).sum(axis=0)
        for j in np.flatnonzero(moved < min(15 / n, 0.07) * chance).tolist():
            if i != j:
                notes.setdefault(
                    frozenset((i, j)), f"{labels[j]} is a function of {labels[i]}, or very nearly"
                )
    return list(notes.values())
