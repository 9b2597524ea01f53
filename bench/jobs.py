"""What is timed. A job prepares its inputs and returns the call to time, and how to score its result."""

import os
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pyvinecopulib as pv

from bench.data import CORES, SIX, draws, frame_halves, mixed_halves, random_vine, train_and_test
from bench.margins import positive_columns, scipy_fits

Job = tuple[Callable[[], Any], Callable[[Any], Any] | None]
# The variable through which the processes of a run learn its precision.
FLOAT32 = "JAXCOP_BENCH_FLOAT32"
FAMILIES = {"six": ["independence", *SIX], "kernel": "kernel", "parametric": "parametric", "all": "all"}
PEER_FAMILIES = {
    "six": ["indep", *SIX],
    "kernel": ["tll"],
    "parametric": ["indep", *SIX, "bb1", "bb6", "bb7", "bb8", "tawn"],
}


def libraries() -> tuple[ModuleType, ModuleType]:
    import jax

    import jaxcop

    jax.config.update("jax_enable_x64", not os.environ.get(FLOAT32))
    return jax, jaxcop


def peer_controls(setting: str, **options: Any) -> pv.FitControlsVinecop:
    """A key of `PEER_FAMILIES`, or all its families: `"all"`, or `"mbicv"` to select and truncate by that."""
    if setting in PEER_FAMILIES:
        options["family_set"] = [getattr(pv.BicopFamily, name) for name in PEER_FAMILIES[setting]]
    if setting == "mbicv":
        options |= {"selection_criterion": "mbicv", "select_trunc_lvl": True}
    return pv.FitControlsVinecop(num_threads=CORES, **options)


def fit(ours: bool, folder: Path, source: Any, families: str) -> Job:
    train, test = train_and_test(source, folder)
    if ours:
        jc = libraries()[1]
        return lambda: jc.fit_vine(train, FAMILIES[families], None, progress=False), lambda v: v.log_prob(
            test
        ).mean()
    controls = peer_controls(families)
    return lambda: pv.Vinecop.from_data(train, controls=controls), lambda v: v.logpdf(
        test, num_threads=CORES
    ).mean()


def evaluate(ours: bool, _: Path, shape: tuple[int, int], method: str, families: list[str]) -> Job:
    peer, n = random_vine(shape[0], families), shape[1]
    u = draws(peer, n) if method == "log_prob" else None
    if not ours:
        if u is None:
            return lambda: peer.sample(n, num_threads=CORES), None
        return lambda: peer.logpdf(u, num_threads=CORES), np.mean
    jax, jc = libraries()
    vine, key = jc.interop.from_vinecopulib(peer.to_json()), jax.random.key(0)
    if u is None:
        return lambda: vine.sample(key, n).block_until_ready(), None
    return lambda: vine.log_prob(u).block_until_ready(), np.mean


def under_jit(_: bool, __: Path, shape: tuple[int, int], gradient: bool, families: list[str]) -> Job:
    jax, jc = libraries()
    theta, rebuild = jc.interop.from_vinecopulib(random_vine(shape[0], families).to_json()).unconstrained()
    u = jax.random.uniform(jax.random.key(0), shape[::-1])
    function = jax.jit(
        (jax.grad if gradient else lambda f: f)(lambda theta, u: rebuild(theta).log_prob(u).sum())
    )
    return lambda: function(theta, u).block_until_ready(), None


def refit(ours: bool, _: Path, shape: tuple[int, int], families: list[str]) -> Job:
    peer = random_vine(shape[0], families)
    samples = draws(peer, 1000 * shape[1]).reshape(1000, shape[1], -1)
    if not ours:
        controls = pv.FitControlsBicop(num_threads=CORES)
        return lambda: [peer.fit(u, controls=controls) for u in samples], None
    jax, jc = libraries()
    vine, batched = jc.interop.from_vinecopulib(peer.to_json()), jax.jit(jax.vmap(jc.refit, (None, 0)))
    return lambda: jax.block_until_ready(batched(vine, samples)), None


def everything(_: bool, folder: Path, source: str) -> Job:
    """Fit with the defaults, score the held-out rows, and draw as many."""
    (train, test), (jax, jc) = train_and_test(source, folder), libraries()

    def run() -> float:
        vine = jc.fit_vine(train, progress=False)
        assert np.isfinite(vine.sample(jax.random.key(0), len(test))).all()
        return float(vine.log_prob(test).mean())

    return run, float


def select_margins(ours: bool, _: Path, shape: tuple[int, int]) -> Job:
    """The score is the best family's log-likelihood for a row, averaged over the columns."""
    x, n = positive_columns(*shape), shape[1]
    if not ours:
        return lambda: list(map(scipy_fits, x.T)), lambda fits: np.mean([max(f.values()) for f in fits]) / n
    jc = libraries()[1]

    def score(rankings: Any) -> float:
        return np.mean([np.nanmax([each.log_likelihood for each in ranking]) for ranking in rankings]) / n

    return lambda: jc.rank_margins(x, "classic"), score


def fit_mixed(ours: bool, folder: Path, source: str, families: str) -> Job:
    (train, test), discrete = mixed_halves(source, folder)
    if ours:
        jc, chosen = libraries()[1], FAMILIES[families]
        return lambda: jc.fit_vine(
            train[0], chosen, None, lower=train[1], progress=False
        ), lambda v: v.log_prob(*test).mean()
    controls = peer_controls(families)
    train, test = (np.c_[u, lower[:, discrete]] for u, lower in (train, test))
    types = np.where(discrete, "d", "c").tolist()
    return lambda: pv.Vinecop.from_data(train, controls=controls, var_types=types), lambda v: v.logpdf(
        test, num_threads=CORES
    ).mean()


def fit_table(_: bool, folder: Path, source: str) -> Job:
    """`jaxcop.fit` with no options. The score is the held-out gain over independent margins."""
    (train, test), jc = frame_halves(source, folder), libraries()[1]

    def gain(model: Any) -> float:
        alone = jc.Joint(model.margins, jc.Vine(model.copula.structure, []))
        return np.mean(model.log_prob(test.dropna()) - alone.log_prob(test.dropna()))

    return lambda: jc.fit(train, progress=False), gain
