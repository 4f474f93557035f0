"""The output folder: several runs and nodes in it, and files that are not ours."""

from pathlib import Path

import pytest

from tests.collect.support import manifest_of, traces_in
from tracekit.collect import folder
from tracekit.collect.publish import Publisher
from tracekit_collectors.options import Options
from tracekit_collectors.status import Status


def staged(output, ranks, run_id=None):
    """A collector whose ranks have each left one window."""
    publisher = Publisher(output, Options(active=1), ["job"], lambda message: None, run_id)
    publisher.make_room()
    for rank in ranks:
        status = Status(str(publisher.staging.path), "2.0")
        window = {"iteration": 4, "trained": True, "steps": [3], "spans": [], "metadata": {}}
        status.add_window(window, lambda path: Path(path).write_text('{"traceEvents": []}'))
        status.fields.update(rank=rank, world_size=2, job_key="key", steps=4, step_rule="optimizer")
        status.fields.update(unprofiled_step_us=[], ready=1, needed=4, calls={})
        status.write()
    return publisher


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
    folder.write_manifest(output, manifest)
    staged(output, [0]).finish(0)
    assert (tmp_path / "precious").exists()


def test_a_dead_collectors_lock_is_broken(tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "STALE_LOCK_SECONDS", 0.05)
    (tmp_path / ".tracekit.lock").touch()
    assert staged(tmp_path, [0]).finish(0).files
