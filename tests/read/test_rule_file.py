import pytest

from tests.support.handmade import Handmade, ledger_of, load
from tracekit import TracekitError


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_a_rule_file_extends_the_table(tmp_path, encoding):
    rules = tmp_path / "rules.toml"
    text = 'communication = ["^swap"]\r\ndata_loading = ["feed"]\r\n[classes]\r\nattention = ["mine"]'
    rules.write_bytes(text.encode(encoding))
    trace = (
        Handmade()
        .steps(0, 100)
        .span("feed", 0, 20)
        .kernel(20, 25, 60, "swap_halos")
        .kernel(30, 60, 100, "mine")
    )
    run = load(tmp_path, trace, rules=rules)
    assert ledger_of(run) == {"data_loading": 20, "host_dispatch": 5, "comm_transfer": 35, "compute": 40}
    assert run.kernels()["class"].tolist() == ["attention", "communication"]


@pytest.mark.parametrize(
    "text", ["communication = 3", "comms = []", 'compute = ["("]', "[classes]\nx = []", "= ="]
)
def test_a_bad_rule_file_is_named(tmp_path, text):
    (tmp_path / "rules.toml").write_text(text)
    with pytest.raises(TracekitError, match=r"rules\.toml"):
        load(tmp_path, Handmade().steps(0, 10), rules=tmp_path / "rules.toml")
