from tests.support.handmade import rows


def test_direction_size_and_speed(training_run):
    columns = ("direction", "host_memory", "size_bytes", "gb_per_s")
    assert rows(training_run.copies(), *columns) == [("host_to_device", "pinned", 100_000, 20)]
