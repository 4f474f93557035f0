import lzma
import os
import shlex
import sqlite3
import sys

import pytest

import tracekit
from tests.read.nsight.export import Export, two_ranks
from tests.read.traces import codes, names
from tests.support.command import cli, output_of
from tests.support.handmade import ALL_REDUCE, rows
from tracekit.errors import TracekitError
from tracekit.loaded import TABLES
from tracekit.model.trace import Argument, HostCategory
from tracekit.read.formats import read_trace

SEND_RECV = "ncclDevKernel_SendRecv"


@pytest.fixture
def read(tmp_path):
    return lambda export: read_trace(export.write(tmp_path / "t.sqlite"))


def waits(run):
    return rows(run.ledger(), "rank", "comm_wait_us")


def test_one_rank_for_each_process_and_the_file_is_left_alone(tmp_path):
    path = two_ranks().write(tmp_path / "run?#%20.sqlite")
    before = path.read_bytes()
    run = tracekit.load(tmp_path)
    assert waits(run) == [(0, 300), (1, 0)] and run.warnings().empty
    assert run.steps()["step"].tolist() == [11, 12] * 2
    assert rows(run.ranks(), "host", "device") == [("node", "NVIDIA H100 80GB HBM3")] * 2
    # 1 MB in 200 us, and a bus factor of 1 for two ranks.
    assert rows(run.communication(), "kind", "bus_gb_per_s") == [("all_reduce", pytest.approx(5))]
    assert os.listdir(tmp_path) == [path.name] and path.read_bytes() == before


def test_every_table_and_command_works(tmp_path):
    path = two_ranks().write(tmp_path / "run.sqlite")
    run = tracekit.load(path)
    filled = {name for name in TABLES if len(run.table(name))}
    assert filled >= {"operators", "annotations", "kernels", "critical_path", "timeline", "blame", "whatif"}
    assert run.whatif(fix_rank=1)["predicted_step_us"].item() == pytest.approx(700, abs=5)
    output_of("diff", path, path)
    output_of("export", path, "-o", tmp_path / "run.perfetto")
    assert waits(tracekit.load(tmp_path / "run.perfetto")) == [(0, 300), (1, 0)]
    assert "comes from Nsight Systems" in cli("crosscheck", path).err


@pytest.mark.parametrize(
    ("launch", "assumed"),
    [
        (lambda rank: {"environment": f"A=1;RANK={rank};WORLD_SIZE=2;LOCAL_RANK=0"}, False),
        (lambda rank: {"environment": f"SLURM_NTASKS=2;SLURM_PROCID={rank}"}, False),
        (
            lambda rank: {"command": f"torchrun --nnodes 2 --node-rank={rank} t.py", "host": f"n{-rank}"},
            False,
        ),
        (lambda rank: {"command": "torchrun --nnodes 2 --rdzv_backend c10d t.py", "host": f"n{rank}"}, True),
    ],
)
def test_the_files_of_several_nodes_share_one_clock(tmp_path, launch, assumed):
    for rank in (0, 1):
        export = Export(**launch(rank), started_us=-5_000_000 * rank)
        export.process(pid=100 - rank, gpu=0).late_rank(rank).write(tmp_path / f"report{9 - rank}.sqlite")
    run = tracekit.load(tmp_path)
    assert waits(run) == [(0, 300), (1, 0)]
    assert run.warnings()["code"].tolist() == ["assumed_ranks"] * assumed
    assert len({read_trace(path).info.origin_ns for path in tmp_path.iterdir()}) == 1


def test_copies_fills_syncs_and_graphs(read):
    export = Export().kernel(0, 10, 20)
    export.call("cudaMemcpyAsync_v3020", 30, 35).on_stream(
        "MEMCPY", 40, 50, copyKind=1, srcKind=0, dstKind=2, bytes=8
    )
    export.call("cuMemsetD8Async", 60, 65).on_stream("MEMSET", 70, 80, memKind=2, bytes=4)
    export.call("cudaGraphLaunch_v10000", 90, 95).on_stream("GRAPH_TRACE", 100, 200, graphId=1)
    for at, stream in ((210, 7), (220, 9)):  # The same event is recorded twice, and the second counts.
        export.call("cudaEventRecord_v3020", at, at + 1).on_stream("CUDA_EVENT", at, at, stream, eventId=5)
    for at, event in ((230, 5), (240, 6)):
        export.call("cudaStreamWaitEvent_v3020", at, at + 1)
        export.on_stream("SYNCHRONIZATION", at, at + 1, stream=20, syncType=2, eventId=event)
    trace = read(export)
    assert names(trace, "device")[1:] == ["Memcpy HtoD (Pageable -> Device)", "Memset (Device)", "CUDA graph"]
    assert [trace.args[number].get(Argument.BYTES) for number in trace.device.args] == [None, 8, 4, None]
    assert names(trace)[:3] == ["cudaLaunchKernel", "cudaMemcpyAsync", "cuMemsetD8Async"]
    assert trace.host.category[1:3].tolist() == [HostCategory.RUNTIME, HostCategory.DRIVER]
    assert (trace.syncs.wait_on_stream.tolist(), trace.syncs.record_correlation.tolist()) == (
        [9, -1],
        [6, -1],
    )
    assert codes(trace.info) == ["whole_graphs"]


