"""What is timed. A job prepares its inputs and returns the call to time, and how to score its result."""

from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pyvinecopulib as pv

from bench.data import CORES, SIX, draws, random_vine, train_and_test

Job = tuple[Callable[[], Any], Callable[[Any], float] | None]
FAMILIES = {"six": ["independence", *SIX], "kernel": "kernel", "parametric": "parametric"}
PEER_FAMILIES = {
    "six": ["indep", *SIX],
    "kernel": ["tll"],
    "parametric": ["indep", *SIX, "bb1", "bb6", "bb7", "bb8", "tawn"],
}


def _libraries() -> tuple[ModuleType, ModuleType]:
    import jax

    import jaxcop

    jax.config.update("jax_enable_x64", True)
    return jax, jaxcop


def fit(ours: bool, folder: Path, source: Any, families: str) -> Job:
    train, test = train_and_test(source, folder)
    if ours:
        jc = _libraries()[1]
        return lambda: jc.fit_vine(train, FAMILIES[families], None, progress=False), lambda v: v.log_prob(
            test
        ).mean()
    kinds = [getattr(pv.BicopFamily, name) for name in PEER_FAMILIES[families]]
    controls = pv.FitControlsVinecop(family_set=kinds, num_threads=CORES)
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
    jax, jc = _libraries()
    vine, key = jc.interop.from_vinecopulib(peer.to_json()), jax.random.key(0)
    if u is None:
        return lambda: vine.sample(key, n).block_until_ready(), None
    return lambda: vine.log_prob(u).block_until_ready(), np.mean


def under_jit(_: bool, __: Path, shape: tuple[int, int], gradient: bool, families: list[str]) -> Job:
    jax, jc = _libraries()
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
    jax, jc = _libraries()
    vine, batched = jc.interop.from_vinecopulib(peer.to_json()), jax.jit(jax.vmap(jc.refit, (None, 0)))
    return lambda: jax.block_until_ready(batched(vine, samples)), None


def everything(_: bool, folder: Path, source: str) -> Job:
    """Fit with the defaults, score the held-out rows, and draw as many."""
    (train, test), (jax, jc) = train_and_test(source, folder), _libraries()

    def run() -> float:
        vine = jc.fit_vine(train, progress=False)
        assert np.isfinite(vine.sample(jax.random.key(0), len(test))).all()
        return float(vine.log_prob(test).mean())

    return run, float
