"""What the inspected steps of real jobs show to be needless. The jobs' comments hold the right answers."""

import linecache

import pytest

import tracekit
from tests.collect.support import JOBS
from tracekit.read.dataflow.file import read_dataflow
from tracekit.summary.needless.rows import wastes
from tracekit.summary.needless.waste import PRODUCTS

FAULTY = {
    "teacher_with_gradients": "STRAY_GRADIENTS",
    "unread_head": "UNREAD_RESULT",
    "beside_a_compiled_graph": "UNREAD_RESULT",
    "input_gradient": "INPUT_GRADIENT",
    "last_position": "UNREAD_ROWS",
    "masked_positions": "UNREAD_ROWS",
    "second_pass_for_a_metric": "SAME_IN_STEP",
    "constant_input": "SAME_EVERY_STEP",
    "generation": "NO_CACHE",
}
HEALTHY = [
    "read_by_python",
    "read_by_an_extension",
    "kept_for_later",
    "read_in_the_next_step",
    "chosen_by_a_value",
    "running_statistics",
    "partial_writes",
    "rare_optimizer",
    "updated_by_hand",
    "changing_numbers",
    "changed_outside_torch",
    "batches_from_workers",
    "recomputed",
    "all_rows_in_parts",
    "gradient_penalty",
    "sparse_and_vmapped",
]


pytestmark = pytest.mark.usefixtures("inspecting")


def dataflow_of(result):
    return read_dataflow(next(result.output.glob("iteration_*/rank0_trace.json.gz")))


def comment_at(line):
    return linecache.getline(str(JOBS / "needless.py"), line).partition("# cause: ")[2].strip()


def wasted_products(flow):
    """Of each needless matrix product: why, the function and the comment at its line, and the share."""
    return [
        (
            waste.why.name,
            flow.site(waste.lines[0]).name,
            comment_at(flow.site(waste.lines[0]).line),
            waste.share,
        )
        for layer in wastes(flow)[0]
        for index, waste in layer.items()
        if flow.operators[index].name in PRODUCTS and waste.share > 0
    ]


def test_each_fault_is_found_at_the_line_that_causes_it(job):
    found = wasted_products(dataflow_of(job("needless.cases", names=list(FAULTY))))
    assert {one[:3] for one in found} == {(why, name, why) for name, why in FAULTY.items()}
    # Two weights' gradients, and that of the activations between them.
    assert sum(why == "STRAY_GRADIENTS" for why, *_ in found) == 3
    assert sum(why == "SAME_IN_STEP" for why, *_ in found) == 2


def test_a_repeat_on_an_older_batch_and_a_repeats_backward_are_found(job):
    found = wasted_products(dataflow_of(job("needless.cases", names=["prefetched_batch", "shared_trunk"])))
    # The trunk's product, and that for its weight's gradient.
    assert sorted(name for _, name, *_ in found) == ["prefetched_batch", "shared_trunk", "shared_trunk"]
    assert {(why, comment) for why, _, comment, _ in found} == {("SAME_IN_STEP", "SAME_IN_STEP")}


def test_a_repeat_is_not_blamed_on_the_call_that_also_holds_its_original(job):
    found = wasted_products(dataflow_of(job("needless.whole_pass_twice")))
    assert [one[:3] for one in found] == [("SAME_IN_STEP", "train", "SAME_IN_STEP")]


@pytest.mark.parametrize("names", [HEALTHY, ["nested"]], ids=["tempting", "nested"])
def test_needed_work_is_never_called_needless(job, names):
    result = job("needless.cases", names=names)
    flow = dataflow_of(result)
    functions = {flow.site(line).name for one in flow.operators for line in flow.place_of(one).stack}
    assert functions >= set(names)
    assert wasted_products(flow) == []
    assert "observer" not in result.stderr


