"""A GPU's allocations in the inspected steps, made by hand as CUDA's caching allocator reports them."""

import json

import msgspec

from tracekit.model.allocations import Category
from tracekit.model.dataflow import Dataflow, Effect, Operator, Tensor
from tracekit.read.dataflow.blocks import Order, memory_of
from tracekit.summary.memory.inspected import inspected_memory
from tracekit_collectors.protocol import dataflow as markers

MIB = 2**20
WEIGHT, WORKSPACE, RESERVED = 4 * MIB, 8 * MIB, 64 * MIB
# 1,000 bytes are rounded up. 3 MiB get a free block of 3.5, since the rest would be too small to split off.
SMALL, LARGE = 1024, 7 * MIB // 2


def inspected(tmp_path, effect=Effect.PURE):
    flow = Dataflow(
        first_step=6,
        lines=[],
        places=[],
        modules=[],
        setup_lines={},
        has_loader=False,
        batches=[],
        hashes=[],
        replicas=[],
    )
    events, used = [], WEIGHT + WORKSPACE
    for step in (0, 1):
        for name, elements in (("aten::mean", 250), ("aten::mm", 3 * MIB // 4)):
            flow.operators.append(Operator(name, effect, step, creates=(len(flow.tensors),), results=1))
            flow.tensors.append(Tensor(len(flow.tensors), 0, (elements,), (1,), "float", 4, "cuda:1"))
        for at, (address, change) in enumerate([(1, SMALL), (2, LARGE), (2, -LARGE), (1, -SMALL)], 1):
            used += change
            arguments = {
                "Addr": address,
                "Bytes": change,
                "Total Allocated": used,
                "Total Reserved": RESERVED,
            }
            arguments |= {"Device Type": 1, "Device Id": 1}
            events.append({"ph": "i", "name": "[memory]", "ts": 100 + 10 * step + at, "args": arguments})
        events.append(
            {"ph": "X", "cat": "user_annotation", "name": markers.STEP_ENDED, "ts": 108 + 10 * step, "dur": 1}
        )
    path = tmp_path / "allocations"
    path.write_text(json.dumps({"traceEvents": [event | {"pid": 1, "tid": 1} for event in events]}))
    held = {
        "moments": [],
        "living": [["gpu1", 9, WEIGHT, "parameters", "Net.head", [1024, 1024], "float32"]],
        "limits": {"gpu1": {"capacity_bytes": 128 * MIB}},
    }
    order = Order({markers.STEP_ENDED: [3, 6]}, [1, 2, 4, 5])
    flow.memory = memory_of(flow, path, msgspec.json.encode({"held": held}), order)
    (memory,) = inspected_memory(flow)
    return memory


def test_the_allocators_own_count_is_the_peak(tmp_path):
    memory = inspected(tmp_path)
    assert (memory.device, memory.limits.capacity_bytes) == ("gpu1", 128 * MIB)
    assert memory.peak.unused_bytes == RESERVED - WEIGHT - WORKSPACE - SMALL - LARGE
    assert [(one.origin.category, one.origin.shape, one.size_bytes) for one in memory.peak.holders] == [
        (Category.UNKNOWN, "", WORKSPACE),
        (Category.PARAMETERS, "1024 x 1024", WEIGHT),
        (Category.TEMPORARIES, "786432", LARGE),
        (Category.TEMPORARIES, "250", SMALL),
    ]
    assert memory.parts.other_of_batch.max() == SMALL + LARGE


def test_nothing_is_predicted_beside_a_cuda_graph(tmp_path):
    assert inspected(tmp_path, Effect.UNSEEN).parts is None
