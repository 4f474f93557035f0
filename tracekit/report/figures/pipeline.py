"""The measured schedule of a pipeline, and the load of its stages."""

import numpy as np

from tracekit.loaded import Loaded, job_of
from tracekit.report.figures import charts, over_time, style
from tracekit.report.figures.style import COLOURS, FEW_RANKS, TITLES, Chart
from tracekit.tables.timeline.time_range import time_range

_COMPUTE = COLOURS["compute"]
_ACTIONS = {
    "F": ("forward", style.FORWARD),
    "B": ("backward", _COMPUTE),
    "I": ("backward for inputs", _COMPUTE),
    "W": ("backward for weights", "#00456B"),
}


def scheduled_steps(run: Loaded) -> list[int]:
    """The first window's steps that have microbatches, the counted ones first."""
    work, steps = run.microbatches(), run.steps()
    numbers = work["step"][work["window"] == work["window"].min()].unique().tolist()
    return sorted(numbers, key=lambda step: (not steps["counted"][steps["step"] == step].any(), step))


def schedule(run: Loaded, step: int | None = None) -> Chart | None:
    if not len(run.pipeline()) or not (steps := scheduled_steps(run)):
        return None
    step, work = steps[0] if step is None else step, run.microbatches()
    work = work[(work["window"] == work["window"].min()) & (work["step"] == step)]
    guide = f"Step {step}. A block runs from a microbatch's first compute to its last, and shows its number."
    if work["rank"].nunique() > FEW_RANKS:
        busy = (
            (work["end_us"] - work["start_us"])
            .groupby([work["stage"], work["rank"]])
            .sum()
            .reset_index(name="us")
        )
        work = work[work["rank"].isin(busy.sort_values("us").drop_duplicates("stage", keep="last")["rank"])]
        guide += " Of each stage, the busiest rank is shown."
    stages = (
        work.groupby("rank")["stage"]
        .unique()
        .map(sorted)
        .sort_values(key=lambda own: own.str[0], kind="stable")
    )
    place = {rank: row for row, rank in enumerate(stages.index)}
    start, end = over_time.step_ranges(run)[step]
    shown = time_range(job_of(run), start, end, 100)
    rows = run.select(ranks=place).timeline(start_us=start, end_us=end, bins=shown.bins)
    rows = rows[rows["lane"] == "communication"]
    is_bubble = rows["state"] == "pipeline_bubble"
    rows = rows.assign(
        y=rows["rank"].map(place) + np.where(is_bubble, 0, 0.38), height=np.where(is_bubble, 0.56, 0.14)
    )

    traces = over_time.lane_traces(rows, style.titles_for(run), shown)
    for action, (title, colour) in _ACTIONS.items():
        if len(own := work[work["action"] == action]):
            columns = own["stage"], own["microbatch"], style.durations(own["end_us"] - own["start_us"])
            hover = [f"stage {a}, microbatch {b}, {title}: {c}" for a, b, c in zip(*columns, strict=True)]
            text = {"text": action + own["microbatch"].astype(str), "textposition": "inside", "textangle": 0}
            blocks = over_time.bars(own, own["rank"].map(place), 0.56, title, colour, hover, **text)
            traces.append(
                blocks.update(
                    insidetextanchor="middle",
                    textfont_color="white",
                    marker_line={"width": 1, "color": "white"},
                )
            )
    names = [f"stage {', '.join(map(str, own))} (rank {rank})" for rank, own in stages.items()]
    x = over_time.time_axis(run, shown)[0]
    y_axis = style.named_axis(names, range=[len(names) - 0.4, -0.5], fixedrange=True)
    figure = style.figure(
        traces, style.rows_height(len(names), 48), x, y_axis, barmode="overlay", showlegend=True
    )
    return Chart("Schedule", figure, f"{guide} A bubble is time waiting for another stage.")


def stages(run: Loaded) -> Chart | None:
    rows = run.pipeline()
    if not len(rows):
        return None
    parts = [
        (TITLES["compute"], _COMPUTE, rows["compute_us"]),
        ("other causes", style.NEUTRAL, rows["busy_us"] - rows["compute_us"]),
        (TITLES["pipeline_bubble"], COLOURS["pipeline_bubble"], rows["bubble_us"]),
    ]
    names = "stage " + rows["stage"].astype("string").fillna("unknown")
    guide = "These are means over each stage's ranks. The job's stage with the least bubble sets the pace."
    return Chart("Stages", charts.time_bars(names, parts), guide)
