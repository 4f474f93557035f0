"""The same operator on the same unchanged inputs, within a step or in every step."""

import pandas as pd

from tracekit.findings.advice import needless as advice
from tracekit.findings.needless import Words, suspects
from tracekit.findings.suspect import Suspect
from tracekit.job.job import Job
from tracekit.summary.needless.waste import Why

_WORDS = {
    Why.NO_CACHE: Words(
        "Generation computes every earlier position again for each token, for {time}",
        "In {detail} per step, the model is given all the tokens of the pass before, and one more.",
        advice.USE_CACHE,
    ),
    Why.SAME_EVERY_STEP: Words(
        "Results that are the same in every step take {time}",
        "In both inspected steps, {detail} ran the same operators on inputs that nothing had changed.",
        advice.KEEP_RESULT,
    ),
    Why.SAME_IN_STEP: Words(
        "Computing again what the step already has takes {time}",
        "Within one step, {detail} runs the same operators on the same unchanged inputs more than once.",
        advice.REUSE_RESULT,
    ),
}


def find(job: Job, cells: pd.DataFrame) -> list[Suspect]:
    return suspects(job, cells, "repeated_compute", _WORDS)
