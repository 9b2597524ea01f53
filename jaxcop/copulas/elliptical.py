"""The Gaussian and Student t copulas of any dimension."""

from abc import abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxcop import pairs
from jaxcop.copulas.base import Copula, Next
from jaxcop.core import xp
from jaxcop.core.arrays import is_traced, to_device, to_host
from jaxcop.core.inputs import Scale
from jaxcop.core.module import Leaf
from jaxcop.core.parameters import Interval, Link, at_least, parameter
from jaxcop.core.precision import to_working_dtype
from jaxcop.core.primitives import stop_gradient
from jaxcop.execution.maps import map_values
from jaxcop.execution.progress import counted
from jaxcop.inference.conditional import CDF_RTOL, reliable_value
from jaxcop.numerics import normal, student
from jaxcop.numerics.normal import Conditioned, ScoreInterval
from jaxcop.numerics.scale import upper_scores
from jaxcop.pairs import PairCopula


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

    def _precision(self) -> np.ndarray:
        return np.linalg.inv(np.asarray(self.correlation, float))

    @abstractmethod
    def _pair(self, rho: Array) -> PairCopula:
        """The copula of two of the variables, which have this correlation."""

    def _exact_cdf(self, z: Any, bounded: np.ndarray) -> Any:
        if len(bounded) < 2:
            return to_host(map_values(normal.cdf, z.min(axis=-1))) * xp.ones_like(self._validity())
        if len(bounded) > 2:
            return None
        first, second = bounded
        return self._pair(to_host(self.correlation)[..., first, second]).cdf(z[..., bounded], scale="normal")

    def _cdf(self, z: Array) -> Array:
        """Under a transformation, for one row, which sets the order of the variables."""
        copula, box = self._tightest_first(ScoreInterval(xp.full_like(z, -normal.max_score()), z))
        return reliable_value(copula._cdf_estimate(box.high, CDF_RTOL))

    def cdf(self, u: ArrayLike, *, scale: Scale = "uniform", rtol: float = CDF_RTOL) -> Array:
        z = upper_scores(u, self.names or self.dim, scale)
        shape = self._broadcast_rows(z.shape[:-1])
        if (exact := self._exact_cdf(z, np.arange(self.dim))) is not None:
            return to_device(to_working_dtype(exact))
        if is_traced(self, z):
            return self._over("_cdf", z, True)
        if not self.batch_shape:
            return reliable_value(self._cdf_estimate(z, rtol))
        rows = np.broadcast_to(z, (*shape, self.dim))
        values = [
            self._at_place(place, shape)._cdf_estimate(rows[place], rtol).value
            for place in counted(list(np.ndindex(shape)), "row")
        ]
        return to_device(to_working_dtype(np.reshape(values, shape)))

    def _at_place(self, place: tuple[int, ...], shape: tuple[int, ...]) -> Self:
        """One member of a batch that broadcasts to this shape."""
        leaves = {name: to_host(getattr(self, name)) for name in self._children}
        own = {name: leaf.shape[leaf.ndim - self._own_axes.get(name, 0) :] for name, leaf in leaves.items()}
        return self._replace(
            **{name: np.broadcast_to(leaf, (*shape, *own[name]))[place] for name, leaf in leaves.items()}
        )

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

    _is_log_concave = True

    def _pair(self, rho: Array) -> PairCopula:
        return pairs.Gaussian._unchecked(rho=rho)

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

    def _pair(self, rho: Array) -> PairCopula:
        return pairs.Student._unchecked(rho=rho, df=self.df)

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
