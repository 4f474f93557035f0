import os

import pytest

from tracekit.execution.workers.resources import default_jobs
from tracekit_collectors.runtime import control_groups

GIB = 2**30


@pytest.mark.parametrize(
    ("groups", "limits", "jobs"),
    [
        ("0::/", {}, 16),
        ("0::/a/b", {"a/cpu.max": "250000 100000", "a/b/cpu.max": "max 100000"}, 3),
        ("0::/a", {"a/memory.max": 4 * GIB, "a/memory.stat": f"anon {2 * GIB}\nfile {GIB}"}, 2),
        ("0::/a", {"a/memory.max": 1000}, 1),
        ("0::/a", {"a/memory.max": "max", "a/memory.high": 4 * GIB}, 5),
        ("4:cpu,cpuacct:/docker/x", {"cpu/cpu.cfs_quota_us": 400000, "cpu/cpu.cfs_period_us": 100000}, 4),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 16),
        ("7:memory:/slurm", {"memory/slurm/memory.limit_in_bytes": 4 * GIB}, 5),
    ],
)
def test_default_jobs_under_control_groups(tmp_path, monkeypatch, groups, limits, jobs):
    """A file of 1 GiB is reckoned at about 0.75 GiB of memory."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(16), raising=False)
    files = {f"sys/fs/cgroup/{name}": value for name, value in limits.items()}
    for name, value in {
        "proc/self/cgroup": groups,
        "proc/meminfo": "MemAvailable: 99999999 kB",
        **files,
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{value}\n")
    words = control_groups.words
    monkeypatch.setattr(control_groups, "words", lambda path: words(tmp_path / path.relative_to("/")))
    assert default_jobs(GIB) == jobs
