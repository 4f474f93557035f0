import gzip
import json

import pytest

from tracekit.read.collected import pack


@pytest.mark.parametrize("base_first", [True, False])
@pytest.mark.parametrize("count", [1, 40, 41, 500])
def test_packing_adds_metadata_and_spans_and_changes_nothing_else(tmp_path, monkeypatch, base_first, count):
    monkeypatch.setattr(pack, "_CHUNK", 256)
    base, events = {"baseTimeNanoseconds": 10**18}, {"traceEvents": [{"n": n} for n in range(count)]}
    (tmp_path / "plain").write_text(json.dumps(base | events if base_first else events | base))
    spans = [("tracekit::wait", 7, 10**18 + 1_002_003, 10**18 + 1_002_053)]
    assert pack.pack(tmp_path / "plain", tmp_path / "packed", {"rank": 1}, spans, pid=5)
    span = {"ph": "X", "cat": "user_annotation", "name": "tracekit::wait", "pid": 5, "tid": 7, "args": {}}
    assert json.loads(gzip.decompress((tmp_path / "packed").read_bytes())) == {
        "tracekit": {"rank": 1},
        "traceEvents": [span | {"ts": 1002.003, "dur": 0.05}, *events["traceEvents"]],
        **base,
    }


def test_packing_notices_a_cut(tmp_path):
    (tmp_path / "plain").write_text('{"traceEvents": [{"name": "a", "dims": [1]}, {"name": "b"}')
    assert not pack.pack(tmp_path / "plain", tmp_path / "packed", {"rank": 0}, [], pid=5)
