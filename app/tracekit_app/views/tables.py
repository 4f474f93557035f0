"""Any table, with the meaning of its columns."""

import streamlit as st

from tracekit.errors import TracekitError
from tracekit.loaded import TABLES, Loaded, hang_of, has_traces, snapshots_of
from tracekit.report.markdown_text import prose
from tracekit_app import blocks, command, url


def show(run: Loaded) -> None:
    name = url.choice(
        "Table", "table", sorted(TABLES), _first_table(run), lambda one: f"{one}: {TABLES[one].description}"
    )
    try:
        blocks.table(run, name)
    except TracekitError as error:
        blocks.note(str(error))
    st.markdown(
        "\n".join(f"- `{column}`: {prose(meaning)}" for column, meaning in TABLES[name].columns.items())
    )
    st.caption(f"In Python, this is `tracekit.load(PATH).{name}()`. In a terminal, for all ranks:")
    command.show("analyze", f"--show {name}")


def _first_table(run: Loaded) -> str:
    """One that this kind of run has."""
    if hang_of(run):
        return "hang_ranks"
    if has_traces(run):
        return "steps"
    return "memory_peaks" if snapshots_of(run) else "step_history"
