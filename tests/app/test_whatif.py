"""The What if page equals the command."""

import json
import shlex
from inspect import signature

import pytest

from tests.app.support import figures, follow, open_page, url_of
from tests.support.command import output_of
from tests.support.handmade import late_rank
from tests.support.simulator import Job, Model, Pipeline, simulate
from tracekit.api import Run
from tracekit.text import duration
from tracekit_app.whatif_controls import COLUMNS

QUOTED = "it's_gemm"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whatif") / "a run"
    folder.mkdir()
    return late_rank(folder, QUOTED)


def test_every_option_has_a_control():
    offered = {control.option for controls in COLUMNS.values() for control in controls}
    assert offered | {"speedup", "schedule"} == set(signature(Run.whatif).parameters) - {"self"}


def test_the_printed_command_gives_the_same_step(run):
    app = open_page("what-if", run, pattern=QUOTED, by="1.3", on="1", steps="2")
    words = shlex.split(app.code[0].value)
    assert words[-6:] == ["--steps", "2", "--speedup", f"{QUOTED}=1.3", "--on-ranks", "1"]
    predicted_us = json.loads(output_of(*words[1:], "--json"))["predicted_step_us"]
    assert app.metric[1].value == duration(predicted_us)
    # Rank 1's kernel of 600 us becomes 600 / 1.3, and its operator of 80 us becomes quicker too.
    assert 1000 - (600 + 95) * (1 - 1 / 1.3) <= predicted_us <= 1000 - 600 * (1 - 1 / 1.3)


def test_a_value_that_is_no_number_is_refused_and_kept(run):
    app = open_page("what-if", run, comm="fast")
    assert "is not a number" in app.error[0].value
    assert app.text_input(key="comm").value == "fast"
    assert not app.metric


def test_settings_are_kept_between_visits(run):
    app = open_page("what-if", run, comm="2", no_host="1")
    assert "comm" not in url_of(follow(app, "Tables"))
    assert url_of(follow(app, "What if")) == {"run": str(run), "comm": "2", "no_host": "1"}


def test_the_curve_falls_with_more_microbatches(tmp_path):
    simulate(Job(Pipeline(2, 2), Model(layers=2), steps=1), tmp_path)
    line = figures(open_page("what-if", tmp_path, curve="microbatches"))[0]["data"][1]
    hovers = dict(zip(line["x"], line["hovertext"], strict=True))
    two, eight = (float(hovers[count].split()[-2]) for count in (2, 8))
    # With two stages and m microbatches, the passes take (m + 1) / m times as long as without a bubble.
    assert eight / two == pytest.approx((9 / 8) / (3 / 2), rel=0.15)
