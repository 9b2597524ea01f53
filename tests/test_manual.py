"""The code in the README, manual, examples and notebooks runs, in float32 as a new user's does."""

import json
import re
import runpy
from pathlib import Path

import jax
import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot as plt

import jaxcop as jc
from tests.cases import approx

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.fixture(autouse=True)
def _as_a_new_user(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    with jax.enable_x64(False):
        yield
    plt.close("all")


def run(path, blocks):
    names = {"__name__": __name__}
    for number, block in enumerate(blocks):
        exec(compile(block, f"{path.name}, block {number}", "exec"), names)
    return names


def notebook(name):
    cells = json.loads((path := ROOT / "notebooks" / f"{name}.ipynb").read_text(encoding="utf-8"))["cells"]
    return run(path, ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"])


def example(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))["main"]()


def test_quickstart(capsys):
    assert example("quickstart") > 35
    assert "Vine copula on 30 variables" in capsys.readouterr().out


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if BLOCK.search(page.read_text(encoding="utf-8"))],
    ids=lambda page: page.stem,
)
def test_page_runs_and_leaves_only_finite_numbers(page):
    names = run(page, BLOCK.findall(page.read_text(encoding="utf-8")))
    results = [value for value in names.values() if isinstance(value, jax.Array | jc.Vine | jc.Joint)]
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(results) if leaf.dtype == np.float32)


def test_first_model_notebook():
    found = notebook("first_model")
    assert found["gain"] > 0.4
    assert found["cover"] == approx(0.9, abs=0.06)


def test_large_vine_notebook():
    found = notebook("large_vine")
    assert found["links"] == 9
    assert 0 < found["scores"][1] < found["scores"][3] < found["scores"][6]


def test_network_notebook():
    found = notebook("network")
    errors = [
        np.abs(true - learned).mean() for true, learned in zip(found["truth"], found["learned"], strict=True)
    ]
    assert np.all(np.array(errors) < [0.25, 0.05])


@pytest.mark.parametrize(
    ("name", "wanted", "tolerance"),
    [("copula_head", 0, 0.03), ("portfolio", 0.5, 0.03), ("bootstrap", 1, 0.15)],
)
@pytest.mark.slow
def test_example_reaches_its_goal(name, wanted, tolerance):
    assert example(name) == approx(wanted, abs=tolerance)


def test_links_between_pages_resolve():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), (page, target)


def test_the_reference_lists_every_public_name():
    listed = re.findall(
        r"^::: jaxcop\.(?:execution\.choice\.)?(\w+)$",
        (ROOT / "docs" / "reference.md").read_text(),
        re.MULTILINE,
    )
    assert sorted(listed) == sorted([*jc.__all__, "numpyro", "plot", "sklearn"])
