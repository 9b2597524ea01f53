import json
import os
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy import stats

import jaxcop as jc
from jaxcop import pairs
from jaxcop.margins.registry import FAMILIES as MARGINS
from jaxcop.pairs.registry import FAMILIES, STATED
from jaxcop.storage.files import _checksum
from tests.cases import KEY, TYPICAL, approx, member, random_vine, v_shaped_rows
from tests.margins.cases import CONTINUOUS, COUNTS, OTHERS

FIXTURES = Path(__file__).parent / "fixtures"
OUTPUTS = json.loads((FIXTURES / "v2_outputs.json").read_text())
U = np.random.default_rng(0).uniform(size=(100, 5))


def assert_identical(first, second):
    assert jax.tree.structure(first) == jax.tree.structure(second)
    for a, b in zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True):
        np.testing.assert_array_equal(a, b, strict=True)


def test_round_trip_keeps_every_bit(tmp_path, bits):
    kernel = pairs.Kernel.from_data(v_shaped_rows(600))
    models = [member(family, rotation=family._rotations[-1]) for family in TYPICAL]
    models += [kernel, pairs.Independence(), pairs.Student(np.linspace(0, 0.9, 7), 4.0)]
    models += [jc.Vine(jc.Structure.dvine([1, 0, 2]), edges) for edges in ([], [models[-1:] * 2, [kernel]])]
    for model in models:
        jc.save(model, tmp_path / "model.json")
        assert_identical(jc.load(tmp_path / "model.json"), model)


def test_round_trip_keeps_outputs(tmp_path):
    gaps = np.where(U > 0.97, np.nan, jc.pseudo_obs(U.cumsum(axis=1)))
    vine = jc.fit_vine(gaps, ["independence", "gaussian"], 3)
    jc.save(vine, tmp_path / "vine.json")
    loaded = jc.load(tmp_path / "vine.json")
    np.testing.assert_array_equal(loaded.log_prob(U), vine.log_prob(U))
    np.testing.assert_array_equal(loaded.sample(KEY, 100), vine.sample(KEY, 100))
    assert loaded.summary() == vine.summary()


def test_files_of_format_1_still_open():
    """These files must never be rewritten."""
    assert jc.load(FIXTURES / "v1_structure.json") == jc.Structure.cvine([2, 0, 1, 3], 2)
    assert jc.load(FIXTURES / "v1_pair.json").pdf([0.95, 0.05]) == approx(15.8763, abs=1e-4)
    vine = jc.load(FIXTURES / "v1_vine.json")
    found = [pair for tree in vine.pairs for pair in tree]
    assert {pair.family for pair in found} == {
        name for name, family in FAMILIES.items() if family not in STATED
    }
    for pair, family in zip(found, TYPICAL, strict=False):
        assert_identical(pair, member(family, rotation=family._rotations[-1]))
    assert vine.structure == jc.Structure.dvine([3, 1, 0, 5, 2, 4])
    assert [float(pair.pdf([0.3, 0.6])) for pair in found[11:13]] == approx([0.92, 0.92])


def test_files_of_format_2_still_open():
    """These files must never be rewritten."""
    assert jc.load(FIXTURES / "v2_margin.json").cdf(1.0) == approx(0.25 + 0.75 * 0.5)
    assert jc.load(FIXTURES / "v2_copula.json").cdf([0.5] * 3) == approx(0.25)
    model = jc.load(FIXTURES / "v2_joint.json")
    assert model.names == ("time", "count", "kind")
    assert model.columns["kind"].labels == ("a", "b")
    assert model.copula.discrete == (1, 2)
    assert model.log_prob({"time": 1.7e9 + 1, "count": 2, "kind": "a"}) == approx([-3.551591], abs=1e-6)
    assert str(model.sample(KEY, 3).dtypes.tolist()[1]) == "int64"
    assert "Poisson" in str(model)


@pytest.mark.parametrize("name", OUTPUTS)
def test_every_family_of_format_2_keeps_its_densities_and_draws(name):
    """Version 0.3.0 wrote these files and their outputs. They must never be rewritten."""
    model, expected = jc.load(FIXTURES / "v2" / f"{name}.json"), OUTPUTS[name]
    np.testing.assert_allclose(model.sample(jax.random.key(7), 5), expected["draws"], rtol=1e-9)
    np.testing.assert_allclose(model.log_prob(np.array(expected["draws"])), expected["log_prob"], atol=1e-9)
    with jax.enable_x64(False):
        draws = jc.load(FIXTURES / "v2" / f"{name}.json").sample(jax.random.key(7), 5)
    np.testing.assert_allclose(draws, expected["draws32"], rtol=1e-4, atol=1e-5)


