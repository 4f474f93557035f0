"""Device time by operator and module, and how near it comes to the GPU's peak."""

import streamlit as st

from tracekit.errors import TracekitError
from tracekit.loaded import TABLES, Loaded
from tracekit.report.empty_tables import why_empty
from tracekit.report.figures import ledger, operators
from tracekit.report.figures.style import FEW_RANKS
from tracekit.tables.device.gpu_peaks import parse_peaks
from tracekit_app import blocks, url
from tracekit_app.loading import kept, ranks_shown

_MORE = {
    "utilisation": "Utilisation by rank",
    "occupancy": "Tensor cores and occupancy",
    "sequences": "Candidates for fusion",
}


def show(run: Loaded) -> None:
    ranks = ranks_shown(run)
    left, right, _ = st.columns(3)
    with left:
        name = url.choice(
            "Device time by", "by", list(operators.BREAKDOWNS), title=lambda one: one[:-1].replace("_", " ")
        )
    with right:  # these tables open each chosen trace, so a large run starts with one
        first = kept(ledger.suspect_rank, run) if len(ranks) > FEW_RANKS else "all"
        rank = url.choice("Rank", "rank", ["all", *ranks], first) if len(ranks) > 1 else "all"
    run = run if rank == "all" else kept(Loaded.select, run, ranks=(int(str(rank)),))

    if blocks.chart(operators.device_time, run, name):
        blocks.table(run, name)
    else:
        blocks.note(why_empty(run, name))
    peaks = _peaks()
    if blocks.chart(operators.roofline, run, peaks):
        blocks.grid(kept(operators.flops, run, peaks), TABLES["flops"], "FLOPs")
    else:
        blocks.note(f"There is no roofline. {why_empty(run, 'flops')}")
    with st.columns(3)[0]:
        more = url.choice("More", "more", list(_MORE), title=_MORE.__getitem__)
    if more == "utilisation":
        blocks.grid(kept(operators.utilisation, run, peaks), TABLES[more], _MORE[more])
    else:
        blocks.table(run, more, _MORE[more])


def _peaks() -> str:
    """The user's peaks, as for `--peaks`. If they cannot be read, the page goes on with the known ones."""
    with st.columns(3)[0]:
        peaks = url.text(
            "Your GPU's peaks", "peaks", "Such as bf16=989,memory=3350", "In TFLOP/s, and memory in GB/s."
        )
    try:
        if peaks:
            parse_peaks(peaks)
    except TracekitError as error:
        blocks.error(error)
        return ""
    return peaks
