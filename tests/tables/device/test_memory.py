from tests.support.handmade import Handmade, load, rows


def test_memory_at_its_peak(training_run):
    columns = ("device", "peak_bytes", "reserved_bytes", "capacity_bytes", "step", "phase", "operator")
    assert rows(training_run.memory_peaks(), *columns) == [
        ("gpu0", 1800, 9000, 40_000, 2, "backward", "aten::mm")
    ]
    assert rows(training_run.memory_at_peak(), "operator", "phase", "size_bytes") == [
        ("(before the recording)", "", 1000),
        ("aten::mm", "forward", 600),
        ("aten::mm", "backward", 200),
    ]
    first = training_run.select(steps=[1])
    assert first.memory()["allocated_bytes"].tolist() == [1300, 1350, 1300, 1500, 1200, 1000]
    assert first.memory_peaks()["peak_bytes"].tolist() == [1500]


def test_thinning_keeps_a_spike(tmp_path):
    trace = Handmade().step(1)
    for place in range(9000):
        trace.allocate(place / 10, place, 1, 5000 if place == 4321 else 100 + place % 7)
    levels = load(tmp_path, trace).memory()["allocated_bytes"]
    assert len(levels) <= 2002 and (levels.min(), levels.max()) == (100, 5000)
