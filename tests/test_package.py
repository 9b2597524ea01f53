import ast
import subprocess
import sys
import textwrap
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
LAYERS = [
    "base",
    "numerics",
    "inference",
    "pairs",
    "margins",
    "copulas",
    "vine",
    "fitting",
    "joint",
    "adaptation",
    "scenarios",
    "specify",
    "diagnostics",
    "plot",
    "storage",
    "interop",
]


def test_imports_point_only_to_earlier_layers():
    sources = list((ROOT / "jaxcop").glob("*/*.py"))
    assert {path.parent.name for path in sources} == set(LAYERS)
    for path in sources:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxcop"):
                for layer in node.module.split(".")[1:2] or [alias.name for alias in node.names]:
                    assert LAYERS.index(layer) <= LAYERS.index(path.parent.name), path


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
