"""One kernel that is not the model's arithmetic takes a large part of the step on every rank."""

import re

from tracekit.analysis.job import Job
from tracekit.analysis.kernels import kernels_by_rank
from tracekit.analysis.steps import mean_step_ns
from tracekit.findings.suspect import Suspect, of_step, quoted, worst_first
from tracekit.model.terms import Cause, Mode
from tracekit.replay.edits import caused_by, named
from tracekit.text import duration

_SHARE = 0.10
_LONG_US = 1000


def find(job: Job) -> list[Suspect]:
    rows = kernels_by_rank(job)
    rows = rows[
        rows["class"].isin(["other", "elementwise", "reduction", "copy"])
        & (rows["peers_mean_us"] >= _LONG_US)
    ]
    rows = rows[
        rows["operator"].str.startswith("aten::") & ~rows["name"].str.startswith(("Memcpy", "Memset"))
    ]
    usual = 1000 * (rows["per_step_us"] - rows["excess_us"]).groupby([rows["full_name"], rows["rank"]]).sum()
    if job.mode != Mode.GPU or not len(rows) or usual.max() < _SHARE * mean_step_ns(job):
        return []
    name = usual.index[usual.argmax()][0]
    kernel = rows[rows["full_name"] == name].sort_values("per_step_us").iloc[-1]
    fuse = (
        "replace it with a fused or cheaper form"
        if "compiled" in job.features
        else "let `torch.compile` fuse it"
    )
    return [
        Suspect(
            "slow_kernel",
            worst_first(usual[name]),
            f"{quoted(kernel['name'])} takes {of_step(job, usual.max())}, and is no matrix product",
            f"{quoted(kernel['operator'])} launches it {kernel['calls']:,.0f} times a step, for {duration(kernel['mean_us'])} each.",
            f"Check its input's size, layout and type (`--show operators`), and {fuse}.",
            usual.max(),
            lambda replay: replay.scaled(
                named(replay, re.compile(f"^{re.escape(name)}$")) & caused_by(replay, Cause.COMPUTE), 0
            ),
            exact=False,
        )
    ]
