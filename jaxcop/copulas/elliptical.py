"""The Gaussian and Student t copulas of any dimension."""

from typing import Any, ClassVar, Self

import numpy as np
from jax import Array

from jaxcop.copulas.base import Copula, Next
from jaxcop.core import xp
from jaxcop.core.arrays import is_traced, to_host
from jaxcop.core.module import Leaf
from jaxcop.core.parameters import Interval, Link, at_least, parameter
from jaxcop.core.primitives import stop_gradient
from jaxcop.numerics import normal, student
from jaxcop.numerics.normal import Conditioned


def _unit_rows(matrix: Array) -> Array:
    return matrix / xp.sqrt(xp.sum(matrix**2, axis=-1, keepdims=True))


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
        if not xp.isfinite(to_host(self)._factor).all():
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
        return _unit_rows(xp.cholesky((self.correlation + self.correlation.mT) / 2))

    def _valid(self) -> Array:
        return super()._valid() & (xp.abs(xp.diagonal(self.correlation, 0, -2, -1) - 1) < 1e-2).all(axis=-1)

    def _permuted(self, order: Any) -> Self:
        matrix = xp.broadcast_to(self.correlation, (*order.shape, self.dim))
        rows = xp.take_along_axis(matrix, order[..., None], -2)
        return self._replace(correlation=xp.take_along_axis(rows, order[..., None, :], -1))

    def _whitened(self, x: Array) -> tuple[Array, Array]:
        """The innovations, and half the log-determinant."""
        factor = self._factor
        return xp.solve_lower(factor, x), xp.log(xp.diagonal(factor, 0, -2, -1)).sum(axis=-1)

    def _free(self, grids: bool) -> dict[str, Any]:
        factor, (i, j) = self._factor, np.tril_indices(self.dim, -1)
        return super()._free(grids) | {"correlation": xp.arcsinh(factor[..., i, j] / factor[..., i, i])}

    def _from_free(self, free: dict[str, Any]) -> Self:
        free = dict(free)
        eye = np.eye(self.dim, dtype=bool)
        # Entry (i, j) under the diagonal is number i (i - 1) / 2 + j. The others read a 0 at the end.
        i, j = np.indices(eye.shape)
        entries = xp.sinh(free.pop("correlation"))
        entries = xp.pad(entries, [(0, 0)] * (entries.ndim - 1) + [(0, 1)])
        rows = _unit_rows(entries[..., np.where(j < i, i * (i - 1) // 2 + j, -1)] + eye)
        return super()._from_free(free)._replace(correlation=xp.where(eye, 1, xp.matmul(rows, rows.mT)))

    def _describe(self) -> list[str]:
        return self._shown("correlation") + super()._describe()


class Gaussian(Elliptical):
    """Gaussian copula with a `correlation` matrix."""

    def _log_prob(self, z: Array) -> Array:
        white, log_root = self._whitened(z)
        return xp.sum((z - white) * (z + white), axis=-1) / 2 - log_root

    def _draw(self, noise: Array) -> Array:
        return xp.matvec(self._factor, noise)

    def _start(self, z: Array) -> Any:
        factor = self._factor
        return factor, factor[..., 0] * z[..., None]

    def _next(self, state: Any, known: Array) -> Next:
        factor, means = state
        mean = means[..., known]
        spread = factor[..., known, known]

        def conditional(z: Array) -> Conditioned:
            h = (z - mean) / spread
            return Conditioned((z - h) * (z + h) / 2 - xp.log(spread), normal.saturate(h))

        return Next(
            conditional,
            lambda p: mean + spread * p,
            lambda z: (factor, means + factor[..., known] * ((z - mean) / spread)[..., None]),
        )


def _log_t(x: Array, df: Array) -> Array:
    """The t density, up to a constant."""
    return student.log_constant(1 / df) - (df + 1) / 2 * student.root_of(x, df) ** 2


class Student(Elliptical):
    """Student t copula with a `correlation` matrix and `df` degrees of freedom."""

    df: Leaf = parameter(at_least(1), (2, 100), Link(lambda df: -4 / df, lambda t: -4 / t))

    def _scaled(self, z: Array) -> tuple[Array, Array, Array]:
        """For the t quantiles x: each q = log(1 + x² / df); the greatest q, s; and x exp(-s / 2) / sqrt(df).

        In these units none overflows.
        """
        q, sine = student.polar(z, self.df[..., None])
        shift = stop_gradient(q.max(axis=-1))
        return q, shift, sine * xp.exp((q - shift[..., None]) / 2)

    def _log_prob(self, z: Array) -> Array:
        q, shift, x = self._scaled(z)
        white, log_root = self._whitened(x)
        joint = shift + xp.log(xp.exp(-shift) + xp.sum(white**2, axis=-1))
        df = self.df[..., None]
        steps = np.arange(self.dim, dtype=z.dtype)
        constants = student.log_constant(1 / (df + steps)) + xp.log1p(steps / df) / 2
        constant = xp.sum(constants - constants[..., :1], axis=-1) - log_root
        return constant + ((self.df + 1) * q.sum(axis=-1) - (self.df + self.dim) * joint) / 2

    def _em_rows(self, z: Array) -> Array:
        """The t quantiles x, times the root of their weight in EM, (df + dim) / (df + x' R⁻¹ x)."""
        _, shift, x = self._scaled(z)
        squares = xp.exp(-shift) + xp.sum(self._whitened(x)[0] ** 2, axis=-1)
        return x * xp.sqrt((self.df + self.dim) / squares)[..., None]

    def _quantile(self, z: Array, df: Array) -> Array:
        return normal.saturate(student.quantile(z, df))

    def _start(self, z: Array) -> Any:
        factor, x = self._factor, self._quantile(z, self.df)
        return factor, factor[..., 0] * x[..., None], x * x

    def _next(self, state: Any, known: Array) -> Next:
        (factor, means, squares), df = state, self.df + known
        mean = means[..., known]
        spread = factor[..., known, known] * xp.sqrt((self.df + squares) / df)

        def conditional(z: Array) -> Conditioned:
            x = self._quantile(z, self.df)
            t = (x - mean) / spread
            log_prob = _log_t(t, df) - _log_t(x, self.df) - xp.log(spread)
            return Conditioned(log_prob, student.score(student.root_of(t, df), df))

        def inverse(p: Array) -> Array:
            return student.score(student.root_of(mean + spread * self._quantile(p, df), self.df), self.df)

        def absorb(z: Array) -> Any:
            white = normal.saturate((self._quantile(z, self.df) - mean) / factor[..., known, known])
            return factor, means + factor[..., known] * white[..., None], squares + white**2

        return Next(conditional, inverse, absorb)

    def _draw(self, noise: Array) -> Array:
        """Each innovation is t given the earlier ones, and widens the later by 1 + t² / df."""
        df = self.df[..., None]
        q, sine = student.polar(noise, df + np.arange(self.dim, dtype=noise.dtype))
        levels = xp.cumsum(q, axis=-1)
        top = levels[..., -1:]
        x = xp.matvec(self._factor, sine * xp.exp((levels - top) / 2))
        return student.score(student.signed_root(x, top), df)
