"""A margin that follows the empirical cdf closely.

Where one column is all but a function of another, a copula can hold that only if their margins agree with
each other to within the noise. Smooth estimates do not, and ranks do.
"""

import numpy as np
from scipy import special

from jaxcop.core.arrays import to_device
from jaxcop.margins import Guarded, Kernel, Margin

# The knots are evenly spaced in their normal scores, so the tails have one at every value.
_KNOTS = 256
# A tail's scale is the mean excess of so many of the outermost values.
_VALUES_FOR_A_TAIL = 10


def close_margin(x: np.ndarray, limits: np.ndarray) -> Margin:
    """A histogram between order statistics of many continuous values, with tails that end at the `limits`."""
    x = np.sort(x[~np.isnan(x)].astype(float))
    n = len(x)
    last = -special.ndtri(1 / (n + 1))
    places = np.round(special.ndtr(np.linspace(-last, last, _KNOTS)) * (n + 1)).astype(int) - 1
    edges = np.unique(x[places])
    levels = (np.searchsorted(x, edges) + np.searchsorted(x, edges, "right") + 1) / (2 * (n + 1))
    heights = np.diff(levels) / np.diff(edges)

    outermost = np.array([x[: _VALUES_FOR_A_TAIL + 1], x[: -_VALUES_FOR_A_TAIL - 2 : -1]])
    scale = np.abs(outermost[:, :-1] - outermost[:, -1:]).mean(axis=1)
    scale = np.where(scale > 0, scale, np.diff(edges)[[0, -1]])
    room = np.maximum([x[0] - limits[0], limits[1] - x[-1]], 0)
    # A generalised Pareto tail of shape -scale / room ends there. With no room at all, there is no tail.
    reach = np.where(room > 0, room, scale)
    scale = np.minimum(scale, reach)
    histogram = Kernel(
        knots=np.repeat(edges, 2)[1:-1],
        heights=np.repeat(heights, 2),
        tail_mass=np.where(room > 0, [levels[0], 1 - levels[-1]], 0),
        tail_scale=scale,
        tail_shape=-scale / reach,
        bounds=[x[0] - room[0], x[-1] + room[1]],
        dof=len(heights),
    )
    return to_device(Guarded(histogram, np.median(x), x.std()))
