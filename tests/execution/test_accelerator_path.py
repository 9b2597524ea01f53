"""On an accelerator, jobs are vmapped in wide batches instead of taken in turn. Run that code on the CPU."""

import functools
import sys

import jax
import numpy as np
import pytest

import jaxcop as jc
from jaxcop.core.arrays import to_host
from jaxcop.execution.batches import run_jobs
from jaxcop.execution.executor import Formula, RowWeights
from jaxcop.execution.on_xla import XlaExecutor
from jaxcop.fitting.pairs import edges
from jaxcop.fitting.pairs.latent import draw_inside
from jaxcop.fitting.pairs.polish import polish
from jaxcop.fitting.vines import criteria
from jaxcop.numerics.kendall import rankings
from jaxcop.pairs.oriented import Oriented, orientation
from jaxcop.pairs.registry import PARAMETRIC
from tests.cases import KEY, TYPICAL, member

ACCELERATOR = XlaExecutor(on_cpu=False)


def test_results_are_those_of_the_cpu_path():
    x, *noise = np.random.default_rng(1).normal(size=(4, 400))
    u = jc.pseudo_obs(np.c_[x, np.abs(x) + 0.3 * noise[0], x + 0.2 * noise[1], x + noise[2]])

    def results():
        vine = jc.fit_vine(u, ["independence", "gaussian", "kernel"], 2)
        assert {stack.family for stack in vine.stacks} == {"gaussian", "kernel"}
        return np.c_[vine.log_prob(u), jax.jit(vine.log_prob)(u), vine.sample(KEY, 400)]

    expected = results()
    with jc.execution(ACCELERATOR):
        np.testing.assert_allclose(results(), expected, atol=1e-6)


@pytest.mark.slow
def test_a_mixed_table_gets_the_same_model():
    z, noise = np.random.default_rng(1).normal(size=(2, 400))
    x = np.c_[np.exp(z), z + noise > 0]

    def results():
        model = jc.fit(x, {0: ["weibull", "lognormal"]}, families="gaussian")
        return np.c_[model.log_prob(x), model.predict(x, 0)]

    expected = results()
    with jc.execution(ACCELERATOR):
        np.testing.assert_allclose(results(), expected, atol=1e-6)


@pytest.mark.parametrize(("criterion", "family"), [("information", "kernel"), ("tau", "gaussian")])
def test_rows_stay_on_the_device_and_transfers_do_not_grow_with_the_edges(monkeypatch, criterion, family):
    """Each family that a tree keeps adds transfers of its own, so each fit has one."""
    trips, read = [], []

    def counted(function):
        def wrapper(array, *arguments, **options):
            if isinstance(array, jax.Array):
                read.append(array.shape)
            return function(array, *arguments, **options)

        return wrapper

    def fetch(tree):
        trips.append(tree)
        return to_host(tree)

    def transfers(dim, trees):
        trips.clear()
        read.clear()
        u = jc.pseudo_obs(
            np.random.default_rng(0).normal(size=(3000, dim)) + np.linspace(-2, 2, 3000)[:, None]
        )
        with jc.execution(ACCELERATOR):
            jc.fit_vine(u, [family], trees, criterion=criterion)
        assert all(max(shape, default=0) < 3000 for shape in read)
        return len(trips), len(read)

    transfers(13, 1)
    for name in ("batches", "xla_table"):
        monkeypatch.setattr(sys.modules[f"jaxcop.execution.{name}"], "to_host", fetch)
    for name in ("asarray", "array"):
        monkeypatch.setattr(np, name, counted(getattr(np, name)))
    one, three = transfers(13, 1), transfers(13, 3)
    assert three == transfers(16, 3)
    assert three[1] > one[1] > 0
    assert 0 < three[0] - one[0] <= 2 * 6


def test_float32_programs_lower_for_cuda_and_tpu():
    def lowers(function, *arguments):
        exported = jax.export.export(jax.jit(function), platforms=["cuda", "tpu"])(*arguments)
        assert "f64" not in exported.mlir_module()
        return exported.out_avals

    with jax.enable_x64(False):
        scores, weights = np.zeros((4, 2, 512), np.float32), np.ones(512, np.float32)
        intervals = np.zeros((4, 4, 512), np.float32)

        def batch(function, options, rows, arguments):
            jobs = functools.partial(run_jobs, Formula(function, *options), False)
            lowers(jobs, 4, (rows, arguments), (RowWeights(weights),))

        for family in PARAMETRIC:
            stack = member(family, np.outer(TYPICAL[family], np.ones(4)))
            start = Oriented(stack, *orientation(np.zeros(4, int), np.zeros(4, bool)))
            batch(polish, (None,), scores, start)
        batch(edges._describe, (True,), scores, ())
        batch(edges._smooth, (33, 64), scores, weights[:4])
        batch(draw_inside, (), intervals, weights[:4])
        batch(criteria._concordance, (), np.zeros((4, 2, 2, 512), np.int32), ())
        lowers(rankings, scores[0], weights)
        lowers(functools.partial(criteria._standardised, criteria._polynomials), scores[0], weights)

        pairs = [*map(member, PARAMETRIC), jc.pairs.Kernel(np.ones((8, 8)))]
        vine = jc.Vine(jc.Structure.dvine(range(13)), [pairs])
        u = np.full((64, 13), 0.5, np.float32)
        assert lowers(vine.log_prob, u)[0].shape == (64,)
        assert lowers(lambda key: vine.sample(key, 64), KEY)[0].shape == (64, 13)
        small = jc.Vine(jc.Structure.dvine(range(4)), [[pairs[1], pairs[3], pairs[-1]]])
        theta, rebuild = small.unconstrained()
        assert lowers(jax.grad(lambda t: rebuild(t).log_prob(u[:, :4]).sum()), theta)[0].shape == (3,)
