import numpy as np
import pytest
import pyvinecopulib as pv
from hypothesis import given
from hypothesis import strategies as st

from jaxcop import Structure


def test_dvine_and_cvine_edges():
    dvine, cvine = Structure.dvine([2, 0, 3, 1]), Structure.cvine([2, 0, 3, 1])
    assert [list(map(str, dvine.edges(t))) for t in range(3)] == [
        ["2,0", "0,3", "3,1"],
        ["2,3 | 0", "0,1 | 3"],
        ["2,1 | 0,3"],
    ]
    assert [list(map(str, cvine.edges(t))) for t in range(3)] == [
        ["2,0", "2,3", "2,1"],
        ["0,3 | 2", "0,1 | 2"],
        ["3,1 | 0,2"],
    ]
    assert dvine.order == cvine.order == (2, 0, 3, 1)


def test_matrix_convention():
    matrix = [[2, 2, 2], [3, 3, 0], [1, 0, 0]]
    structure = Structure.from_matrix(matrix)
    assert structure.edges(0) + structure.edges(1) == [(0, 1, ()), (2, 1, ()), (0, 2, (1,))]
    assert structure.matrix.tolist() == matrix


@given(st.integers(2, 12), st.integers(1, 1000), st.integers(0, 11))
def test_any_vine_survives_matrices_and_edge_lists(dim, seed, trees):
    peer = pv.RVineStructure.sample(dim, seeds=[seed])
    peer.truncate(trees)
    structure = Structure.from_matrix(peer.matrix)
    np.testing.assert_array_equal(structure.matrix, peer.matrix)
    edges = [structure.edges(t) for t in range(structure.num_trees)]
    for t, tree in enumerate(edges):
        assert [edge.given for edge in tree] == [
            tuple(sorted(peer.matrix[:t, e] - 1)) for e in range(len(tree))
        ]
    # This one finds a sampling order of its own, which the peer must accept.
    rebuilt = Structure.from_edges([tree[::-1] for tree in edges], dim)
    if trees:  # The peer crashes on a matrix with no trees.
        assert pv.RVineStructure.from_matrix(rebuilt.matrix.astype(np.uint64)).dim == dim
    assert rebuilt.with_order(rebuilt.order) == rebuilt


PATH = [(0, 1), (1, 2), (2, 3)]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Structure.dvine([1, 2, 3]), "each of 0"),
        (lambda: Structure.from_edges([[(0, 1), (1, 2), (2, 0)]]), "Tree 0 is not a spanning tree"),
        (lambda: Structure.from_edges([[(0, 1), (0, 1)]]), "repeated edge"),
        (lambda: Structure.from_edges([[(0, 0)]]), "to itself"),
        (lambda: Structure.from_edges([[(1, 2), (2, 3)]]), "from 0 to 2"),
        (lambda: Structure.from_edges([PATH, [(0, 2)]]), "needs 2 edges"),
        (
            lambda: Structure.from_edges([PATH, [(0, 2), (0, 3)]]),
            "Edge 1 of tree 1 breaks the proximity condition",
        ),
        (lambda: Structure.from_edges([PATH, [(0, 2, [3]), (1, 3)]]), r"make it 0,2 \| 1"),
        (lambda: Structure.from_edges(PATH), "must list"),
        (lambda: Structure.from_matrix([[1, 0], [2, 2]]), "under its antidiagonal"),
        (lambda: Structure.from_matrix([[1, 1], [0, 0]]), "once on its antidiagonal"),
        (lambda: Structure.from_matrix([[2, 2, 2], [9, 3, 0], [1, 0, 0]]), r"matrix\[1, 0\]"),
        (lambda: Structure.from_matrix([[2, 1, 2], [3, 3, 0], [1, 0, 0]]), "not a regular vine"),
        (lambda: Structure.dvine(range(4)).with_order([0, 2, 1, 3]), "no single edge"),
    ],
)
def test_errors_say_which_condition_fails(call, message):
    with pytest.raises(ValueError, match=message):
        call()
