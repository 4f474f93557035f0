from tests.support.handmade import rows


def test_an_annotation_nested_in_itself_counts_once(training_run):
    columns = ("annotation", "calls", "host_us", "device_us", "backward_device_us")
    assert rows(training_run.annotations(), *columns) == [("encoder", 1, 80, 30, 90)]
