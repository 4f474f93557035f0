"""Nesting and call paths against their definitions."""

from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracekit.model import nesting
from tracekit.model.nesting import enclosing, innermost, parents
from tracekit.model.paths import build_paths

spans = st.lists(st.tuples(st.integers(0, 40), st.integers(0, 30)), max_size=25).map(
    lambda found: sorted(((start, start + length) for start, length in found), key=lambda s: (s[0], -s[1]))
)


@pytest.fixture(params=[0, 2, 32], ids="{} levels walked".format, scope="module")
def walking_or_searching(request, in_c_or_not):
    with patch.object(nesting, "_WALKED_LEVELS", request.param):
        yield


@given(spans)
def test_parents_and_innermost_spans_even_where_spans_overlap_without_nesting(walking_or_searching, found):
    start, end = (np.array([span[side] for span in found], np.int64) for side in (0, 1))
    parent = parents(end)
    assert parent.tolist() == [
        max((j for j in range(i) if end[j] >= end[i]), default=-1) for i in range(len(end))
    ]
    open_at = [max((j for j, (a, b) in enumerate(found) if a <= t < b), default=-1) for t in range(75)]
    assert innermost(start, end, parent, np.arange(75)).tolist() == open_at

    wanted = np.arange(len(found)) % 5 == 1

    def nearest_wanted(span):
        return span if span < 0 or wanted[span] else nearest_wanted(parent[span])

    asked = np.arange(-1, len(found))
    assert enclosing(parent, wanted, asked).tolist() == [nearest_wanted(span) for span in asked]


@given(spans)
def test_a_path_spells_the_names_of_its_ancestors(in_c_or_not, found):
    parent, name = parents(np.array([end for _, end in found], np.int64)), np.arange(len(found)) % 3

    def chain(parents_, names, index, root):
        return () if index == root else (*chain(parents_, names, parents_[index], root), names[index])

    paths, path = build_paths(parent, name)
    chains = [chain(parent, name, span, -1) for span in range(len(found))]
    assert [chain(paths.parent, paths.name, own, 0) for own in path] == chains
    assert len(paths) == len(set(chains)) + 1


def test_spans_nested_thousands_deep_still_get_a_path(in_c_or_not):
    paths, path = build_paths(np.arange(-1, 4999, dtype=np.int32), np.zeros(5000, int))
    assert path.min() == 1
    assert path[-1] == len(paths) - 1
