import itertools

import numpy as np
import pytest
from scipy import stats

from jaxcop.execution.choice import choose_for_fit
from jaxcop.fitting.arguments import as_weights
from jaxcop.fitting.vines.criteria import CRITERIA
from jaxcop.fitting.vines.data import CheckedRows
from jaxcop.fitting.vines.trees import Spanning

pytestmark = pytest.mark.usefixtures("mode")


def strengths(name, z, weights=None):
    data = CheckedRows(z, True, as_weights(weights, len(z)), z.shape[1]).on(choose_for_fit(0))
    pairs = np.array(list(itertools.combinations(range(data.dim), 2)))
    return pairs, CRITERIA[name](data.scores, pairs)


@pytest.mark.parametrize("n", [300, 1400])
def test_weighted_tau_with_ties_is_scipys_on_repeated_rows(n, bits):
    rng = np.random.default_rng(0)
    z, counts = rng.normal(size=(n, 4)) @ rng.normal(size=(4, 4)), rng.integers(0, 4, n)
    z[:, :2] = z[:, :2].round()
    pairs, found = strengths("tau", z, counts)
    repeated = np.repeat(z, counts, axis=0)
    expected = [abs(stats.kendalltau(*repeated[:, pair].T)[0]) for pair in pairs]
    np.testing.assert_allclose(found, expected, atol={64: 1e-12, 32: 1e-5}[bits])


def test_correlation_across_several_blocks():
    z = np.random.default_rng(0).normal(size=(200, 40)).cumsum(axis=1)
    pairs, found = strengths("correlation", z)
    np.testing.assert_allclose(found, np.abs(np.corrcoef(z.T))[tuple(pairs.T)], atol=1e-9)


def test_only_information_sees_a_v_shape():
    x, noise, other = np.random.default_rng(0).normal(size=(3, 500))
    z = stats.norm.ppf(stats.rankdata(np.c_[x, np.abs(x) + 0.2 * noise, other], axis=0) / 501)
    assert strengths("spearman", z)[1].max() < 0.15
    first, *rest = strengths("information", z)[1]
    assert first > 0.6 > 0.15 > max(rest)


def test_tree_is_maximal_and_ties_go_to_the_first_pair():
    def choose(values):
        return Spanning(4, [], lambda *_: np.array(values)).choose(0, lambda: None).tolist()

    assert choose([0.9, 0.8, 0, 0.85, 0.1, 0]) == [[0, 1], [1, 2], [1, 3]]
    assert choose(0.5 + 1e-14 * np.arange(6)) == [[0, 1], [0, 2], [0, 3]]