def test_what_is_new_in_format_3_keeps_its_densities_draws_and_remarks():
    """These files must never be rewritten."""
    for name, expected in json.loads((FIXTURES / "v3_outputs.json").read_text()).items():
        model = jc.load(FIXTURES / "v3" / f"{name}.json")
        np.testing.assert_allclose(model.sample(jax.random.key(7), 5), expected["draws"], rtol=1e-9)
        np.testing.assert_allclose(
            model.log_prob(np.array(expected["draws"])), expected["log_prob"], atol=1e-9
        )
        assert expected["says"] in str(model)


def test_the_fixtures_cover_every_family():
    kinds = {"pair": FAMILIES, "margin": MARGINS, "copula": jc.copulas.FAMILIES}
    assert {f"{kind}_{name}" for kind, families in kinds.items() for name in families} <= OUTPUTS.keys()


def test_every_margin_and_copula_round_trips(tmp_path):
    m, x = jc.margins, np.random.default_rng(0).standard_t(3, 200)
    models = (
        [margin for margin, _ in CONTINUOUS + COUNTS]
        + OTHERS
        + [jc.fit_margin(x, name) for name in ("kernel", "kernelpareto")]
    )
    models += [
        m.Shifted(m.Guarded(m.Inflated(m.Rounded(m.Uniform(0, 9)), [0], [0.1]), 1, 2), 1e9, 0.5),
        m.PointMass(2),
        m.Categorical([0.3, 0.7]),
    ]
    models += [
        jc.copulas.Student(np.eye(2), 3),
        jc.copulas.Joe(2, 4),
        jc.copulas.Empirical([[1, 2], [2, 1]], 1),
    ]
    for model in models:
        jc.save(model, tmp_path / "model.json")
        assert_identical(jc.load(tmp_path / "model.json"), model)
    with pytest.raises(TypeError, match="column 'a' cannot be saved"):
        jc.save(jc.Joint({"a": stats.norm(), "b": m.Normal(0, 1)}, pairs.Frank(2)), tmp_path / "model.json")


@pytest.mark.parametrize(("ending", "encoding"), [("\r\n", "utf-8-sig"), ("\r", "utf-8"), ("\r\n", "utf-16")])
def test_other_line_ends_and_a_byte_order_mark_do_no_harm(tmp_path, ending, encoding):
    text = (FIXTURES / "v1_vine.json").read_text().replace("\n", ending)
    (tmp_path / "vine.json").write_bytes(text.encode(encoding))
    assert_identical(jc.load(tmp_path / "vine.json"), jc.load(FIXTURES / "v1_vine.json"))


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "model.json"
    jc.save(pairs.Frank(2), path)
    with pytest.raises(ValueError, match=r"not saved.*theta"):
        jc.save(jax.tree.map(lambda theta: theta * np.nan, pairs.Frank(2)), path)

    def full_disk(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        jc.save(pairs.Frank(3), path)
    assert (jc.load(path).theta, list(tmp_path.iterdir())) == (2, [path])


def rewritten(path, name, change):
    """A changed fixture with a valid checksum."""
    document = json.loads((FIXTURES / name).read_text())
    change(document["model"])
    path.write_text(json.dumps(document | {"sha256": _checksum(document["model"])}))
    return path


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:100], "damaged"),
        (lambda text: "", "damaged"),
        (lambda text: "[" * 100_000, "damaged"),
        (lambda text: text.replace('"rotation": 90', '"rotation": 180'), "checksum"),
        (lambda text: text.replace('"version": 1', '"version": 4'), "Upgrade jaxcop"),
        (lambda text: jc.interop.to_vinecopulib(pairs.Frank(2)), "from_vinecopulib"),
    ],
)
def test_damaged_foreign_and_newer_files(tmp_path, change, message):
    (tmp_path / "model.json").write_text(change((FIXTURES / "v1_pair.json").read_text()))
    with pytest.raises(ValueError, match=message):
        jc.load(tmp_path / "model.json")


def test_a_declared_size_takes_no_memory(tmp_path):
    path = rewritten(
        tmp_path / "m.json", "v1_pair.json", lambda m: m["parameters"]["theta"].update(shape=[10**6] * 3)
    )
    with pytest.raises(ValueError, match="declared with shape"):
        jc.load(path)


def test_only_models_can_be_saved(tmp_path):
    with pytest.raises(TypeError, match="model and then a path"):
        jc.save(tmp_path / "m.json", random_vine(3, [pairs.Frank]))
