"""One pipeline stage has more to do than the others, and sets the pace for all."""

from tracekit.analysis.job import Job
from tracekit.analysis.pipeline import pipeline
from tracekit.findings.suspect import Suspect, matters
from tracekit.replay.edits import balanced_stages
from tracekit.text import duration, rank_list


def find(job: Job) -> list[Suspect]:
    stages = pipeline(job).dropna(subset="stage")
    if len(stages) < 2:
        return []
    slowest = stages.sort_values("busy_us").iloc[-1]
    over = 1000 * (slowest["busy_us"] - stages["busy_us"].mean())
    if not matters(job, over):
        return []
    lightest = stages.sort_values("busy_us").iloc[0]
    return [
        Suspect(
            "stage_imbalance",
            list(slowest["ranks"]),
            f"Pipeline stage {slowest['stage']} ({rank_list(slowest['ranks'])}) has "
            f"{slowest['busy_us'] / stages['busy_us'].mean() - 1:.0%} more to do than the mean stage",
            f"It is busy for {duration(slowest['busy_us'])} a step, and stage {lightest['stage']} for "
            f"{duration(lightest['busy_us'])}.",
            f"Move layers from stage {slowest['stage']} towards stage {lightest['stage']}; count the "
            "embedding and the loss as layers.",
            over,
            balanced_stages,
        )
    ]
