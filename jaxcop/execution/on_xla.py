"""The executors that compile: XLA on concrete arguments, and a formula inside the caller's own trace."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcop.core import xp
from jaxcop.core.arrays import to_device, to_host, untraced
from jaxcop.core.precision import cast, float_type
from jaxcop.execution.executor import Executor, Formula, Table
from jaxcop.execution.launching import Launcher
from jaxcop.execution.padding import bucket, padded_rows
from jaxcop.execution.programs import compiled
from jaxcop.execution.sharding import devices, off_mesh
from jaxcop.execution.xla_table import XlaTable

# Rows go through a formula in pieces of these sizes only, since each is compiled. Wide rows take fewer.
_PIECES = ((2, (256, 4096, 65536)), (4096, (256, 4096)), (np.inf, (16, 256)))
_ACCELERATOR_FACTOR = 16
# The peak of a fit's memory, in tables. A CPU updates its table in place.
_TABLES_IN_PLACE = 1.3
_TABLES_OTHERWISE = 3


class XlaExecutor(Launcher):
    def run(self, formula: Formula, *arguments: Any) -> Any:
        with untraced():
            return compiled(formula)(*arguments)

    def map_rows(self, formula: Formula, fixed: Any, rows: Any, row_size: int = 1) -> Any:
        if not self.on_cpu and xp.on_jax(rows):
            return self.run(formula, fixed, rows)
        rows = to_host(rows)
        n = len(jax.tree.leaves(rows)[0])
        sizes = next(sizes for widest, sizes in _PIECES if row_size <= widest)
        sizes = sizes if self.on_cpu else [_ACCELERATOR_FACTOR * size for size in sizes]
        size = next((size for size in sizes if n <= 4 * size), sizes[-1])
        program = compiled(formula)

        def piece(start: int) -> Any:
            # A short piece is filled up with copies of its own rows, which are as valid as they are.
            part = jax.tree.map(lambda leaf: _filled(leaf[start : start + size], size), rows)
            return jax.tree.map(lambda leaf: np.asarray(leaf)[: n - start], program(fixed, part))

        with untraced():
            pieces = self.side_by_side(piece, range(0, n or 1, size))
        return jax.tree.map(lambda *parts: np.concatenate(parts), *pieces)

    def table(
        self, rows: Any, weights: np.ndarray, convert: Formula | None = None, grows: bool = False
    ) -> Table:
        return XlaTable.of(self, rows, weights, convert, grows)

    def table_bytes(self, rows: int, lines: int) -> float:
        tables = _TABLES_IN_PLACE if self.on_cpu and devices() == 1 else _TABLES_OTHERWISE
        sharing = jax.process_count() if self.on_cpu and devices() > 1 else devices()
        return tables * 2 * bucket(lines) * padded_rows(rows) * float_type().itemsize / sharing

    def constant[T](self, tree: T) -> T:
        with off_mesh():
            return to_device(tree)


def _filled(rows: np.ndarray, size: int) -> np.ndarray:
    return rows if len(rows) == size else np.resize(rows, (size, *rows.shape[1:]))


class TracedExecutor(Executor):
    """For traced arguments: the formula becomes part of the caller's program."""

    def run(self, formula: Formula, *arguments: Any) -> Any:
        return compiled(formula)(*arguments)


class CallerExecutor(Executor):
    """For users' objects that hide their arrays from JAX, and so may hold tracers: call them as they are."""

    def run(self, formula: Formula, *arguments: Any) -> Any:
        return formula(*cast(jax.tree.map(jnp.asarray, arguments)))


TRACED = TracedExecutor()
CALLER = CallerExecutor()
