"""Which view shows the evidence for a finding."""

from collections.abc import Hashable, Mapping
from typing import Any

_PAGES = {
    "host_bound": "dispatch",
    "host_sync": "dispatch",
    "gc_pause": "dispatch",
    "checkpoint": "dispatch",
    "exposed_comm": "communication",
    "slow_link": "communication",
    "small_collectives": "communication",
    "pipeline_bubble": "pipeline",
    "stage_imbalance": "pipeline",
    "slow_kernel": "kernels",
}
_LEDGER_CAUSES = {"slow_kernel": "compute", "data_loading": "data_loading", "device_gaps": "device_gap"}


def evidence(finding: Mapping[Hashable, Any]) -> dict[str, str]:
    """The dashboard's page and its settings, as they stand in its URL."""
    rank = {"rank": str(finding["ranks"][0])} if len(finding["ranks"]) else {}
    if finding["kind"] == "straggler":
        return {"page": "ranks", "cause": _LEDGER_CAUSES.get(finding["cause"], "host_dispatch"), **rank}
    return {"page": _PAGES.get(finding["kind"], "timeline"), **rank}
