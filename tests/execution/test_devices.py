"""Many devices give the model of one: four virtual CPU devices here, and two processes."""

import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import jaxcop as jc
from jaxcop import pairs
from jaxcop.fitting.vines import growth
from tests.cases import KEY
from tests.two_processes import FAMILIES, table

pytestmark = pytest.mark.usefixtures("on_xla")
# The tolerance that docs/large.md states.
CLOSE = {"atol": 1e-9, "rtol": 0}
VINE = jc.Vine(
    jc.Structure.dvine([1, 0, 2]), [[pairs.Gaussian(0.5), pairs.Clayton(2, 90)], [pairs.Gaussian(-0.3)]]
)


def mesh_of(shape=(4,), kind=AxisType.Explicit):
    return jax.make_mesh(
        shape, ("rows", "more")[: len(shape)], (kind,) * len(shape), devices=jax.devices("cpu")
    )


def sharded(array, mesh):
    return jax.device_put(array, NamedSharding(mesh, PartitionSpec("rows")))


def assert_same(vine, expected):
    assert vine.layout == expected.layout
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, **CLOSE), vine, expected)


@pytest.mark.parametrize(
    ("criterion", "shape", "kind"), [("auto", (4,), AxisType.Explicit), ("tau", (2, 2), AxisType.Auto)]
)
def test_a_sharded_fit_is_that_of_one_device(criterion, shape, kind):
    u, weights, mesh = table(), 1 + np.arange(600.0) % 3, mesh_of(shape, kind)
    expected = jc.fit_vine(u, FAMILIES, 3, weights=weights, criterion=criterion)
    vine = jc.fit_vine(sharded(u, mesh), FAMILIES, 3, weights=sharded(weights, mesh), criterion=criterion)
    assert {stack.family for stack in vine.stacks} == {"gaussian", "kernel"}
    assert_same(vine, expected)
    assert all(len(leaf.devices()) == 1 for leaf in jax.tree.leaves(vine))


def test_host_data_is_sharded_over_the_current_mesh(monkeypatch):
    u, lower = jc.discrete_obs(np.c_[np.round(5 * table()[:, [0, 3]]), table()[:, 4]], [0, 1])
    expected, tables, fit_edges = jc.fit_vine(u, ["gaussian"], None, lower=lower), [], growth.fit_edges

    def spy(data, *rest):
        tables.append(
            data.latent.ends._values.addressable_data(0).shape[1] / data.latent.ends._values.shape[1]
        )
        return fit_edges(data, *rest)

    monkeypatch.setattr("jaxcop.fitting.vines.growth.fit_edges", spy)
    with jax.set_mesh(mesh_of()):
        vine = jc.fit_vine(u, ["gaussian"], None, lower=lower)
    assert tables == [0.25, 0.25]
    assert vine.structure == expected.structure
    np.testing.assert_allclose(vine.stacks[0].rho, expected.stacks[0].rho, **CLOSE)


@pytest.mark.parametrize("kind", [AxisType.Explicit, AxisType.Auto], ids=str)
def test_density_sampling_and_gradients_are_sharded_by_row(kind):
    u, mesh = table()[:, :3], mesh_of(kind=kind)
    theta, rebuild = VINE.unconstrained()
    gradient = jax.jit(jax.grad(lambda theta, u: rebuild(theta).log_prob(u).sum()))
    results = [VINE.log_prob(sharded(u, mesh)), jax.jit(VINE.log_prob)(sharded(u, mesh))]
    with jax.set_mesh(mesh):
        results.append(VINE.sample(KEY, 600))
        odd, slopes = VINE.sample(KEY, 301), gradient(theta, sharded(u[1:49], mesh))
    for found, expected in zip(results, [VINE.log_prob(u)] * 2 + [VINE.sample(KEY, 600)], strict=True):
        assert len(found.addressable_data(0)) == 150
        np.testing.assert_allclose(found, expected, **CLOSE)
    np.testing.assert_allclose(odd, VINE.sample(KEY, 301), **CLOSE)
    np.testing.assert_allclose(slopes, gradient(theta, u[1:49]), **CLOSE)


def test_bad_sharded_rows_are_named():
    u = table()
    u[451, 1] = 1.5
    with pytest.raises(ValueError, match=r"column 1 of u holds 1\.5 in row 451"):
        jc.fit_vine(sharded(u, mesh_of()))
    with pytest.raises(ValueError, match=r"shape \(\.\.\., 3\)"):
        VINE.log_prob(sharded(table(), mesh_of()))


def test_two_processes_that_each_hold_half_the_rows(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "tests.two_processes", str(port)]
    processes = [subprocess.Popen([*command, rank, tmp_path], cwd=Path(__file__).parents[1]) for rank in "01"]
    try:
        assert [process.wait(300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    expected = jc.fit_vine(table(), FAMILIES, 2)
    for rank, rows in enumerate(np.split(np.arange(600), 2)):
        assert_same(jc.load(tmp_path / f"{rank}.json"), expected)
        found = np.load(tmp_path / f"{rank}.npz")
        np.testing.assert_allclose(found["log_prob"], expected.log_prob(table())[rows], **CLOSE)
        np.testing.assert_allclose(found["draws"], expected.sample(KEY, 600)[rows], **CLOSE)
