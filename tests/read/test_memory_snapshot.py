"""Memory snapshots, from the file to each form of the report."""

import gzip
import json
import os
import pickle

import pytest

import tracekit
from tests.app.support import figures, open_page, said
from tests.support.command import cli, output_of
from tests.support.memory_snapshots import (
    FORWARD,
    LOSS,
    MAIN,
    MIB,
    MODULE_CALL,
    Allocator,
    page_of,
    stack,
    training,
)
from tests.support.simulator import Job, simulate
from tracekit.cli.dashboard import offered_runs
from tracekit.errors import TracekitError
from tracekit.findings.rules import out_of_memory
from tracekit.read.limits import Refused
from tracekit.read.memory_snapshot import read_snapshot
from tracekit.read.snapshot_events import BYTES_PER_ROUND
from tracekit.summary.allocations import device_memory


def memory_of(allocator, folder, **settings):
    (events,) = read_snapshot(allocator.write(folder / "snapshot.pickle", **settings))
    return device_memory(events)


@pytest.fixture(scope="module")
def failed(tmp_path_factory):
    """Rank 0 is well. Rank 1 asks for 100 MiB with 20 free."""
    folder = tmp_path_factory.mktemp("snapshots")
    training(300).write(folder / "rank0_memory_snapshot.pickle")
    full = training(400)
    full.fail(100, FORWARD, free_mib=20)
    full.write(folder / "rank1_memory_snapshot.pickle")
    return folder


def test_the_tables_and_the_finding(failed):
    run = tracekit.load(failed)
    assert run.memory_peaks()[["rank", "peak_bytes"]].to_numpy().tolist() == [[0, 600 * MIB], [1, 700 * MIB]]
    alive = run.select(ranks=[1]).memory_at_peak()
    assert alive[["category", "line", "operator", "size_bytes"]].to_numpy().tolist() == [
        ["activations", "/job/model.py(7): forward", "aten::linear", 400 * MIB],
        ["optimizer state", "/job/train.py(30): step", "", 200 * MIB],
        ["parameters", "/job/train.py(10): build", "", 100 * MIB],
    ]
    (finding,) = run.findings().to_dict("records")
    assert (finding["kind"], finding["cause"], finding["ranks"]) == ("out_of_memory", "full", [1])
    assert str(finding["sites"][0]) == "/job/model.py:7"
    assert "asked for 100 MiB with 20.00 MiB free" in run.verdict
    assert "at least 16% smaller" in finding["advice"]  # 80 MiB of 400 + 100


def test_every_form_of_the_report(failed, tmp_path):
    report = json.loads(output_of("analyze", failed, "--json", "--html", tmp_path / "report.html"))
    assert report["verdict"].startswith("Rank 1 ran out of memory")
    assert "Live at the peak, rank 1" in (tmp_path / "report.html").read_text("utf-8")
    for form in ([], ["--markdown"]):
        assert "Alive at the peak of rank 1" in output_of("analyze", failed, *form)
    status, _, error = cli("whatif", failed)
    assert status == 2
    assert "holds no trace" in " ".join(error.split())


