"""The trace that `tracekit export` writes."""

import gzip
import json
from collections import Counter, defaultdict
from itertools import combinations

from tests.support.command import output_of
from tests.support.handmade import HOSTILE, Handmade, late_rank
from tests.support.places import SAMPLES
from tests.support.simulator import DDP, Job, simulate


class Exported:
    def __init__(self, run, folder, *options):
        output_of("export", run, "-o", folder / "out.gz", *options)
        self.events = json.loads(gzip.decompress((folder / "out.gz").read_bytes()))["traceEvents"]
        self.process = {one["pid"]: one["args"]["name"] for one in self.having(name="process_name")}

    def having(self, **wanted):
        return [one for one in self.events if wanted.items() <= one.items()]

    def slice_at(self, point):
        """The innermost slice around an end of a flow: the one that a viewer attaches it to."""
        row = self.having(ph="X", pid=point["pid"], tid=point["tid"])
        return min(
            (one for one in row if one["ts"] <= point["ts"] < one["ts"] + one["dur"]),
            key=lambda one: one["dur"],
        )

    def flows(self, category):
        ends = zip(self.having(ph="s", cat=category), self.having(ph="f", cat=category), strict=True)
        return [(self.slice_at(start), self.slice_at(end)) for start, end in ends if start["id"] == end["id"]]


def test_ranks_share_one_clock_and_collectives_are_joined(tmp_path):
    trace = Exported(late_rank(tmp_path, HOSTILE, skew=70_000), tmp_path)
    assert len(trace.having(name=HOSTILE, cat="kernel")) == 4
    joined = [
        [(trace.process[one["pid"]], one["ts"], one["ts"] + one["dur"]) for one in flow]
        for flow in trace.flows("collective")
    ]
    assert joined == [
        [("rank 1 GPU", at + 700, at + 900), ("rank 0 GPU", at + 400, at + 900)] for at in (0, 1000)
    ]
    launches = Counter((trace.process[a["pid"]], trace.process[b["pid"]]) for a, b in trace.flows("launch"))
    assert launches == {("rank 0 host", "rank 0 GPU"): 6, ("rank 1 host", "rank 1 GPU"): 6}
    assert set(Counter(one["id"] for one in trace.events if "id" in one).values()) == {2}
    rows = {(one["pid"], one["tid"]) for one in trace.having(ph="X")}
    assert len({tid for _, tid in rows} - set(trace.process)) == len(rows)


def test_counters_and_the_critical_path(tmp_path):
    trace = Exported(late_rank(tmp_path), tmp_path, "--ranks", 0, "--steps", 2)
    assert sorted(trace.process.values()) == ["critical path", "rank 0 GPU", "rank 0 host"]
    assert min(one["ts"] for one in trace.having(ph="X")) == 1000

    def counter(name):
        return [(one["ts"], one["args"]["value"]) for one in trace.having(ph="C", name=name)]

    assert counter("copy DtoH (GB/s)") == [(1900, 10), (1950, 0)]  # 500,000 bytes in 50 us
    assert counter("queue depth") == [(1050, 1), (1200, 2), (1300, 3), (1400, 2), (1900, 1), (1950, 0)]
    assert sum(one["dur"] for one in trace.having(cat="critical_path")) == 1000
    assert 600 <= sum(one["dur"] for one in trace.having(name="compute on rank 1")) <= 650


def overlapping(trace):
    rows = defaultdict(list)
    for one in trace.having(ph="X"):
        rows[one["tid"]].append((round(1000 * one["ts"]), round(1000 * (one["ts"] + one["dur"]))))
    return [
        (a, b) for row in rows.values() for a, b in combinations(sorted(row), 2) if a[0] < b[0] < a[1] < b[1]
    ]


def test_slices_that_overlap_without_nesting_get_rows_of_their_own(tmp_path):
    made = (
        Handmade().steps(0, 500).span("a", 20, 100).span("b", 50, 150).kernel(0, 10, 200).kernel(5, 190, 300)
    )
    trace = Exported(made.write(tmp_path), tmp_path)
    assert (len(trace.having(cat="kernel")), len(trace.having(cat="user_annotation"))) == (2, 3)
    assert overlapping(trace) == []


def test_a_gloo_run_is_joined_on_its_worker_threads(tmp_path):
    flows = Exported(SAMPLES / "zero", tmp_path, "--steps", 4).flows("collective")
    assert flows
    assert all(
        a["name"] == b["name"] and a["name"].startswith("gloo:") and a["pid"] != b["pid"] for a, b in flows
    )


def test_windows_follow_each_other_and_simulated_traces_say_so(tmp_path):
    for warmup in (1, 5):
        simulate(Job(DDP(2), steps=1, warmup=warmup), tmp_path / f"iteration_{warmup}")
    trace = Exported(tmp_path, tmp_path)
    first, second = (trace.having(name=f"ProfilerStep#{step}", cat="user_annotation") for step in (1, 5))
    assert max(one["ts"] + one["dur"] for one in first) < min(one["ts"] for one in second)
    assert all("simulated" in name for name in trace.process.values())
