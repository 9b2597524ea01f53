import os
import tempfile
from pathlib import Path

import jax
import pytest
from hypothesis import HealthCheck, settings

import jaxcop as jc

CACHE = "JAXCOP_TEST_CACHE"
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_num_cpu_devices", 4)
# Source locations take a tenth of the time of lowering.
jax.config.update("jax_traceback_in_locations_limit", 0)


def pytest_addoption(parser):
    parser.addoption(
        "--execution", default="auto", choices=["auto", "numpy", "xla"], help="the mode of every test"
    )
    parser.addoption(
        "--optimised", action="store_true", help="compile as users do, which takes twice as long"
    )


def pytest_configure(config):
    """The workers share what they compile, for this run only."""
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ[CACHE] = folder.name
        # Each core has a worker already, and BLAS's idle threads would spin on the other's.
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
    jax.config.update("jax_compilation_cache_dir", os.environ[CACHE])
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    jax.config.update("jax_disable_most_optimizations", not config.getoption("--optimised"))


@pytest.fixture(autouse=True, scope="session")
def _execution(request):
    with jc.execution(request.config.getoption("--execution")):
        yield


@pytest.fixture(params=["numpy", "xla"])
def mode(request):
    """Run the test on both executors, whatever the run's own mode."""
    with jc.execution(request.param):
        yield request.param


@pytest.fixture
def on_xla():
    with jc.execution("xla"):
        yield


@pytest.fixture(params=[64, 32], ids=["float64", "float32"])
def bits(request):
    """Run the test in both precisions. Other tests run in float64."""
    with jax.enable_x64(request.param == 64):
        yield request.param


@pytest.fixture
def compilations():
    """A list that gains an entry whenever XLA compiles."""
    events = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            events.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture(autouse=True, scope="module")
def _release_programs():
    """Every compiled kernel holds memory maps, of which Linux allows a process 65,530."""
    yield
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_text().count("\n") > 35_000:
        jax.clear_caches()


def pytest_collection_modifyitems(items):
    """Start the slowest files first, so that the workers finish together."""
    slow = [
        "test_modes",
        "test_manual",
        "test_fit",
        "test_gradients",
        "test_families",
        "test_transformations",
        "test_properties",
        "test_discrete",
        "test_select",
        "test_accuracy",
    ]
    items.sort(key=lambda item: [*slow, item.path.stem].index(item.path.stem))
