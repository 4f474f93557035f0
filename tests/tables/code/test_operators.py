import torch

from tests.support.handmade import AUTOGRAD, Handmade, load, rows
from tests.support.profiled import profiled
from tracekit.job.account.cells import cells
from tracekit.loaded import job_of
from tracekit.model.terms import Phase


def test_backward_is_charged_to_its_forward(training_run):
    columns = ("calls", "host_us", "device_us", "backward_host_us", "backward_device_us")
    assert rows(training_run.operators(), "operator", "shapes", *columns) == [
        ("aten::mm", "[1000,1000] [1000,1000]", 1, 10, 20, 10, 60),
        ("aten::relu", "", 1, 10, 10, 10, 30),
        ("aten::to", "", 1, 6, 5, 0, 0),
        ("c10d::allreduce_", "", 1, 10, 0, 0, 0),
    ]


def test_threads_number_their_operators_apart(tmp_path):
    first, second = {"Sequence number": 1}, {"Sequence number": 2}
    trace = Handmade().step(1).op("aten::sin", 10, 15, **first).op("aten::cos", 20, 25, **second)
    trace.backward("CosBackward0", 100, 150, 2)
    trace.op("aten::exp", 110, 120, AUTOGRAD, **first).kernel(112, 120, 127, tid=AUTOGRAD)  # recomputed
    trace.backward("ExpBackward0", 200, 210, 1, maker=2).kernel(202, 210, 221, tid=AUTOGRAD)
    trace.backward("SinBackward0", 300, 310, 1).kernel(302, 310, 323, tid=AUTOGRAD)

    found = rows(load(tmp_path, trace).operators(), "operator", "device_us", "backward_device_us")
    assert found == [("aten::exp", 7, 11), ("aten::sin", 0, 13), ("aten::cos", 0, 0)]


def test_the_backward_of_a_write_to_a_slice_is_charged_to_that_write(tmp_path):
    source = torch.ones(64, 64, requires_grad=True)

    def step():
        target = torch.zeros(2, 64, 64)
        target[0].add_(source)
        target.sum().backward()

    rows = cells(job_of(profiled(tmp_path, step)))
    in_backward = rows[(rows["phase"] == Phase.BACKWARD) & (rows["operator"] == "aten::copy_")]
    assert in_backward.empty and rows["backward"][rows["operator"] == "aten::add_"].any()
