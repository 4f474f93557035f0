"""A job that hangs. No saving can be given, and nothing else about the job matters until it is fixed."""

from typing import Any

from tracekit.job.hang import sentences
from tracekit.job.hang.roots import Standstill


def finding(hang: Standstill) -> dict[str, Any]:
    """A row of the findings table."""
    sites = dict.fromkeys(filter(None, (sentences.site_of(hang, rank) for rank in hang.root_ranks)))
    return {
        "kind": "hang",
        "cause": hang.roots[0].cause.value,
        "ranks": hang.root_ranks,
        "saving_us": float("nan"),
        "saving_basis": None,
        "title": sentences.title(hang).removesuffix("."),
        "evidence": sentences.evidence(hang),
        "advice": sentences.advice(hang),
        "sites": [
            {"file": site.file, "line": site.line, "function": site.name, "time_us": 0} for site in sites
        ],
    }
