"""Users' own distributions as margins."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array
from scipy import special

from jaxcop.core.module import Needs, static
from jaxcop.core.precision import float_type
from jaxcop.margins.base import Margin
from jaxcop.margins.moments import Moments
from jaxcop.numerics import normal


def is_distribution(value: Any) -> bool:
    """Whether `Custom` can take it."""
    wanted = [("cdf", "ppf", "sf", "isf", "dist"), ("cdf", "icdf", "log_prob")]
    return not isinstance(value, type) and any(
        all(hasattr(value, name) for name in names) for names in wanted
    )


class _Identity:
    """Holds anything as a static field, hashable or not."""

    def __init__(self, value: Any) -> None:
        self.value = value


class Custom(Margin):
    """A frozen SciPy distribution, or any continuous one with `log_prob`, `cdf` and `icdf`.

    It is fixed, unless it was fitted with `dof` parameters. SciPy's have no gradients. It cannot be saved.
    """

    held: _Identity = static()
    dof: float = static()

    def __init__(self, distribution: Any, dof: float = 0) -> None:
        if not is_distribution(distribution):
            raise TypeError(
                "Custom takes a frozen SciPy distribution, or an object with log_prob, cdf and icdf, not "
                f"{distribution!r}."
            )
        self._assign(held=_Identity(distribution), dof=dof)

    @property
    def distribution(self) -> Any:
        return self.held.value

    @property
    def num_params(self) -> float:
        return self.dof

    @property
    def _scipy(self) -> bool:
        return hasattr(self.distribution, "ppf")

    @property
    def _needs(self) -> Needs:
        return "numpy" if self._scipy else "caller"

    @property
    def _lattice(self) -> bool:
        return self._scipy and hasattr(self.distribution.dist, "logpmf")

    def _density(self, x: Array) -> Array:
        if not self._scipy:
            return self.distribution.log_prob(x).astype(float_type())
        return _on_host(self.distribution.logpmf if self._lattice else self.distribution.logpdf, x)

    def _scores(self, x: Array) -> tuple[Array, Array]:
        if not self._scipy:
            z = normal.from_unit(self.distribution.cdf(x).astype(float_type()))
            return z, z

        def score(x: np.ndarray) -> np.ndarray:
            below, above = self.distribution.cdf(x), self.distribution.sf(x)
            z = np.where(below < above, special.ndtri(below), -special.ndtri(above))
            return np.clip(z, -normal.max_score(), normal.max_score())

        upper = _on_host(score, x)
        return _on_host(lambda x: score(np.ceil(x) - 1), x) if self._lattice else upper, upper

    def _values(self, z: Array) -> Array:
        if not self._scipy:
            return self.distribution.icdf(normal.to_unit(z)).astype(float_type())
        lower, upper = self.distribution.ppf, self.distribution.isf
        return _on_host(lambda z: np.where(z < 0, lower(special.ndtr(z)), upper(special.ndtr(-z))), z)

    def _moments(self) -> Moments:
        if not self._scipy:
            return super()._moments()
        # SciPy has NaN for a moment that does not exist.
        return Moments(
            *np.nan_to_num(self.distribution.stats("mv"), nan=np.inf, posinf=np.inf, neginf=-np.inf)
        )

    def _describe(self) -> list[str]:
        if not self._scipy:
            return [type(self.distribution).__name__]
        values = [*self.distribution.args, *self.distribution.kwds.values()]
        return [f"{self.distribution.dist.name}({', '.join(f'{value:.6g}' for value in values)})"]


def _on_host(function: Callable[[np.ndarray], np.ndarray], x: Array) -> Array:
    def call(values: Any) -> Any:
        with np.errstate(all="ignore"):
            return np.asarray(function(np.asarray(values, float)), x.dtype)

    if isinstance(x, np.ndarray | np.generic):
        return call(x)
    return jax.pure_callback(call, jax.ShapeDtypeStruct(x.shape, x.dtype), x, vmap_method="expand_dims")
