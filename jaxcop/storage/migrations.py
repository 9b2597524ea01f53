"""Records of earlier format versions, as the current one would hold the same models."""

import numpy as np

from jaxcop.storage.arrays import Record, array_record

# What a guarded margin of version 2 spread around.
_STRAY_OF_VERSION_2 = 1e-12


def _from_version_1(record: Record) -> Record:
    return record | {"discrete": [], "atoms": None} if record["type"] == "vine" else record


def _margin_from_version_2(record: Record) -> Record:
    if "base" in record:
        record = record | {"base": _margin_from_version_2(record["base"])}
    if record["family"] == "guarded":
        stray = array_record(np.array(_STRAY_OF_VERSION_2))
        return record | {"parameters": record["parameters"] | {"stray": stray}}
    return record | {"unit": 1.0} if record["family"] == "shifted" else record


def _from_version_2(record: Record) -> Record:
    """Its grids have no tail knots, and its fits left no remarks."""
    match record["type"]:
        case "pair":
            return record | {"tail_knots": 0}
        case "vine":
            stacks = [stack | {"tail_knots": 0} for stack in record["stacks"]]
            return record | {"stacks": stacks, "tied": [], "statuses": [], "apart": []}
        case "margin":
            return _margin_from_version_2(record)
        case "joint":
            margins = list(map(_margin_from_version_2, record["margins"]))
            return record | {"margins": margins, "copula": _from_version_2(record["copula"])}
    return record


def migrated(record: Record, version: int) -> Record:
    for step in (_from_version_1, _from_version_2)[version - 1 :]:
        record = step(record)
    return record
