"""A second fit, on margins that follow the ranks, for a target that its features all but determine."""

from collections.abc import Callable, Sequence

import numpy as np

from jaxcop.fitting.margins.close import close_margin
from jaxcop.fitting.ranking import Candidate, Ranking
from jaxcop.joint import prediction, stacking
from jaxcop.joint.model import Joint
from jaxcop.margins import Margin, Shifted

# A relation is judged on so many complete rows, and needs as many.
_ROWS = 256
# It is sharp if the prediction leaves less than this share of the target's spread.
_SHARP = 0.25
# Close margins are rough, and flatter the rows of their own fit. They must cut the error to this share.
_WORTHWHILE = 0.75
# They end where the first margins have these scores, and so keep a column's bounds.
_FAR_SCORES = np.array([-8.0, 8.0])


def _close_ranking(margin: Margin, x: np.ndarray) -> Ranking:
    limits = np.asarray(stacking.unshifted(margin).icdf(_FAR_SCORES, scale="normal"), float)
    close = close_margin(margin._to_working(x), limits)
    close = margin._replace(base=close, status="") if isinstance(margin, Shifted) else close
    log_probs = np.asarray(close.log_prob(x[~np.isnan(x)]), float)
    return Ranking((Candidate(close.family, len(log_probs), close.num_params, log_probs.sum()),), close)


def sharpened(
    model: Joint,
    columns: Sequence[np.ndarray],
    target: int,
    rankings: list[Ranking],
    automatic: Sequence[bool],
    fit_with: Callable[[list[Ranking]], Joint],
) -> Joint:
    """The model, or its fit with close margins for those `automatic` columns that bear on the target."""
    may_change = [own and not margin.discrete for own, margin in zip(automatic, model.parts, strict=True)]
    rows = stacking.working_rows(model.parts, columns)
    rows = rows[~np.isnan(rows).any(axis=1)]
    if not may_change[target] or len(rows) < _ROWS:
        return model
    rows = rows[np.linspace(0, len(rows) - 1, _ROWS).astype(int)]

    def error(model: Joint) -> float:
        return float(np.sqrt(np.mean((prediction.mean(model, rows, target) - rows[:, target]) ** 2)))

    if not (plain_error := error(model)) < _SHARP * rows[:, target].std():
        return model
    matters = model._markov_blanket(target) | (np.arange(model.dim) == target)
    second = fit_with(
        [
            _close_ranking(ranking.best, x) if changes else ranking
            for ranking, x, changes in zip(rankings, columns, matters & may_change, strict=True)
        ]
    )
    return second if error(second) < _WORTHWHILE * plain_error else model
