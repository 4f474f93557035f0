"""Steps of 1,000 us, each with a copy of 400 us and a kernel of 500."""

import pytest

from tests.findings.rules.finding import finding_of, findings_of
from tests.support.handmade import AUTOGRAD, Handmade, load

UPLOAD = "Memcpy HtoD (Pageable -> Device)"


def job(copy=UPLOAD, size=8_000_000, hidden=False, in_backward=False, span="batch", stream=7, begins=20):
    trace = Handmade()
    described = {"category": "gpu_memcpy", "args": {"bytes": size}, "tid": AUTOGRAD if in_backward else 1}
    for step in (1, 2):
        trace.step(step).frame("train.py(7): upload", 5, 25).span(span, 6, 24)
        if in_backward:
            trace.backward("ToCopyBackward0", 8, 22, step)
        trace.kernel(10, begins, 420, copy, stream=stream, **described)
        start = 40 if hidden else 420
        trace.kernel(30, start, start + 500).call("cudaDeviceSynchronize", 40, start + 505)
    return trace


def test_a_pageable_upload_is_named_with_its_size_and_line(tmp_path):
    finding = finding_of(load(tmp_path, job()), "exposed_copies")
    assert finding["saving_us"] == pytest.approx(400, abs=25) and finding["saving_basis"] == "bound"
    assert "uploads from pageable memory" in finding["title"] and "20.0 GB/s" in finding["evidence"]
    assert "pin_memory=True" in finding["advice"] and finding["sites"][0]["line"] == 7


@pytest.mark.parametrize(
    ("options", "advised"),
    [
        ({"copy": "Memcpy HtoD (Pinned -> Device)"}, "side stream"),
        ({"copy": "Memcpy DtoH (Device -> Pageable)"}, "Reduce results on the GPU"),
        ({"in_backward": True}, "Offload less"),
        ({"span": "FSDP::all_gather (layers.0)"}, "drop `CPUOffloadPolicy`"),
        ({"span": "FSDP::inputs_to_device", "copy": "Memcpy HtoD (Pinned -> Device)"}, "side stream"),
        ({"size": 64}, "Join the small tensors"),
    ],
)
def test_the_advice_fits_the_copies(tmp_path, options, advised):
    advice = finding_of(load(tmp_path, job(**options)), "exposed_copies")["advice"]
    assert advised in advice and "pin_memory=True" not in advice


def test_a_job_that_has_a_side_stream_is_not_told_to_get_one(tmp_path):
    advice = finding_of(load(tmp_path, job("Memcpy HtoD (Pinned -> Device)", stream=8)), "exposed_copies")[
        "advice"
    ]
    assert "already have a stream of their own" in advice and "on a side stream" not in advice


def test_many_copies_within_the_gpu_are_a_finding(tmp_path):
    finding = finding_of(load(tmp_path, job("Memcpy DtoD (Device -> Device)")), "exposed_copies")
    assert "within its own memory" in finding["title"] and "clone()" in finding["advice"]
    assert finding["saving_us"] == pytest.approx(400, abs=25)


@pytest.mark.parametrize(
    "options", [{"hidden": True, "stream": 8}, {"copy": "Memcpy DtoD (Device -> Device)", "begins": 350}]
)
def test_hidden_copies_and_a_few_within_the_gpu_are_no_finding(tmp_path, options):
    assert not findings_of(load(tmp_path, job(**options)), "exposed_copies")
