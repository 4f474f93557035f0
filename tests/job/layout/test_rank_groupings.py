import tracekit
from tests.support.simulator import Job, Pipeline, Recording, simulate
from tracekit.job.layout.rank_groupings import groupings


def test_ranks_group_by_host_stage_and_mesh_dimension(tmp_path):
    simulate(Job(Pipeline(2, 2, dp=2, tp=2), steps=1, recording=Recording(gpus_per_host=2)), tmp_path)
    found = groupings(tracekit.load(tmp_path, jobs=1)._job)
    found = {way: grouping.label for way, grouping in found.items()}
    beside_5 = {way: [rank for rank in labels if labels[rank] == labels[5]] for way, labels in found.items()}
    assert beside_5 == {
        "host": [4, 5],
        "stage": [4, 5, 6, 7],
        "tp group": [4, 5],
        "dp group": [5, 7],
        "pp group": [1, 5],
    }
