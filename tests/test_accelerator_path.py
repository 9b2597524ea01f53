"""On an accelerator, jobs are vmapped in wide batches instead of taken in turn. Run that code on the CPU."""

import sys

import jax
import numpy as np
import pytest

import jaxcop as jc
from tests.cases import KEY


@pytest.fixture
def as_if_on_an_accelerator(monkeypatch):
    def start():
        for name, module in sys.modules.items():
            if name.startswith("jaxcop") and hasattr(module, "on_cpu"):
                monkeypatch.setattr(module, "on_cpu", lambda: False)
        for name in ("batches", "screen"):
            monkeypatch.setattr(f"jaxcop.fitting.{name}.batch_size", lambda _: 8)
        jax.clear_caches()

    yield start
    jax.clear_caches()


def test_results_are_those_of_the_cpu_path(as_if_on_an_accelerator):
    x, *noise = np.random.default_rng(1).normal(size=(4, 400))
    u = jc.pseudo_obs(np.c_[x, np.abs(x) + 0.3 * noise[0], x + 0.2 * noise[1], x + noise[2]])

    def results():
        vine = jc.fit_vine(u, ["independence", "gaussian", "kernel"], 2)
        assert {stack.family for stack in vine.stacks} == {"gaussian", "kernel"}
        return np.c_[vine.log_prob(u), jax.jit(vine.log_prob)(u), vine.sample(KEY, 400)]

    expected = results()
    as_if_on_an_accelerator()
    np.testing.assert_allclose(results(), expected, atol=1e-6)


def test_a_mixed_table_gets_the_same_model(as_if_on_an_accelerator):
    z, noise = np.random.default_rng(1).normal(size=(2, 400))
    x = np.c_[np.exp(z), z + noise > 0]

    def results():
        model = jc.fit(x, {0: ["weibull", "lognormal"]}, families="gaussian")
        return np.c_[model.log_prob(x), model.predict(x, 0)]

    expected = results()
    as_if_on_an_accelerator()
    np.testing.assert_allclose(results(), expected, atol=1e-6)
