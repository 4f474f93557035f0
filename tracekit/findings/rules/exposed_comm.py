"""Data moves between ranks while nothing computes."""

import numpy as np
import pandas as pd

from tracekit.findings import advice
from tracekit.findings.advice import Purpose
from tracekit.findings.candidate import Candidate
from tracekit.findings.claims import caused_by
from tracekit.findings.finding import Basis
from tracekit.findings.noise import MIN_SAVING_SHARE, exceeds_noise, min_saving_if_moved_ns
from tracekit.findings.remedy import sentences
from tracekit.findings.suspect import Settings, Suspect
from tracekit.findings.wording import of_step
from tracekit.job.comm.collective_costs import collective_costs
from tracekit.job.comm.stages import stage_count
from tracekit.job.comm.waits import all_peers_seen
from tracekit.job.counted_steps import mean_step_ns, per_step
from tracekit.job.job import Job
from tracekit.model.terms import Cause, Mode, Phase
from tracekit.summary.exposure import UNAVOIDABLE
from tracekit.text import duration

# Of the step. Every sharded job has some transfers that no schedule can hide. Only above this share is it
# worth a change to the numerics or the batch to shrink them.
_LINK_BOUND = 0.15
_SHRUNK_TO = 0.5  # of the bytes, as with bfloat16 in place of float32
_WORTH_A_MENTION = 0.05  # of the exposed time
_LEAST_BEHIND_COMPUTE = 0.25  # of the largest part that could be hidden


def find(job: Job, cells: pd.DataFrame) -> list[Suspect]:
    transfers = Candidate(job, caused_by(cells, Cause.COMM_TRANSFER))
    total_ns = transfers.by_rank.mean()
    if not exceeds_noise(job, total_ns):
        return []
    rows = _exposed_transfers(job)
    parts = per_step(job, rows, ["kind", "phase", "purpose", "exposure", "can_hide"], ["ns"])
    parts["ns"] *= total_ns / max(parts["ns"].sum(), 1)  # collectives that ran at once each counted the time
    hideable = parts[parts["can_hide"]]
    hideable_ns = hideable["ns"].sum()
    fixed_ns = total_ns - hideable_ns
    factor = np.where(rows["can_hide"], 1 - rows["ns"] / rows["transfer_ns"].clip(lower=1), 1)

    if fixed_ns >= _LINK_BOUND * mean_step_ns(job) and fixed_ns > hideable_ns:
        factor, ceiling_ns = factor * _SHRUNK_TO, total_ns
        evidence = "The saving is for sending half the bytes, and hiding all that can be hidden."
        fix = advice.to_shrink(job, Purpose[_largest(parts[~parts["can_hide"]], "purpose")])
    elif hideable_ns >= MIN_SAVING_SHARE * mean_step_ns(job):
        ceiling_ns = hideable_ns
        evidence, fix = _to_hide(job, hideable, largest_kind=_largest(parts, "kind"))
    else:
        return []

    if all_peers_seen(job):
        title, first = f"Communication is not hidden under compute for {of_step(job, total_ns)}", ""
    else:
        title = f"Compute stops for {of_step(job, total_ns)} while the rank communicates, or waits for a peer"
        record = "Profile with `tracekit collect`" if job.complete else "Record all ranks"
        first = f"{record} to tell waiting from transfer. The rest of this advice is for transfer."
    facts = sentences(_largest_part(parts), _cannot_hide(job, fixed_ns, total_ns))
    return [
        transfers.named(
            "exposed_comm",
            title=title,
            evidence=sentences(facts, evidence),
            advice=sentences(first, fix),
            least_ns=min_saving_if_moved_ns(job),
            bound_ns=ceiling_ns * max(stage_count(job), 1),
            repair=lambda replay: replay.scaled_transfers(factor),
            basis=Basis.BOUND,
            named_ns=total_ns,
            why_more="a rank's transfers also delay the ranks that wait for it",
            settings=None if _waits_behind_compute(hideable) else _settings(job, parts, ceiling_ns),
        )
    ]


