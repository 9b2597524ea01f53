"""From the screen's approximate gains, the few candidates that are worth an exact fit."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from jaxcop.fitting.pairs.group import Group, members_of
from jaxcop.fitting.pairs.latent import Latent
from jaxcop.fitting.pairs.screen import Screened, candidates
from jaxcop.fitting.pairs.selection import penalty
from jaxcop.pairs import PairCopula
from jaxcop.pairs.registry import CLASSIC

# Past this correlation the screen's grid is too coarse to rank families, so all are polished.
_STRONG = 0.93
_MOST_POLISHED = 4
# Latent draws add noise, which the richer families fit. They must lead the classic ones by this much.
_CLEAR_LEAD = 2


class Screening(NamedTuple):
    """For each parametric family: its best members, and their gains, by edge and rotation."""

    families: Sequence[type[PairCopula]]
    members: list[np.ndarray]
    gains: list[np.ndarray]
    best: np.ndarray  # Each edge's greatest gain.
    margin: np.ndarray  # What polishing can add, which grows with the rows and with the dependence.
    lost_variance: np.ndarray | None  # If the screen saw latent draws.

    @classmethod
    def of(
        cls,
        families: Sequence[type[PairCopula]],
        screened: Sequence[Screened],
        rotates: bool,
        rows: float,
        latent: Latent | None,
    ) -> Self:
        offset = 0 if latent is None else latent.offset[:, None]
        gains = [
            found.log_likelihood[:, : 4 if rotates else 1].astype(float) + offset - penalty(family)
            for found, family in zip(screened, families, strict=True)
        ]
        best = np.concatenate(gains, axis=1).max(axis=1)
        margin = 0.6 + 1e-4 * rows + 0.03 * np.abs(best)
        members = [found.member for found in screened]
        if latent is None:
            return cls(families, members, gains, best, margin, None)
        return cls(families, members, gains, best, margin + latent.lost_variance, latent.lost_variance)

    def _cutoffs(self, needed: np.ndarray) -> list[np.ndarray]:
        """For each family, the least screened gain from which an edge could still reach `needed`, and win."""
        by_family = np.stack([gain.max(axis=1) for gain in self.gains], axis=1)
        cutoff = within_margin = np.maximum(self.best, needed) - self.margin
        if len(self.gains) > _MOST_POLISHED:
            cutoff = np.maximum(cutoff, np.sort(by_family, axis=1)[:, -_MOST_POLISHED])
        classic = [family in CLASSIC for family in self.families]
        if self.lost_variance is None or not any(classic):
            return [cutoff] * len(self.gains)
        # Latent draws favour the Gaussian copula that drew them, by more as the intervals hide more.
        lead = by_family[:, classic].max(axis=1)
        generous = np.minimum(within_margin, lead) - self.lost_variance * np.abs(lead)
        for_classic = np.maximum(generous, needed - 2 * self.margin - np.abs(lead))
        for_others = np.maximum(cutoff, lead + _CLEAR_LEAD)
        return [for_classic if each else for_others for each in classic]

    def shortlist(self, needed: np.ndarray, rho: np.ndarray, usable: np.ndarray) -> list[Group]:
        """The starts of the fits: for each family that has any, its edges, rotations and members."""
        strong = np.abs(rho[:, None]) > _STRONG
        starts = []
        for family, members, gain, cutoff in zip(
            self.families, self.members, self.gains, self._cutoffs(needed), strict=True
        ):
            chosen = gain >= cutoff[:, None]
            if family in CLASSIC or self.lost_variance is None:
                # The best rotation and its opposite share the sign of the dependence.
                chosen |= strong & (np.arange(gain.shape[1]) % 2 == gain.argmax(axis=1)[:, None] % 2)
            edges, turns = np.nonzero(chosen & usable[:, None])
            if len(edges):
                starts.append(
                    Group(edges, 90 * turns, members_of(candidates(family).stack, members[edges, turns]))
                )
        return starts
