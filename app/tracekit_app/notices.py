"""What a page must not leave unsaid: the warnings that bear on it, and what the filters hide."""

import streamlit as st

from tracekit.job.soundness import can_replay
from tracekit.loaded import Loaded, has_traces, job_of, watched_of
from tracekit.report.whole_job import hidden_by_filter
from tracekit_app import blocks
from tracekit_app.loading import kept

_SHOWN_IN_FULL = 3  # more would push the page itself out of view
# These limit only what is said across ranks. Any other code bears on every page.
_ABOUT_PEERS = ("missing_ranks", "unmatched_collectives", "possible_pipeline", "files_left_out")


def warnings(run: Loaded, across_ranks: bool = True, side: str = "") -> None:
    """`side` says which run is meant, where a page shows two."""
    rows = kept(Loaded.warnings, run)
    if not across_ranks:
        rows = rows[~rows["code"].isin(_ABOUT_PEERS)]
    prefix = f"{side}: " if side else ""
    messages = [blocks.markdown(prefix + message) for message in rows["message"]]
    if has_traces(run) and not can_replay(job_of(run)):
        st.warning(f"{prefix}Device events are missing, so what seems idle or absent here may not be.")
    for message in messages[:_SHOWN_IN_FULL]:
        st.warning(message)
    if rest := messages[_SHOWN_IN_FULL:]:
        st.expander(f"More warnings ({len(rest)})").warning("\n\n".join(rest))


def earlier_than_hang(run: Loaded) -> None:
    if watched_of(run).hang is not None:
        blocks.note("These are the steps that were recorded before the hang, which the Overview explains.")


def hidden_ranks(run: Loaded) -> None:
    if text := kept(hidden_by_filter, run):
        blocks.note(text)
