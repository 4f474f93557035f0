"""Any table, with the meaning of its columns."""

import streamlit as st

from tracekit.loaded import TABLES, Loaded
from tracekit.report.markdown_text import prose
from tracekit_app import blocks, command, url


def show(run: Loaded) -> None:
    name = url.choice(
        "Table", "table", sorted(TABLES), "steps", lambda one: f"{one}: {TABLES[one].description}"
    )
    blocks.table(run, name)
    st.markdown(
        "\n".join(f"- `{column}`: {prose(meaning)}" for column, meaning in TABLES[name].columns.items())
    )
    st.caption(f"In Python, this is `tracekit.load(PATH).{name}()`. In a terminal, for all ranks:")
    command.show("analyze", f"--show {name}")
