import tracekit


def test_real_layouts(ddp_run, fsdp_run, zero_run):
    assert [tracekit.load(run).layout for run in (ddp_run, fsdp_run, zero_run)] == [
        "DDP (2)",
        "FSDP (2)",
        "DDP (2) + ZeRO (2)",
    ]
