"""What a short script does, timed from its first import. `bench.first` runs each in a process of its own.

Nothing that jaxcop or the peer loads is imported before the clock starts, but NumPy, which reads the data.
"""

import contextlib
import io
import json
import pickle
import runpy
import sys
import time
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

# Seconds that JAX spent tracing, lowering and compiling.
compiling: list[float] = []


def _libraries(x64: bool = True) -> tuple[ModuleType, ModuleType]:
    import jax

    import jaxcop

    def note(event: str, seconds: float, **_: Any) -> None:
        compiling.append(seconds if event.startswith("/jax/core/compile/") else 0)

    jax.monitoring.register_event_duration_secs_listener(note)
    jax.config.update("jax_enable_x64", x64)
    return jax, jaxcop


def vine(train: np.ndarray, test: np.ndarray, families: Any, trees: Any, mode: str) -> float:
    """Fit, score the held-out rows, and draw as many rows as were fitted."""
    jax, jc = _libraries()
    with jc.execution(mode):
        model = jc.fit_vine(train, families, trees, progress=False)
        assert np.isfinite(model.sample(jax.random.key(0), len(train))).all()
        return float(np.mean(np.asarray(model.log_prob(test))))


def peer_vine(train: np.ndarray, test: np.ndarray, families: list[str] | None, cores: int) -> float:
    import pyvinecopulib as pv

    options = {} if families is None else {"family_set": [getattr(pv.BicopFamily, name) for name in families]}
    model = pv.Vinecop.from_data(train, controls=pv.FitControlsVinecop(num_threads=cores, **options))
    assert np.isfinite(model.sample(len(train), num_threads=cores)).all()
    return float(model.logpdf(test, num_threads=cores).mean())


def table(frame: Any, given: str, target: str) -> float:
    """Fit, print, score, sample, condition and predict."""
    jax, jc = _libraries()
    key = jax.random.key(0)
    model = jc.fit(frame, progress=False)
    print(model)
    model.sample(key, 1000)
    model.condition({given: frame[given].median()}).sample(key, 1000)
    assert np.isfinite(model.predict(frame, target)).all()
    return float(np.nanmean(np.asarray(model.log_prob(frame))))


def quickstart() -> float:
    _libraries(x64=False)
    return runpy.run_path(str(Path(__file__).parents[1] / "examples" / "quickstart.py"))["main"]()


def one_fit(function: str, data: np.ndarray) -> float:
    return float(np.mean(np.asarray(getattr(_libraries()[1], function)(data).log_prob(data))))


def main() -> None:
    name, arguments = pickle.load(sys.stdin.buffer)
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        score = globals()[name](*arguments)
    print(json.dumps([time.perf_counter() - start, sum(compiling), score]))


if __name__ == "__main__":
    main()