def _settings(job: Job, parts: pd.DataFrame, ceiling_ns: float) -> Settings:
    """The settings of the collectives that are exposed longest, and then of the others."""
    by_purpose = parts.groupby("purpose")["ns"].sum().sort_values(ascending=False)
    exposed = [Purpose[str(name)] for name, ns in by_purpose.items() if exceeds_noise(job, ns)]
    return Settings(
        advice=[setting for purpose in exposed for setting in advice.settings_for(job, purpose)],
        evidence=_largest_part(parts),
        ceiling_ns=ceiling_ns,
        otherwise=advice.to_shrink(job, Purpose[_largest(parts, "purpose")]),
    )


def _waits_behind_compute(hideable: pd.DataFrame) -> bool:
    """Whether much of what could be hidden is a first all-gather that is ordered after unrelated compute."""
    behind_ns = hideable["ns"][hideable["exposure"] == "behind_compute"].sum()
    return bool(behind_ns > _LEAST_BEHIND_COMPUTE * hideable.groupby("purpose")["ns"].sum().max())


def _exposed_transfers(job: Job) -> pd.DataFrame:
    """`collective_costs(job)`, with each one's exposed transfer as `ns`, its `purpose`, and `can_hide`."""
    rows = collective_costs(job)
    cannot_hide = rows["exposure"].isin(UNAVOIDABLE) | rows["bubble"]
    if _fsdp_blocks(job):
        cannot_hide |= rows["module"] != ""
    purpose = advice.purposes(job)
    if not advice.can_hide_updates(job):
        cannot_hide |= purpose == Purpose.UPDATED_PARAMETERS.name
    return rows.assign(
        ns=rows["exposed_transfer_ns"],
        purpose=purpose,
        can_hide=~cannot_hide,
    )


def _largest(parts: pd.DataFrame, column: str) -> str:
    return str(parts.groupby(column)["ns"].sum().idxmax())


def _largest_part(parts: pd.DataFrame) -> str:
    kind = _largest(parts, "kind")
    by_phase = parts[parts["kind"] == kind].groupby("phase")["ns"].sum()
    phase = Phase(by_phase.index[int(by_phase.argmax())])
    is_in_one_phase = phase != Phase.OTHER and by_phase.max() > by_phase.sum() / 2
    when = f", most of it launched in the {phase.word} phase" if is_in_one_phase else ""
    return f"The largest part is {kind} ({duration(by_phase.sum() / 1000)}){when}."


def _cannot_hide(job: Job, fixed_ns: float, total_ns: float) -> str:
    if fixed_ns < _WORTH_A_MENTION * total_ns:
        return ""
    why = "it is the first all-gather or last reduction of a pass"
    if stage_count(job) > 1:
        why += ", or runs between pipeline stages"
    if not advice.can_hide_updates(job):
        why += ", or follows DeepSpeed's optimizer"
    if _fsdp_blocks(job):
        why = "FSDP does not overlap communication on the CPU"
    return f"Of the {duration(total_ns / 1000)}, {duration(fixed_ns / 1000)} cannot be hidden, because {why}."


def _fsdp_blocks(job: Job) -> bool:
    """FSDP overlaps by means of GPU streams. On the CPU it waits for each collective at once."""
    return job.mode == Mode.CPU and bool(job.features & {"fsdp1", "fsdp2"})


def _to_hide(job: Job, hideable: pd.DataFrame, largest_kind: str) -> tuple[str, str]:
    """The further evidence, and the advice."""
    purpose = _largest(hideable, "purpose")
    leading = hideable[hideable["purpose"] == purpose]
    if _waits_behind_compute(hideable):
        behind_ns = hideable["ns"][hideable["exposure"] == "behind_compute"].sum()
        evidence = (
            f"The step's first all-gather ({duration(behind_ns / 1000)}) waits behind unrelated compute."
        )
        return evidence, advice.to_gather_sooner(job)
    kind = _largest(leading, "kind")
    evidence = f"Most of what can be hidden is {kind}." if kind != largest_kind else ""
    return evidence, advice.to_hide(job, Purpose[purpose], Phase(int(_largest(leading, "phase"))))
