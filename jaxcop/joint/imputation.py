"""Fill the gaps of a table. All the gaps of a row are drawn together, so the work is done once a row."""

from typing import TYPE_CHECKING

import numpy as np
from jax import Array

from jaxcop.inference import draws
from jaxcop.inference.evidence import GIVEN, Evidence
from jaxcop.inference.lines import Cells
from jaxcop.joint import prediction, stacking
from jaxcop.numerics import random
from jaxcop.numerics.random import host_generator

if TYPE_CHECKING:
    from jaxcop.joint.model import Joint


def fill(model: "Joint", rows: np.ndarray, key: Array | None) -> np.ndarray:
    """Encoded rows with their gaps filled: by one draw with a key, or by medians and likeliest classes."""
    model._require_one_member("impute")
    is_gap = np.isnan(rows)
    holed = np.flatnonzero(is_gap.any(axis=1))
    box = model._read(rows)[1]
    copula, modes = model._conditionable((GIVEN,) * model.dim)
    evidence = Evidence(copula, box, modes, holed)
    if key is not None:
        scores = draws.equal_draws(host_generator(key), evidence, 1)[0][:, 0]
        return np.where(is_gap, stacking.values(model.parts, scores), rows)

    scores = np.zeros_like(box.high)
    categories = {
        j: prediction.edges_of(stacking.unshifted(model.parts[j]))[1:-1]
        for j, column in enumerate(model.schema.columns)
        if column.type == "categorical"
    }

    def keep(which: np.ndarray, z: np.ndarray, shares: np.ndarray) -> None:
        row, column = np.nonzero(is_gap[which])
        drawn = z[row, :, column]
        chosen = Cells.of_draws(drawn, shares[row]).quantiles(np.array([0.5]))[:, 0]
        for gap in np.flatnonzero(np.isin(column, list(categories))):
            places = np.searchsorted(categories[int(column[gap])], drawn[gap])
            likeliest = np.bincount(places, shares[row[gap]]).argmax()
            chosen[gap] = np.median(drawn[gap, places == likeliest])
        scores[which[row], column] = chosen

    size = prediction.draws_for(model, len(holed))
    draws.summarise(host_generator(random.fixed_key()), evidence, size, keep)
    return np.where(is_gap, stacking.values(model.parts, scores), rows)
