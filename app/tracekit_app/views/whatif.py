"""Predictions: for the chosen change, along a curve, and for the standard changes."""

from typing import Any

import pandas as pd
import streamlit as st

from tracekit.errors import TracekitError
from tracekit.loaded import Loaded
from tracekit.report.figures import whatif
from tracekit.report.whatif import consequences
from tracekit.text import duration
from tracekit_app import blocks, command, url
from tracekit_app.control_names import as_on_page
from tracekit_app.loading import kept
from tracekit_app.whatif_controls import chosen_options


def show(run: Loaded) -> None:
    path = kept(whatif.critical_path, run)  # fails first, with the reason, where there can be no replay
    try:
        with st.container(border=True):
            options = chosen_options()
        if options.keys() - {"on_ranks"}:
            _prediction(kept(whatif.predicted, run, **options))
        else:
            st.caption("Set a control to replay the recorded steps with that change. Changes combine.")
        _curve(run, options)
    except TracekitError as error:
        blocks.error(error)
    blocks.chart(whatif.standard, run, as_on_page)
    blocks.draw(path)


def _prediction(row: "pd.Series[Any]") -> None:
    with st.container(horizontal=True, gap="medium"):
        for label, value in whatif.headline_figures(row).items():
            st.metric(label, value, width="content")
    low, high = duration(row["predicted_low_us"]), duration(row["predicted_high_us"])
    expected = f"Expect a step between {low} and {high}."
    st.markdown(blocks.markdown(" ".join([expected, *consequences(row)])))
    if row["assumptions"]:
        st.markdown("\n- ".join(["The prediction assumes:", *map(blocks.markdown, row["assumptions"])]))
    if row["note"]:
        st.warning(blocks.markdown(row["note"]))
    command.show("whatif", row["change"])


def _curve(run: Loaded, options: dict[str, Any]) -> None:
    if not (settings := kept(whatif.curves_that_fit, run)):
        return
    titles = {"": "choose a setting"} | {one: whatif.CURVES[one].title for one in settings}
    with st.columns(3)[0]:
        setting = url.choice("Step time against", "curve", list(titles), title=titles.__getitem__)
    if not setting:  # A curve takes a replay for each point.
        return
    others = {name: value for name, value in options.items() if name != setting}
    try:
        blocks.chart(whatif.curve, run, setting, **others)
    except TracekitError as error:
        blocks.note(f"There is no curve. {error}")
