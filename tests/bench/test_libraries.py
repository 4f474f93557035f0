"""The saves and the trackers that a trial can only stop by knowing the library."""

import sys

import pytest

from tests.support.command import cli


@pytest.mark.parametrize(
    ("route", "act"),
    [("pandas", "write out/model.pt"), ("dataset", "write out"), ("bucket", "write to bucket storage")],
)
def test_a_save_that_opens_no_file_in_python_ends_the_trial(bench, tmp_path, route, act):
    checkpoint = tmp_path / "out/model.pt"
    checkpoint.parent.mkdir()
    checkpoint.write_text("the user's")
    (result,) = bench("storing.py", route).results
    assert f"about to {act} (storing.py:" in result.problem
    assert checkpoint.read_text() == "the user's"


def test_a_tracker_stays_off_when_the_script_sets_its_variables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "trackio.py").write_text(
        "import os\n"
        "def init(project, server_url=None):\n"
        "    return server_url or os.getenv('TRACKIO_SERVER_URL')\n"
    )
    (tmp_path / "job.py").write_text(
        "import os, trackio\n"
        "os.environ.update(WANDB_MODE='online', TRACKIO_SERVER_URL='by variable')\n"
        "print(trackio.init('p', 'by argument'), os.environ['WANDB_MODE'], file=open('seen.txt', 'w'))\n"
    )
    cli("bench", f"{sys.executable} job.py", "true")
    assert (tmp_path / "seen.txt").read_text().split() == ["None", "disabled"]
