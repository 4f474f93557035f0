"""`analyze --html`. tests/app/test_browser.py opens it in a browser."""

import json
import re
from html.parser import HTMLParser

import pytest

from tests.support.command import cli, output_of
from tests.support.handmade import HOSTILE, late_rank
from tests.support.places import SAMPLES
from tests.support.simulator import DDP, Job, LostKernels, Model, Pipeline, simulate


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.ids, self.text, self.figures, self._in = set(), [], [], "", [], None
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.tags.add(tag)
        self.links += [attributes[name] for name in ("href", "src") if name in attributes]
        self.ids += [attributes["id"]] if "id" in attributes else []
        self._in = attributes.get("type", tag)

    def handle_endtag(self, tag):
        self._in = None

    def handle_data(self, data):
        if self._in == "application/json":
            self.figures.append(json.loads(data))
        elif self._in not in ("script", "style"):
            self.text += data


def report_of(run, folder):
    output_of("analyze", run, "--html", folder / "report.html", "--jobs", 1)
    return Page(folder / "report.html")


def test_it_is_self_contained_and_names_stay_text(tmp_path):
    page = report_of(late_rank(tmp_path, HOSTILE), tmp_path)
    assert "Step time averages 1.00 ms. Rank 1 delays" in page.text
    assert HOSTILE in page.text
    assert "img" not in page.tags
    assert all(link == "data:," or link.removeprefix("#") in page.ids for link in page.links)
    assert len(page.figures) > 10
    assert not re.search("<(img|a |/script)", json.dumps(page.figures))


@pytest.mark.parametrize(
    ("job", "present", "absent"),
    [
        (Job(Pipeline(2, 2), Model(layers=1), steps=1), {"communication", "ranks", "what-if"}, set()),
        (Job(DDP(1), steps=1), {"timeline", "kernels"}, {"ranks", "communication"}),
        (Job(DDP(2), faults=[LostKernels(0, 1)], steps=1), {"overview"}, {"kernels", "what-if"}),
    ],
)
def test_sections_that_do_not_apply_are_left_out(tmp_path, job, present, absent):
    simulate(job, tmp_path)
    page = report_of(tmp_path, tmp_path)
    assert present <= set(page.ids)
    assert not absent & set(page.ids)
    assert "These traces are simulated" in page.text


def test_a_real_cpu_run_is_not_called_simulated(tmp_path):
    page = report_of(SAMPLES / "zero", tmp_path)
    assert "2 ranks on CPU" in page.text
    assert "simulated" not in page.text


def test_only_an_earlier_report_is_replaced(tmp_path):
    late_rank(tmp_path)
    (tmp_path / "mine.html").write_text("<!doctype html><p>mine")
    (tmp_path / "link.html").symlink_to("rank0_trace.json")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for target in [*before, tmp_path]:
        status, _, err = cli("analyze", tmp_path, "--html", target)
        assert status == 2 and "left alone" in err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before

    assert "2 ranks" in report_of(tmp_path, tmp_path).text
    assert "1 of 2 ranks" in report_of(tmp_path / "rank0_trace.json", tmp_path).text
