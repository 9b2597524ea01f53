"""Random vines with evidence that conflicts, and their answers by a product rule on the pairs' formulas."""

import functools

import numpy as np
from scipy import stats

import jaxcop as jc
from jaxcop import pairs
from tests.cases import random_structure

REACH = 9


@functools.cache
def kernels():
    """A V, a cross and a tight band."""
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 2000))
    shapes = np.abs(x) + 0.3 * noise, x * rng.choice([-1, 1], 2000) + 0.3 * noise, x + 0.35 * noise
    with jc.execution("numpy"):
        return [jc.fit_pair(jc.pseudo_obs(np.c_[x, y]), "kernel") for y in shapes]


def random_pair(rng, tree):
    strength = rng.uniform(0.6, 1) * 0.5**tree
    rotation = 90 * int(rng.integers(4))
    kind = rng.choice(["student", "clayton", "gumbel", "tawn", "kernel"], p=[0.5, 0.1, 0.1, 0.15, 0.15])
    if kind == "student" or (kind == "kernel" and tree):
        return pairs.Student(rng.choice([-1, 1]) * np.sin(1.3 * strength), rng.uniform(3, 8))
    if kind == "tawn":
        return pairs.Tawn(rng.uniform(0.4, 1), rng.uniform(0.4, 1), 1 + 2 * strength, rotation=rotation)
    if kind == "kernel":
        return kernels()[rng.integers(3)]
    return (
        pairs.Clayton(2 * strength, rotation)
        if kind == "clayton"
        else pairs.Gumbel(1 + 2 * strength, rotation)
    )


def random_case(seed):
    """A vine, and evidence as scores: values, intervals or both, most of it on the first tree's leaves."""
    rng = np.random.default_rng(seed)
    dim = int(rng.integers(3, 6))
    structure = random_structure(dim, seed)
    degree = np.bincount(structure.variables[0].ravel())
    known = np.argsort(degree + 1.5 * rng.random(dim))[: rng.integers(2, dim)]
    share_of_values = (0, 1, 0, 0.5)[seed % 4]
    evidence = {}
    for j in known.tolist():
        z = float(rng.choice([-1, 1]) * rng.uniform(1, 4))
        intervals = (z, None) if z > 0 else (None, z), (z - 0.4, z + 0.4)
        evidence[j] = z if rng.random() < share_of_values else intervals[rng.random() < 0.25]
    # No factor of the density may have more than three variables to integrate over.
    unknown = dim - sum(not isinstance(each, tuple) for each in evidence.values())
    trees = rng.integers(1, dim if unknown <= 3 else 3)
    edges = [[random_pair(rng, t) for _ in range(dim - 1 - t)] for t in range(trees)]
    return jc.Vine(structure, edges), evidence


def _rule(known, panel):
    """Gauss's nodes, four to a panel, and their weights under the normal density."""
    if known is not None and not isinstance(known, tuple):
        return np.array([known]), np.ones(1)
    low, high = known or (None, None)
    low, high = -REACH if low is None else low, REACH if high is None else high
    edges = np.linspace(low, high, int(np.ceil((high - low) / panel)) + 1)
    nodes, weights = np.polynomial.legendre.leggauss(4)
    half = np.diff(edges)[:, None] / 2
    z = edges[:-1, None] + half * (nodes + 1)
    return z.ravel(), (half * weights * stats.norm.pdf(z)).ravel()


class BruteForce:
    """The evidence's density, and each variable's masses on its nodes."""

    def __init__(self, vine, evidence, coarseness=1.0):
        dim = vine.dim
        unknown = {j for j in range(dim) if isinstance(evidence.get(j, ()), tuple)}
        edges = [edge for t in range(vine.num_trees) for edge in vine.structure.edges(t)]
        most_axes = max(len(unknown & {a, b, *rest}) for a, b, rest in edges)
        panel = coarseness * {1: 0.01, 2: 0.07, 3: 0.3}[most_axes]
        self.nodes, weights = zip(*(_rule(evidence.get(j), panel) for j in range(dim)), strict=True)
        given = {
            (j, ()): z.reshape([-1 if i == j else 1 for i in range(dim)]) for j, z in enumerate(self.nodes)
        }
        factors = [part for j, weight in enumerate(weights) for part in (weight, [j])]
        for t in range(vine.num_trees):
            for e, (a, b, rest) in enumerate(vine.structure.edges(t)):
                pair = vine.pair(t, e)
                z = np.stack(np.broadcast_arrays(given[a, rest], given[b, rest]), axis=-1)
                axes = [j for j in range(dim) if z.shape[j] > 1]
                factors += [np.asarray(pair.pdf(z, scale="normal")).squeeze(), axes]
                if t + 1 < vine.num_trees:
                    given[b, tuple(sorted((*rest, a)))] = np.asarray(pair.hfunc1(z, scale="normal"))
                    given[a, tuple(sorted((*rest, b)))] = np.asarray(pair.hfunc2(z, scale="normal"))
        masses = [np.einsum(*factors, [j], optimize=("greedy", 2**26)) for j in range(dim)]
        self.total = masses[0].sum()
        self.masses = [mass / self.total for mass in masses]

    def mean(self, j):
        return self.masses[j] @ self.nodes[j]

    def spread(self, j):
        return np.sqrt(self.masses[j] @ (self.nodes[j] - self.mean(j)) ** 2)

    def quantile_near(self, j, level):
        """An edge between two panels, and the probability below it."""
        below = self.masses[j].cumsum()[3:-1:4]
        panel = np.abs(below - level).argmin()
        return self.nodes[j][4 * panel + 3 : 4 * panel + 5].mean(), below[panel]
