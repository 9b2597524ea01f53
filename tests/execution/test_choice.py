"""What `jaxcop.execution` chooses, and what it keeps."""

import importlib
import sys
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from scipy import optimize, stats

import jaxcop as jc
from jaxcop import pairs
from jaxcop.execution import costs, programs
from jaxcop.execution.choice import choose
from jaxcop.execution.on_numpy import NUMPY
from jaxcop.execution.on_xla import TRACED, XlaExecutor
from jaxcop.execution.threads import map_threads
from jaxcop.extend import LINEAR, Interval, from_tails, location, parameter, positive
from jaxcop.fitting.vines import growth
from tests.cases import KEY, approx
from tests.test_package import run


@pytest.fixture(autouse=True)
def _auto():
    with jc.execution("auto"):
        yield


def test_auto_goes_by_the_load_and_a_mode_overrides_it():
    assert choose(10) is NUMPY
    assert isinstance(choose(1e12), XlaExecutor)
    with jc.execution("numpy"):
        assert choose(1e12) is NUMPY
        jax.jit(lambda x: x * (choose(0, x) is TRACED or pytest.fail("not traced")))(1.0)
        with jc.execution("xla"):
            assert isinstance(choose(10), XlaExecutor)
        assert choose(1e12) is NUMPY
    with pytest.raises(ValueError, match="mode must be one of 'auto', 'numpy', 'xla', but is 'gpu'"):
        jc.execution("gpu")


def test_a_mode_holds_for_its_thread_and_the_work_that_it_starts():
    elsewhere = []
    with jc.execution("xla"):
        started = map_threads(lambda _: choose(0), range(50))
        other = threading.Thread(target=lambda: elsewhere.append(choose(0)))
        other.start()
        other.join()
    assert all(isinstance(each, XlaExecutor) for each in started)
    assert elsewhere == [NUMPY]


def test_ordinary_work_compiles_nothing(compilations, bits, tmp_path):
    z = np.random.default_rng(0).normal(size=(250, 4)).cumsum(axis=1)
    frame = pd.DataFrame(
        {
            "a": np.exp(z[:, 0]),
            "b": z[:, 1],
            "n": np.floor(np.exp(z[:, 2] / 2)),
            "kind": np.where(z[:, 3] > 0, "x", "y"),
        }
    )
    gaps = frame.assign(b=frame["b"].mask(frame.index % 50 == 0))
    jax.clear_caches()
    compilations.clear()

    model = jc.fit(gaps)
    (
        str(model),
        model.log_prob(frame),
        model.pdf(frame),
        model.sample(KEY, 50),
        model.to_copula(frame),
        jc.bic(model, frame),
    )
    (
        model.condition({"a": 1.0, "b": (0, None)}).sample(KEY, 50),
        model.condition({"n": 2}).weighted_sample(KEY, 50),
    )
    model.probability(KEY, {"a": (2, None), "b": (1, None)}), model.cdf(frame[:2])
    (
        model.predict(frame, "a"),
        model.predict_quantiles(frame, "n", [0.1, 0.9]),
        model.predict_proba(frame, "kind"),
    )
    model.predict_log_prob(frame, "b"), model.impute(gaps), model.impute(gaps, KEY)
    jc.save(model, tmp_path / "model.json")
    jc.load(tmp_path / "model.json")

    u = jc.pseudo_obs(z, KEY)
    vine = jc.fit_vine(u, criterion="tau")
    (
        vine.rosenblatt(u),
        vine.sample(KEY, 64, method="sobol"),
        jc.refit(vine, u),
        jc.interop.to_vinecopulib(vine),
    )
    jc.diagnostics.worst_edges(model, frame), jc.diagnostics.goodness_of_fit(KEY, vine, u, 3)
    jc.diagnostics.cross_validate(KEY, u[:, :2], jc.fit_pair, 2), jc.scenarios.generate(KEY, model, 10)
    for family in ("gaussian", "student", "joe"):
        jc.fit_copula(u, family).sample(KEY, 5)
    pairs.BB8.from_tau(0.3, delta=0.9).spearman(), pairs.Kernel.from_data(u[:, :2]).tail_dependence()
    jc.specify.vine({("x", "y"): 0.5}, pairs.Frank).sample(KEY, 5), jc.fit_margin(z[:, 0]).icdf(0.3)
    plt.switch_backend("agg")
    (
        jc.plot.trees(model),
        jc.plot.edges(vine),
        jc.plot.margin(model, frame, "n"),
        jc.plot.qq(model, frame, "a"),
    )
    plt.close("all")
    assert not compilations


def test_concrete_arguments_under_jit_need_no_trace():
    u = jc.pseudo_obs(np.random.default_rng(0).normal(size=(100, 3)).cumsum(axis=1))
    vine = jc.fit_vine(u, ["gaussian"])

    def inside(scale):
        fitted = jc.fit_vine(u, ["gaussian"])
        return scale * (fitted.log_prob(u).sum() + fitted.condition({1: 0.3}).sample(KEY, 9).sum())

    assert jax.jit(inside)(2.0) == approx(
        2 * (vine.log_prob(u).sum() + vine.condition({1: 0.3}).sample(KEY, 9).sum())
    )


