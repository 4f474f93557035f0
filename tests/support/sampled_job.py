"""A watched job whose every step is a list of stacks with their times, with samples that are even in time."""

import json
import time

import numpy as np

from tests.support.live_job import LiveJob
from tracekit_collectors.protocol.live import LINE_LOG, RankFolder
from tracekit_collectors.protocol.step_log import Row, StepLog
from tracekit_collectors.recording.wall_clock import WallClock
from tracekit_collectors.steps.activities import Spent

FUNCTIONS = {10: "forward", 20: "main", 25: "main", 30: "culprit", 40: "act", 50: "validate", 60: "rollout"}
FORWARD, BACKWARD = (10, 20), (25,)  # The second may wait for another rank.
LOGGER = (30,)  # of a thread that holds the GIL


def write_job(folder, *ms_by_rank, samples=1500, waited=0.0, state=None, wall=None):
    """Each rank maps stacks, as line numbers with the innermost first, to their milliseconds in each step.

    `waited` is the share of each step that went into waiting for a core. The first step takes 10 s.
    """
    LiveJob(folder).end()
    beat = json.loads((folder / "live/rank0/state").read_text()) | {"world_size": len(ms_by_rank)}
    (folder / "live/rank0/state").unlink()
    (folder / "live/rank0").rmdir()
    for rank, ms_by_stack in enumerate(ms_by_rank):
        ms = np.column_stack(np.broadcast_arrays(*ms_by_stack.values()))
        totals, files = ms.sum(axis=1), RankFolder(str(folder / f"live/rank{rank}"))
        steps, clock = np.arange(1, len(ms) + 1), WallClock(0.0)
        empty = Row._make([0] * len(Row._fields))._replace(steps=1)
        times = ("duration_us", "median_us", "slowest_us")
        StepLog(files).extend(
            [
                empty._replace(step=n, slowest_step=n, **dict.fromkeys(times, int(1000 * total)))
                for n, total in enumerate(totals, 1)
            ]
        )
        for number, now in enumerate(10 + np.cumsum([0, *totals]) / 1000):
            clock.step_ended(number, now, Spent(), profiled=False, evaluated=False)
        own = {"rank": rank, "time": time.time(), "step": len(ms) + 1}
        own["wall"] = clock.totals(now, Spent(), ended=True, evaluated_until=None) | (wall or {})
        files.write_json("state", beat | own | (state or {}))
        drawn = np.sort(np.random.default_rng(rank).choice(ms.size, samples, p=ms.ravel() / ms.sum()))
        log = {
            "lines": [["train.py", line, name, 0] for line, name in FUNCTIONS.items()],
            "stacks": [
                [
                    [list(FUNCTIONS).index(line) for line in stack],
                    stack == BACKWARD,
                    10 in stack,
                    "log" if stack == LOGGER else "",
                ]
                for stack in ms_by_stack
            ],
            "step": steps[drawn // ms.shape[1]].tolist(),
            "stack": (drawn % ms.shape[1]).tolist(),
            "waits": np.column_stack([steps + 1, totals.cumsum(), (totals * waited).cumsum()])
            .astype(int)[::5]
            .tolist(),
        }
        files.write_json(LINE_LOG, log)
        files.close()
    return folder
