"""Shrinkage, long and wide tables, memory, and fits that stop and go on."""

import tracemalloc

import numpy as np
import pytest

import jaxcop as jc
from jaxcop import pairs
from jaxcop.execution.choice import choose_for_fit
from jaxcop.fitting.vines import criteria, trees
from jaxcop.fitting.vines.data import CheckedRows
from tests.cases import KEY, TYPICAL, approx, every_family, gaussian_rows, member

GAUSSIAN = ["independence", "gaussian"]
CHAIN = gaussian_rows(0.6 ** np.sqrt(np.abs(np.subtract.outer(range(6), range(6)))), 400)


@every_family
def test_shrinking_runs_from_the_fit_to_independence(family):
    stack = member(family, np.outer(TYPICAL[family], np.ones(3)))._shrunk(np.array([1, 0.5, 0]))
    whole, half, none = np.abs(family(**{name: getattr(stack, name) for name in family._parameters()}).tau())
    assert whole == approx(abs(member(family).tau()))
    assert whole > half > 0.01 > none


def test_shrinking_fits_new_rows_better_and_leaves_strong_edges():
    """One strong pair, and many correlations about as large as their standard errors."""
    correlation = np.corrcoef(np.random.default_rng(2).normal(size=(24, 150)))
    correlation[0, 1:] = correlation[1:, 0] = 0.97 * correlation[1, 1:]
    train, test = gaussian_rows(correlation, 150), gaussian_rows(correlation, 3000, 1)
    plain, shrunk = (jc.fit_vine(train, GAUSSIAN, None, shrink=each) for each in (False, True))
    assert shrunk.log_prob(test).mean() > plain.log_prob(test).mean() + 0.05
    assert np.max(shrunk.stacks[0].rho) == approx(np.max(plain.stacks[0].rho), abs=0.01)


def test_intervals_are_not_moved_by_shrinking():
    u = gaussian_rows(0.2, 400)
    plain, shrunk = (jc.standard_errors(jc.fit_vine(u, GAUSSIAN, shrink=each), u) for each in (False, True))
    assert plain.estimate - shrunk.estimate > 0.3 * plain.stderr
    assert np.ravel(shrunk.interval()) == approx(np.ravel(plain.interval()), abs=0.1 * plain.stderr[0])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"truncate": None},
        {"target": 2},
        {"given": [5, 0]},
        {"structure": jc.Structure.cvine(range(6))},
        {"lower": True},
    ],
    ids=lambda options: "".join(options),
)
def test_an_interrupted_fit_goes_on_to_the_same_vine(options, tmp_path):
    u = CHAIN
    if "lower" in options:
        u, lower = jc.discrete_obs(np.c_[np.round(4 * CHAIN[:, :2]), CHAIN[:, 2:]], [0, 1])
        options = {"lower": lower}

    def stop_at_two(vine):
        jc.save(vine, tmp_path / "vine.json")
        if vine.num_trees == 2:
            raise KeyboardInterrupt

    whole = jc.fit_vine(u, GAUSSIAN, **options)
    with pytest.raises(jc.Interrupted, match="after 2 trees") as stopped:
        jc.fit_vine(u, GAUSSIAN, callback=stop_at_two, **options)
    assert whole.num_trees > 2
    for start in (stopped.value.vine, jc.load(tmp_path / "vine.json")):
        resumed = jc.fit_vine(u, GAUSSIAN, resume=start, **options)
        assert resumed.layout == whole.layout
        np.testing.assert_array_equal(resumed.stacks[0].rho, whole.stacks[0].rho)


def test_a_joint_fit_goes_on_too():
    seen = []
    whole = jc.fit(CHAIN, "normal", families=GAUSSIAN, callback=seen.append)
    resumed = jc.fit(CHAIN, "normal", families=GAUSSIAN, resume=seen[0], callback=(later := []).append)
    assert len(later) == len(seen) - 1
    np.testing.assert_array_equal(resumed.log_prob(CHAIN), whole.log_prob(CHAIN))


