"""The source view: what stands beside each line, and which code it may show."""

import hashlib
import html
import re

import numpy as np
import pytest

import tracekit
from tests.support.collected import SLOW_MS, SLOW_RANK
from tests.support.handmade import HOSTILE, Handmade, load
from tests.support.places import ROOT, SAMPLES
from tests.support.sampled import at, sampled
from tracekit.report.source_view.files import file_names
from tracekit.report.source_view.page import compared_page, source_page

TRAIN = ["def train():", "    a = load()", "    b = model(a)", "    c = model(a)", "    return b"]


def kernels(us_by_line, code=TRAIN, file="train.py", rank=0, has_digest=True):
    """A step of 10 ms in which each line, or stack of lines, launches one kernel.

    `code` is the file as the job saw it.
    """
    trace_time, samples, calls = 0, [], []
    for index, (line, us) in enumerate(us_by_line.items()):
        calls.append((index, trace_time, trace_time + us))
        samples.append((10 * index + 4, at(*np.atleast_1d(line).tolist(), file=file)))
        trace_time += us
    stripped = [line.strip() for line in code]
    digest = hashlib.sha256("\n".join(stripped).encode()).hexdigest()[:32]
    section = sampled(
        *samples, source=dict(enumerate(stripped, 1)), files={file: digest} if has_digest else {}
    )
    trace = Handmade(rank=rank, tracekit={"samples": section}).steps(0, 10_000)
    for index, start, end in calls:
        trace.op("aten::mm", 10 * index, 10 * index + 8).kernel(10 * index, start, end)
    return trace


def run_in(folder, *traces, on_disk=TRAIN, file="train.py"):
    folder.mkdir(exist_ok=True)
    (folder / file).write_text("\n".join(on_disk) + "\n")
    return load(folder, *traces)


def rows(page):
    """Each line's amounts, number and code, as a reader sees them."""
    found = []
    for row in re.findall(r'<div class="row line.*?</div>', page.html, re.DOTALL):
        cells = re.findall(r'<span class="(?:amount|number|code)[^>]*>(.*)', row)
        found.append(tuple(html.unescape(re.sub("<[^>]*>", "", cell)) for cell in cells))
    return found


def test_each_line_has_its_part_of_the_step(tmp_path):
    run = run_in(tmp_path, kernels({2: 1000, (2, 3): 6000, 4: 3000}))
    assert rows(source_page(run, "train.py")) == [
        ("", "", "", "1", "def train():"),
        ("7.00 ms", "1.00 ms", "10.0%", "2", "    a = load()"),
        ("", "6.00 ms", "60.0%", "3", "    b = model(a)"),
        ("", "3.00 ms", "30.0%", "4", "    c = model(a)"),
        ("", "", "", "5", "    return b"),
    ]
    assert file_names(run) == ["train.py"]


def test_strings_and_comments_stay_hidden(tmp_path):
    seen = ["def train():", '    a = load("***")']
    run = run_in(tmp_path, kernels({2: 10_000}, seen), on_disk=[seen[0], '    a = load("hunter")  # hunter'])
    page = source_page(run, "train.py")
    assert [row[-1] for row in rows(page)] == seen
    assert "hunter" not in page.html


@pytest.mark.parametrize("has_digest", [True, False])
def test_a_trace_that_guesses_a_line_gets_only_that_line(tmp_path, has_digest):
    trace = kernels({1: 10_000}, ["import os"], "private.py", has_digest=has_digest)
    run = run_in(tmp_path, trace, on_disk=["import os", "PIN = 1234"], file="private.py")
    page = source_page(run, "private.py")
    assert [row[-1] for row in rows(page)] == ["import os"]
    assert "1234" not in page.html and "vouches" in page.notes[0]


def test_after_an_edit_only_unchanged_lines_have_code(tmp_path):
    edited = ["import new", *TRAIN[:2], "    b = other(a)", *TRAIN[3:]]
    page = source_page(run_in(tmp_path, kernels({3: 7000, 4: 3000}), on_disk=edited), "train.py")
    assert [row[-2:] for row in rows(page)] == [("3", "in train"), ("4", "c = model(a)")]


