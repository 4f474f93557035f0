from tests.support.handmade import rows


def test_modules_include_their_children(training_run):
    assert rows(training_run.modules(), "module", "parent", "forward_us", "backward_us", "self_us") == [
        ("Net_0", "", 30, 90, 40),
        ("Linear_0", "Net_0", 20, 60, 80),
    ]
