"""For MkDocs: add the README, examples and notebooks as pages, so that links to them work on the site."""

import json
import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
_OUTSIDE = [
    "README.md",
    "CHANGELOG.md",
    "LICENSE",
    "examples/*.py",
    "notebooks/*.ipynb",
    "tests/two_processes.py",
]


def _markdown(path: Path) -> str:
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".ipynb":
        cells = (("".join(cell["source"]), cell["cell_type"]) for cell in json.loads(text)["cells"])
        return "\n\n".join(
            f"```python\n{source}\n```" if kind == "code" else source for source, kind in cells
        )
    return f"# {path.name}\n\n```python\n{text}```" if path.suffix == ".py" else text


def on_files(files: Files, config: Any) -> Files:
    for path in (path for pattern in _OUTSIDE for path in sorted(ROOT.glob(pattern))):
        page = (
            "index.md" if path.name == "README.md" else path.relative_to(ROOT).with_suffix(".md").as_posix()
        )
        files.append(File.generated(config, page, content=_markdown(path)))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    markdown = re.sub(r"\]\((\.\./)?docs/", lambda found: "](" + (found[1] or ""), markdown)
    markdown = re.sub(r"\]\((?:\.\./)?((?:examples|notebooks|tests)/\w+)\.\w+\)", r"](\1.md)", markdown)
    return markdown.replace("](LICENSE)", "](LICENSE.md)")
