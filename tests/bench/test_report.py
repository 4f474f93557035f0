"""What `bench` prints, and its gates, for handmade launches."""

import json

import numpy as np
import pytest

from tests.support.command import cli
from tests.support.simulated_bench import launch
from tracekit.bench import rounds
from tracekit.bench.launch import Batch, Evidence
from tracekit.bench.results import Bench, Series, results_of

LOSSES = np.linspace(3, 2, 9)


def evidence(losses=LOSSES, samples=32):
    batch = Batch(samples, 10 * samples, 0)
    return Evidence(9, losses, batch=batch, early_parameters=np.ones(4), parameters=np.zeros(4), checksum=1)


@pytest.fixture
def bench(monkeypatch):
    """Runs the command. Every step of A takes 1 ms, and B is as given."""

    def run(step_us, learnt, *options, peak_bytes=1000):
        def compare(variants, settings, *_):
            launches = launch(1000, evidence()), launch(step_us, learnt, peak_bytes)
            series = [
                Series(variant, dict.fromkeys(range(4), one))
                for variant, one in zip(variants, launches, strict=True)
            ]
            return Bench(results_of(series, settings), 8, 1.0, 9, 3, False, [])

        monkeypatch.setattr(rounds, "compare", compare)
        return cli("bench", "python a.py", "HF_TOKEN=hunter22 python a.py --key s3cret", *options)

    return run


def test_a_gain_in_json(bench):
    first, second = json.loads(bench(800, evidence(), "--json").out)["results"]
    assert (first["step_us"], first["ratio"], first["samples_per_s"]) == (1000, 1, 32000)
    assert (second["ratio_low"], second["ratio"], second["ratio_high"]) == (0.8, 0.8, 0.8)
    assert (second["training"], second["win"], second["samples_per_s_ratio"]) == ("same", True, 1.25)


def test_no_difference_is_said_so(bench):
    assert "B and A show no difference larger than 2%." in bench(1010, evidence()).out


@pytest.mark.parametrize(
    ("learnt", "opening", "status"),
    [
        (evidence(LOSSES + 1), "B does not train as A does.", 1),
        (evidence(LOSSES + 1, samples=16), "B does not train as A does. Its model gets 16 samples", 1),
        (evidence(samples=16), "It is not known whether B trains the same.", 2),
        (None, "It is not known whether B trains the same.", 2),
    ],
)
def test_a_faster_job_that_may_learn_something_else_is_no_win_in_any_form(bench, learnt, opening, status):
    for form in ([], ["--markdown"], ["--json"]):
        outcome = bench(500, learnt, "--fail-if", "step>5%", *form)
        text = " ".join(outcome.out.split())
        assert text.index(opening) < text.index("50.0% shorter") < text.index("no proved gain")
        assert "is faster" not in text
        assert outcome.status == status
    assert json.loads(outcome.out)["results"][1]["win"] is False


@pytest.mark.parametrize(
    ("gate", "status"),
    [
        ("step>5%", 1),
        ("step>15%", 0),
        ("step>50us", 1),
        ("step>1ms", 0),
        ("peak_memory>10%", 1),
        ("peak_memory>1KiB", 0),
    ],
)
def test_gates(bench, gate, status):
    assert bench(1100, evidence(), "--fail-if", gate, peak_bytes=1200).status == status


@pytest.mark.parametrize("form", [[], ["--markdown"], ["--json"]])
def test_secrets_in_a_command_are_hidden(bench, form):
    printed = bench(800, evidence(), *form).out
    assert "python" in printed
    assert "hunter22" not in printed
    assert "s3cret" not in printed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["python a.py"], "each in quotes"),
        (["python", "a.py", "python", "b.py"], "each in quotes"),
        (["python a.py", "python 'b.py"], "Check its quotes"),
        (["python a.py", " "], "is empty"),
        (["python a.py", "cd x && docker run image"], "through docker"),
        (["a", "b", "--fail-if", "comm_wait>1ms"], "only `step` and `peak_memory`"),
        (["a", "b", "--budget", "0"], "above 0"),
        (["a", "b", "--steps", "10", "--warmup", "10"], "at least 12"),
    ],
)
def test_bad_arguments_are_refused_before_any_launch(arguments, message):
    outcome = cli("bench", *arguments)
    assert outcome.status == 2
    assert message in outcome.err
    assert "launch " not in outcome.err
