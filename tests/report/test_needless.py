import pandas as pd

from tests.findings.test_hotspots import job
from tracekit.job.account.cells import cells
from tracekit.loaded import job_of
from tracekit.report import needless


def test_side_work_does_not_train_the_model(tmp_path, monkeypatch):
    """Of a step of 100 ms, histograms take 40 ms, and nothing reads half of the matrix product."""
    traced = job_of(job(tmp_path, "aten::histc", 20_000))
    unread = pd.DataFrame({"cell": cells(traced).query("operator == 'aten::mm'").index, "share": 0.5})
    monkeypatch.setattr(needless, "inspected", lambda _: {0: None})
    monkeypatch.setattr(needless, "needless", lambda _: unread)
    monkeypatch.setattr(needless, "needless_ns", lambda _: {"unused_compute": 30e6})
    assert needless.useful_text(traced).startswith("No more than 30.0 ms of 100 ms train the model")