def test_code_and_names_stay_text(tmp_path):
    code = ["def train():", "    a = b <img> c"]
    run = run_in(tmp_path, kernels({2: 10_000}, code), on_disk=code)
    page = compared_page(run, run, "train.py", (HOSTILE, "<i>"))
    assert rows(page)[1][-1] == code[1]
    assert not re.search("<(img|script|i>)", page.html)


def test_far_lines_are_folded(tmp_path):
    code = [f"x = {number}" for number in range(1, 41)]
    page = source_page(run_in(tmp_path, kernels({20: 10_000}, code), on_disk=code), "train.py")
    assert re.findall("<summary>(.*?)<", page.html) == ["lines 1 to 15", "lines 25 to 40"]


def test_two_ranks(tmp_path):
    run = run_in(tmp_path, kernels({2: 1000, 3: 9000}), kernels({2: 4000, 3: 6000}, rank=1))
    page = compared_page(run.select(ranks=[0]), run.select(ranks=[1]), "train.py", ("rank 0", "rank 1"))
    assert [row[:4] for row in rows(page)[1:3]] == [
        ("1.00 ms", "4.00 ms", "+3.00 ms", "2"),
        ("9.00 ms", "6.00 ms", "-3.00 ms", "3"),
    ]


@pytest.mark.parametrize("file", ["train.py", "train_fixed.py"])
def test_two_runs_are_paired_by_code_across_an_edit(tmp_path, file):
    fixed = ["import cache", *TRAIN[:3], "    c = b", TRAIN[4]]
    before = run_in(tmp_path / "before", kernels({2: 1000, 3: 6000, 4: 3000}), on_disk=fixed)
    after = run_in(tmp_path / "after", kernels({3: 4000, 4: 6000}, fixed, file), on_disk=fixed, file=file)
    assert rows(compared_page(before, after, "train.py", ("old", "new")))[2:6] == [
        ("1.00 ms", "4.00 ms", "+3.00 ms", "3", "    a = load()"),
        ("6.00 ms", "6.00 ms", "0 us", "4", "    b = model(a)"),
        ("3.00 ms", "", "-3.00 ms", "4", "in train  (only in old)"),
        ("", "", "", "5", "    c = b"),
    ]


def test_a_real_job_has_its_whole_file_and_its_calls_add_up(slow_rank_run, monkeypatch):
    monkeypatch.chdir(ROOT)
    run = tracekit.load(slow_rank_run).select(ranks=[SLOW_RANK])
    shown = {row[-1].strip(): row for row in rows(source_page(run, "examples/ddp.py"))}
    assert "import argparse" in shown
    assert float(shown["time.sleep(args.slow_ms / 1000)"][1].removesuffix(" ms")) >= 0.9 * SLOW_MS
    lines = run.lines()
    assert (lines["with_calls_us"] >= lines["time_us"] - 0.01).all()
    assert lines["with_calls_us"].max() == pytest.approx(lines["time_us"].sum())  # the call of `main`


def test_the_samples_lines_have_their_waste_and_their_memory():
    """The teacher has six times the student's layer weights, and nothing reads its backward pass."""
    run = tracekit.load(SAMPLES / "distill")
    lines = run.lines().set_index("line")
    encoder, teacher, student = lines.loc[28], lines.loc[76], lines.loc[77]
    assert teacher["with_calls_us"] > 2 * student["with_calls_us"]
    assert 0.5 * teacher["with_calls_us"] < encoder["needless_us"] < encoder["time_us"]
    assert encoder["peak_bytes"] >= 3 * 16 * 64 * 768 * 4  # the outputs of the teacher's three ReLUs
    headings = re.findall(
        r'<span class="amount" title[^>]*>(.*?)<', source_page(run, "examples/distill.py").html
    )
    assert headings == ["with calls", "itself", "share", "needless", "memory"]
