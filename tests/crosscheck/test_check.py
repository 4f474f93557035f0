"""Our figures against HolisticTraceAnalysis's."""

import json
import subprocess
from dataclasses import replace

import pytest

import tracekit
from tests.crosscheck.runs import JOB, quiet_hta
from tests.support import simulator as sim
from tests.support.command import TRACEKIT
from tests.support.places import CORPUS, needs_corpus
from tracekit.crosscheck.check import crosscheck
from tracekit.report.crosscheck import crosscheck_json, crosscheck_text

pytestmark = quiet_hta


def figures(checked):
    assert not checked.crashes
    return {figure.figure: figure for figure in checked.figures}


def rewrite(path, change):
    trace = json.loads(path.read_text())
    change(trace["traceEvents"])
    path.write_text(json.dumps(trace))


def test_each_injected_difference_gets_its_cause(tmp_path):
    truth = sim.simulate(replace(JOB, layout=sim.FSDP(ranks=4)), tmp_path)

    def before_all_kernels(events):
        first = min(event["ts"] for event in events if event.get("cat") in ("kernel", "gpu_memcpy"))
        return next(event for event in events if event.get("cat") == "cpu_op") | {
            "ts": int(first) - 900,
            "dur": 500,
        }

    def compiled(events):
        events.append(before_all_kernels(events) | {"name": "triton_poi_fused_0", "args": {"stream": 0}})

    def left_over(events):
        args = {"stream": 7, "correlation": 10**9, "device": 2}
        events.append(before_all_kernels(events) | {"cat": "kernel", "name": "earlier", "args": args})

    def renamed(events):
        for event in events:
            event["name"] = event["name"].replace("ncclDevKernel", "multimem_kernel")

    for path, change in zip(truth.files[1:], (compiled, left_over, renamed), strict=True):
        rewrite(path, change)
    listing = sorted(tmp_path.iterdir())
    results = crosscheck(tracekit.load(tmp_path, jobs=1))
    plain, with_operator, with_left_over, with_names = map(figures, results)
    assert set(plain["compute"].causes) == {"last_step", "rounding"}
    assert plain["compute"].causes["last_step"] == pytest.approx(-truth.steps[0][-1].compute_us, abs=1)
    assert with_operator["compute"].causes["cpu_operators"] == pytest.approx(500)
    assert with_left_over["compute"].causes["no_launch"] == pytest.approx(-500)
    exposed = sum(step.exposed_comm_us for step in truth.steps[3][:-1])
    assert with_names["compute"].causes["classes"] == pytest.approx(exposed, abs=1)
    for figure in (figure for checked in results for figure in checked.figures):
        assert "unexplained" not in figure.causes
    assert "every difference has a known cause" in crosscheck_text(results, 200)
    assert json.dumps(crosscheck_json(results), allow_nan=False) and sorted(tmp_path.iterdir()) == listing


def test_a_wrong_figure_of_ours_is_not_explained_away(tmp_path):
    sim.simulate(replace(JOB, recording=replace(JOB.recording, ranks=[0], sync_events=True)), tmp_path)
    run = tracekit.load(tmp_path)
    run._job.files[0].summary.device_ns["compute"] += 50_000
    results = crosscheck(run)
    found = figures(results[0])
    assert [name for name, figure in found.items() if "unexplained" in figure.causes] == ["compute"]
    assert found["compute"].causes["unexplained"] == pytest.approx(-50, abs=2)
    assert "sync_events" in found["idle"].causes
    assert "no known reason" in crosscheck_text(results, 200)


def test_a_crash_is_reported_and_the_other_files_go_on(tmp_path):
    truth = sim.simulate(JOB, tmp_path)
    truth.files[0].write_bytes(truth.files[0].read_bytes()[:-3000])
    done = subprocess.run([*TRACEKIT, "crosscheck", tmp_path], capture_output=True, text=True)
    assert done.returncode == 0 and "Traceback" not in done.stderr
    assert "HTA loaded 1 of 2 files" in done.stdout and "HTA crashed: loading" in done.stdout
    assert "overlap" in done.stdout
    with pytest.raises(tracekit.TracekitError, match="HTA could not load"):
        tracekit.load(tmp_path, ranks=[0]).to_hta()


def test_hta_loads_what_collect_writes(ddp_run):
    run = tracekit.load(ddp_run)
    assert [(one.rank, one.hta_events > 100, one.crashes) for one in crosscheck(run)] == [
        (0, True, []),
        (1, True, []),
    ]
    assert run.select(ranks=[0]).to_hta(True).get_profiler_steps() == [3, 4, 5]


@needs_corpus
@pytest.mark.parametrize(
    "case", ["h100-overlap-after", "v100x2-tensor-parallel", "mi210-gpu-only", "a100-sync-events"]
)
def test_public_traces_differ_only_for_known_reasons(case):
    results = crosscheck(tracekit.load(CORPUS / case, jobs=1))
    assert results
    for found in map(figures, results):
        assert len(found) >= 8
        assert [name for name, figure in found.items() if "unexplained" in figure.causes] == []
