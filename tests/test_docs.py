"""The manual's commands run, its links lead somewhere, and its reference is current."""

import os
import re
import runpy
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.collected import FORKING
from tests.support.command import output_of
from tests.support.places import ROOT

PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("sample_traces/*.md")])
LEFT_TO_CI = ("pip install", "make ")
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(page, language):
    found = [text for kind, text in FENCED.findall((ROOT / page).read_text("utf-8")) if kind == language]
    assert found, f"{page} has no {language} block"
    return found


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True) for line in lines if line and not line.startswith(LEFT_TO_CI)]


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """A working folder with what the commands name, and this environment's programs on the path."""
    for name in ("examples", "sample_traces"):
        shutil.copytree(ROOT / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


def run(words):
    if words[0] == "tracekit" and words[1] != "collect":
        assert output_of(*words[1:]).strip()
        return
    done = subprocess.run(words, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, f"{shlex.join(words)}\n{done.stderr}"
    assert done.stdout.strip()
    # `collect` passes on the job's status, whatever became of the traces.
    assert "tracekit: warning" not in done.stderr


def start_and_stop(words):
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as dashboard:
        try:
            assert dashboard.stdout.readline().startswith("Dashboard: http://127.0.0.1:")
            dashboard.send_signal(signal.SIGTERM)
            assert dashboard.wait(60) in (0, -signal.SIGTERM)
        finally:
            dashboard.kill()


def test_the_readme(clone):
    shutil.copy("examples/ddp.py", "train.py")
    for words in commands("README.md"):
        if "--nproc-per-node" in words:  # the fewest ranks that include rank 2, on any free port
            at = words.index("--nproc-per-node")
            words[at : at + 2] = ["--standalone", "--nproc-per-node", "3"]
        (start_and_stop if words[1] == "dashboard" else run)(words)
    assert len(list(Path("profilers").glob("iteration_*/rank*"))) == 3


def test_the_tutorial(clone, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    for words in commands("docs/tutorial.md"):
        if words[1] == "collect":  # five steps instead of twenty
            words[words.index("--skip") + 1], words[words.index("--active") + 1] = "0", "2"
            words += ["--steps", "5"]
        if words[1] == "collect" and "run1" not in words:  # A real torchrun imports torch three times.
            at = words.index("torchrun")
            words[at : words.index("--nproc-per-node") + 1] = [sys.executable, *FORKING.split()]
        run(words)
    assert len(list(Path().glob("run[1-4]/iteration_*/rank*"))) == 4 * 2


def test_the_whatif_page(clone):
    for words in commands("docs/whatif.md"):
        run(words)


def test_the_python_page(clone):
    for script in blocks("docs/python.md", "python"):
        run([sys.executable, "-c", script])


def prose(page):
    return FENCED.sub("", page.read_text("utf-8"))


def anchors(page):
    """As GitHub derives them from headings."""
    headings = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    assert list(broken_links(page)) == []


def test_broken_links_are_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# `A` b, c\n[1](#a-b-c) [2](page.md#d) ![3](none.png) [4](https://example.org)\n")
    assert list(broken_links(page)) == ["page.md#d", "none.png"]


def test_the_reference_is_current():
    generated = runpy.run_path(str(ROOT / "docs/make_reference.py"))["reference"]()
    assert (ROOT / "docs/reference.md").read_text("utf-8") == generated, "Run `make docs`."
