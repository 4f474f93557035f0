"""Kernels, and how each varies across the ranks."""

import pandas as pd
import streamlit as st

from tracekit.loaded import TABLES, Loaded
from tracekit.report.figures import kernels
from tracekit.text import duration, printable
from tracekit_app import blocks, url
from tracekit_app.loading import kept

_CHOICES = 300  # the costliest kernels; the search reaches the others


def show(run: Loaded) -> None:
    if not len(kept(Loaded.kernels, run)):
        blocks.note(TABLES["kernels"].needs)
        return
    search = url.text(
        "Search",
        "search",
        placeholder="Words from a kernel's name, operator or class, such as gemm or nccl",
        resets=["kernel"],
    )
    if not blocks.chart(kernels.top, run, search):
        blocks.note("No kernel matches. Try fewer or shorter words.")
        return
    rows = kept(kernels.matching, run, search)
    if (row := _chosen_kernel(run, rows)) is not None:
        blocks.chart(kernels.spread, run, row)
        blocks.chart(kernels.all_ranks, run, row)
    blocks.grid(rows, TABLES["kernels"], "Matching kernels" if search else "All kernels")


def _chosen_kernel(run: Loaded, rows: pd.DataFrame) -> int | None:
    """Its row in the table `kernels`. The URL holds its name, since a filter changes the rows."""
    keys = kept(kernels.keys, run)
    uneven = kept(kernels.most_uneven, run)
    offered = [row for place, row in enumerate(rows.index) if place < _CHOICES or row == uneven]
    costliest = kernels.without_gloo(run, rows).index[0]
    default = uneven if uneven is not None and uneven in offered else costliest
    named = st.query_params.get("kernel", keys[default])
    chosen = next((row for row, key in enumerate(keys) if key == named), None)
    if chosen is not None:
        url.put("kernel", keys[chosen])
    row_of = {keys[row]: row for row in [*offered, chosen] if row is not None}

    def title(key: str) -> str:
        kernel = kept(Loaded.kernels, run).iloc[row_of[key]]
        operator = f" in {kernel['operator']}" if kernel["operator"] not in ("", kernel["name"]) else ""
        remark = ", the most uneven" if row_of[key] == uneven else ""
        return printable(f"{kernel['name']}{operator} ({duration(kernel['per_step_us'])} per step{remark})")

    titles = {key: title(key) for key in row_of}
    url.select("Kernel to compare across ranks", "kernel", titles, None if chosen is None else keys[chosen])
    if chosen is None:
        name = named.rpartition("~")[0] or named
        blocks.note(f"The kernel `{name}` does not run in what this page shows. Choose another.")
    return chosen
