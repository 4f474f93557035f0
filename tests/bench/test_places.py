"""What a trial may do to caches, locks and its own files. These jobs need no torch."""

import json
import os
import sys

import pytest

from tests.support.command import cli
from tracekit.bench.workplace import Workplace
from tracekit_collectors.protocol import trial


@pytest.fixture
def problem_of(tmp_path, monkeypatch):
    """Benches a command in `tmp_path`."""
    monkeypatch.chdir(tmp_path)
    return lambda command: json.loads(cli("bench", "--json", command, "true").out)["results"][0]["problem"]


def python(code):
    return f"{sys.executable} -c '{code}'"


def test_a_cache_variable_frees_its_folder_only_for_its_library(problem_of, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    (tmp_path / "model.pt").write_text("weights")
    (tmp_path / "triton.py").write_text('open("kernel.cubin", "wb")')
    assert "about to write model.pt" in problem_of(python('import triton; open("model.pt", "wb")'))
    assert (tmp_path / "model.pt").read_text() == "weights"
    assert (tmp_path / "kernel.cubin").exists()


def test_a_project_that_is_named_like_a_cache_is_guarded(problem_of, tmp_path):
    (tmp_path / "torchinductor_study").mkdir()
    assert "about to write" in problem_of(python('open("torchinductor_study/model.pt", "wb")'))


def test_a_list_of_packages_is_no_lock(problem_of, tmp_path):
    packages = "[[package]]\n" * 100
    (tmp_path / "uv.lock").write_text(packages)
    (tmp_path / "data.lock").touch()
    code = 'import os; os.remove("data.lock"); open("uv.lock", "wb"); os.remove("uv.lock")'
    assert "about to remove uv.lock" in problem_of(python(code))
    assert (tmp_path / "uv.lock").read_text() == packages


def test_a_script_cannot_start_the_job_where_it_is_not_guarded(problem_of, tmp_path, monkeypatch):
    (tmp_path / "sbatch").write_text("#!/bin/sh\necho > submitted\n")
    (tmp_path / "sbatch").chmod(0o700)
    (tmp_path / "run.sh").write_text("sbatch job.sh\n")
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    assert "may not run sbatch" in problem_of("sh run.sh")
    assert not (tmp_path / "submitted").exists()


def test_a_quoted_error_shows_no_secret(problem_of, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_inherited")
    (tmp_path / "job.sh").write_text('echo unknown: "$@" $HF_TOKEN $KEY; exit 2\n')
    problem = problem_of("KEY=set_before sh job.sh --token hf_typed --key=joined_on missing.yaml")
    assert problem.endswith("unknown: --token *** --key=*** missing.yaml *** ***")


def test_a_file_that_another_job_has_opened_outlives_the_trial_that_made_it(tmp_path):
    place = Workplace(tmp_path, ())
    taken, left = tmp_path / "taken.log", tmp_path / "left.log"
    place.journal.write_text("".join(trial.journal_line(str(path), trial.FILE) for path in (taken, left)))
    left.touch()
    with taken.open("a"):
        place.undo(None)
    assert (taken.exists(), left.exists()) == (True, False)
