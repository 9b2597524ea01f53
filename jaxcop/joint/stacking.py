"""Apply each margin to its column."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcop.base.runtime import is_eager, parallel_map
from jaxcop.margins import Margin, Shifted
from jaxcop.margins.wrappers import STRAY_SCORE
from jaxcop.numerics import normal
from jaxcop.numerics.normal import Span


def unshifted(margin: Margin) -> Margin:
    return margin.base if isinstance(margin, Shifted) else margin


def narrowed_rows(margins: Sequence[Margin], columns: Sequence[np.ndarray]) -> np.ndarray:
    """float64 columns as rows in the working precision, without their offsets."""
    return np.moveaxis(
        np.array([margin._narrow(x) for margin, x in zip(margins, columns, strict=True)]), 0, -1
    )


def by_column(function: Callable[[Margin, Any], Any], margins: Sequence[Margin], rows: Any) -> Any:
    """`function(margins[j], rows[..., j])`, stacked on the last axis.

    Outside a transformation the columns run side by side, each family in one program. Inside, margins of one
    kind are stacked and mapped, so that the program does not grow with the columns.
    """
    margins = [unshifted(margin) for margin in margins]
    if is_eager() and not any(margin.batch_shape for margin in margins):
        columns = np.moveaxis(np.asarray(rows), -1, 0)
        results = parallel_map(
            lambda j: margins[j]._apply(lambda x: function(margins[j], x), columns[j]), range(len(margins))
        )
        return jax.tree.map(lambda *parts: np.moveaxis(np.array(parts), 0, -1), *results)
    groups: dict[Any, list[int]] = {}
    for j, margin in enumerate(margins):
        leaves, structure = jax.tree.flatten(margin)
        groups.setdefault((structure, *map(np.shape, leaves)), []).append(j)
    results = []
    for members in groups.values():
        stack = jax.tree.map(lambda *leaves: jnp.stack(leaves), *(margins[j] for j in members))
        results.append(jax.vmap(function, (0, -1), -1)(stack, jnp.asarray(rows)[..., np.array(members)]))
    order = np.argsort(np.concatenate(list(groups.values())))
    return jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=-1)[..., order], *results)


def read(margins: Sequence[Margin], rows: Any) -> tuple[Any, Span]:
    """Each value's log-density, and its span of scores."""
    log_prob, *ends = by_column(lambda margin, x: margin._read(x), margins, rows)
    xp: Any = np if isinstance(log_prob, np.ndarray) else jnp
    # A point on or past a bound has an infinite score, at which no copula has a density.
    lost = (ends[0] == ends[1]) & (xp.abs(ends[1]) >= normal.far())
    return log_prob, Span(*(xp.where(lost, xp.sign(z) * STRAY_SCORE, z) for z in ends))


def values(margins: Sequence[Margin], scores: Any) -> Any:
    return by_column(lambda margin, z: margin._values(z), margins, scores)
