"""Every kind of model as a record, and back."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jaxcop import copulas
from jaxcop.core.family import Family, public_name
from jaxcop.data.columns import Column, Schema
from jaxcop.data.frames import Storage
from jaxcop.fitting.ranking import Candidate, Ranking
from jaxcop.joint.model import Joint
from jaxcop.joint.report import Report
from jaxcop.margins import Margin, registry
from jaxcop.margins.wrappers import Wrapper
from jaxcop.pairs import PairCopula
from jaxcop.storage import vines
from jaxcop.storage.arrays import Record, family_record, read_family
from jaxcop.vine.model import Vine
from jaxcop.vine.structure import Structure

# A file names the library whose frames its samples are, and that is imported. It may name no other module.
_LIBRARIES = (None, "pandas", "polars", "pyarrow", "modin.pandas", "cudf")


def _settings(family: Any) -> list[str]:
    """A copula's names and a fit's status are saved beside the record."""
    return [name for name in family._statics if name not in ("names", "status")]


def _status_record(member: Any) -> Record:
    return {"status": member.status} if isinstance(member, Family) and member.status else {}


def _with_status(member: Any, record: Record) -> Any:
    has_status = isinstance(member, Family) and "status" in record
    return member._replace(status=str(record["status"])) if has_status else member


def _member_record(member: Family) -> Record:
    record = family_record(member, registry.FAMILIES if isinstance(member, Margin) else copulas.FAMILIES)
    base = {"base": _member_record(member.base)} if isinstance(member, Wrapper) else {}
    return record | base | {name: getattr(member, name) for name in _settings(member)}


def _member(record: Record, families: dict[str, Any]) -> Any:
    family, fields = read_family(record, families)
    base = {"base": _member(record["base"], families)} if issubclass(family, Wrapper) else {}
    arguments = {public_name(name): value for name, value in fields.items()}
    return family(**arguments, **base, **{name: record[name] for name in _settings(family)})


def _label(value: Any) -> Any:
    """Names and categories that JSON lacks, such as intervals, become their text."""
    if isinstance(value, tuple):
        return list(map(_label, value))
    return value if value is None or isinstance(value, str | int | float) else str(value)


def _tuples(value: Any) -> Any:
    if isinstance(value, dict):
        raise ValueError("a name or a category is an object")
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _candidate_record(candidate: Candidate) -> Record:
    return {name: None if value != value else value for name, value in candidate._asdict().items()}


def _candidate(record: Record) -> Candidate:
    figures = (
        float("nan" if record[name] is None else record[name]) for name in ("num_params", "log_likelihood")
    )
    return Candidate(str(record["family"]), int(record["rows"]), *figures, skipped=str(record["skipped"]))


def _joint_record(model: Joint) -> Record:
    report, margins = model.report, []
    for name, margin in model.margins.items():
        try:
            margins.append(_member_record(margin) | _status_record(margin))
        except TypeError as error:
            raise TypeError(f"The margin of column {name!r} cannot be saved: {error}") from None
    return {
        "library": model.schema.library,
        "columns": [
            {
                name: _label(value)
                for name, value in (column._asdict() | column.storage._asdict()).items()
                if name != "storage"
            }
            for column in model.columns
        ],
        "margins": margins,
        "copula": to_record(model.copula),
        "score": model.score and _candidate_record(model.score),
        "report": report
        and {
            "rows": report.rows,
            "margins": [list(map(_candidate_record, ranking)) for ranking in report.margins],
            "copulas": list(map(_candidate_record, report.copulas)),
            "distances": list(report.distances),
            "relations": list(report.relations),
        },
    }


def _column(record: Record, margin: Margin) -> Column:
    storage = Storage(
        str(record["dtype"]), bool(record["integer"]), _tuples(record["categories"]), bool(record["ordered"])
    )
    labels, exact = _tuples(record["labels"]), tuple(map(float, record["exact"]))
    if labels is not None and not (
        isinstance(labels, tuple) and float(margin.sf(len(labels) - 1)) == 0 == float(margin.left_limit(0))
    ):
        raise ValueError(f"column {record['name']!r} has fewer labels than its margin has values")
    return Column(_tuples(record["name"]), str(record["type"]), labels, storage, exact, bool(record["whole"]))


def _report(record: Record, dim: int) -> Report:
    *margins, copulas = (
        Ranking(tuple(map(_candidate, each))) for each in (*record["margins"], record["copulas"])
    )
    distances = tuple(map(float, record["distances"]))
    if len(margins) != dim or len(distances) != dim or not all(margins):
        raise ValueError("its report does not match its columns")
    return Report(
        int(record["rows"]), tuple(margins), copulas, distances, tuple(map(str, record["relations"]))
    )


def _joint(record: Record) -> Joint:
    model = Joint(
        [_with_status(_member(each, registry.FAMILIES), each) for each in record["margins"]],
        from_record(record["copula"]),
    )
    schema = Schema(
        tuple(_column(*each) for each in zip(record["columns"], model.parts, strict=True)), record["library"]
    )
    if schema.library not in _LIBRARIES or len(set(schema.names)) < model.dim:
        raise ValueError(
            f"it repeats a column's name, or has frames of an unknown library {schema.library!r}"
        )
    _ = model.batch_shape  # Raises unless the parameters broadcast.
    report = None if record["report"] is None else _report(record["report"], model.dim)
    return model._replace(
        schema=schema, report=report, score=None if record["score"] is None else _candidate(record["score"])
    )


class _Kind(NamedTuple):
    type: type
    write: Callable[[Any], Record]
    read: Callable[[Record], Any]


_NAMED = PairCopula | Vine | copulas.Copula
_KINDS = {
    "pair": _Kind(PairCopula, vines.pair_record, vines.read_pair),
    "structure": _Kind(Structure, vines.structure_record, vines.read_structure),
    "vine": _Kind(Vine, vines.vine_record, vines.read_vine),
    "margin": _Kind(Margin, _member_record, lambda record: _member(record, registry.FAMILIES)),
    "copula": _Kind(copulas.Copula, _member_record, lambda record: _member(record, copulas.FAMILIES)),
    "joint": _Kind(Joint, _joint_record, _joint),
}


def to_record(model: Any) -> Record:
    for name, kind in _KINDS.items():
        if isinstance(model, kind.type):
            names = model.names if isinstance(model, _NAMED) else None
            return (
                {"type": name}
                | kind.write(model)
                | _status_record(model)
                | ({"names": _label(names)} if names else {})
            )
    raise TypeError(f"save takes a jaxcop model and then a path, but the model is a {type(model).__name__}.")


def from_record(record: Record) -> Any:
    if record["type"] not in _KINDS:
        raise ValueError(f"it holds an unknown kind of model, {record['type']!r}")
    model = _with_status(_KINDS[record["type"]].read(record), record)
    if "names" not in record:
        return model
    names = tuple(_tuples(record["names"]))
    if not isinstance(model, _NAMED) or not len(names) == len(set(names)) == model.dim:
        raise ValueError("its names do not match its variables")
    return model._replace(names=names)
