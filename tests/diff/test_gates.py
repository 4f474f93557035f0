import json

import pytest

import tracekit
from tests.support.command import output_of
from tests.support.handmade import Handmade
from tests.support.places import SAMPLES
from tests.support.simulator import DDP, Job, Recording, SlowHost, simulate
from tracekit.diff.gate_text import parse_gate
from tracekit.diff.gates import judge


@pytest.mark.parametrize(
    ("gate", "failed"),
    [
        ("step>5%", True),
        ("step>10%", False),
        (" step > 15 ms", True),
        ("step>0.02s", False),
        ("compute>18000us", True),
        ("STEP >= 15 MS", True),
        ("Compute>18000\N{MICRO SIGN}s", True),
        ("compute>20000\N{GREEK SMALL LETTER MU}s", False),
        ("Kernel:FLASH_FWD>90%", True),
        ("launches>0", False),
        ("launches>=0", True),
        ("memory_copies>1ms", False),
        ("comm_wait>2ms", False),
        ("exposed_comm>1ms", False),
        ("forward>20%", True),
        ("backward>2%", False),
        ("backward>-5%", True),
        ("kernel:flash_fwd>90%", True),
        ("kernel:flash>90%", False),
        ("operator:aten::mm>5%", False),
    ],
)
def test_gates(saved, gate, failed):
    assert judge(parse_gate(gate), tracekit.compare(saved("base"), saved("kernel"))).failed == failed


@pytest.mark.parametrize(
    ("gate", "after", "message"),
    [
        ("step", "kernel", "in quotes"),
        ("step>5", "kernel", "cannot read"),
        ("stpe>5%", "kernel", "Choose among"),
        ("Memory>10%", "kernel", "`peak_memory` .* or `memory_copies`"),
        ("comm>10%", "kernel", "`exposed_comm`"),
        ("peak_memory>10%", "kernel", "collect --memory"),
        ("checkpoint>10%", "kernel", "no checkpoint"),
        ("kernel:nothing>5%", "kernel", "no name"),
        ("compute>5%", "lost", "events are missing from the traces"),
    ],
)
def test_a_gate_that_cannot_be_judged_never_passes(saved, gate, after, message):
    with pytest.raises(tracekit.TracekitError, match=message):
        judge(parse_gate(gate), tracekit.compare(saved("base"), saved(after)))


def unjudged(comparison, names):
    """Those of the names whose gate is an error."""
    found = set()
    for name in names:
        try:
            judge(parse_gate(f"{name}>5%"), comparison)
        except tracekit.TracekitError as error:
            assert "cannot be judged" in str(error)
            found.add(name)
    return found


@pytest.mark.parametrize("saved_by", ["this release", "an earlier release"])
def test_waits_cannot_be_judged_from_one_rank(saved, tmp_path, saved_by):
    simulate(Job(DDP(2), faults=[SlowHost(40, ranks=[1])], recording=Recording(ranks=[0])), tmp_path / "run")
    report = json.loads(output_of("analyze", tmp_path / "run", "--json"))
    if saved_by == "an earlier release":
        del report["breakdown"]["blind_spots"]
    (lone := tmp_path / "lone.json").write_text(json.dumps(report))
    need_peers = {"comm_wait", "comm_transfer", "pipeline_bubble"}
    for sides in ((saved("base"), lone), (lone, saved("base"))):
        assert unjudged(tracekit.compare(*sides), [*need_peers, "step", "exposed_comm"]) == need_peers
    assert judge(parse_gate("exposed_comm>30ms"), tracekit.compare(saved("base"), lone)).failed


def test_a_cpu_run_has_no_device_times_and_shares_few_with_a_gpu(saved):
    names = ["step", "backward", "compute", "host_dispatch", "launches", "device_gap", "memory_copies"]
    on_cpu = tracekit.load(SAMPLES / "ddp")
    assert unjudged(tracekit.compare(on_cpu, on_cpu), names) == {"device_gap", "memory_copies"}
    assert unjudged(tracekit.compare(saved("base"), on_cpu), names) == set(names[2:])


def test_bare_kernels_show_no_phase_loader_operator_or_collective(tmp_path):
    path = Handmade(world_size=2).steps(0, 1000, 2000).kernel(10, 20, 900).kernel(1010, 1020, 1900)
    run = tracekit.load(path.write(tmp_path))
    unseen = {
        "backward",
        "optimizer",
        "data",
        "data_loading",
        "operator:o",
        "exposed_comm",
        "collective_bytes",
    }
    assert unjudged(tracekit.compare(run, run), [*unseen, "step", "compute", "kernel:gemm"]) == unseen


def test_a_peak_that_quadruples_fails_its_gate(tmp_path):
    def with_peak(gib):
        trace = Handmade().steps(0, 1000).op("aten::mm", 10, 90).kernel(50, 100, 700)
        trace.allocate(20, 64, gib * 2**30, gib * 2**30).allocate(500, 64, -gib * 2**30, 0)
        (tmp_path / str(gib)).mkdir()
        return trace.write(tmp_path / str(gib))

    comparison = tracekit.compare(with_peak(1), with_peak(4))
    failed = {"10%": True, "300%": False, "=300%": True, "2.9gib": True, "3GiB": False}
    assert {limit: judge(parse_gate(f"peak_memory>{limit}"), comparison).failed for limit in failed} == failed
    assert str(judge(parse_gate("peak_memory>1GiB"), comparison)).startswith("+3.0 GiB (+300.0%)")
