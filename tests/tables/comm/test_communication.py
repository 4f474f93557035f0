"""Three layers with 25 ms of forward and 50 of backward each, and collectives of 10 ms."""

import pytest

from tests.support.simulated import run_of
from tests.support.simulator import DDP, FSDP, Job


def exact(layout):
    return Job(layout, jitter=0, overhead=0.001, steps=2)


def milliseconds(frame, by, column):
    return (frame.query("rank == 0").groupby(by)[column].sum() / 1000).round(1).to_dict()


def test_only_the_ends_of_each_pass_are_exposed(tmp_path):
    run, _ = run_of(exact(FSDP(2)), tmp_path)
    time, overlap = milliseconds(run.phases(), "phase", "time_us"), run.overlap()
    assert (time["forward"], time["backward"]) == (85, 170)
    assert milliseconds(overlap, "phase", "exposed_us") == {"forward": 10, "backward": 20}
    assert milliseconds(overlap, "phase", "unavoidable_us") == {"forward": 10, "backward": 20}
    assert sorted(milliseconds(overlap, "module", "exposed_us").values()) == [0, 10, 20]
    assert run.findings().empty


def test_in_series_all_is_exposed(tmp_path):
    run, _ = run_of(exact(FSDP(2, series=True)), tmp_path)
    assert milliseconds(run.overlap(), "phase", "exposed_us") == {"forward": 30, "backward": 60}
    assert run.ranks()["overlap"].tolist() == pytest.approx([0, 0], abs=1e-3)
    finding = run.findings().iloc[0]
    # The advised prefetch hides two of the three all-gathers of each pass. The reductions stay in series.
    assert "prefetch" in finding["advice"]
    assert (finding["kind"], finding["saving_us"]) == ("exposed_comm", pytest.approx(40_000, rel=0.01))


@pytest.mark.parametrize("fixed", [False, True])
def test_an_all_gather_behind_unrelated_compute(tmp_path, fixed):
    run, _ = run_of(exact(FSDP(2, prelude_ms=20, post_optim_event=fixed)), tmp_path)
    assert ("behind_compute" in set(run.collectives()["exposure"])) is not fixed
    assert any("set_post_optim_event" in advice for advice in run.findings()["advice"]) is not fixed


def test_ddp_buckets(tmp_path):
    run, _ = run_of(exact(DDP(2)), tmp_path)
    assert milliseconds(run.overlap(), "module", "exposed_us") == {
        "bucket 0": 0,
        "bucket 1": 0,
        "bucket 2": 10,
    }
