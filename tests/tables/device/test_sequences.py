from tests.support.handmade import Handmade, load, rows


def test_sequences_fold_repeats_and_stop_at_large_kernels(tmp_path):
    trace = Handmade()
    names = [*["mul", "add", "add"] * 5, "big", *["fill"] * 4, "big", "sin", "cos", "big", "mul"]
    for step in (1, 2):
        trace.step(step)
        for place, name in enumerate(names):
            start = 50 + 35 * place
            trace.kernel(6 * place + 1, start, start + (34 if name == "big" else 5), name)
    columns = ("sequence", "calls", "launches_saved", "device_us", "gaps_us")
    assert rows(load(tmp_path, trace).sequences(), *columns) == [
        ("mul, add x2", 5, 10, 75, 300),
        ("fill x4", 1, 3, 20, 90),
    ]
