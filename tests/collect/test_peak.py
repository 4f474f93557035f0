"""The peak of real jobs' inspected steps, against arithmetic; and predicted peaks, against reruns."""

import re
import shutil
from functools import cache

import pytest

import tracekit
from tests.collect.support import JOBS
from tests.collect.test_needless import dataflow_of
from tracekit.diff.gate_text import parse_gate
from tracekit.diff.gates import judge
from tracekit.errors import TracekitError
from tracekit.findings.advice.memory import if_it_fits
from tracekit.loaded import job_of
from tracekit.model.demand import Demand
from tracekit.read.dataflow.file import dataflow_path, write_dataflow
from tracekit.report.diff import diff_text
from tracekit.report.figures import memory as figures
from tracekit.report.json_report import report
from tracekit.report.terminal import report_text

BATCH, LAYERS = 512, 4
NARROW, WIDE = BATCH * 64 * 4, BATCH * 256 * 4  # the bytes of a layer's input, and of its inner activation
WEIGHTS = LAYERS * 2 * 64 * 256 * 4
SAVED = LAYERS * (NARROW + WIDE + NARROW)  # for each layer's `up`, `relu` and `sin`
WIDE_LINE = next(
    at for at, text in enumerate((JOBS / "peaks.py").read_text().splitlines(), 1) if "# wide" in text
)


@pytest.fixture(scope="module")
def recorded(job):
    @cache
    def record(scenario="train", batch=BATCH, **arguments):
        result = job(f"peaks.{scenario}", {"inspect": True}, batch=batch, **arguments)
        return result, tracekit.load(result.output, jobs=1, cache=False)

    return record


def peak_of(run):
    return run.memory_peaks()["peak_bytes"].max()


def test_the_peak_and_its_parts(recorded):
    """The last layer's backward has let go of `sin`'s input, and holds two wide gradients."""
    _, run = recorded()
    (peak,) = run.memory_peaks().to_dict("records")
    assert (peak["device"], peak["phase"], peak["source"], peak["step"]) == (
        "cpu",
        "backward",
        "inspected steps",
        7,
    )
    expected = {
        "parameters_bytes": WEIGHTS,
        "optimizer_state_bytes": 2 * WEIGHTS,
        "gradients_bytes": WEIGHTS / LAYERS / 2,
        "activations_bytes": SAVED - NARROW,
        "temporaries_bytes": 2 * WIDE,
    }
    assert {name: peak[name] for name in expected} == pytest.approx(expected, rel=0.001)
    assert peak["peak_bytes"] == pytest.approx(sum(expected.values()), rel=0.001)
    assert peak["capacity_bytes"] > peak["peak_bytes"]


def test_what_is_alive_has_its_line_module_shape_and_type(recorded):
    _, run = recorded()
    rows = run.memory_at_peak()
    largest = rows.iloc[0]
    assert largest["line"].endswith(f"peaks.py({WIDE_LINE}): forward")
    columns = ["category", "operator", "module", "shape", "dtype", "blocks", "size_bytes"]
    assert largest[columns].tolist() == [
        "activations",
        "aten::relu",
        "Net.layers.*",
        "512 x 256",
        "float32",
        LAYERS,
        LAYERS * WIDE,
    ]
    assert rows["size_bytes"].sum() == peak_of(run)
    weights = rows[rows["category"] == "parameters"]
    assert sorted(weights["module"] + " " + weights["shape"]) == [
        "Net.layers.*.down 64 x 256",
        "Net.layers.*.up 256 x 64",
    ]


def test_any_moment_can_be_shown(recorded):
    _, run = recorded()
    *_, end_ms = figures.moments_ms(run)
    at_end = figures.alive(run, end_ms).groupby("category")["size_bytes"].sum()
    assert at_end["gradients"] == WEIGHTS and "activations" not in at_end


def test_the_report_gives_it(recorded):
    result, run = recorded()
    text = " ".join(report_text(run, [str(result.output)]).split())
    assert "Memory at its peak (MiB)" in text
    assert f"peaks.py:{WIDE_LINE} (2.5 MiB)" in text  # four wide activations, and the gradient of one
    assert "a microbatch 8 times as large would fit" in text
    assert report(run)["memory_peaks"][0]["peak_bytes"] == peak_of(run)


