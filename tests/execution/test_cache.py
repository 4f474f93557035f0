import errno
import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

from tests.read.traces import assert_same, names, span, write
from tracekit.errors import TracekitError
from tracekit.execution.cache import cache, parquet
from tracekit.execution.cache.cache import Cache
from tracekit.read.files import TraceFile
from tracekit.read.formats import read_trace, read_traces


def through(cache, path):
    (trace,) = cache.traces(TraceFile.at(path))
    return trace


@pytest.fixture(autouse=True)
def entries(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_FEWEST_EVENTS", 0)
    monkeypatch.setenv("TRACEKIT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "entries"


@pytest.fixture
def reads(monkeypatch):
    monkeypatch.setattr(cache, "read_traces", Mock(side_effect=read_traces))
    return cache.read_traces


@pytest.fixture
def path(tmp_path):
    events = [
        span(cat=cat, ts=ts, grid=[ts, 0.5]) for cat in ("cpu_op", "kernel", "odd") for ts in range(1, 30)
    ]
    groups = {"0": {"ranks": [0, 1]}}
    return write(tmp_path / "t.json", events, tracekit={"rank": 1, "groups": groups})


def test_a_trace_is_read_once(path, reads, monkeypatch):
    monkeypatch.setattr(parquet, "_GROUP_ROWS", 8)
    through(Cache(), path)
    again = through(pickle.loads(pickle.dumps(Cache())), path)
    assert_same(again, read_trace(path))
    assert reads.call_count == 1 and again.host.start.flags.writeable


def test_a_disabled_cache_touches_nothing(path, reads, entries):
    for _ in range(2):
        through(Cache(enabled=False), path)
    assert reads.call_count == 2 and not entries.parent.exists()


def test_a_rewrite_is_seen_despite_the_same_size_and_date(tmp_path):
    path = write(tmp_path / "t.json", [span("one")])
    before = path.stat()
    through(Cache(), path)
    write(path, [span("two")])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert names(through(Cache(), path)) == ["two"]


def test_a_file_that_grows_meanwhile_is_not_stored(path, entries):
    assert Cache().derived([TraceFile.at(path)], "k", lambda: path.write_text("grown")) == 5
    assert not list(entries.iterdir())


@pytest.mark.parametrize("harm", ["flip", "cut", "remove"])
def test_any_damaged_file_is_rebuilt(path, entries, harm):
    def fetch():
        assert_same(through(Cache(), path), read_trace(path))
        assert Cache().derived([TraceFile.at(path)], "k", lambda: np.arange(99)).tolist() == list(range(99))

    fetch()
    files = sorted(entries.glob("*/*"))
    assert len(files) == 4
    for file in files:
        whole = file.read_bytes()
        for at in range(0, len(whole), len(whole) // 6 + 1):
            file.write_bytes(whole[:at] + (bytes([whole[at] ^ 1]) + whole[at + 1 :]) * (harm == "flip"))
            if harm == "remove":
                file.unlink()
            fetch()
        assert file.exists()


def test_derived_values_depend_on_the_key_and_the_code(path, monkeypatch):
    build = Mock(side_effect=lambda: (pd.DataFrame({"a": [1, 2], "b": ["x", "y"]}), np.eye(3).T, np.empty(0)))
    Cache().derived([TraceFile.at(path)], "k", build)
    frame, matrix, _ = Cache().derived([TraceFile.at(path)], "k", build)
    assert frame.to_dict("list") == {"a": [1, 2], "b": ["x", "y"]} and matrix.flags.writeable
    assert build.call_count == 1
    Cache().derived([TraceFile.at(path)], "other", build)
    monkeypatch.setattr(cache, "_libraries", lambda: ["a newer pandas"])
    Cache().derived([TraceFile.at(path)], "k", build)
    assert build.call_count == 3


def test_an_edited_analysis_keeps_traces_and_drops_what_is_derived(path, reads, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_PACKAGE", tmp_path / "code")
    monkeypatch.setattr(cache, "_code", cache._code.__wrapped__)
    build = Mock(return_value=1)
    for edited in ("read/kineto/events.py", "job/account/ledger.py", "model/trace.py"):
        write(tmp_path / "code" / edited, [])
        through(Cache(), path)
        Cache().derived([TraceFile.at(path)], "k", build)
    assert (reads.call_count, build.call_count) == (2, 3)


def test_the_least_recently_used_goes_first(path, entries, monkeypatch):
    monkeypatch.setenv("TRACEKIT_CACHE_GB", "0.000025")  # two entries
    built = []
    for key in "abaca" + "b":
        Cache().derived([TraceFile.at(path)], key, lambda key=key: built.append(key) or bytes(10_000))
        for entry in entries.iterdir():
            os.utime(entry, (0, entry.stat().st_mtime - 10))
    assert "".join(built) == "abcb" and len(list(entries.iterdir())) == 2


def test_a_bad_limit(monkeypatch):
    monkeypatch.setenv("TRACEKIT_CACHE_GB", "lots")
    with pytest.raises(TracekitError, match="TRACEKIT_CACHE_GB"):
        Cache()


def test_a_full_disk_leaves_nothing_behind(path, entries, monkeypatch):
    monkeypatch.setattr(parquet, "_write", Mock(side_effect=OSError(errno.ENOSPC, "full")))
    assert_same(through(Cache(), path), read_trace(path))
    assert not list(entries.iterdir())


def test_a_folder_that_cannot_be_made(path, monkeypatch):
    monkeypatch.setenv("TRACEKIT_CACHE_DIR", str(path / "under a file"))
    assert_same(through(Cache(), path), read_trace(path))


def test_nothing_is_unpickled_from_a_folder_that_others_can_write_to(path, entries):
    Cache().derived([TraceFile.at(path)], "k", lambda: "stored")
    assert entries.stat().st_mode & 0o777 == 0o700
    entries.chmod(0o777)
    assert Cache().derived([TraceFile.at(path)], "k", lambda: "built") == "built"


@pytest.mark.parametrize("exposed", ["folder", "file", "linked folder", "linked file", "owner"])
def test_nothing_is_unpickled_that_others_could_have_written(path, entries, tmp_path, monkeypatch, exposed):
    Cache().derived([TraceFile.at(path)], "k", lambda: "stored")
    (file,) = entries.glob("*/*")
    target = file.parent if "folder" in exposed else file
    if "linked" in exposed:
        target.symlink_to(target.rename(tmp_path / "elsewhere"))
    elif exposed == "owner":
        real, inode = os.fstat, file.stat().st_ino

        def owned_by_another(descriptor):
            status = real(descriptor)
            return (
                Mock(st_uid=status.st_uid + 1, st_mode=status.st_mode) if status.st_ino == inode else status
            )

        monkeypatch.setattr(os, "fstat", owned_by_another)
    else:
        target.chmod(target.stat().st_mode | 0o020)
    monkeypatch.setattr(pickle, "loads", Mock(side_effect=SystemExit("unpickled")))
    assert Cache().derived([TraceFile.at(path)], "k", lambda: "built") == "built"


def test_the_cache_works_under_any_umask(path):
    before = os.umask(0)
    try:
        Cache().derived([TraceFile.at(path)], "k", lambda: "stored")
    finally:
        os.umask(before)
    assert Cache().derived([TraceFile.at(path)], "k", lambda: "built") == "stored"


def test_a_small_trace_is_parsed_again(path, reads, entries, monkeypatch):
    monkeypatch.setattr(cache, "_FEWEST_EVENTS", 59)  # It has 58.
    through(Cache(), path)
    assert not list(entries.iterdir())


@pytest.mark.parametrize(("quick_s", "stored"), [(3600, 0), (0, 1)])
def test_the_first_pass_stores_only_what_was_slow_to_read(path, entries, monkeypatch, quick_s, stored):
    monkeypatch.setattr(cache, "_QUICK_S_PER_EVENT", quick_s)
    Cache().traces(TraceFile.at(path), is_first_pass=True)
    assert len(list(entries.iterdir())) == stored


def test_racing_writers(path, entries):
    with ThreadPoolExecutor(6) as pool:
        for trace in pool.map(through, [Cache()] * 18, [path] * 18):
            assert_same(trace, read_trace(path))
    assert len(list(entries.iterdir())) == 1
