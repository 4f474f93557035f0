"""Small traces written by hand, and the comparison of two results."""

import json

import numpy as np

TABLES = ("host", "frames", "device", "syncs", "memory")


def span(name="aten::mm", cat="cpu_op", ts=100, dur=10, pid=1, tid=1, **args):
    return {"ph": "X", "cat": cat, "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur, "args": args}


def write(path, events, **header):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({**header, "traceEvents": events}, indent=1))
    return path


def names(trace, table="host"):
    return [trace.names[number] for number in getattr(trace, table).name]


def codes(found):
    return [warning.code for warning in found.warnings]


def assert_same(one, other):
    assert (one.info, one.names, one.args) == (other.info, other.names, other.args)
    for table in TABLES:
        for name, column in getattr(one, table).arrays().items():
            np.testing.assert_array_equal(column, getattr(getattr(other, table), name), name, strict=True)
