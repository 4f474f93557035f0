"""The same operator on the same unchanged inputs, within a step or in every step."""

import pandas as pd

from tracekit.findings.advice import needless as advice
from tracekit.findings.needless import candidate, causing_lines, main_detail
from tracekit.findings.suspect import Suspect
from tracekit.findings.wording import of_step
from tracekit.job.account.needless import needless_for
from tracekit.job.job import Job
from tracekit.summary.needless.waste import Why

_WORDS = {
    Why.NO_CACHE: (
        "Generation computes every earlier position again for each token, for {time}",
        "In {detail} per step, the model is given all the tokens of the pass before, and one more.",
        advice.USE_CACHE,
    ),
    Why.SAME_EVERY_STEP: (
        "Results that are the same in every step take {time}",
        "In both inspected steps, {detail} ran the same operators on inputs that nothing had changed.",
        advice.KEEP_RESULT,
    ),
    Why.SAME_IN_STEP: (
        "Computing again what the step already has takes {time}",
        "Within one step, {detail} runs the same operators on the same unchanged inputs more than once.",
        advice.REUSE_RESULT,
    ),
}


def find(job: Job, cells: pd.DataFrame) -> list[Suspect]:
    suspects = []
    for why, (title, evidence, remedy) in _WORDS.items():
        rows = needless_for(job, why)
        if len(rows) and (found := candidate(job, cells, rows)).exceeds_noise:
            suspect = found.named(
                "repeated_compute",
                subject=why.name.lower(),
                title=title.format(time=of_step(job, found.time_ns)),
                evidence=evidence.format(detail=main_detail(job, rows) or "this code"),
                advice=remedy.for_job(job),
                sites=causing_lines(job, rows),
            )
            suspects.append(suspect)
    return suspects
