import pytest

from tests.support.handmade import Handmade, load

STEP = 10_000


def job(folder, compiles_in, first=1):
    """Four steps with 9 ms of compute and 1 ms of guards. A compilation adds 20 ms."""
    trace, edges = Handmade(backend="gloo"), [0]
    for step in range(4):
        now = edges[-1]
        if step in compiles_in:
            trace.op("_compile.compile_inner (dynamo_timed)", now, now + 20_000)
            trace.op("aten::mm", now + 100, now + 9000).op("PythonDispatchMode", now + 200, now + 8000)
            now += 20_000
        trace.op("TorchDynamo Cache Lookup", now, now + 1000).op("aten::mm", now + 1000, now + STEP)
        edges.append(now + STEP)
    return load(folder, trace.steps(*edges, first=first))


def test_all_that_the_compiler_runs_is_compilation_and_guards_are_not(tmp_path):
    run = job(tmp_path, compiles_in=(0, 1, 3))
    top = run.findings().iloc[0]
    assert top["kind"] == "recompiles" and "3 of 4 steps" in top["evidence"]
    assert top["saving_us"] == pytest.approx(3 * 20_000 / 4, abs=5)
    assert run.ledger()["compute_us"][0] == 9000


@pytest.mark.parametrize("compiles_in", [(), (0,)], ids=["never", "only in the first step of the job"])
def test_silent_in_steady_state(tmp_path, compiles_in):
    assert "recompiles" not in set(job(tmp_path, compiles_in, first=0).findings()["kind"])
