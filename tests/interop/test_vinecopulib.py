import json

import numpy as np
import pytest
import pyvinecopulib as pv

import jaxcop as jc
from jaxcop import pairs
from jaxcop.interop import from_vinecopulib, to_vinecopulib
from jaxcop.interop.vinecopulib import _BOUNDS
from tests.cases import KEY, TYPICAL, approx, every_family, gaussian_rows, member, v_shaped_rows

U = np.random.default_rng(0).uniform(0.01, 0.99, (11, 2))
METHODS = ["pdf", "hfunc1", "hfunc2", "hinv1", "hinv2"]


@every_family
def test_conventions_and_bounds_are_the_peers(family):
    for rotation in family._rotations:
        kind, values = getattr(pv.BicopFamily, family.__name__.lower()), np.array(TYPICAL[family])[:, None]
        peer = pv.Bicop(family=kind, rotation=rotation, parameters=values)
        pair = from_vinecopulib(peer.to_json())
        assert repr(pair) == repr(member(family, rotation=rotation))
        for method in METHODS:
            np.testing.assert_allclose(getattr(pair, method)(U), getattr(peer, method)(U), rtol=1e-6)
        assert pair.tau() == approx(peer.tau, rel=1e-6)
        np.testing.assert_array_equal(pv.Bicop.from_json(to_vinecopulib(pair)).pdf(U), peer.pdf(U))
    np.testing.assert_allclose(
        _BOUNDS[family.__name__], np.c_[peer.parameters_lower_bounds, peer.parameters_upper_bounds]
    )


@pytest.mark.parametrize("trees", [0, 1, 2])
def test_a_tll_vine_comes_in_exactly_and_goes_out_unchanged(trees):
    u = np.c_[v_shaped_rows(500), v_shaped_rows(500)[:, 0] ** 2 * gaussian_rows(0, 500, 1)[:, 0]]
    peer = pv.Vinecop.from_data(
        u, controls=pv.FitControlsVinecop(family_set=[pv.BicopFamily.tll], trunc_lvl=trees)
    )
    vine = from_vinecopulib(peer.to_json())
    np.testing.assert_allclose(vine.log_prob(u), peer.logpdf(u), atol=1e-6)
    again = pv.Vinecop.from_json(to_vinecopulib(vine))
    np.testing.assert_array_equal(again.logpdf(u), peer.logpdf(u))
    assert vine.num_params == approx(peer.npars)


def test_asymmetric_edges_are_transposed_into_the_peers_columns():
    tawn = [member(pairs.Tawn, (0.3, 0.8, 1.6), rotation) for rotation in (0, 90, 180, 270)]
    structure = jc.Structure.from_edges([[(1, 0), (1, 2), (3, 1)], [(2, 0), (2, 3)]])
    vine, u = jc.Vine(structure, [tawn[:3], tawn[2:]]), np.random.default_rng(0).uniform(size=(100, 4))
    peer = pv.Vinecop.from_json(to_vinecopulib(vine))
    np.testing.assert_allclose(vine.log_prob(u), peer.logpdf(u), atol=1e-8)
    np.testing.assert_allclose(vine.rosenblatt(u), peer.rosenblatt(u), atol=1e-8)


@pytest.mark.parametrize(
    ("rows", "loss"),
    [(gaussian_rows(0.5, 2000), 1e-4), (v_shaped_rows(2000), 2e-3), (gaussian_rows(0.95, 2000), 5e-3)],
)
def test_exporting_a_kernel_loses_what_the_docs_say(rows, loss):
    kernel = pairs.Kernel.from_data(rows)
    u = np.asarray(kernel.sample(KEY, 200_000))
    exported = pv.Bicop.from_json(to_vinecopulib(kernel))
    assert abs(np.mean(kernel.log_prob(u) - np.log(exported.pdf(u)))) < loss


def altered(**entries):
    return json.dumps(json.loads(to_vinecopulib(pairs.Frank(2))) | entries)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: from_vinecopulib("model.json"), "not the JSON text"),
        (lambda: from_vinecopulib("{}"), "no entry 'structure'"),
        (lambda: from_vinecopulib(altered(fam="Plackett")), "unknown family 'Plackett'"),
        (lambda: from_vinecopulib(altered(rot=90)), "rotation 90"),
        (lambda: from_vinecopulib(altered(fam="BB1")), "takes 2 parameters"),
        (lambda: to_vinecopulib(pairs.Elliptical(0.5)), "does not have"),
        (lambda: to_vinecopulib(pairs.Student(0.5, 80)), r"df in \[2, 50\]"),
        (lambda: to_vinecopulib(pairs.Frank([1, 2])), "vary by row"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()