@pytest.mark.parametrize(
    ("text", "name", "is_operator", "sequence", "shapes"),
    [
        (
            "aten::mm, seq = 7, op_id = 9, sizes = [[2, 3], []], input_op_ids = [(1,0)]",
            "aten::mm",
            True,
            7,
            [[2, 3], []],
        ),
        ("FlashAttnFunc, seq = 4, op_id = 1", "FlashAttnFunc", True, 4, None),
        ("record_param_comms, seq = 4, op_id = 1", "record_param_comms", True, -1, None),
        ("FSDP::pre_forward (a, b), op_id = 1", "FSDP::pre_forward (a, b)", False, -1, None),
        ("my_block, op_id = 1", "my_block", False, -1, None),
        ("te::attention", "te::attention", False, -1, None),
    ],
)
def test_nvtx_ranges(read, text, name, is_operator, sequence, shapes):
    trace = read(
        Export().range(text, 0, 9).kernel(1, 10, 20).add("NVTX_EVENTS", start=5, eventType=59, text="open")
    )
    assert names(trace) == [name, "cudaLaunchKernel"]
    assert (trace.host.category[0] == HostCategory.OPERATOR, trace.host.sequence[0]) == (
        is_operator,
        sequence,
    )
    assert trace.args[trace.host.args[0]].get(Argument.INPUT_SHAPES) == shapes


def test_numbers_that_recur_mark_no_steps(read):
    export = Export().kernel(1, 10, 20)
    for at, number in enumerate((0, 1, 0, 1)):
        export.range(f"step {number}", 100 * at, 100 * at + 90)
    assert read(export).info.profiler_steps == []


@pytest.mark.parametrize(
    ("calls", "kind", "size"),
    [
        ([("ncclAllReduce", 8, 0), ("ncclAllReduce", 16, 0)], "all_reduce", 24),
        ([("ncclAllGather", 8, 0)], "all_gather", None),  # One rank's part, and the group's size is unknown.
        ([(name, 8, peer) for peer in (0, 1, 2) for name in ("ncclSend", "ncclRecv")], "all_to_all", 24),
        ([("ncclSend", 8, 1), ("ncclRecv", 8, 1)], "send_recv", 16),
        ([("ncclSend", None, 0), ("ncclRecv", None, 0)] * 2, None, None),  # an all-to-all, or a pipeline
        ([("ncclRecv", None, 0)], "recv", None),
    ],
)
def test_a_group_of_nccl_calls_describes_the_kernel_that_its_end_launches(read, calls, kind, size):
    export = Export().nccl("ncclGroupStart", 0, 1).nccl("ncclGroupStart", 2, 3)
    for at, (name, message_bytes, peer) in enumerate(calls, 10):
        export.nccl(name, at, at + 1, message_bytes, peer)
    export.nccl("ncclGroupEnd", 30, 31).nccl("ncclGroupEnd", 40, 50).kernel(42, 60, 70, SEND_RECV)
    trace = read(export.kernel(55, 70, 80, ALL_REDUCE))
    described, later = (trace.args[number] for number in trace.device.args)
    assert (described.get(Argument.COLLECTIVE), described.get(Argument.ELEMENTS_IN), later) == (
        kind,
        size,
        {},
    )


def test_a_compressed_export(tmp_path):
    plain = two_ranks().write(tmp_path / "plain")
    (tmp_path / "run.sqlite.xz").write_bytes(lzma.compress(plain.read_bytes()))
    assert waits(tracekit.load(tmp_path)) == [(0, 300), (1, 0)]


def test_what_is_no_usable_export(tmp_path, read):
    with pytest.raises(TracekitError, match="no CUDA kernel"):
        read(Export().range("setup", 0, 5).call("cudaMalloc_v3020", 1, 2))
    whole = two_ranks().write(tmp_path / "whole.sqlite").read_bytes()
    (tmp_path / "cut.sqlite").write_bytes(whole[: len(whole) // 2])
    with pytest.raises(TracekitError, match=r"cut\.sqlite.*damaged or cut off"):
        tracekit.load(tmp_path / "cut.sqlite")
    sqlite3.connect(tmp_path / "mlflow.sqlite").execute("CREATE TABLE runs (id)").connection.close()
    with pytest.raises(TracekitError, match="no export of Nsight Systems"):
        tracekit.load(tmp_path / "mlflow.sqlite")


@pytest.fixture
def report(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    (tmp_path / "run").mkdir()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("TRACEKIT_CACHE_DIR", str(tmp_path / "cache"))
    path = tmp_path / "run" / "my report.nsys-rep"
    path.write_bytes(b"NVIDIA Tegra Profiler Report 2026")
    return path


def stand_in_for_nsys(tmp_path, body):
    script = tmp_path / "bin" / "nsys"
    script.write_text(
        f"#!{sys.executable}\nimport shutil, sys\n'--help' in sys.argv and sys.exit()\n{body}\n"
    )
    script.chmod(0o755)
    return script


def test_without_nsys_the_command_is_printed(report):
    with pytest.raises(TracekitError) as error:
        tracekit.load(report.parent)
    command = shlex.split(str(error.value).split("`")[3])
    assert command[:2] == ["nsys", "export"] and command[-2:] == [
        str(report.with_suffix(".sqlite")),
        str(report),
    ]
    two_ranks().write(report.with_suffix(".sqlite"))
    assert tracekit.load(report.parent).warnings().empty


def test_nsys_exports_once_and_into_the_cache(report, tmp_path):
    export = two_ranks().write(tmp_path / "export")
    body = f"""
out = sys.argv[sys.argv.index("--output") + 1]
assert "/cache/" in out
shutil.copy({str(export)!r}, out)
"""
    script = stand_in_for_nsys(tmp_path, body)
    run = tracekit.load(report)
    script.unlink()
    assert waits(run) == [(0, 300), (1, 0)] and run.operators()["operator"].tolist() == ["aten::mm"]
    assert os.listdir(report.parent) == [report.name]


def test_a_failing_nsys_is_quoted(report, tmp_path):
    stand_in_for_nsys(tmp_path, "sys.exit('Report was created in a newer version')")
    with pytest.raises(TracekitError, match=r"my report.*newer version"):
        tracekit.load(report)
