"""What a fit found, and a joint model as text."""

import dataclasses
from typing import TYPE_CHECKING

from jaxcop.core.inputs import as_count
from jaxcop.core.tables import Summary, Table
from jaxcop.fitting.ranking import Ranking
from jaxcop.margins import Guarded
from jaxcop.vine.model import Vine
from jaxcop.vine.summary import describe

if TYPE_CHECKING:
    from jaxcop.joint.model import Joint


@dataclasses.dataclass(frozen=True, eq=False)
class Report:
    rows: int
    margins: tuple[Ranking, ...]
    copulas: Ranking
    distances: tuple[float, ...]  # Kolmogorov's, from each margin to its column.
    relations: tuple[str, ...]


def summarise(model: "Joint", max_columns: int | None, max_edges: int | None) -> Summary:
    report, score = model.report, model.score
    fitted = "" if report is None else f", fitted to {report.rows} rows"
    parts: list[str | Table] = [
        f"Joint model of {model.dim} columns{fitted}: {round(model.num_params, 1):.10g} parameters"
    ]
    if score is not None:
        scope = f" on the {score.rows} complete rows" if report and score.rows < report.rows else ""
        parts.append(
            f"Log-likelihood {score.log_likelihood:.2f}, AIC {score.aic:.2f}, BIC {score.bic:.2f}{scope}"
        )
    table = [["column", "type", "margin", *(["rows", "KS distance"] if report else [])]]
    shown = model.dim if max_columns is None else min(as_count(max_columns, "max_columns"), model.dim)
    for j, (column, margin) in enumerate(zip(model.columns[:shown], model.margins, strict=False)):
        facts = [str(report.margins[j][0].rows), f"{report.distances[j]:.3f}"] if report else []
        text = repr(margin.base if isinstance(margin, Guarded) else margin._replace(status=""))
        if column.labels is not None:
            more = f", ... ({len(column.labels)} in all)" * (len(column.labels) > 6)
            text = f"Categorical({', '.join(map(str, column.labels[:6]))}{more})"
        table.append([str(column.name), column.type, text, *facts])
    parts += ["", Table(table, "<<<>>")]
    if shown < model.dim:
        parts.append(f"... and {model.dim - shown} more; summary(max_columns=None) lists all.")
    statuses = [
        f"Column {name!r}: {margin.status}." for name, margin in model.margins.items() if margin.status
    ]
    parts += statuses[:max_columns]
    if len(statuses[:max_columns]) < len(statuses):
        parts.append(f"... and {len(statuses) - len(statuses[:max_columns])} more such columns.")
    if report and report.relations:
        parts += [
            "",
            "These columns have no joint density, so the model only comes close. Consider leaving some out.",
        ]
        parts += [f"- {note}" for note in report.relations]
    if report and len(report.copulas) > 1:
        parts += ["", "Copulas compared:", report.copulas.table()]
    if isinstance(model.copula, Vine):
        return Summary.of(*parts, "", *describe(model.copula, max_edges, [str(name) for name in model.names]))
    return Summary.of(*parts, "", f"Copula: {model.copula!r}")
