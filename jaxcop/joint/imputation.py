"""Fill the gaps of a table. All the gaps of a row are drawn together, so the work is done once a row."""

from typing import TYPE_CHECKING

import numpy as np
from jax import Array

from jaxcop.execution.progress import counted
from jaxcop.inference import draws
from jaxcop.inference.evidence import GIVEN, Evidence
from jaxcop.inference.lines import Cells
from jaxcop.joint import prediction, stacking
from jaxcop.numerics import random
from jaxcop.numerics.random import host_generator

if TYPE_CHECKING:
    from jaxcop.joint.model import Joint


# Rows whose only gap is in one column are a prediction, which is worth planning if they are so many.
_ROWS_TO_PREDICT = 8


def fill(model: "Joint", rows: np.ndarray, key: Array | None) -> np.ndarray:
    """Encoded rows with their gaps filled: by one draw with a key, or by medians and likeliest classes."""
    model._require_one_member("impute")
    is_gap = np.isnan(rows)
    copula, modes = model._conditionable((GIVEN,) * model.dim)
    evidence = Evidence(copula, model._read(rows)[1], modes, np.flatnonzero(is_gap.any(axis=1)))
    if key is not None:
        scores = draws.equal_draws(host_generator(key), evidence, 1)[0][:, 0]
        return np.where(is_gap, stacking.values(model.parts, scores), rows)

    scores = np.zeros_like(evidence.box.high)
    is_lone = is_gap & (is_gap.sum(axis=1, keepdims=True) == 1)
    is_lone &= is_lone.sum(axis=0) >= _ROWS_TO_PREDICT
    for j in counted(np.flatnonzero(is_lone.any(axis=0)).tolist(), "column"):
        reader = _likeliest if _is_categorical(model, j) else _median
        scores[is_lone[:, j], j] = prediction.answer(model, rows[is_lone[:, j]], j, reader)
    others = np.flatnonzero(is_gap.any(axis=1) & ~is_lone.any(axis=1))
    _from_joint_draws(model, evidence._replace(rows=others), is_gap, scores)
    return np.where(is_gap, stacking.values(model.parts, scores), rows)


def _is_categorical(model: "Joint", j: int) -> bool:
    return model.schema.columns[j].type == "categorical"


def _median(_: object, cells: Cells) -> np.ndarray:
    return cells.quantiles(np.array([0.5]))[:, 0]


def _likeliest(_: object, cells: Cells) -> np.ndarray:
    """A score in the middle of the heaviest cell."""
    return ((cells.edges[0, 1:] + cells.edges[0, :-1]) / 2)[cells.mass.argmax(axis=1)]


def _from_joint_draws(model: "Joint", evidence: Evidence, is_gap: np.ndarray, scores: np.ndarray) -> None:
    """Write the `scores` of the gaps in the evidence's rows."""
    cuts = {
        j: prediction.edges_of(stacking.unshifted(model.parts[j]))[1:-1]
        for j in range(model.dim)
        if _is_categorical(model, j)
    }

    def keep(which: np.ndarray, z: np.ndarray, shares: np.ndarray) -> None:
        row, column = np.nonzero(is_gap[which])
        drawn = z[row, :, column]
        chosen = _median(None, Cells.of_draws(drawn, shares[row]))
        for gap in np.flatnonzero(np.isin(column, list(cuts))):
            places = np.searchsorted(cuts[int(column[gap])], drawn[gap])
            likeliest = np.bincount(places, shares[row[gap]]).argmax()
            chosen[gap] = np.median(drawn[gap, places == likeliest])
        scores[which[row], column] = chosen

    size = prediction.draws_for(model, len(evidence.rows))
    draws.summarise(host_generator(random.fixed_key()), evidence, size, keep)
