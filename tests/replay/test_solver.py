"""The C extension's two loops, and the solver with and without them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracekit.replay import solver


@pytest.fixture
def native():
    return pytest.importorskip("tracekit._native")


def int32(*values):
    return np.array(values, np.int32)


def test_longest_paths_relaxes_edges_in_the_order_given(native):
    time = np.array([5, 0, 0, 0])
    native.longest_paths(int32(2, 0, 0, 1), int32(3, 1, 2, 2), np.array([1, 2, 3, 4]), time)
    assert time.tolist() == [5, 7, 11, 1]


def test_topological_order_of_a_shuffled_random_graph(native):
    random = np.random.default_rng(0)
    pairs = np.sort(random.integers(0, 500, (3000, 2)))
    edges = random.permutation(500).astype(np.int32)[pairs[pairs[:, 0] < pairs[:, 1]]]
    source, target = edges[np.argsort(edges[:, 0])].T.copy()
    order = np.empty(500, np.int32)
    assert native.topological_order(source, target, order) == 500
    assert sorted(order) == list(range(500))
    place = np.argsort(order)
    assert (place[source] < place[target]).all()


def test_nodes_in_or_behind_a_cycle_are_not_placed(native):
    order = np.empty(5, np.int32)
    assert native.topological_order(int32(0, 1, 2, 2), int32(1, 2, 1, 3), order) == 2
    assert order[:2].tolist() == [0, 4]
    assert native.topological_order(int32(), int32(), int32()) == 0


@pytest.mark.parametrize(
    ("source", "target", "error"),
    [
        (int32(0, 1), int32(1, 2), IndexError),
        (int32(-1, 0), int32(1, 1), IndexError),
        (int32(0, 1), int32(1), ValueError),
        (np.array([0, 1]), int32(1, 1), TypeError),
        (int32(0, 0, 1, 1)[::2], int32(1, 1), TypeError),
        ([0, 1], int32(1, 1), TypeError),
    ],
)
def test_bad_edges_are_refused(native, source, target, error):
    with pytest.raises(error):
        native.longest_paths(source, target, np.array([1, 1]), np.array([0, 0]))
    with pytest.raises(error):
        native.topological_order(source, target, int32(0, 0))


def test_other_misuse_is_refused(native):
    with pytest.raises(ValueError, match="sorted"):
        native.topological_order(int32(1, 0), int32(2, 2), int32(0, 0, 0))
    with pytest.raises(OverflowError):
        native.longest_paths(int32(0), int32(1), np.array([2**62]), np.array([2**62, 0]))
    with pytest.raises(TypeError, match="writable"):
        native.longest_paths(int32(0), int32(1), np.array([1]), np.frombuffer(bytes(16), np.int64))


@given(st.lists(st.tuples(st.integers(0, 7), st.integers(0, 7), st.integers(-3, 9))), st.booleans())
def test_longest_paths_against_recursion(found, in_c):
    edges = [(a, b, length) for a, b, length in found if a > b]
    source, target = (np.array([edge[side] for edge in edges], np.int32) for side in (0, 1))

    def longest(node):
        return max([0, *(longest(a) + length for a, b, length in set(edges) if b == node)])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(solver, "NATIVE", in_c and solver.NATIVE)
        order, stuck = solver.edge_order(source, target, 8)
        time = np.zeros(8, np.int64)
        solver.relax(
            source[order], target[order], np.array([edge[2] for edge in edges], np.int64)[order], time
        )
    assert (time.tolist(), stuck) == ([longest(node) for node in range(8)], 0)
