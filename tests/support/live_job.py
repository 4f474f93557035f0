"""The files of a one-rank job that `collect` watches, made up."""

import json
import time

from tracekit_collectors.protocol.live import STATE, RankFolder
from tracekit_collectors.protocol.step_log import Row, StepLog


class LiveJob:
    def __init__(self, folder):
        (folder / "live").mkdir(parents=True)
        self._folder, self._rank = folder, RankFolder(str(folder / "live/rank0"))
        self._log, self._done = StepLog(self._rank), 0
        self._write_state(exit_status=None)

    def run_steps(self, count, us):
        """Steps that are all forward."""
        row = Row._make([0] * len(Row._fields))._replace(steps=1, duration_us=us, forward_us=us)
        row = row._replace(median_us=us, slowest_us=us)
        numbers = range(self._done + 1, self._done + count + 1)
        self._log.extend([row._replace(step=n, slowest_step=n, start_ms=n * us // 1000) for n in numbers])
        self._done += count
        self._write_state(exit_status=None)

    def end(self):
        self._write_state(exit_status=0)
        self._rank.close()

    def _write_state(self, exit_status):
        identity = {"rank": 0, "world_size": 1, "host": "node", "pid": 0, "trainer": "", "selected": True}
        progress = {"time": time.time(), "interval_s": 600, "step": self._done + 1, "running_s": 0}
        switches = dict.fromkeys(("recording", "accelerator", "knows_limit"), False)
        unknown = dict.fromkeys(("usual_s", "hang_after_s", "answer"))
        state = identity | progress | switches | unknown | {"ended": exit_status is not None}
        self._rank.write_json(STATE, state)
        manifest = {"collectors": {"node": {"exit_status": exit_status}}}
        (self._folder / "manifest.json").write_text(json.dumps(manifest))
