"""The JSON of vinecopulib, pyvinecopulib and rvinecopulib."""

import json
import math
from typing import Any

import numpy as np

from jaxcop.core.inputs import as_count, parsing
from jaxcop.core.precision import float_type
from jaxcop.execution.executor import Formula
from jaxcop.execution.maps import run
from jaxcop.pairs import TLL, Kernel, PairCopula
from jaxcop.pairs.grid import Axis, knots, with_uniform_margins
from jaxcop.pairs.registry import FAMILIES
from jaxcop.vine.model import Vine
from jaxcop.vine.structure import Structure

_TLL_SIZE = 30
# The families that vinecopulib has, and the bounds that it enforces.
_BOUNDS: dict[str, list[tuple[float, float]]] = {
    "Independence": [],
    "Gaussian": [(-1, 1)],
    "Student": [(-1, 1), (2, 50)],
    "Clayton": [(1e-10, 28)],
    "Gumbel": [(1, 50)],
    "Frank": [(-35, 35)],
    "Joe": [(1, 30)],
    "BB1": [(0, 7), (1, 7)],
    "BB6": [(1, 6), (1, 8)],
    "BB7": [(1, 6), (0.01, 25)],
    "BB8": [(1, 8), (1e-4, 1)],
    "Tawn": [(0, 1), (0, 1), (1, 60)],
    "TLL": [],
}


def to_vinecopulib(model: Vine | PairCopula) -> str:
    """JSON text for `pyvinecopulib.Vinecop.from_json`, or for `Bicop.from_json` if `model` is a pair.

    A `Kernel` is resampled to vinecopulib's coarser grid; everything else is exact.
    """
    if not isinstance(model, Vine | PairCopula):
        raise TypeError(f"to_vinecopulib takes a Vine or a pair copula, not a {type(model).__name__}.")
    if model.batch_shape:
        raise ValueError("vinecopulib has no parameters that vary by row. Export the model for one row.")
    return json.dumps(
        _vine_record(model) if isinstance(model, Vine) else _pair_record(model, "The pair"), allow_nan=False
    )


def from_vinecopulib(text: str | bytes) -> Any:
    """The `Vine` or the pair copula that vinecopulib's `to_json()` describes."""
    with parsing("This is not the JSON text of a vinecopulib model"):
        record = json.loads(text.encode() if isinstance(text, str) else text)
        return _pair(record) if "fam" in record else _vine(record)


def _pair_record(pair: PairCopula, where: str) -> dict[str, Any]:
    pair = _resampled(pair) if isinstance(pair, Kernel) else pair
    family = type(pair).__name__
    if family not in _BOUNDS:
        raise ValueError(f"{where} is {family}, a family that vinecopulib does not have.")
    values = []
    for name, (low, high) in zip(pair._parameters(), _BOUNDS[family], strict=True):
        value = float(getattr(pair, name))
        # A value on a bound may have been rounded just past it.
        if not low - 1e-7 * max(abs(low), 0.01) <= value <= high * (1 + 1e-7):
            raise ValueError(
                f"{where} is {pair!r}, but vinecopulib needs {name} in [{low:g}, {high:g}]. Replace it "
                "with a pair inside those bounds."
            )
        values.append([min(max(value, low), high)])
    table = np.asarray(pair.grid if isinstance(pair, TLL) else values, float)
    parameters = {"data": table.T.ravel().tolist() or None, "shape": table.shape if table.size else (0, 0)}
    facts = {"vt": ["c", "c"], "nobs": 0, "ll": None, "npars": float(pair.num_params)}
    return {"fam": family, "rot": pair._rotation, "par": parameters} | facts


