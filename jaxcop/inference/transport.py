"""New coordinates for the noise, found by quadrature, in which the weight is all but constant.

A table of quantiles carries a standard normal variable to a line's own distribution, modes and ridges
included. The weight takes the Jacobian, so an error of the quadrature costs variance, and brings no bias.
"""

from typing import Any

import numpy as np
from scipy import special

from jaxcop.inference import lines
from jaxcop.inference.evidence import Output
from jaxcop.inference.mixture import squares
from jaxcop.inference.weighting import Weighting

# Quadrature takes up to so many columns of noise, and starts with so many nodes along each.
MOST_DIMENSIONS = 2
_NODES = 28
# The scores at which quantiles are tabulated. Past them a table goes on at no less than the prior's slope.
KNOTS = np.linspace(-4, 4, 161)
_KNOT_STEP = KNOTS[1] - KNOTS[0]
# This share of a table follows the root of the mass. It gives the valley between two modes knots of its own.
_FLAT_SHARE = 0.2
# The first of two variables has the second's table at these of its own scores.
_SECTIONS = np.linspace(-4, 4, 33)


def quantile_tables(integrand: lines.Integrand, first: np.ndarray, effort: lines.Effort) -> np.ndarray:
    """Each line's quantiles at the knots, from its `first` nodes."""
    tables = np.empty((len(first), len(KNOTS)))
    for found, _ in lines.resolve(integrand, first, effort):
        cells = found.cells()
        flat = np.sqrt(cells.mass + 1e-300)
        flat /= flat.sum(axis=1, keepdims=True)
        cells = cells._replace(mass=(1 - _FLAT_SHARE) * cells.mass + _FLAT_SHARE * flat)
        is_empty = cells.log_total[:, None] == -np.inf
        tables[found.rows] = np.where(is_empty, KNOTS, cells.quantiles(special.ndtr(KNOTS)))
    return tables


def _tables(integrand: lines.Integrand, count: int) -> np.ndarray:
    return quantile_tables(integrand, lines.even_nodes(count, _NODES), lines.ROUGH)


def _place(x: np.ndarray, knots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The piece between even knots that holds each x, and how far along it, without going past the ends."""
    place = (np.clip(x, knots[0], knots[-1]) - knots[0]) / (knots[1] - knots[0])
    piece = np.minimum(place.astype(int), len(knots) - 2)
    return piece, place - piece


def carried(tables: np.ndarray, table: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The value and the slope at each x of its own `table`, which is a place among the flattened `tables`."""
    piece, share = _place(x, KNOTS)
    first = table * len(KNOTS) + piece
    low = tables.take(first)
    rise = np.maximum(tables.take(first + 1) - low, 1e-300)
    excess = x - np.clip(x, KNOTS[0], KNOTS[-1])
    slope = np.where(excess == 0, rise / _KNOT_STEP, np.maximum(rise / _KNOT_STEP, 1))
    return low + share * rise + excess * slope, slope


def _along_last(weighting: Weighting, rows: np.ndarray, before: np.ndarray) -> lines.Integrand:
    """Lines along the last column of noise. Each is of one of the `rows`, with its columns `before`."""

    def integrand(which: np.ndarray, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        fixed = np.broadcast_to(before[which, None], (*nodes.shape, before.shape[1]))
        x = np.concatenate([fixed, nodes[..., None]], axis=-1)
        log_weights, residuals = weighting.only(rows[which])(x, "residuals")
        return log_weights - squares(x) / 2, residuals

    return integrand


def _sections(weighting: Weighting, rows: np.ndarray, first: np.ndarray) -> lines.Integrand:
    return _along_last(weighting, np.repeat(rows, first.shape[1]), first.reshape(-1, 1))


def _first_of_two(weighting: Weighting) -> lines.Integrand:
    """The first column's density, and the mean residuals, with the second integrated out."""

    def integrand(rows: np.ndarray, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        parts = []
        for found, _ in lines.resolve(
            _sections(weighting, rows, nodes), lines.even_nodes(nodes.size, _NODES), lines.ROUGH
        ):
            cells = found.cells(1)
            middles = (found.residuals[:, 1:] + found.residuals[:, :-1]) / 2
            parts.append((found.rows, cells.log_total, (cells.mass[:, None] @ middles)[:, 0]))
        order, log_totals, residuals = map(np.concatenate, zip(*parts, strict=True))
        order = order.argsort().reshape(nodes.shape)
        return log_totals[order], residuals[order]

    return integrand


def by_quadrature(weighting: Weighting, count: int) -> Weighting:
    """For so many rows, and one or two columns of noise. The second is carried given the first."""
    rows = np.arange(count)
    if weighting.dim == 1:
        first = _tables(_along_last(weighting, rows, np.zeros((count, 0))), count)
        second = np.zeros((count, 0))
    else:
        first = _tables(_first_of_two(weighting), count)
        sections = carried(first, rows[:, None], _SECTIONS)[0]
        second = _tables(_sections(weighting, rows, sections), sections.size).reshape(count, -1)

    def evaluate(data: Any, x: np.ndarray, gives: Output) -> tuple[np.ndarray, Any]:
        inner, first, second = data
        row = np.arange(len(x))[:, None]
        moved = x.copy()
        moved[..., 0], slope = carried(first, row, x[..., 0])
        if weighting.dim == 2:
            # A blend of quantiles, unlike one of densities, follows a slanting ridge from section to section.
            section = _place(x[..., 0], _SECTIONS)[0]
            start, end = (carried(first, row, _SECTIONS[section + side])[0] for side in (0, 1))
            share = np.clip((moved[..., 0] - start) / np.maximum(end - start, 1e-300), 0, 1)
            left, right = (
                np.array(carried(second, row * len(_SECTIONS) + section + side, x[..., 1])) for side in (0, 1)
            )
            moved[..., 1], inner_slope = (1 - share) * left + share * right
            slope = slope * inner_slope
        log_weights, output = weighting.evaluate(inner, moved, gives)
        active = np.s_[..., : weighting.dim]
        return log_weights + np.log(slope) + (squares(x[active]) - squares(moved[active])) / 2, output

    return weighting._replace(evaluate=evaluate, data=(weighting.data, first, second))