def test_a_fit_that_moves_to_xla_resumes_to_the_same_vine(monkeypatch):
    u = jc.pseudo_obs(
        np.random.default_rng(0).normal(size=(300, 9)) @ np.random.default_rng(1).normal(size=(9, 9))
    )
    # Expecting one tree, then as many as are done: 8, 7, 11 and 12 edges lie ahead.
    monkeypatch.setattr(costs, "_EXPECTED_TREES", 1)
    monkeypatch.setattr(costs, "BREAK_EVEN", costs.edge_fits(10, len(u)))
    executors, fit_edges, stages = [], growth.fit_edges, []
    monkeypatch.setattr(
        growth,
        "fit_edges",
        lambda data, *rest: executors.append(data.scores.executor) or fit_edges(data, *rest),
    )
    whole = jc.fit_vine(u, ["gaussian"], criterion="correlation", callback=stages.append)
    assert [each is NUMPY for each in executors[:5]] == [True, True, False, False, False]
    for stage in stages[:4]:
        resumed = jc.fit_vine(u, ["gaussian"], criterion="correlation", resume=stage)
        assert resumed.layout == whole.layout
        np.testing.assert_array_equal(resumed.stacks[0].rho, whole.stacks[0].rho)


def test_a_fit_whose_trees_stay_dependent_is_expected_to_go_on():
    def edges(first, last):
        return sum(99 - tree for tree in range(first, last))

    assert costs.edges_ahead(100, [99, 90, 40, 10], 99, may_stop=True) == edges(4, 14)
    assert costs.edges_ahead(100, [99, 90, 80, 70], 99, may_stop=True) == edges(4, 24)
    assert costs.edges_ahead(100, [99, 90, 40, 10], 50, may_stop=False) == edges(4, 50)


class Morgenstern(pairs.PairCopula):
    theta: jax.Array = parameter(Interval(-1, 1), (-0.999, 0.999), LINEAR, 21)

    def _conditional(self, a, b):
        tilt = self.theta * (1 - 2 * a.u)
        below = jnp.log1p(tilt * (1 - b.u)) - b.below.value
        above = jnp.log1p(-tilt * b.u) - b.above.value
        return jnp.log1p(tilt * (1 - 2 * b.u)), from_tails(below, above)


class Cauchy(jc.margins.Margin):
    loc: jax.Array = location()
    scale: jax.Array = positive()

    def _log_prob(self, x):
        return -jnp.log(jnp.pi * self.scale) - jnp.log1p(((x - self.loc) / self.scale) ** 2)

    def _score(self, x):
        return jax.scipy.special.ndtri(0.5 + jnp.arctan((x - self.loc) / self.scale) / jnp.pi)

    def _quantile(self, z):
        return self.loc + self.scale * jnp.tan(jnp.pi * (jax.scipy.special.ndtr(z) - 0.5))

    @classmethod
    def _guess(cls, sample):
        return sample.quantile(0.6), sample.quantile(0.9) - sample.quantile(0.1)


@pytest.mark.parametrize("mode", ["auto", "numpy"])
def test_a_users_family_that_calls_jax_is_fitted_exactly_in_float32(mode):
    with jax.enable_x64(False), jc.execution(mode):
        u = np.asarray(Morgenstern(0.6).sample(KEY, 2000), float)
        fitted = jc.refit(Morgenstern(-0.2), u)
        x = stats.cauchy(3, 2).rvs(500, random_state=0)
        margin = jc.fit_margin(x, [Cauchy, "normal"])
    products = np.prod(1 - 2 * u, axis=1)
    assert fitted.theta == approx(
        optimize.brentq(lambda t: np.sum(products / (1 + t * products)), -1, 1), abs=1e-3
    )
    assert (margin.loc, margin.scale) == approx(stats.cauchy.fit(x), abs=2e-3)


def test_a_family_inside_the_package_that_imports_jax_numpy_runs_on_xla(monkeypatch):
    module = type(sys)("jaxcop.pairs.mine")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    source = "import jaxcop\nclass Mine(jaxcop.pairs.Clayton): pass"
    exec(source, vars(module))
    assert choose(0, module.Mine(2.0)) is NUMPY
    exec("import jax.numpy as jnp\n" + source, vars(module))
    assert isinstance(choose(0, module.Mine(2.0)), XlaExecutor)


def test_xla_compiles_only_the_families_that_an_edge_needs(monkeypatch):
    traced, polish = [], importlib.import_module("jaxcop.fitting.pairs.polish")
    maximise = polish.maximise
    monkeypatch.setattr(
        polish, "maximise", lambda start, *rest: traced.append(type(start)) or maximise(start, *rest)
    )
    u = jc.Vine(jc.Structure.dvine(range(10)), [[pairs.Clayton(3.0)] * 9]).sample(KEY, 2000)
    jax.clear_caches()
    with jc.execution("xla"):
        vine = jc.fit_vine(u, ["gaussian", "student", "clayton", "frank"], 1, criterion="correlation")
    assert set(traced) == {pairs.Clayton} == set(map(type, vine.stacks))


def test_a_process_keeps_only_its_last_programs(monkeypatch):
    def executables():
        return len(jax.devices()[0].client.live_executables())

    monkeypatch.setattr(programs, "MOST_PROGRAMS", 3)
    counts = []
    with jc.execution("xla"):
        for n in range(2, 22):
            assert pairs.Gaussian(np.full(n, 0.6)).hfunc1([0.5, 0.5]) == approx(np.full(n, 0.5))
            counts.append(executables())
    assert programs.kept_programs() <= 3
    assert max(counts[10:]) <= max(counts[4:8])


def test_a_forked_worker_raises_and_one_forked_before_any_use_works():
    run("""
        import multiprocessing, warnings, numpy as np, pytest, jaxcop as jc

        warnings.simplefilter("ignore")
        u = np.random.default_rng(0).uniform(size=(50, 2))

        def tau(_):
            return float(jc.fit_pair(u, "gaussian").tau())

        def in_a_fork():
            with multiprocessing.get_context("fork").Pool(1) as pool:
                return pool.apply_async(tau, [0]).get(timeout=60)

        assert in_a_fork() == tau(0)
        with pytest.raises(RuntimeError, match="forked.*spawn"):
            in_a_fork()
    """)
