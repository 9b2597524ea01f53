import jax
import numpy as np
import optax
import pytest
import pyvinecopulib as pv
from scipy import optimize

import jaxcop as jc
from jaxcop import pairs
from jaxcop.execution import progress
from jaxcop.fitting.pairs.selection import penalty
from jaxcop.pairs.registry import CLASSIC
from tests.cases import (
    KEY,
    SIX,
    TYPICAL,
    approx,
    every_family,
    gaussian_rows,
    member,
    random_vine,
    shared_table,
    v_shaped_rows,
)

RNG = np.random.default_rng(0)
Z, E = RNG.normal(size=400), RNG.normal(size=400)
GAUSSIAN = ["independence", "gaussian"]


def peer_copy(pair):
    return pv.Bicop.from_json(jc.interop.to_vinecopulib(pair))


@every_family
def test_fit_finds_the_maximum(family):
    truth = member(family, rotation=family._rotations[-1])
    u = peer_copy(truth).sample(2000, seeds=[1])
    fitted = jc.fit_pair(u, [truth.family])

    def loss(values):
        return -peer_copy(member(family, values, truth._rotation)).loglik(u)

    bounds = [spec.bounds for spec in family._parameters().values()]
    best = optimize.minimize(loss, TYPICAL[family], method="Nelder-Mead", bounds=bounds)
    assert peer_copy(fitted).loglik(u) > -best.fun - 2e-3


@pytest.mark.parametrize(
    "truth",
    [pairs.Clayton(3, 90), pairs.Gumbel(20, 180), pairs.Student(0.995, 3), pairs.Frank(-6), pairs.Joe(12)],
    ids=repr,
)
def test_screening_picks_what_fitting_every_family_would(truth, bits):
    u = peer_copy(truth).sample(2000, seeds=[1])
    alone = [jc.fit_pair(u, [name]) for name in SIX[1:]]
    best = max(alone, key=lambda pair: peer_copy(pair).loglik(u) - penalty(type(pair)))
    fitted = jc.fit_pair(u, SIX)
    assert repr(fitted) == repr(best)
    assert fitted.tau() == approx(truth.tau(), abs=0.025)


def test_kernel_and_parametric_families_compete():
    assert jc.fit_pair(v_shaped_rows(2000)).family == "kernel"
    chosen = [jc.fit_pair(jc.pseudo_obs(gaussian_rows(0, 2000, seed))).family for seed in range(20)]
    assert chosen.count("independence") >= 12
    assert chosen.count("kernel") <= 3


def test_a_thin_tawn_ridge_does_not_crowd_out_real_dependence():
    for seed in range(10):
        u = jc.pseudo_obs(gaussian_rows(0.35, 400, seed))
        assert jc.fit_pair(u, "parametric").log_prob(gaussian_rows(0.35, 5000, 99)).mean() > 0.04


@pytest.mark.parametrize("optimizer", [optax.adam(0.02), optax.lbfgs()], ids=["adam", "lbfgs"])
def test_any_optax_optimiser_reaches_the_same_fit(optimizer):
    u = gaussian_rows(0.6, 400)
    assert jc.fit_pair(u, ["gaussian"], optimizer=optimizer).rho == approx(
        jc.fit_pair(u, ["gaussian"]).rho, abs=3e-4
    )


@pytest.mark.parametrize("criterion", ["tau", "information"])
def test_fitted_vine_is_close_to_the_truth(criterion, bits):
    truth = random_vine(6, CLASSIC, trees=2)
    train, test = np.split(pv.Vinecop.from_json(jc.interop.to_vinecopulib(truth)).sample(4000, seeds=[1]), 2)
    fitted = jc.fit_vine(train, SIX, criterion=criterion)
    assert fitted.log_prob(test).mean() > truth.log_prob(test).mean() - 0.04


def test_gaussian_vine_has_the_peers_structure_and_parameters():
    u = jc.pseudo_obs(RNG.normal(size=(400, 6)) @ RNG.normal(size=(6, 6)))
    ours = jc.fit_vine(u, ["gaussian"], None)
    peer = pv.Vinecop.from_data(u, controls=pv.FitControlsVinecop(family_set=[pv.BicopFamily.gaussian]))
    theirs = jc.interop.from_vinecopulib(peer.to_json())

    def by_edge(vine):
        edges = ((t, e, edge) for t in range(5) for e, edge in enumerate(vine.structure.edges(t)))
        return {(*sorted(edge[:2]), *edge.given): float(vine.pair(t, e).rho) for t, e, edge in edges}

    assert by_edge(ours) == approx(by_edge(theirs), abs=1e-3)


def test_truncation():
    chain = gaussian_rows(0.7 ** np.abs(np.subtract.outer(range(6), range(6))), 2000)
    vine = jc.fit_vine(chain, GAUSSIAN)
    assert vine.structure.edges(0) == jc.Structure.dvine(range(6)).edges(0)
    assert vine.num_trees <= 2
    assert [jc.fit_vine(chain, GAUSSIAN, trees).num_trees for trees in (0, 3, 99, None)] == [0, 3, 5, 5]
    assert jc.fit_vine(RNG.uniform(size=(2000, 6)), GAUSSIAN).num_params <= 2


def test_a_given_structure_is_kept_even_if_only_its_last_tree_matters():
    correlation, structure = (
        np.eye(6) + 0.8 * (np.eye(6, k=5) + np.eye(6, k=-5)),
        jc.Structure.dvine(range(6)),
    )
    vine = jc.fit_vine(gaussian_rows(correlation, 2000), GAUSSIAN, structure=structure)
    assert vine.structure == structure
    assert vine.pair(4, 0).rho == approx(0.8, abs=0.03)


