"""The C extension's loops over graphs, and the solver with and without them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracekit.replay import solver
from tracekit.replay.rank_graph import Parts


@pytest.fixture
def native():
    return pytest.importorskip("tracekit._native")


def int32(*values):
    return np.array(values, np.int32)


def test_longest_paths_relaxes_edges_in_the_order_given(native):
    time = np.array([5, 0, 0, 0])
    native.longest_paths(int32(2, 0, 0, 1), int32(3, 1, 2, 2), np.array([1, 2, 3, 4]), time)
    assert time.tolist() == [5, 7, 11, 1]


def test_each_edge_of_a_shuffled_random_graph_follows_all_edges_into_its_source(in_c_or_not):
    random = np.random.default_rng(0)
    pairs = np.sort(random.integers(0, 500, (3000, 2)))
    source, target = random.permutation(500).astype(np.int32)[pairs[pairs[:, 0] < pairs[:, 1]]].T.copy()
    order = solver.edge_order(source, target, 500)
    assert sorted(order) == list(range(len(source)))
    place = np.argsort(order)
    earlier, later = np.nonzero(target[:, None] == source)
    assert (place[earlier] < place[later]).all()


def test_edges_on_or_behind_a_cycle_are_not_placed(in_c_or_not):
    assert solver.edge_order(int32(2, 1, 0, 2), int32(3, 2, 1, 1), 5).tolist() == [2]
    assert solver.edge_order(int32(), int32(), 0).tolist() == []


def test_an_edit_scales_the_positive_parts_of_its_labels(in_c_or_not):
    parts = Parts(edge=int32(0, 0, 1, 1, 2), label=int32(0, 1, 1, 1, 2), time_ns=np.array([10, 40, -6, 8, 7]))
    weight = np.array([50, 2, 7])
    assert solver.reweighed(weight, parts, np.array([1, 0.25, 3])).tolist() == [10 + 10, -6 + 2, 21]
    assert weight.tolist() == [50, 2, 7]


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
        native.edge_order(source, target, 2, int32(0, 0))
    with pytest.raises(error):
        native.add_gains(source, target, np.array([1, 1]), np.zeros(2), np.array([0, 0]))


def test_other_misuse_is_refused(native):
    with pytest.raises(OverflowError):
        native.edge_order(int32(0), int32(1), -1, int32(0))
    with pytest.raises(OverflowError):
        native.longest_paths(int32(0), int32(1), np.array([2**62]), np.array([2**62, 0]))
    with pytest.raises(TypeError, match="writable"):
        native.longest_paths(int32(0), int32(1), np.array([1]), np.frombuffer(bytes(16), np.int64))


@given(st.lists(st.tuples(st.integers(0, 7), st.integers(0, 7), st.integers(-3, 9))))
def test_longest_paths_against_recursion(in_c_or_not, found):
    edges = [(a, b, length) for a, b, length in found if a > b]
    source, target = (np.array([edge[side] for edge in edges], np.int32) for side in (0, 1))

    def longest(node):
        return max([0, *(longest(a) + length for a, b, length in set(edges) if b == node)])

    order = solver.edge_order(source, target, 8)
    time = np.zeros(8, np.int64)
    solver.relax(source[order], target[order], np.array([edge[2] for edge in edges], np.int64)[order], time)
    assert time.tolist() == [longest(node) for node in range(8)]
