"""The output folder: several runs and nodes in it, and files that are not ours."""

import shutil
from pathlib import Path

import pytest

from tests.collect.support import manifest_of, staged, traces_in
from tracekit.read.collected import folder, manifest_file


def runs(output):
    folders = [output, *sorted(output.glob("earlier/*"))]
    return [[(t.metadata["run_id"], t.metadata["rank"]) for t in traces_in(each)] for each in folders]


def test_earlier_runs_move_aside_and_other_files_stay(tmp_path):
    staged(tmp_path, [0, 1], "a").finish(0)
    (tmp_path / "iteration_4" / "notes.txt").write_text("mine")
    staged(tmp_path, [0], "b").finish(0)
    staged(tmp_path, [0], "c").finish(0)
    assert runs(tmp_path) == [[("c", 0)], [("a", 0), ("a", 1)], [("b", 0)]]
    assert (tmp_path / "iteration_4" / "notes.txt").read_text() == "mine"


def test_a_run_id_that_is_used_again_does_not_mix_runs(tmp_path):
    for _ in range(2):
        for node in (0, 1):
            staged(tmp_path, [node], "same").finish(0)
    assert runs(tmp_path) == [[("same", 0), ("same", 1)]] * 2


def test_a_run_that_is_moved_aside_while_it_lasts_follows_its_files(tmp_path):
    slow = staged(tmp_path, [0], "slow")
    slow.publish_ready()
    assert runs(tmp_path) == [[("slow", 0)]]
    staged(tmp_path, [0], "quick").finish(0)
    slow.finish(9)
    assert runs(tmp_path) == [[("quick", 0)], [("slow", 0)]]
    (earlier,) = tmp_path.glob("earlier/*")
    assert [collector["exit_status"] for collector in manifest_of(earlier)["collectors"].values()] == [9]


def test_a_node_knows_that_another_is_still_running(tmp_path):
    first, second = staged(tmp_path, [0], "run"), staged(tmp_path, [1], "run")
    second.publish_ready()
    assert first.finish(0).others_running
    assert not second.finish(0).others_running


@pytest.mark.parametrize("text", ['{"name": "my dataset"}', "not JSON"])
def test_somebody_elses_manifest_is_left_alone(tmp_path, text):
    (tmp_path / "manifest.json").write_text(text)
    assert list(staged(tmp_path, [0]).finish(0).files) == [tmp_path / "job_1"]
    assert (tmp_path / "manifest.json").read_text() == text


def test_a_manifest_cannot_make_us_move_other_files(tmp_path):
    output = tmp_path / "out"
    staged(output, [0]).finish(0)
    (tmp_path / "precious").write_text("1")
    manifest = manifest_of(output)
    manifest["ranks"]["0"]["files"] = [{"path": "../precious", "bytes": 1}]
    manifest_file.write_manifest(output, manifest)
    staged(output, [0]).finish(0)
    assert (tmp_path / "precious").exists()


def test_a_dead_collectors_lock_is_broken(tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "STALE_LOCK_SECONDS", 0.05)
    (tmp_path / ".tracekit.lock").touch()
    assert staged(tmp_path, [0]).finish(0).files


def test_a_run_of_the_released_format_moves_aside_whole(tmp_path):
    released = Path(__file__).parents[1] / "released" / "format_1" / "run"
    shutil.copytree(released, tmp_path / "out")
    staged(tmp_path / "out", [0], "new").finish(0)
    (earlier,) = tmp_path.glob("out/earlier/*")
    assert manifest_of(earlier) == manifest_of(released)
    assert len(traces_in(earlier)) == len(traces_in(released)) > 0


@pytest.fixture
def rewrites(monkeypatch):
    """The number of ranks in each manifest that gets written. Manifests count as large from five ranks on."""
    sizes, write = [], manifest_file.write_manifest

    def counted(home, manifest):
        sizes.append(len(manifest["ranks"]))
        write(home, manifest)

    monkeypatch.setattr(manifest_file, "MOST_RANKS_REWRITTEN", 4)
    monkeypatch.setattr(manifest_file, "write_manifest", counted)
    return sizes


@pytest.mark.parametrize("together", [False, True])
def test_many_nodes_do_not_each_rewrite_the_manifest(tmp_path, rewrites, together):
    output, count = tmp_path / "out", 120
    nodes = [staged(output, [rank], "run", world_size=count) for rank in range(count)]
    for node in nodes if together else ():
        node.publish_ready()
    others_running = [node.finish(0).others_running for node in nodes]
    assert others_running == [together] * (count - 1) + [False]
    manifest = manifest_of(output)
    assert list(manifest["ranks"]) == [str(rank) for rank in range(count)]
    assert all((output / rank["files"][0]["path"]).is_file() for rank in manifest["ranks"].values())
    assert [collector["exit_status"] for collector in manifest["collectors"].values()] == [0] * count
    assert not list(output.glob(".*"))
    assert sum(rewrites) < 10 * count  # One rewrite per node would make it 60 times.


def test_a_large_run_that_never_ended_moves_aside_whole(tmp_path, rewrites):
    output = tmp_path / "out"
    for rank in range(20):
        staged(output, [rank], "large", world_size=21).publish_ready()
    with (output / manifest_file.JOURNAL).open("a") as journal:
        journal.write('\n{"collectors": {"killed while wri')
    staged(output, [0], "next").finish(0)
    assert [len(run) for run in runs(output)] == [1, 20]
    assert len(manifest_of(next(output.glob("earlier/*")))["ranks"]) == 20
