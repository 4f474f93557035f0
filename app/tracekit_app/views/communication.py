"""Overlap, collectives and bandwidth."""

from tracekit.loaded import Loaded
from tracekit.report.figures import communication
from tracekit_app import blocks


def show(run: Loaded) -> None:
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
