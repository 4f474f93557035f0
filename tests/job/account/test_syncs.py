from tests.support.handmade import Handmade, load


def test_idle_time_after_a_sync_is_the_syncs(tmp_path):
    trace = (
        Handmade()
        .steps(0, 1000)
        .kernel(0, 5, 500)
        .op("aten::item", 10, 500)
        .call("cudaStreamSynchronize", 20, 500)
    )
    run = load(tmp_path, trace.op("aten::mm", 500, 600).kernel(595, 600, 1000))
    sync = run.syncs().iloc[0]
    assert (sync["site"], sync["blocked_us"], sync["refill_us"]) == ("aten::item", 480, 100)
    assert run.host()["host_us"][0] == 1000 - 480


def test_a_stall_longer_than_the_lost_lead_is_not_the_syncs(tmp_path):
    trace = Handmade().steps(0, 1000).kernel(0, 5, 50).call("cudaStreamSynchronize", 20, 50)
    run = load(tmp_path, trace.span("log metrics", 50, 900).kernel(900, 905, 1000))
    worst = run.host_sites().iloc[0]
    assert (worst["owner"], worst["site"], worst["exposed_us"]) == ("python", "log metrics", 850)
