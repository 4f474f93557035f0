"""Which process groups communicated?"""

import pandas as pd

from tracekit.job.comm.matching.match import matching
from tracekit.job.comm.matching.process_groups import Group
from tracekit.job.job import Job
from tracekit.model.table import Table
from tracekit.model.vocabulary.process_groups import dimension_name
from tracekit.text import ranges

GROUP_MEANING = "The process group's name, or `ranks ...` for one inferred from timing."
DIMENSION_MEANING = "The mesh dimension or description of the group, where recorded."
GROUPS = Table(
    "groups",
    "The process groups that communicated.",
    {
        "group": GROUP_MEANING,
        "dimension": DIMENSION_MEANING,
        "size": "How many ranks it has, where that is known.",
        "members": "Its ranks, as far as they are known.",
        "inferred": "Whether it was inferred from timing.",
    },
    "No collective names its group or could be matched across ranks. Sends and receives do not count.",
)


def groups(job: Job) -> pd.DataFrame:
    rows = [
        {
            "group": group_label(one),
            "dimension": dimension(one),
            "size": one.size or None,
            "members": list(one.members),
            "inferred": one.inferred,
        }
        for one in matching(job).groups
    ]
    return GROUPS.frame(rows).astype({"size": "Int64"})


def group_label(group: Group) -> str:
    return group.name or f"ranks {ranges(group.members, most=4)}"


def dimension(group: Group) -> str:
    return dimension_name(group.description)