def test_a_vine_of_another_fit_is_not_resumed():
    vine = jc.fit_vine(CHAIN, GAUSSIAN, 1)
    for options, message in [
        ({"u": CHAIN[:, :4]}, "resume has 6 variables"),
        ({"target": 3}, "not fitted for this target"),
        ({"structure": jc.Structure.cvine(range(6))}, "Tree 0 of resume"),
        ({"resume": "vine.json"}, "resume must be a vine"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            jc.fit_vine(**{"u": CHAIN, "families": GAUSSIAN, "resume": vine} | options)


def test_what_cannot_fit_in_memory_is_refused_before_any_work():
    with pytest.raises(
        MemoryError, match=r"1,000,000,000 rows of 1,000 variables needs about [\d,.]+ GB.*sample"
    ):
        jc.fit_vine(np.broadcast_to(0.5, (10**9, 1000)))
    with pytest.raises(MemoryError, match=r"edges needs about.*truncate"):
        jc.fit_vine(np.broadcast_to(0.5, (3, 300_000)), truncate=None)
    with pytest.raises(MemoryError, match="rows of 1,000 variables"):
        jc.fit(np.broadcast_to(0.5, (10**9, 1000)))
    vine = jc.Vine(jc.Structure.dvine([0, 1]), [[pairs.Frank(2)]])
    for model in (vine, vine.pair(0, 0), jc.copulas.Clayton(2, 3), jc.margins.Normal(0, 1)):
        with pytest.raises(MemoryError, match="fewer rows"):
            model.sample(KEY, 10**13)


def test_a_long_table_is_fitted_in_pieces_to_the_closed_form(mode):
    """A Gaussian vine's parameters are the partial correlations."""
    z = np.random.default_rng(0).normal(size=(70_000, 3)) @ np.array(
        [[1, 0.8, 0.3], [0, 0.6, 0.5], [0, 0, 0.8]]
    )
    z = (z - z.mean(axis=0)) / z.std(axis=0)
    vine = jc.fit_vine(z, ["gaussian"], None, criterion="spearman", scale="normal")
    precision = np.linalg.inv(np.corrcoef(z.T))
    assert vine.structure.edge(1, 0) == (0, 2, (1,))
    assert vine.pair(1, 0).rho == approx(
        -precision[0, 2] / np.sqrt(precision[0, 0] * precision[2, 2]), abs=1e-4
    )


def test_trees_of_a_long_table_are_chosen_on_rows_drawn_by_weight(mode):
    x, noise = np.random.default_rng(0).normal(size=(2, 70_000))
    heavy = np.arange(70_000) % 100 == 0
    data = CheckedRows.of(
        np.c_[x, np.where(heavy, x, noise)], None, None, np.where(heavy, 99, 1), "normal"
    ).on(choose_for_fit(0))
    scores = criteria.thinned(data.scores)
    assert scores.to_host().shape[1] < 35_000
    assert criteria.CRITERIA["correlation"](scores, np.array([[0, 1]])) == approx([0.5], abs=0.03)


def test_pairs_taken_in_pieces_give_the_same_trees(monkeypatch):
    u = jc.pseudo_obs(np.random.default_rng(0).normal(size=(150, 24)).cumsum(axis=1) % 3)
    whole = jc.fit_vine(u, GAUSSIAN, 3, criterion="spearman")
    monkeypatch.setattr(trees, "_PAIRS_AT_ONCE", 20)
    assert jc.fit_vine(u, GAUSSIAN, 3, criterion="spearman").structure == whole.structure


def test_a_truncated_vine_takes_memory_by_its_edges():
    """One d x d table of floats would be 72 MB."""
    structure = jc.Structure.dvine(range(3000), 2)
    edges = [[pairs.Gaussian(0.5)] * 2999, [pairs.Gaussian(0.1)] * 2998]
    tracemalloc.start()
    try:
        vine = jc.Vine(structure, edges)
        assert np.isfinite(vine.log_prob(vine.sample(KEY, 4))).all()
        assert "3000 variables" in str(vine)
        assert tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()
