from tests.support.handmade import Handmade, load


def test_queue_depth_is_a_mean_over_time(tmp_path):
    trace = Handmade().steps(0, 400).kernel(0, 50, 100).kernel(50, 100, 300)
    rows = load(tmp_path, trace).queue_depth(bins=2)
    assert rows["mean_depth"].tolist() == [(50 + 2 * 50 + 100) / 200, 100 / 200]
    assert rows["max_depth"].tolist() == [2, 1]
