"""The measured schedule, and its bubbles."""

import streamlit as st

from tracekit.loaded import TABLES, Loaded
from tracekit.report.figures import pipeline
from tracekit_app import blocks, url
from tracekit_app.loading import kept


def show(run: Loaded) -> None:
    if not len(kept(Loaded.pipeline, run)):
        blocks.note(
            f"{TABLES['pipeline'].needs} This page is for jobs that pass microbatches between stages."
        )
        return
    if steps := kept(pipeline.scheduled_steps, run):
        with st.columns(3)[0]:
            step = url.choice("Step", "step", sorted(steps), steps[0])
        blocks.chart(pipeline.schedule, run, step)
    else:
        blocks.note("The microbatches cannot be told apart in these traces. `tracekit collect` records them.")
    blocks.chart(pipeline.stages, run)
    blocks.table(run, "pipeline", "Bubble by stage")
