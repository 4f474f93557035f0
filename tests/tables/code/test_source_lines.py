from tests.support.handmade import Handmade, load, rows


def test_source_lines_skip_torchs_frames(training_run):
    assert rows(training_run.source_lines(), "source", "operator", "device_us", "backward_us") == [
        ("model.py(5): forward", "aten::mm", 20, 60),
        ("model.py(5): forward", "aten::relu", 10, 30),
        ("train.py(10): step", "aten::to", 5, 0),
    ]


def test_source_lines_of_old_files(tmp_path):
    stack = "/site-packages/torch/nn/functional.py(1296): relu;/site-packages/net/a.py(7): forward;b.py(1): f"
    trace = Handmade().step(1).op("aten::relu", 10, 20, **{"Call stack": stack}).kernel(12, 20, 29)
    assert rows(load(tmp_path, trace).source_lines(), "source", "total_us") == [("net/a.py(7): forward", 9)]


def test_the_loops_own_operators_do_not_go_to_the_line_that_started_the_profiler(tmp_path):
    trace = Handmade().frame("train.py(57): main", 0, 2100).steps(100, 1100, 2100)
    trace.op("aten::relu", 110, 120).kernel(112, 120, 130).op("aten::relu", 1110, 1120).kernel(
        1112, 1120, 1130
    )
    assert rows(load(tmp_path, trace).source_lines(), "source", "total_us") == [("train.py: main", 10)]
