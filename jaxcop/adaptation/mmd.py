"""Permutation tests by the maximum mean discrepancy, in time linear in the rows.

The Gaussian kernel is replaced by a few features (Nyström's), so that a group is summed up by their mean.
"""

import numpy as np
import scipy

from jaxcop.data.ranks import strict_ranks

_LANDMARKS, _AXIS_LANDMARKS, _POINTS_FOR_MEDIAN = 64, 7, 400
_NUMBERS_AT_ONCE = 2**22


def _features(x: np.ndarray, landmarks: np.ndarray, bandwidth: float) -> np.ndarray:
    def kernel(points: np.ndarray) -> np.ndarray:
        return np.exp(-(np.minimum(np.abs(points[:, None] - landmarks) / bandwidth, 40) ** 2) / 2)

    values, vectors = np.linalg.eigh(kernel(landmarks))
    kept = values > 1e-10 * values[-1]
    return kernel(x) @ (vectors[:, kept] / np.sqrt(values[kept]))


def _median_distance(points: np.ndarray) -> float:
    """Among points that differ, so that a column of mostly zeros has a bandwidth too."""
    distances = scipy.spatial.distance.pdist(
        points[:: -(-len(points) // _POINTS_FOR_MEDIAN)].reshape(-1, points[0].size)
    )
    return float(np.median(distances[distances > 0])) if distances.any() else 1.0


def _statistic(sums: list[np.ndarray], own: list[np.ndarray], sizes: list[int]) -> np.ndarray:
    """The unbiased MMD², from each group's sum of features and of their squared lengths."""
    within = ((np.sum(s * s, axis=-1) - o) / (n * (n - 1)) for s, o, n in zip(sums, own, sizes, strict=True))
    return sum(within) - 2 * np.sum(sums[0] * sums[1], axis=-1) / (sizes[0] * sizes[1])


def deal(rng: np.random.Generator, n: int, m: int, permutations: int) -> np.ndarray:
    """Which of the pooled rows are in the second group: first as observed, and then at random."""
    observed = np.arange(n + m) >= n
    return np.r_[observed[None], rng.permuted(np.tile(observed, (permutations, 1)), axis=1)]


def margin_statistics(x: np.ndarray, deals: np.ndarray, bandwidth: float | None = None) -> np.ndarray:
    """MMD² of the pooled values `x` under each deal."""
    levels, index = np.unique(x, return_inverse=True)
    spread = np.r_[
        np.quantile(x, np.linspace(0, 1, _LANDMARKS // 2)),
        np.linspace(np.quantile(x, 0.01), np.quantile(x, 0.99), _LANDMARKS // 2),
    ]
    features = _features(
        levels, levels if len(levels) <= _LANDMARKS else np.unique(spread), bandwidth or _median_distance(x)
    )[index]
    features = np.c_[features, np.sum(features**2, axis=1)]
    second = np.concatenate([part @ features for part in _parts(deals)])
    groups, m = [features.sum(axis=0) - second, second], int(deals[0].sum())
    return _statistic([g[:, :-1] for g in groups], [g[:, -1] for g in groups], [len(x) - m, m])


def _parts(deals: np.ndarray) -> list[np.ndarray]:
    return np.array_split(deals, min(len(deals), 1 + 8 * deals.size // _NUMBERS_AT_ONCE))


def copula_statistics(rng: np.random.Generator, pairs: np.ndarray, deals: np.ndarray) -> np.ndarray:
    """MMD² of the pooled rows of `pairs`, which are ranked again within each group after every deal.

    The observed groups have perfectly even margins. Without that step the dealt ones would not, and the test
    would almost never reject.
    """
    u, sizes = np.empty(pairs.shape), [int(np.sum(~deals[0])), int(deals[0].sum())]
    for members in (~deals[0], deals[0]):
        u[members] = strict_ranks(pairs[members], rng.random((2, members.sum())).T) / (members.sum() + 1)
    by_first, by_second = np.lexsort((rng.random(u.T.shape), u.T))
    place, bandwidth = by_second.argsort()[by_first], _median_distance(u)
    # The kernel is a product over the two axes, and a group's ranks are always 1, ..., size.
    landmarks = (1 - np.cos(np.pi * (np.arange(_AXIS_LANDMARKS) + 0.5) / _AXIS_LANDMARKS)) / 2
    tables = [_features(np.arange(1, size + 1) / (size + 1), landmarks, bandwidth) for size in sizes]

    def summed(members: np.ndarray, table: np.ndarray) -> np.ndarray:
        ranks = (members[:, by_second].cumsum(axis=1, dtype=np.int32) - 1)[:, place][members[:, by_first]]
        return (table.T @ table[ranks.reshape(len(members), -1)]).reshape(len(members), -1)

    sums = [np.concatenate([summed(part == side, tables[side]) for part in _parts(deals)]) for side in (0, 1)]
    return _statistic(sums, [np.array(size) for size in sizes], sizes)


def p_value(statistics: np.ndarray) -> float:
    """The observed statistic is the first, and counts among those at least as large."""
    return float(np.mean(statistics >= statistics[0] - 1e-12))