@pytest.mark.parametrize("set_to_none", [True, False])
def test_a_missing_detach_is_told_from_the_critics_own_gradients(job, set_to_none):
    found = wasted_products(dataflow_of(job("needless.missing_detach", set_to_none=set_to_none)))
    # Into the generator's output, then its two weights and the activations between them.
    expected = ["DISCARDED_BACKWARD"] * 4 + ["DISCARDED_GRADIENTS"]
    assert sorted(why for why, *_ in found) == sorted(comment for _, _, comment, _ in found) == expected


@pytest.mark.parametrize("bucket_view", [True, False])
def test_ddps_all_reduce_does_not_make_a_gradient_needed(job, bucket_view):
    flow = dataflow_of(job("needless.frozen_under_ddp", bucket_view=bucket_view))
    assert [why for why, *_ in wasted_products(flow)] == ["STRAY_GRADIENTS"] * 2
    shares = {flow.operators[index].name: waste.share for index, waste in wastes(flow)[0][0].items()}
    assert shares["c10d::allreduce_"] == 0.5


@pytest.mark.parametrize("ruled_out_by", ["mask", "padding_idx", "ignore_index"])
def test_padding_is_counted(job, ruled_out_by):
    flow = dataflow_of(job("needless.padded", ruled_out_by=ruled_out_by))
    (padding,) = wastes(flow)[1]
    assert (padding.source, padding.length, padding.longest, padding.real) == (ruled_out_by, 40, 8, 5)
    found = wasted_products(flow)
    assert {comment for _, _, comment, _ in found} == {"PADDING"}
    # Forward and two products in backward, each with 160 rows and the weights' fixed cost of 24.
    assert [share for why, *_, share in found if why == "PADDING"] == pytest.approx([128 / 184] * 3)


@pytest.mark.parametrize("ruled_out_by", ["prompt", "nothing"])
def test_an_ignored_prompt_or_a_filler_that_counts_is_no_padding(job, ruled_out_by):
    assert wastes(dataflow_of(job("needless.padded", ruled_out_by=ruled_out_by)))[1] == []


@pytest.mark.parametrize("data", ["the same", "split", "made up", "halved inside", "split layers"])
def test_ranks_with_the_same_batch(job, data):
    findings = tracekit.load(job("needless.data_parallel", data=data).output).findings()
    found = findings[findings["kind"] == "duplicate_data"]
    assert found["ranks"].tolist() == ([[0, 1]] if data == "the same" else [])
    for sites in found["sites"]:
        assert "duplicate_data" in [comment_at(site["line"]) for site in sites]


def test_the_time_is_that_of_the_same_calls_in_the_timed_steps(job):
    before, after = (job("needless.one_large_head", wasteful=wasteful) for wasteful in (True, False))
    events = before.trace.document["traceEvents"]
    large = [one for one in events if one["name"] == "aten::linear" and [1024] in one["args"]["Input Dims"]]
    run = tracekit.load(before.output, steps=[3, 4, 5])
    (row,) = run.whatif(remove="unused_compute").to_dict("records")
    assert row["saving_us"] >= 0.9 * min(one["dur"] for one in large)  # A slow step may be left out.
    small = [one for one in events if one["name"] == "aten::linear" and [8] in one["args"]["Input Dims"]]
    assert row["predicted_step_us"] >= min(one["dur"] for one in small) > 0
    assert "for unused results" in tracekit.compare(before.output, after.output).verdict
    assert "No more than" in run.verdict and "train the model" in run.verdict

    (path,) = before.output.rglob("*.dataflow")
    path.write_bytes(path.read_bytes()[:-20])
    damaged = tracekit.load(before.output)
    assert "rank0_trace.dataflow is damaged" in " ".join(damaged.warnings()["message"])
    with pytest.raises(tracekit.TracekitError, match="needs inspected steps"):
        damaged.whatif(remove="padding")


def test_a_costly_mode_is_blamed_on_the_line_that_switches_it_on(job):
    findings = tracekit.load(job("needless.checked_for_nan").output).findings()
    (sites,) = findings["sites"][findings["kind"] == "debug_mode"]
    assert comment_at(sites[0]["line"]) == "the switch"
