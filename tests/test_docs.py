"""The manual's commands run, its links lead somewhere, and its reference is current."""

import json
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

from tests.support.command import cli, output_of
from tests.support.places import ROOT
from tests.support.simulator import DDP, Job, Model, SlowLoader, simulate
from tracekit.cli.main import COMMANDS, command_named
from tracekit.text import duration

PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("sample_traces/*.md")])
LEFT_TO_CI = ("pip install", "pipx install", "make ")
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
    """What the command prints."""
    if words[0] == "tracekit" and words[1] != "collect":
        printed = output_of(*words[1:])
        assert printed.strip()
        return printed
    done = subprocess.run(words, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, f"{shlex.join(words)}\n{done.stderr}"
    assert done.stdout.strip()
    # `collect` passes on the job's status, whatever became of the traces.
    assert "tracekit: warning" not in done.stderr
    return done.stdout


def start_and_stop(words):
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as dashboard:
        try:
            assert dashboard.stdout.readline().startswith("Dashboard: http://127.0.0.1:")
            dashboard.send_signal(signal.SIGTERM)
            assert dashboard.wait(60) in (0, -signal.SIGTERM)
        finally:
            dashboard.kill()


def test_the_readme(clone):
    for words in commands("README.md"):
        if words[1] == "collect":
            words += ["--steps", "8", "--batch", "8"]
        (start_and_stop if words[1] == "dashboard" else run)(words)
    assert "targets = teacher(tokens)" in output_of("analyze", "profilers")


@pytest.mark.parametrize("page", ["README.md", "docs/findings.md"])
def test_the_example_finding_is_what_the_sample_gives(clone, page):
    (quoted,) = [text for text in blocks(page, "") if "augment_batch" in text]
    printed = output_of("analyze", "sample_traces/ddp_slow_rank")
    assert " ".join(quoted.split()) in " ".join(printed.split())


def test_the_tutorial(clone):
    """`tune` and `bench` make dozens of launches. They have their own tests, on launches that are forked."""
    for words in commands("docs/tutorial.md"):
        if words[1] == "collect":  # five steps instead of twenty
            words[words.index("--skip") + 1], words[words.index("--active") + 1] = "0", "2"
            words += ["--steps", "5"]
        if words[1] not in ("tune", "bench"):
            run(words)
    assert len(list(Path().glob("run[12]/iteration_*/rank*.json.gz"))) == 2 * 2
    script = Path("examples/tutorial.py").read_text().splitlines()
    quoted = re.findall(r"tutorial\.py:(\d+)   (.*)", "".join(blocks("docs/tutorial.md", "")))
    assert quoted and all(source.removesuffix("...") in script[int(line) - 1] for line, source in quoted)


def run_python(page):
    """The names that the page's examples have set."""
    names = {}
    for script in blocks(page, "python"):
        exec(script, names)
    return names


@pytest.mark.parametrize("page", ["docs/whatif.md", "docs/configurations.md"])
def test_each_prediction_is_printed_for_the_change_asked_for(clone, page):
    for words in commands(page):
        printed = " ".join(run(words).split())
        if words[1] == "whatif":
            best = json.loads(run([*words, "--json"]))
            assert set(words[3:]) <= set(best["change"].split())
            assert duration(best["predicted_step_us"]) in printed


def test_the_whatif_page_finds_the_slow_loader(clone):
    # Rank 5's loader takes 49 ms per batch, and the others' 4 ms.
    standard, combined, critical_path = commands("docs/whatif.md")
    savings = {row["change"]: row["saving_us"] for row in json.loads(run([*standard, "--json"]))["changes"]}
    assert savings["--fix-rank 5"] == pytest.approx(45_000, rel=0.1)
    assert json.loads(run([*combined, "--json"]))["saving_us"] > savings["--fix-rank 5"]
    assert "data_loading" in run(critical_path)


def test_the_python_page_finds_the_stalled_rank(clone, capsys):
    # Rank 2 stalls for 80 ms per step in `augment_batch`.
    names, printed = run_python("docs/python.md"), capsys.readouterr().out
    assert "Rank 2" in printed and "augment_batch" in printed
    waits = names["ledger"].set_index("rank")["comm_wait_us"]
    assert waits.idxmin() == 2 and waits.drop(2).min() > 40_000


def test_the_diff_page_finds_a_slower_loader(clone):
    simulate(Job(DDP(2)), Path("before"))
    simulate(Job(DDP(2), faults=[SlowLoader(40)]), Path("after"))
    compare, save, gate = commands("docs/diff.md")
    assert re.search(r"data_loading .* grew", run(compare))
    Path(save[-1]).write_text(run(save[: save.index(">")]))
    status, printed, _ = cli(*gate[1:])
    assert status == 1 and "FAILED" in printed
    causes = run_python("docs/diff.md")["comparison"].table("causes").set_index("cause")
    assert causes["after_us"]["data_loading"] == pytest.approx(40_000, rel=0.05)


def test_the_export_page_writes_the_files_that_it_names(clone):
    simulate(Job(DDP(4), Model(layers=1), steps=2, warmup=11), Path("profilers"))
    for words, line in zip(
        commands("docs/export.md"), blocks("docs/export.md", "sh")[0].splitlines(), strict=True
    ):
        run(words)
        assert Path(re.search(r"# ([^,]+)", line)[1]).stat().st_size > 0


def test_every_option_in_an_example_exists():
    """Also in the examples that need a GPU, or another program, to run."""
    known = {
        name: {flag for parameter in command_named(name).params for flag in parameter.opts}
        for name in COMMANDS
    }
    shown = set()
    for page in PAGES:
        for verb, rest in re.findall(
            r"(?:^|`)tracekit (\w+)((?: [^`\n#]*)?)", page.read_text("utf-8"), re.MULTILINE
        ):
            own = re.split(r" (?:--|torchrun|python|srun) ", re.sub("'[^']*'", "", rest))[0]
            shown |= {(verb, flag) for flag in re.findall(r" (--?[a-z][\w-]*)", own) if verb in known}
    assert ("diff", "--fail-if") in shown
    assert {(verb, flag) for verb, flag in shown if flag not in {*known[verb], "--help"}} == set()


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