@pytest.mark.parametrize(
    ("before", "change", "after"),
    [
        ({}, {"batch_scale": 2}, {"batch": 2 * BATCH}),
        ({"closure": True}, {"batch_scale": 2}, {"batch": 2 * BATCH}),
        ({}, {"recompute": "on"}, {"recompute": True}),
        ({"recompute": True}, {"recompute": "off", "batch_scale": 2}, {"batch": 2 * BATCH}),
        (
            {"scenario": "on_two_ranks", "parallel": "ddp", "batch": 32},
            {"shard": "all"},
            {"scenario": "on_two_ranks", "parallel": "fsdp2", "batch": 32},
        ),
    ],
)
def test_a_predicted_peak_is_that_of_the_rerun(recorded, before, change, after):
    (_, run), (_, rerun) = recorded(**before), recorded(**after)
    assert abs(peak_of(rerun) / peak_of(run) - 1) > 0.2
    assert run.whatif(**change)["predicted_peak_bytes"][0] == pytest.approx(peak_of(rerun), rel=0.1)


@pytest.mark.parametrize(("parallel", "share", "buckets"), [("ddp", 1, WEIGHTS), ("fsdp2", 0.5, 0)])
def test_each_rank_holds_its_share(recorded, parallel, share, buckets):
    _, run = recorded(scenario="on_two_ranks", parallel=parallel, batch=32)
    columns = ["parameters_bytes", "gradients_bytes", "optimizer_state_bytes", "communication_bytes"]
    for held in run.memory().groupby("rank")[columns].last().to_numpy():
        assert held == pytest.approx(
            [share * WEIGHTS, share * WEIGHTS, 2 * share * WEIGHTS, buckets], rel=0.001
        )


def test_backward_ends_although_recomputation_stops_with_an_exception(recorded):
    result, _ = recorded(recompute=True)
    operators = dataflow_of(result).operators
    assert {one.node for one in operators if one.name in ("aten::randn", "aten::addcdiv_")} == {""}
    assert all(one.node for one in operators if one.name == "aten::mm")


def test_what_would_not_fit_is_not_advised(recorded, tmp_path):
    result, roomy = recorded()
    folder = shutil.copytree(result.output, tmp_path / "run")
    flow = dataflow_of(result)
    flow.memory[0].usable_bytes = int(1.5 * peak_of(roomy))
    write_dataflow(dataflow_path(next(folder.rglob("*.json.gz"))), flow)
    run = tracekit.load(folder, jobs=1, cache=False)
    assert [run.whatif(batch_scale=scale)["fits"][0] for scale in (1.25, 2)] == [True, False]
    assert if_it_fits(job_of(run), "Double it.", Demand(batch_scale=2)) == ""
    assert if_it_fits(job_of(roomy), "Double it.", Demand(batch_scale=2)).startswith(
        "Double it. The peak rises by about 3.9 MiB"
    )
    assert "would fit" not in report_text(run, ["run"])


def test_diff_tells_the_category_and_the_line(recorded):
    comparison = tracekit.compare(recorded()[1], recorded(batch=2 * BATCH)[1])
    categories = comparison.table("memory_categories").set_index("category")["change_bytes"]
    assert (categories["activations"], categories["parameters"]) == (SAVED - NARROW, 0)
    assert comparison.table("memory_lines")["line"][0].endswith(f"peaks.py:{WIDE_LINE}")
    assert "mostly in activations" in comparison.verdict
    assert re.search(r"activations +2\.9 MiB +5\.8 MiB +\+2\.9 MiB", diff_text(comparison, [], 80))
    assert judge(parse_gate("peak_memory>10%"), comparison).failed


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"batch_scale": 0}, "give a number from"),
        ({"batch_scale": float("nan")}, "give a number from"),
        ({"recompute": "maybe"}, "give `on` or `off`"),
        ({"recompute": "off"}, "the traces show none"),
        ({"shard": "all"}, "needs data-parallel ranks"),
    ],
)
def test_a_change_that_does_not_apply(recorded, change, message):
    with pytest.raises(TracekitError, match=message):
        recorded()[1].whatif(**change)


def test_the_profiler_reaches_no_child_and_no_later_profiler(job):
    result = job("peaks.outlived", {"inspect": True})
    assert result.stdout.splitlines() == ["True 0", "False"]
