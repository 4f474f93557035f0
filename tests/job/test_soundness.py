import pytest

import tracekit
from tests.support.handmade import Handmade, load
from tests.support.regular import assert_blames_rank_1, counted, regular, warning_codes, without
from tracekit.diff.gate_text import parse_gate
from tracekit.diff.gates import judge
from tracekit.errors import TracekitError
from tracekit.report.overview import verdict

GPU = ("kernel", "cuda_runtime")
A_GPU = {"deviceProperties": [{"id": 0, "name": "NVIDIA H100"}]}


def eight_ranks(folder, since):
    traces = [regular(rank, 8) for rank in range(8)]
    without(traces[5], *GPU, since=since)
    return load(folder, *traces)


@pytest.mark.parametrize("since", [0, 150], ids=["no events", "only the first few"])
def test_one_blind_rank_does_not_hide_a_straggler(tmp_path, since):
    run = eight_ranks(tmp_path, since)
    assert_blames_rank_1(run)
    assert counted(run) == [1, 2, 3, 4]
    assert warning_codes(run) == {"missing_device_events", "files_left_out"}


def test_steps_are_left_out_sooner_than_ranks(tmp_path):
    run = eight_ranks(tmp_path, since=10_000)
    assert_blames_rank_1(run)
    assert counted(run) == [1] and warning_codes(run) == {"missing_device_events"}


def test_an_all_clear_does_not_cover_a_blind_rank(tmp_path):
    traces = [Handmade(rank, 2).steps(0, 1000).kernel(5, 10, 1000) for rank in (0, 1)]
    run = load(tmp_path, traces[0], without(traces[1], "kernel"))
    assert "cannot tell whether rank 1" in verdict(run)


def test_kernels_without_any_launch_give_bounds(tmp_path):
    run = load(tmp_path, *(without(regular(rank), "cuda_runtime", "cpu_op") for rank in (0, 1)))
    assert_blames_rank_1(run)
    assert set(run.findings()["saving_basis"]) == {"bound"}
    assert warning_codes(run) == {"missing_launches"}
    assert not run.whatif(fix_rank=1)["reliable"].item()


def test_without_launches_the_steps_of_a_host_that_is_ahead_are_unknown(tmp_path):
    trace = Handmade().steps(0, 500, 1000).kernel(None, 10, 5000).kernel(None, 5000, 10_000)
    assert "cannot tell the step time" in verdict(load(tmp_path, trace))


@pytest.mark.parametrize("on_the_cpu", [False, True])
def test_operators_alone_on_a_machine_with_a_gpu(tmp_path, on_the_cpu):
    trace = Handmade(**A_GPU).steps(0, 1000).op("aten::mm", 10, 990)
    del trace.top["distributedInfo"]
    if on_the_cpu:
        trace.op("aten::resolve_conj", 20, 21)
    run = load(tmp_path, trace)
    assert warning_codes(run) == (set() if on_the_cpu else {"missing_device_events"})
    assert ("cannot tell" in verdict(run)) != on_the_cpu


def test_choosing_ranks_leaves_no_file_out(tmp_path):
    run = load(tmp_path, regular(0), regular(1))
    run.findings()
    assert run.select(ranks=[0]).warnings().empty


@pytest.mark.parametrize("gate", ["step>5%", "compute>5%"])
def test_a_gate_is_judged_on_what_is_sound_or_not_at_all(tmp_path, gate):
    folders = [tmp_path / name for name in ("whole", "one blind", "cut")]
    for folder in folders:
        folder.mkdir()
    whole = load(folders[0], *(regular(rank, 8) for rank in range(8)))
    assert not judge(parse_gate(gate), tracekit.compare(whole, eight_ranks(folders[1], 0))).failed
    cut = load(folders[2], *(without(regular(rank), "kernel", since=2000) for rank in (0, 1)))
    with pytest.raises(TracekitError, match="cannot be judged"):
        judge(parse_gate(gate), tracekit.compare(whole, cut))