def _resampled(kernel: Kernel) -> TLL:
    """The least-squares fit of the coarse grid's hat functions, kept positive, with uniform margins."""
    axes = kernel._axis, Axis(_TLL_SIZE, TLL._reach)
    fine, coarse = (knots(axis, np.dtype(float)) for axis in axes)
    # Both sets of hats are linear between these points. The upper half mirrors the lower, whose u are exact.
    u = np.union1d(np.r_[fine.u, coarse.u].clip(0, 0.5), 0.5)
    nodes = (u[:-1, None] + np.diff(u)[:, None] * (0.5 + np.array([-1, 1]) / math.sqrt(12))).ravel()
    source, target = (
        np.array([np.interp(nodes, axis.u, hat) for hat in np.eye(len(axis.u))]) for axis in (fine, coarse)
    )
    weighted = target * np.repeat(np.diff(u), 2)
    overlap, own = (half + half[::-1, ::-1] for half in (weighted @ source.T, weighted @ target.T))
    fitted, averaged = (
        projection @ np.asarray(kernel.grid, float) @ projection.T
        for projection in (np.linalg.solve(own, overlap), overlap / overlap.sum(axis=1, keepdims=True))
    )
    values = np.maximum(fitted, averaged / 10).astype(float_type())
    return TLL(run(Formula(with_uniform_margins), values, coarse.masses.astype(float_type())), kernel.dof)


def _vine_record(vine: Vine) -> dict[str, Any]:
    structure, trees, partners = vine.structure, {}, []
    heads = np.array(structure.order[::-1])
    column, types = np.argsort(heads), ["d" if j in vine.discrete else "c" for j in range(vine.dim)]
    for t, (variables, later) in enumerate(zip(structure.variables, structure.later_sides, strict=True)):
        # There, an edge sits in the column of its later variable, which is its copula's first argument.
        edges = np.argsort(column[variables[np.arange(len(later)), later]])
        partners.append((column[variables[edges, 1 - later[edges]]] + 1).tolist())
        trees[f"tree{t}"] = {}
        for place, e in enumerate(edges.tolist()):
            pair = vine.pair(t, e).transpose() if later[e] else vine.pair(t, e)
            own = {"vt": [types[variables[e, side]] for side in (later[e], 1 - later[e])]}
            trees[f"tree{t}"][f"pc{place}"] = _pair_record(pair, f"Edge {e} of tree {t}") | own
    return {
        "structure": {
            "order": (heads + 1).tolist(),
            "array": {"d": vine.dim, "t": vine.num_trees, "data": partners},
        },
        "pair copulas": trees or None,
        "var_types": types,
        "nobs_": 0,
        "threshold": 0.0,
        "loglik": None,
    }


def _pair(record: Any) -> PairCopula:
    if record["fam"] not in _BOUNDS:
        raise ValueError(f"it has an unknown family {record['fam']!r}")
    family, values = FAMILIES[record["fam"].lower()], np.array(record["par"]["data"] or [], float)
    if record["rot"] not in family._rotations:
        raise ValueError(f"a {record['fam']} copula has rotation {record['rot']!r}")
    if family is TLL:
        return TLL(values.reshape(record["par"]["shape"], order="F"), record.get("npars"))  # pyright: ignore
    if values.shape != (len(family._parameters()),):
        raise ValueError(f"{record['fam']} takes {len(family._parameters())} parameters, not {values.size}")
    parameters = dict(zip(family._parameters(), values, strict=True))
    if abs(parameters.get("rho", 0)) == 1:  # A bound there, and a singular copula.
        parameters["rho"] = np.nextafter(parameters["rho"], 0)
    return family(**parameters)._rotated(int(record["rot"]))


def _vine(record: Any) -> Vine:
    heads = [as_count(head, "an entry of order", 1) - 1 for head in record["structure"]["order"]]
    trees = [
        [(heads[e], heads[as_count(place, "an entry of the array", 1) - 1]) for e, place in enumerate(row)]
        for row in record["structure"]["array"]["data"] or ()
    ]
    structure, listed = (
        Structure.from_edges(trees, len(heads)).with_order(heads[::-1]),
        record["pair copulas"] or {},
    )
    pairs = [[_pair(listed[f"tree{t}"][f"pc{e}"]) for e in range(len(trees[t]))] for t in range(len(listed))]
    types = record.get("var_types") or ["c"] * len(heads)
    if len(types) != len(heads) or set(types) - {"c", "d"}:
        raise ValueError(f"its variables have the types {types}")
    return Vine(structure, pairs)._with_atoms([j for j, kind in enumerate(types) if kind == "d"], None)
