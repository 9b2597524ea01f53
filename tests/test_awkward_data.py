"""Tables of the kinds that break copula libraries, through the default fits."""

import hashlib
import subprocess
import sys
import textwrap
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy import stats

import jaxcop as jc
from tests.cases import KEY, approx, gaussian_rows

RNG = np.random.default_rng(0)
Z, E = RNG.normal(size=400), RNG.normal(size=400)


def test_more_columns_than_rows():
    correlation = 0.7 + 0.3 * np.eye(24)
    u, information = gaussian_rows(correlation, 420), -np.linalg.slogdet(correlation)[1] / 2
    vine = jc.fit_vine(jc.pseudo_obs(u[:20]))
    assert vine.log_prob(u[20:]).mean() > information / 3
    assert np.isfinite(vine.sample(KEY, 400)).all()


def test_pure_noise_in_many_columns_costs_little():
    u = RNG.uniform(size=(440, 24))
    assert jc.fit_vine(jc.pseudo_obs(u[:40])).log_prob(u[40:]).mean() > -1


def test_two_rows_are_refused_and_three_give_a_usable_model():
    x = np.array([[1.5, 20.1], [2.5, 10.7], [0.3, 31.2]])
    for fit in (
        jc.fit,
        lambda x: jc.fit_vine(jc.pseudo_obs(x)),
        lambda x: jc.fit_copula(jc.pseudo_obs(x), "gaussian"),
    ):
        with pytest.raises(ValueError, match="at least 3, and got 2"):
            fit(x[:2])
    assert np.isfinite(jc.fit_vine(jc.pseudo_obs(x)).log_prob(RNG.uniform(size=(400, 2)))).all()


@pytest.mark.parametrize("noise", [1e-2, 1e-4, 1e-9])
def test_nearly_perfect_dependence(noise):
    u = jc.pseudo_obs(np.c_[Z, Z + noise * E, -Z + noise * E[::-1], Z + E])
    vine = jc.fit_vine(u[::2])
    draws = np.asarray(vine.sample(KEY, 400))
    assert np.median(vine.log_prob(u[1::2])) > 7
    assert np.isfinite(vine.log_prob(u)).all()
    assert np.corrcoef(draws.T)[0] == approx(np.corrcoef(u.T)[0], abs=0.08)
    assert np.abs(draws[:, 0] + draws[:, 2] - 1).mean() < 0.01


def test_heavy_ties_keep_their_shares_and_their_dependence():
    x = np.c_[Z > 1.3, np.maximum(Z + E - 1, 0), np.round(E / 2)]
    model = jc.fit(
        x,
        {2: "categorical", 1: lambda x: jc.fit_margin(x, "exponential", atoms=[0])},
        families=["gaussian", "kernel"],
    )
    draws = np.asarray(model.sample(KEY, 3000))
    assert np.mean(draws == 0, axis=0) == approx(np.mean(x == 0, axis=0), abs=0.03)
    assert stats.spearmanr(draws).statistic == approx(stats.spearmanr(x).statistic, abs=0.1)


def test_counts_get_their_left_limits_from_the_library():
    x = RNG.poisson([2, 5], (150, 2))
    u, lower = jc.discrete_obs(x)
    assert lower == approx(np.mean(x[:, None] > x, axis=1))
    with pytest.raises(ValueError, match=r"left limits.*discrete_obs"):
        jc.fit_vine(u, ["gaussian"], None, lower=lower).log_prob(u)


def test_a_constant_column_is_a_point_mass():
    model = jc.fit(np.c_[Z, np.full(400, 7.25), E], "normal")
    assert (model.sample(KEY, 400)[:, 1] == 7.25).all()


def test_gaps_are_never_ranked_and_each_edge_counts_its_rows():
    x = np.c_[Z, Z + E, E]
    x[[3, 77], 1] = np.nan
    u = jc.pseudo_obs(x)
    assert np.flatnonzero(np.isnan(u[:, 1])).tolist() == [3, 77]
    assert [line.split()[-1] for line in jc.fit_vine(u).summary().splitlines()[3:]] == ["398"] * 3


def fingerprint():
    """Of a fit to a table whose criteria are tied."""
    x = np.c_[Z, Z + E, Z - E]
    vine = jc.fit_vine(jc.pseudo_obs(np.r_[x, x[:, [0, 2, 1]]]), ["gaussian"], None)
    parts = (
        *vine.structure.inputs,
        *jax.tree.leaves(vine),
        vine.inverse_rosenblatt(np.array([[0.2, 0.5, 0.9]])),
    )
    return hashlib.sha256(b"".join(np.asarray(part).tobytes() for part in parts)).hexdigest()


@pytest.mark.skipif(sys.platform != "linux", reason="it sets the process's cores")
def test_a_fresh_process_on_one_core_gives_the_same_bits(mode):
    script = f"""
import os
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import jax, jaxcop, tests.conftest
jax.config.update("jax_disable_most_optimizations", {jax.config.read("jax_disable_most_optimizations")})
from tests.test_awkward_data import fingerprint
with jaxcop.execution({mode!r}):
    print(fingerprint())
"""
    command = [sys.executable, "-c", textwrap.dedent(script)]
    found = subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True)
    assert found.strip() == fingerprint()