def test_weights_act_as_repeats_and_their_scale_is_irrelevant():
    u, counts = jc.pseudo_obs(np.c_[Z, Z + E, Z**3 - E]), RNG.integers(0, 3, 400)
    weighted = jc.fit_vine(u, ["frank"], None, weights=1e-9 * counts)
    repeated = jc.fit_vine(np.repeat(u, counts, axis=0), ["frank"], None)
    assert weighted.structure == repeated.structure
    np.testing.assert_allclose(weighted.stacks[0].theta, repeated.stacks[0].theta, rtol=2e-3)


@pytest.mark.parametrize("families", ["kernel", SIX])
def test_missing_rows_and_zero_weights_act_as_absent_rows(families):
    u, keep = v_shaped_rows(400), np.arange(400) % 4 > 0
    expected = jc.fit_pair(u[keep], families).log_prob(u)
    np.testing.assert_allclose(jc.fit_pair(u, families, weights=keep).log_prob(u), expected, atol=1e-7)
    np.testing.assert_allclose(
        jc.fit_pair(np.where(keep[:, None], u, u * [np.nan, 1]), families).log_prob(u), expected, atol=1e-7
    )


def test_each_edge_uses_the_rows_it_has_and_says_so():
    x = np.c_[Z, Z + E, E]
    x[:200, 0] = x[200:, 2] = np.nan
    with pytest.warns(UserWarning, match="never seen together.*0 and 2"):
        vine = jc.fit_vine(jc.pseudo_obs(x), ["gaussian"], None)
    *edges, note = vine.summary().splitlines()[3:]
    assert "nothing is known" in note
    rows = [line.split() for line in edges]
    assert [(row[-3][:5], row[-1]) for row in rows] == [("Gauss", "200"), ("Gauss", "200"), ("Indep", "0")]


@pytest.mark.parametrize("families", [SIX, "kernel"])
def test_degenerate_tables(families, bits):
    constant = jc.fit_vine(jc.pseudo_obs(np.c_[Z, np.full(400, 7.25), Z + E]), families)
    assert [constant.structure.edge(0, e)[:2] for e in range(2) if constant.pair(0, e).num_params] == [(0, 2)]
    for x in (np.c_[Z, Z, -Z], np.c_[Z > 0, E > 0, Z > 1], RNG.normal(size=(3, 3))):
        u = jc.pseudo_obs(x)
        assert np.isfinite(jc.fit_vine(u, families).log_prob(u)).all()
    assert jc.fit_vine(jc.pseudo_obs(Z[:, None]), families).dim == 1


def test_tied_criteria_give_the_same_vine_in_any_row_order():
    x = np.c_[Z, Z + E, Z - E]
    u = jc.pseudo_obs(np.r_[x, x[:, [0, 2, 1]]])
    assert len({jc.fit_vine(RNG.permutation(u), GAUSSIAN, None).structure for _ in range(5)}) == 1


def test_a_new_data_set_compiles_nothing(compilations, on_xla):
    families = ["gaussian", "kernel"]
    jc.fit_vine(
        jc.pseudo_obs(np.c_[v_shaped_rows(450, 4), RNG.normal(size=(450, 4)).cumsum(axis=1)]), families, None
    )
    compilations.clear()
    jc.fit_vine(jc.pseudo_obs(np.c_[v_shaped_rows(400, 5), Z, np.exp(Z) * E, E]), families, None)
    assert not compilations


def test_long_fits_show_progress(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    u = jc.pseudo_obs(np.c_[Z, Z + E, E])
    jc.fit_vine(u, GAUSSIAN, progress=False)
    assert not capsys.readouterr().err
    jc.fit_vine(u, GAUSSIAN)
    assert "edge" in capsys.readouterr().err


def test_kernel_vine_does_not_collapse_on_many_stocks():
    u = jc.pseudo_obs(shared_table("sp500_returns.csv.gz").iloc[:1000, :24], KEY)
    kernel, gaussian = (
        jc.fit_vine(u[::2], each, None).log_prob(u[1::2]).mean() for each in ("kernel", ["gaussian"])
    )
    assert kernel > 0.95 * gaussian > 0


U = RNG.uniform(size=(20, 3))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"u": U * 5}, "pseudo_obs"),
        ({"u": U[0]}, r"shape \(n, d\)"),
        ({"u": U[:2]}, "too few rows"),
        ({"u": np.where(U > 0.9, np.inf, U)}, "infinities"),
        ({"families": ["gauss"]}, "must be one of.*'gaussian'"),
        ({"families": []}, "families is empty"),
        ({"truncate": -1}, "truncate must be at least 0"),
        ({"truncate": "all"}, "truncate must be 'auto'"),
        ({"criterion": "aic"}, "criterion must be one of"),
        ({"structure": jc.Structure.dvine(range(4))}, "4 variables, but u has 3"),
        ({"weights": np.ones(3)}, r"weights must have shape \(20,\)"),
        ({"weights": -np.ones(20)}, "at least 0.*row 0"),
        ({"weights": np.zeros(20)}, "too few rows"),
        ({"optimizer": "adam"}, "Optax"),
    ],
)
def test_bad_input_is_explained(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jc.fit_vine(**{"u": U} | arguments)


def test_selection_under_jit_points_to_refit():
    with pytest.raises(TypeError, match="refit"):
        jax.jit(jc.fit_vine)(U)
