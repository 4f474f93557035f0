"""Growth and kills, from made-up logs."""

import json
import os

import numpy as np
import pytest

import tracekit
from tests.report.test_status import HEARTBEAT
from tracekit.job.memory.trend import steady_growth
from tracekit.report.figures.memory_history import over_the_job
from tracekit_collectors.protocol.live import RankFolder
from tracekit_collectors.protocol.memory_log import KEPT_READINGS, MEMORY_LOG, MemoryLog, Reading

MIB = 2**20
STEP = np.arange(1, 401)


@pytest.mark.parametrize(
    ("used", "rate"),
    [
        (STEP, 1),
        (STEP // 40 * 40, 1),  # at each epoch's end
        (np.maximum(STEP - 180, 0), 1),  # from some step on
        (STEP + 300 * (STEP > 5), 1),  # after the first steps have made the optimizer's state
        (0 * STEP, None),
        (np.minimum(STEP, 200), None),  # a cache
        (np.minimum(STEP, 350), None),
        (400 * (1 - np.exp(-STEP / 150)), None),  # one that is hit ever more often
        (STEP % 90, None),  # a list that each epoch clears
        (STEP % 210, None),
        (300 * (STEP > 200), None),  # one jump
    ],
)
def test_only_steady_growth_has_a_rate(used, rate):
    noise = np.random.default_rng(0).uniform(0, 4, len(STEP))
    trend = steady_growth(STEP, 500 + used + noise)
    assert (trend and trend.bytes_per_step) == (rate and pytest.approx(rate, rel=0.1))


def job_of(folder, *logs, **collector):
    (folder / "manifest.json").write_text(
        json.dumps({"collectors": {"node": {"exit_status": 0} | collector}})
    )
    for rank, readings in enumerate(logs):
        (folder / "live").mkdir(exist_ok=True)
        live = RankFolder(os.fspath(folder / f"live/rank{rank}"))
        ended = not collector.get("exit_status")
        live.write_json(
            "state", HEARTBEAT | {"rank": rank, "world_size": len(logs), "time": 1e9, "ended": ended}
        )
        log = MemoryLog(live)
        for first in range(0, len(readings), 500):
            log.extend(readings[first : first + 500])
        live.close()
    return tracekit.load(folder)


def growing(place, mib_per_step, room_mib=-1 / MIB, shared_room_mib=-1 / MIB, steps=200):
    rooms = int(room_mib * MIB), int(shared_room_mib * MIB)
    return [
        Reading(step, "end", place, (500 + mib_per_step * step) * MIB, *rooms) for step in range(steps + 1)
    ]


@pytest.mark.parametrize(
    ("logs", "title"),
    [
        (
            [growing("gpu1", 0, 900), growing("gpu1", 3, 900)],
            "On rank 1, the memory of GPU 1 grows by 3.0 MiB per step, "
            "and at that rate runs out by about step 500",
        ),
        # The ranks of a host share its room.
        (
            [growing("host", 2, shared_room_mib=4000)] * 2,
            "On ranks 0, 1, host memory grows by 2.0 MiB per step, "
            "and at that rate runs out by about step 1,200",
        ),
    ],
)
def test_the_step_at_which_memory_runs_out(tmp_path, logs, title):
    run = job_of(tmp_path, *logs)
    (finding,) = run.findings().to_dict("records")
    assert (finding["title"], finding["sites"]) == (title, [])
    assert title in run.verdict
    assert over_the_job(run) is not None


def test_growth_that_fits_for_millions_of_steps_is_no_finding(tmp_path):
    assert not len(job_of(tmp_path, growing("gpu0", 1, room_mib=10**7)).findings())


def test_the_log_is_bounded_and_even(tmp_path):
    steps = job_of(tmp_path, growing("host", 0, steps=20_000)).memory_history()["step"]
    assert KEPT_READINGS / 2 <= len(steps) <= 2 * KEPT_READINGS
    assert steps.iloc[-1] == 20_000
    assert steps.diff().max() <= 2 * 20_000 / KEPT_READINGS


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.rstrip(),
        lambda text: text.replace(",", ";"),
        lambda text: "".join('note,"' + line.replace(",", '","') + '"\n' for line in text.splitlines()),
    ],
    ids=["no last newline", "semicolons", "quoted, with notes"],
)
def test_a_log_that_was_saved_again_gives_the_same_readings(tmp_path, saved):
    job_of(tmp_path, growing("host", 2, shared_room_mib=4000, steps=2))
    log = tmp_path / "live/rank0" / MEMORY_LOG
    log.write_text(saved(log.read_text()))
    run = tracekit.load(tmp_path)
    assert (run.memory_history()["limit_bytes"] / MIB).tolist() == [4500, 4502, 4504]
    assert not len(run.warnings())


@pytest.mark.parametrize(
    ("name", "end", "words"),
    [
        (MEMORY_LOG, "3,end,host,52", "memory.csv ends within a line"),
        (MEMORY_LOG, "3,end,host,1.000,-1,-1\n", "line 5 has `1.000` under `used_bytes`"),
        ("state", "}", "state cannot be read"),
        ("failure", '{"time": 1', "failure cannot be read"),
        ("censuses", "", "censuses cannot be read"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, name, end, words):
    job_of(tmp_path, *[growing("host", 0, steps=2)] * 2)
    with (tmp_path / "live/rank1" / name).open("a") as file:
        file.write(end)
    (message,) = tracekit.load(tmp_path).warnings()["message"]
    assert words in message


@pytest.mark.parametrize(
    ("room_mib", "oom_kills", "words"),
    [
        (5000, 1, "killed by the kernel for lack"),
        (20, 0, "probably for lack"),
        (5000, 0, "killed by SIGKILL"),
    ],
)
def test_a_kill(tmp_path, room_mib, oom_kills, words):
    run = job_of(tmp_path, growing("host", 0, shared_room_mib=room_mib), exit_status=-9, oom_kills=oom_kills)
    (finding,) = run.findings().to_dict("records")
    assert words in finding["title"]
    assert finding["kind"] == ("out_of_memory" if "lack" in words else "crash")


def test_the_chart_shows_the_rank_that_leaks_and_a_rise_within_a_step(tmp_path):
    fuller = [reading._replace(used_bytes=5000 * MIB) for reading in growing("host", 0)]
    within = [Reading(201, "during", "host", mib * MIB, -1, -1) for mib in (910, 2048)]
    line, rise = over_the_job(job_of(tmp_path, fuller, growing("host", 2) + within)).figure.data
    assert (line.name, line.x[-1], list(rise.y)) == ("host of rank 1", 200, [2])
