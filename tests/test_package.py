import ast
import re
import runpy
import subprocess
import sys
from pathlib import Path

import jax
import pytest

from tests.cases import approx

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


def test_import_changes_no_setting_and_starts_no_backend():
    script = (
        "import jax, optax; before = dict(jax.config.values); import jaxcop; "
        "assert jax.config.values == before; "
        "jax.config.update('jax_num_cpu_devices', 3); assert len(jax.devices('cpu')) == 3"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("name", "wanted", "tolerance"),
    [("copula_head", 0, 0.03), ("portfolio", 0.5, 0.03), ("bootstrap", 1, 0.15)],
)
def test_example_reaches_its_goal(name, wanted, tolerance):
    with jax.enable_x64(False):
        found = runpy.run_path(str(ROOT / "examples" / f"{name}.py"))["main"]()
    assert found == approx(wanted, abs=tolerance)


def test_links_between_pages_resolve():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), (page, target)
