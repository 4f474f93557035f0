"""Every step of the job, with the recorded windows marked. It refreshes while the job runs."""

import streamlit as st

from tracekit.loaded import TABLES, Loaded, with_fresh_log
from tracekit.report.figures import history
from tracekit_app import blocks
from tracekit_app.loading import REFRESH_SECONDS, is_running


def show(run: Loaded) -> None:
    if is_running(run):
        st.fragment(_while_running, run_every=REFRESH_SECONDS)(run)
    else:
        _history(run)


def _while_running(run: Loaded) -> None:
    fresh = with_fresh_log(run)
    if not is_running(fresh):
        st.rerun()  # the whole page, which reads the run again and stops refreshing
    st.caption(f"The job has not ended, so this page reads its log again every {REFRESH_SECONDS} seconds.")
    _history(fresh)


def _history(run: Loaded) -> None:
    if not blocks.draw(history.step_history(run)):
        blocks.note(TABLES["step_history"].needs)
        return
    blocks.grid(run.step_changes(), TABLES["step_changes"], "Slowdowns, drift and spikes")
    if len(wall_time := run.wall_time()):
        blocks.grid(wall_time, TABLES["wall_time"], "Where the hours go")
