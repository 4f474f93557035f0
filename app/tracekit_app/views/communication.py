"""A pipeline's schedule and bubbles; overlap, collectives and bandwidth."""

import streamlit as st

from tracekit.loaded import Loaded
from tracekit.report.figures import communication, pipeline
from tracekit_app import blocks, url
from tracekit_app.loading import kept


def show(run: Loaded) -> None:
    if len(kept(Loaded.pipeline, run)):
        blocks.title("The pipeline")
        _pipeline(run)
        blocks.title("All communication")
    if not blocks.chart(communication.overlap_by_rank, run):
        blocks.note("The traces show no communication in the counted steps.")
        return
    blocks.chart(communication.overlap_by_module, run)
    blocks.chart(communication.collectives, run)
    if not blocks.chart(communication.bandwidth, run):
        blocks.note(
            "Bandwidth is not shown. It takes a collective's size, and a match in the traces of all its "
            "members. An uneven all-to-all also needs its splits. gloo's sends and receives never show it."
        )
    blocks.table(run, "communication", "Collectives by kind, group and size")
    blocks.table(run, "groups", "Process groups")


def _pipeline(run: Loaded) -> None:
    if steps := kept(pipeline.scheduled_steps, run):
        with st.columns(3)[0]:
            step = url.choice("Step", "step", sorted(steps), steps[0])
        blocks.chart(pipeline.schedule, run, step)
    else:
        blocks.note("The microbatches cannot be told apart in these traces. `tracekit collect` records them.")
    blocks.chart(pipeline.stages, run)
    blocks.table(run, "pipeline", "Bubble by stage")
