from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.simulated import run_of
from tests.support.simulator import (
    DDP,
    FSDP,
    TP,
    ItemInLoop,
    Job,
    Model,
    Pipeline,
    Recording,
    SlowGpu,
    SlowHost,
)
from tracekit.job.counted_steps import job_steps
from tracekit.replay.critical_path import critical_path, critical_segments
from tracekit.replay.simulate import Edit

jobs = st.builds(
    Job,
    layout=st.sampled_from(
        [DDP(3, 2), FSDP(2, 3), TP(2), Pipeline(2, 3, dp=2), Pipeline(3, 3, "GPipe", annotated=False)]
    ),
    model=st.just(Model(layers=2, forward_ms=2, backward_ms=4)),
    faults=st.lists(
        st.sampled_from([SlowHost(9, ranks=[1]), SlowGpu(2, ranks=[0]), ItemInLoop(3)]), max_size=2
    ),
    steps=st.just(1),
    sync_each_step=st.booleans(),
    jitter=st.just(0.1),
    seed=st.integers(0, 99),
    recording=st.builds(Recording, sync_events=st.booleans()),
)


@settings(max_examples=15)
@given(jobs, st.integers(0, 99))
def test_a_speed_up_never_lengthens_the_window_and_the_path_spans_it(tmp_path_factory, job, seed):
    replay = run_of(job, tmp_path_factory.mktemp("job"))[0]._replay
    random, starts = np.random.default_rng(seed), replay.graph.step_start
    factor, before = np.ones(len(replay.labels)), replay.run()
    for _ in range(3):
        factor = factor * np.where(random.random(len(factor)) < 0.5, random.random(len(factor)), 1)
        after = replay.run(Edit(factor))
        assert (after.time <= before.time).all()
        last = np.argmax(after.time[starts + 1])
        window_us = (after.time[starts[last] + 1] - after.time[starts[last]]) / 1000
        assert critical_path(replay, after)["time_us"].sum() == pytest.approx(window_us, rel=1e-3)
        assert critical_segments(replay, after)["end_us"].max() == after.time[starts + 1].max() / 1000
        before = after


@settings(max_examples=10)
@given(jobs, st.integers(0, 99))
def test_a_speed_up_never_delays_the_end_of_a_counted_step(tmp_path_factory, job, seed):
    """Judged on the replay's own times, since its `step_ns` is capped at the baseline."""
    run = run_of(replace(job, steps=2), tmp_path_factory.mktemp("job"))[0]
    replay, random = run.select(steps=[2])._replay, np.random.default_rng(seed)
    counted = job_steps(replay.job)["counted"].to_numpy()
    ends, before = replay.graph.step_start[counted] + 1, replay.run()
    for _ in range(5):
        sped_up_steps = random.random(len(counted) + 1) < 0.5
        factor = np.where(sped_up_steps[replay.labels.step], random.random(len(replay.labels)), 1)
        after = replay.run(Edit(factor, no_syncs=seed % 2 == 1))
        assert (after.time[ends] <= before.time[ends]).all()
    halved = replay.run(Edit(np.full(len(replay.labels), 0.5)))
    assert halved.step_ns == pytest.approx(replay.baseline_ns / 2, rel=0.05)
