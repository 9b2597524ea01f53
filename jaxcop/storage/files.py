"""The file around a model's record: JSON with a format version and a checksum."""

import hashlib
import json
import os
import shutil
import uuid
from pathlib import Path
from typing import Any

from jaxcop.core.arrays import is_traced
from jaxcop.core.inputs import parsing
from jaxcop.storage.arrays import Record
from jaxcop.storage.migrations import migrated
from jaxcop.storage.records import from_record, to_record

FORMAT_VERSION = 3


def _checksum(record: Record) -> str:
    """Of the content, so that other line ends or indentation do no harm."""
    return hashlib.sha256(json.dumps(record, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write any model, or a structure. If anything fails, the file at `path` is left as it was."""
    if is_traced(model):
        raise TypeError("A model cannot be saved under jit, vmap or grad. Return it, and save it outside.")
    record = to_record(model)
    with parsing("The model is not valid, so it was not saved"):
        from_record(record)
    document = {"format": "jaxcop", "version": FORMAT_VERSION, "sha256": _checksum(record), "model": record}
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}: the folder {target.parent} does not exist.")
    temporary = target.with_name(f".jaxcop-{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("x", encoding="ascii") as file:
            if target.is_file():
                shutil.copymode(target, temporary)
            json.dump(document, file, indent=1)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote. No code in the file is run."""
    content = Path(path).read_bytes()
    with parsing(f"{path} is damaged, or is not a jaxcop model"):
        document = json.loads(content)
    if not isinstance(document, dict) or document.get("format") != "jaxcop":
        raise ValueError(
            f"{path} is not a jaxcop model. For vinecopulib's JSON, use jaxcop.interop.from_vinecopulib."
        )
    version = document.get("version")
    if type(version) is int and version > FORMAT_VERSION:
        raise ValueError(f"{path} has format version {version}, newer than {FORMAT_VERSION}. Upgrade jaxcop.")
    with parsing(f"{path} is damaged"):
        if type(version) is not int or version < 1:
            raise ValueError(f"its format version is {version!r}")
        if _checksum(document["model"]) != document["sha256"]:
            raise ValueError("its content does not match its checksum")
        return from_record(migrated(document["model"], version))