def test_the_dashboard(failed):
    assert offered_runs([str(failed)]) == [[str(failed)]]
    pages = {name: open_page(name, failed) for name in ("overview", "memory", "timeline")}
    assert not any(page.exception for page in pages.values())
    assert "Rank 1 ran out of memory" in pages["overview"].subheader[0].value
    assert len(figures(pages["memory"])) == 3
    assert "This run has no trace" in said(pages["timeline"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_compressed_page_explains_its_peak(tmp_path, encoding):
    allocator = Allocator()
    allocator.free(allocator.allocate(50, LOSS))
    allocator.allocate(30, FORWARD)
    allocator.free(allocator.allocate(40, LOSS))
    allocator.segments[0]["padding"] = "x" * 2_000_001  # so that the page is several chunks long
    (tmp_path / "step_200.html.gz").write_bytes(gzip.compress(page_of(allocator.pickled()).encode(encoding)))
    run = tracekit.load(tmp_path)
    assert run.verdict.startswith("Rank 0 peaks at 70.0 MiB in `cross_entropy` at train.py:21.")
    assert "Another 50.0 MiB was reserved but unused" in run.verdict
    assert run.findings().empty


def test_memory_from_before_the_recording_counts(tmp_path):
    allocator = training()
    activations = allocator.segments[-1]
    allocator.trace.clear()
    allocator.allocate(50, LOSS)
    allocator.free(activations)
    allocator.allocate(10, LOSS)
    memory = memory_of(allocator, tmp_path)
    assert (memory.peak.used_bytes, memory.peak.reserved_bytes) == (750 * MIB, 750 * MIB)
    sizes = {category.value: size // MIB for category, size in memory.peak.by_category.items()}
    assert sizes == {"unknown": 400, "optimizer state": 200, "parameters": 100, "activations": 50}


def test_without_a_history_no_peak_is_claimed(tmp_path):
    allocator = training()
    allocator.trace.clear()
    run = tracekit.load(allocator.write(tmp_path / "state"))
    assert "had 700 MiB in use" in run.verdict
    assert "the real peak is unknown" in run.verdict
    assert run.warnings()["code"].tolist() == ["no_history"]


def test_the_line_is_in_a_librarys_model_where_the_user_only_calls_it(tmp_path):
    library = "/env/lib/python3.12/site-packages"
    allocator = Allocator()
    allocator.allocate(2, stack((f"{library}/transformers/llama.py", 5, "forward"), MODULE_CALL, MAIN))
    allocator.allocate(1, stack((f"{library}/einops/einops.py", 6, "repeat"), ("/job/a.py", 8, "f"), MAIN))
    lines = [str(holder.origin.line) for holder in memory_of(allocator, tmp_path).peak.holders]
    assert lines == ["transformers/llama.py(5): forward", "/job/a.py(8): f"]


@pytest.mark.parametrize(
    ("unused_mib", "free_mib", "is_expandable", "cause", "advice"),
    [
        (300, 20, False, "fragmentation", "expandable_segments"),
        (300, 20, True, "full", "fused linear cross-entropy"),
        (60, 20, False, "full", "fused linear cross-entropy"),  # too little for the request
        (10, 96, False, "full", "lacked 4.0 MiB"),  # enough for it, but only 1% of the memory
        (300, 500, False, "limit", "set_per_process_memory_fraction"),
    ],
)
def test_the_cause_decides_the_advice(tmp_path, unused_mib, free_mib, is_expandable, cause, advice):
    allocator = training()
    allocator.free(allocator.allocate(unused_mib))
    allocator.fail(100, LOSS, free_mib)
    memory = memory_of(allocator, tmp_path, expandable_segments=is_expandable)
    (finding,) = out_of_memory.findings({0: [memory]})
    assert finding.cause == cause
    assert advice in finding.advice
    assert ("expandable_segments" in finding.advice) == (cause == "fragmentation")


def test_a_failure_that_was_caught(tmp_path):
    allocator = training()
    allocator.fail(900, stack(("??", 0, "at::_ops::conv2d::call()"), MAIN), free_mib=20)
    allocator.allocate(1)
    assert memory_of(allocator, tmp_path).ran_out is None
    allocator.fail(100, LOSS, free_mib=20)
    allocator.allocate(1)
    assert "and went on" in out_of_memory.findings({0: [memory_of(allocator, tmp_path)]})[0].title


def test_what_is_amiss_with_the_files_is_told(tmp_path):
    training(10).write(tmp_path / "rank0_step1.pickle")
    training(20).write(tmp_path / "rank0_step2.pickle")
    (tmp_path / "rank1.pickle").write_bytes(training().pickled()[:-30])
    training(30).write(tmp_path / "rank2.pickle")
    run = tracekit.load(tmp_path)
    assert run.memory_peaks()["peak_bytes"].tolist() == [320 * MIB, 330 * MIB]
    assert run.warnings()["code"].tolist() == ["unreadable_file", "duplicate_rank", "missing_ranks"]


def test_a_snapshot_runs_no_code(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "s.pickle").write_bytes(pickle.dumps({"segments": [MakesFolder()]}))
    with pytest.raises(TracekitError, match=r"s\.pickle.*mkdir, which is not plain data"):
        tracekit.load(tmp_path)
    assert not (tmp_path / "made").exists()


def test_a_small_file_cannot_take_much_memory(tmp_path):
    # The unpickler's memo would grow to 2 GiB, to hold the item with this number.
    (tmp_path / "s.pickle").write_bytes(b"\x80\x04\x8c\x08segmentsr" + (2**27).to_bytes(4, "little") + b".")
    with pytest.raises(TracekitError, match="more memory than its size explains"):
        tracekit.load(tmp_path)


@pytest.mark.parametrize("data", [["segments"], {"segments": 3}, {"segments": [{"blocks": "x"}]}])
def test_other_data_is_refused(tmp_path, data):
    (tmp_path / "s.pickle").write_bytes(pickle.dumps(data))
    with pytest.raises(Refused, match="lacks the form of a memory snapshot"):
        read_snapshot(tmp_path / "s.pickle")


def test_events_that_are_absorbed_while_the_file_is_read_give_the_same_peak(tmp_path):
    allocator = training()
    padding = [{"filename": "??", "line": 0, "name": "f"}] * 2500
    for _ in range(1200):  # some 12 MB, so more than one round
        allocator.free(allocator.allocate(1, padding + LOSS))
        allocator.trace[-1]["frames"] = padding[:]
    allocator.allocate(50, LOSS)
    path = allocator.write(tmp_path / "rank0.pickle")
    assert path.stat().st_size > 1.2 * BYTES_PER_ROUND
    alive = tracekit.load(path).memory_at_peak()
    assert sorted(alive["size_bytes"] / MIB) == [50, 100, 200, 400]


def test_a_snapshot_beside_traces_is_read(tmp_path):
    simulate(Job(), tmp_path)
    allocator = training()
    allocator.fail(500, LOSS, free_mib=10)
    allocator.write(tmp_path / "rank0.pickle")
    run = tracekit.load(tmp_path)
    assert run.findings()["kind"].iloc[0] == "out_of_memory"
    assert "ran out of memory" in run.verdict
    assert "highest peak, 700 MiB" in run.verdict
    assert len(run.steps())


def test_a_small_flight_recorder_dump_cannot_take_much_memory(tmp_path):
    far_memo = b"r" + (2**29).to_bytes(4, "little")  # The unpickler would set aside 8 GiB for it.
    (tmp_path / "dump_rank0").write_bytes(pickle.dumps({"pg_config": {}}, 2)[:-1] + far_memo + b".")
    with pytest.raises(TracekitError, match="flight-recorder dump needs more memory"):
        tracekit.load(tmp_path)
