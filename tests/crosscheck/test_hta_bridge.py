"""`Run.to_hta`."""

from dataclasses import replace

import pandas as pd
import pytest

import tracekit
from tests.crosscheck.runs import JOB, quiet_hta
from tests.read.traces import span, write
from tests.support import simulator as sim

pytestmark = quiet_hta

PANDAS = int(pd.__version__.partition(".")[0])


def test_with_its_last_step_hta_agrees_but_for_rounding(tmp_path):
    sim.simulate(JOB, tmp_path)
    run = tracekit.load(tmp_path, ranks=[1])
    analysis = run.to_hta(include_last_profiler_step=True)
    (theirs,), (ours,) = (
        analysis.get_temporal_breakdown(False).to_dict("records"),
        run.device_time().to_dict("records"),
    )
    rounding = 2 * int(run.kernels()["count"].sum())  # less than a microsecond at each end of each kernel
    assert theirs["rank"] == 1 and rounding < 0.001 * ours["span_us"]
    assert theirs["kernel_time(us)"] == pytest.approx(ours["span_us"], abs=2)
    assert theirs["compute_time(us)"] == pytest.approx(ours["compute_us"], abs=rounding)
    assert theirs["idle_time(us)"] == pytest.approx(ours["idle_us"], abs=rounding)
    overlap = analysis.get_comm_comp_overlap(False)["comp_comm_overlap_pctg"][0] / 100
    assert overlap == pytest.approx(run.ranks()["overlap"][0], abs=0.001)


@pytest.mark.skipif(PANDAS >= 3, reason="HTA needs pandas 2 for this, as the `hta` extra says")
def test_cupti_counters_come_through_hta(tmp_path):
    events = [
        span("ProfilerStep#1", "user_annotation", 0, 100),
        span("aten::mm", "cpu_op", 10, 20),
        span("cudaLaunchKernel", "cuda_runtime", 15, 5, correlation=1),
        span("gemm", "cuda_profiler_range", 40, 10, pid=0, tid=0, dram__bytes_read=123),
    ]
    write(tmp_path / "trace.json", events, distributedInfo={"rank": 0})
    (counters,) = tracekit.load(tmp_path).to_hta().get_cupti_counter_data_with_operators()
    assert counters[["bottom_level_op", "dram__bytes_read"]].to_numpy().tolist() == [["aten::mm", 123]]


def test_several_windows_need_a_choice(tmp_path):
    sim.simulate(JOB, tmp_path / "iteration_4")
    sim.simulate(replace(JOB, warmup=6), tmp_path / "iteration_9")
    with pytest.raises(tracekit.TracekitError, match=r"select\(window=1\)"):
        tracekit.load(tmp_path, jobs=1).to_hta()
