import ast
import subprocess
import sys
import textwrap
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
LAYERS = [
    "core",
    "numerics",
    "execution",
    "inference",
    "pairs",
    "margins",
    "copulas",
    "vine",
    "fitting",
    "data",
    "joint",
    "adaptation",
    "scenarios",
    "specify",
    "diagnostics",
    "plot",
    "storage",
    "interop",
]


def layer_of(path):
    return path.relative_to(ROOT).parts[1]


def test_imports_point_only_to_earlier_layers():
    sources = list((ROOT / "jaxcop").glob("*/**/*.py"))
    assert {layer_of(path) for path in sources} == set(LAYERS)
    for path in sources:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxcop"):
                for layer in node.module.split(".")[1:2] or [alias.name for alias in node.names]:
                    assert LAYERS.index(layer) <= LAYERS.index(layer_of(path)), path


SEAM = "execution/", "vine/engine/"
# Names that say how work runs, and the files outside the seam that may use each.
HOW = {
    "on_cpu": {"core/primitives.py"},
    "bucket": set(),
    "padded": set(),
    "padded_rows": set(),
    "TILE": set(),
    "ThreadPoolExecutor": set(),
    "get_opaque_trace_state": set(),
    "shard_map": set(),
    "XlaExecutor": set(),
    # These hold a body for each library.
    "on_jax": {
        "core/xp.py",
        "core/primitives.py",
        *(f"numerics/{name}.py" for name in ("quadrature", "roots", "sampling")),
    },
    "jit": {
        "core/primitives.py",
        "core/unconstrained.py",
        *(f"numerics/{name}.py" for name in ("elementary", "quadrature", "student")),
    },
    "jnp": {
        "core/xp.py",
        "core/primitives.py",
        "core/inputs.py",
        "core/precision.py",
        "numerics/random.py",
        "data/ranks.py",
        "numpyro.py",
    },
}


def names_in(path):
    nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
    return {getattr(node, "id", None) or getattr(node, "attr", None) for node in nodes}


def test_formulas_and_statistics_do_not_say_how_they_run():
    package = ROOT / "jaxcop"
    used = {path.relative_to(package).as_posix(): names_in(path) for path in package.rglob("*.py")}
    for name, allowed in HOW.items():
        assert {
            file for file, names in used.items() if name in names and not file.startswith(SEAM)
        } == allowed, name
    assert not any("get_opaque_trace_state" in names for names in used.values())


def run(script):
    subprocess.run([sys.executable, "-c", textwrap.dedent(script)], check=True)


def test_import_loads_nothing_and_no_module_changes_global_state():
    run("""
        import os, sys, warnings, jax, numpy as np, optax, scipy.special

        def state():
            numpy = np.geterr(), np.get_printoptions(), np.random.get_state()[2]
            return dict(jax.config.values), dict(os.environ), warnings.filters[:], numpy

        before, modules = state(), set(sys.modules)
        import jaxcop
        loaded = set(sys.modules) - modules
        assert {name for name in loaded if name.startswith(("jax", "scipy", "narwhals"))} == {"jaxcop"}
        from jaxcop import *
        assert state() == before
        assert not {"matplotlib", "numpyro", "pandas", "sklearn"} & set(sys.modules)
        jax.config.update("jax_num_cpu_devices", 3)  # No backend has started.
        assert len(jax.devices("cpu")) == 3
    """)


def test_a_missing_extra_gives_the_line_that_installs_it():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert {"cuda", "tpu", "plot", "sklearn", "numpyro"} <= extras.keys()
    run("""
        import pydoc, sys, jaxcop, pytest

        sys.modules.update(matplotlib=None, sklearn=None, numpyro=None)
        assert "fit_vine" in pydoc.render_doc(jaxcop)
        for name in ("plot", "sklearn", "numpyro"):
            with pytest.raises(ImportError, match=f'pip install "jaxcop.{name}."'):
                getattr(jaxcop, name)
    """)
