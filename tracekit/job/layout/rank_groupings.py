"""In which ways do the ranks fall into groups: by host, by stage, or along a dimension of the mesh?"""

from dataclasses import dataclass, field

from tracekit.job.comm.groups import dimension
from tracekit.job.comm.matching.match import matching
from tracekit.job.comm.stages import pipelined, stages
from tracekit.job.job import Job, once
from tracekit.text import ranges


@dataclass
class Grouping:
    noun: str  # for one of its groups, such as `host`
    label: dict[int, str] = field(default_factory=dict)  # of each rank's group


@once
def groupings(job: Job) -> dict[str, Grouping]:
    """The ways that tell some ranks apart and put others together, by the key that dashboard links hold."""
    hosts = {file.rank: file.summary.info.host for file in job.files if file.summary.info.host}
    found = {"host": Grouping("host", hosts)}
    if pipelined(job):
        pairs = zip(job.rank.tolist(), stages(job).tolist(), strict=True)
        found["stage"] = Grouping("stage", {rank: f"stage {stage}" for rank, stage in pairs if stage >= 0})
    for group in matching(job).groups:
        members = group.members
        if len(members) < 2:
            continue
        key = noun = f"{dimension(group)} group"
        if not dimension(group):
            key = f"groups of {len(members)}, {members[1] - members[0]} apart"
            noun = f"process group (like ranks {ranges(members, 3)})"
        grouping = found.setdefault(key, Grouping(noun))
        grouping.label.update(dict.fromkeys(members, f"ranks {ranges(members, 3)}"))
    for grouping in found.values():
        grouping.label = {rank: grouping.label.get(rank, "others") for rank in job.ranks}
    return {key: one for key, one in found.items() if 1 < len(set(one.label.values())) < len(job.ranks)}
