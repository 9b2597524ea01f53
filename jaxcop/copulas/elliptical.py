"""The Gaussian and Student t copulas of any dimension."""

from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from jaxcop.base.module import Leaf
from jaxcop.base.parameters import Interval, Warp, at_least, parameter
from jaxcop.base.runtime import is_traced
from jaxcop.copulas.base import Copula, Next
from jaxcop.numerics import normal, student
from jaxcop.numerics.elementary import log


class Elliptical(Copula):
    """A state holds each variable's mean given the known ones, and the sum of their squared innovations."""

    correlation: Leaf
    _own_axes: ClassVar[dict[str, int]] = {"correlation": 2}

    @classmethod
    def _domains(cls) -> dict[str, Interval]:
        return {"correlation": Interval()} | super()._domains()

    def _check_shapes(self) -> None:
        name, shape = f"{type(self).__name__}'s correlation", self.correlation.shape
        if len(shape) < 2 or shape[-1] != shape[-2] or not shape[-1]:
            raise ValueError(f"{name} must be a square matrix, but has shape {shape}.")
        _ = self.batch_shape
        if is_traced(self.correlation):
            return
        matrix = np.asarray(self.correlation, float)
        if max(np.abs(matrix - matrix.mT).max(), np.abs(np.diagonal(matrix, 0, -2, -1) - 1).max()) > 1e-5:
            raise ValueError(f"{name} must be symmetric, with ones on its diagonal.")
        if not np.isfinite(np.asarray(self._factor)).all():
            raise ValueError(
                f"{name} must be positive definite in {self.correlation.dtype}, but its least eigenvalue is "
                f"{np.linalg.eigvalsh(matrix).min():.3g}."
            )

    @property
    def dim(self) -> int:
        return self.correlation.shape[-1]

    @property
    def num_params(self) -> float:
        return super().num_params + self.correlation.size // self.dim * (self.dim - 1) // 2

    @property
    def _factor(self) -> Array:
        """Cholesky's, with the rows scaled so that a gradient keeps to correlation matrices."""
        factor = jnp.linalg.cholesky(self.correlation)
        return factor / jnp.linalg.norm(factor, axis=-1, keepdims=True)

    def _valid(self) -> Array:
        return super()._valid() & (jnp.abs(jnp.diagonal(self.correlation, 0, -2, -1) - 1) < 1e-2).all(axis=-1)

    def _permuted(self, order: Array) -> Self:
        return self._replace(correlation=self.correlation[order][:, order])

    def _whitened(self, x: Array) -> tuple[Array, Array]:
        """The innovations, and half the log-determinant."""
        factor = self._factor
        return solve_triangular(factor, x, lower=True), jnp.log(jnp.diag(factor)).sum()

    def _free(self, grids: bool) -> dict[str, Any]:
        factor, (i, j) = self._factor, np.tril_indices(self.dim, -1)
        return super()._free(grids) | {"correlation": jnp.arcsinh(factor[..., i, j] / factor[..., i, i])}

    def _from_free(self, free: dict[str, Any]) -> Self:
        free, (i, j), eye = dict(free), np.tril_indices(self.dim, -1), np.eye(self.dim, dtype=bool)
        rows = jnp.where(
            eye, 1, jnp.zeros_like(self.correlation).at[..., i, j].set(jnp.sinh(free.pop("correlation")))
        )
        rows = rows / jnp.linalg.norm(rows, axis=-1, keepdims=True)
        matrix = jnp.where(eye, 1, jnp.matmul(rows, rows.mT, precision="highest"))
        return super()._from_free(free)._replace(correlation=matrix)

    def _describe(self) -> list[str]:
        return self._shown("correlation") + super()._describe()


class Gaussian(Elliptical):
    """Gaussian copula with a `correlation` matrix."""

    def _log_prob(self, z: Array) -> Array:
        white, log_root = self._whitened(z)
        return jnp.sum((z - white) * (z + white)) / 2 - log_root

    def _draw(self, noise: Array) -> Array:
        return jnp.matmul(self._factor, noise, precision="highest")

    def _start(self, z: Array) -> Any:
        factor = self._factor
        return factor, factor[:, 0] * z

    def _next(self, state: Any, known: Array) -> Next:
        factor, means = state
        mean, spread = means[known], factor[known, known]

        def conditional(z: Array) -> tuple[Array, Array]:
            h = (z - mean) / spread
            return (z - h) * (z + h) / 2 - jnp.log(spread), normal.saturate(h)

        return Next(
            conditional,
            lambda p: mean + spread * p,
            lambda z: (factor, means + factor[:, known] * (z - mean) / spread),
        )


def _log_t(x: Array, df: Array) -> Array:
    """The t density, up to a constant."""
    return student.log_constant(1 / df) - (df + 1) / 2 * student.root_of(x, df) ** 2


class Student(Elliptical):
    """Student t copula with a `correlation` matrix and `df` degrees of freedom."""

    df: Leaf = parameter(at_least(1), (2, 100), Warp(lambda df: -4 / df, lambda t: -4 / t))

    def _log_prob(self, z: Array) -> Array:
        # The t quantiles are held in units of the largest, so that none overflows.
        q, sine = student.polar(z, self.df)
        shift = lax.stop_gradient(q.max())
        white, log_root = self._whitened(sine * jnp.exp((q - shift) / 2))
        joint = shift + log(jnp.exp(-shift) + jnp.sum(white**2))
        steps = np.arange(self.dim, dtype=z.dtype)
        constants = student.log_constant(1 / (self.df + steps)) + jnp.log1p(steps / self.df) / 2
        constant = jnp.sum(constants - constants[0]) - log_root
        return constant + ((self.df + 1) * q.sum() - (self.df + self.dim) * joint) / 2

    def _quantile(self, z: Array, df: Array) -> Array:
        return normal.saturate(student.quantile(z, df))

    def _start(self, z: Array) -> Any:
        factor, x = self._factor, self._quantile(z, self.df)
        return factor, factor[:, 0] * x, x * x

    def _next(self, state: Any, known: Array) -> Next:
        (factor, means, squares), df = state, self.df + known
        mean, spread = means[known], factor[known, known] * jnp.sqrt((self.df + squares) / df)

        def conditional(z: Array) -> tuple[Array, Array]:
            x = self._quantile(z, self.df)
            t = (x - mean) / spread
            return _log_t(t, df) - _log_t(x, self.df) - log(spread), student.score(student.root_of(t, df), df)

        def inverse(p: Array) -> Array:
            return student.score(student.root_of(mean + spread * self._quantile(p, df), self.df), self.df)

        def absorb(z: Array) -> Any:
            white = normal.saturate((self._quantile(z, self.df) - mean) / factor[known, known])
            return factor, means + factor[:, known] * white, squares + white**2

        return Next(conditional, inverse, absorb)

    def _draw(self, noise: Array) -> Array:
        """Each innovation is t given the earlier ones, and widens the later by 1 + t² / df."""
        df = self.df + np.arange(self.dim, dtype=noise.dtype)
        q, sine = student.polar(noise, df)
        levels = jnp.cumsum(q)
        x = jnp.matmul(self._factor, sine * jnp.exp((levels - levels[-1]) / 2), precision="highest")
        return student.score(student.signed_root(x, levels[-1]), self.df)
