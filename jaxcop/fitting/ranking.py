"""Candidates in the order of an information criterion."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxcop.core.tables import Listed, Summary, Table

CRITERIA = ("aic", "bic")


class Candidate(NamedTuple):
    """One family's fit to so many `rows`. If it was `skipped`, that says why."""

    family: str
    rows: int
    num_params: float = math.nan
    log_likelihood: float = math.nan
    skipped: str = ""

    @property
    def aic(self) -> float:
        return 2 * self.num_params - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        return math.log(max(self.rows, 1)) * self.num_params - 2 * self.log_likelihood


def ranked(candidates: Sequence[Candidate], criterion: str) -> list[Candidate]:
    """The best first, and the skipped last. Near ties keep their order, in which simpler families lead."""
    fitted = sorted((c for c in candidates if not c.skipped), key=lambda c: round(getattr(c, criterion), 3))
    return fitted + [c for c in candidates if c.skipped]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Ranking(Listed[Candidate]):
    """Candidates, the best first. Index it by position or by family. `best` is the winner's model."""

    candidates: tuple[Candidate, ...]
    best: Any = None
    _key = "family"

    def table(self) -> Table:
        rows = [["family", "parameters", "log-likelihood", "AIC", "BIC", "skipped because"]]
        for each in self:
            figures = (
                f"{round(each.num_params, 1):g}",
                *(f"{x:.2f}" for x in (each.log_likelihood, each.aic, each.bic)),
            )
            rows.append([each.family, *([""] * 4 if each.skipped else figures), each.skipped])
        return Table(rows if any(each.skipped for each in self) else [row[:-1] for row in rows], "<>>>><")

    def summary(self) -> Summary:
        return Summary.of(self.table())
