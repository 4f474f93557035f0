import json
import math

import pandas as pd
import pytest

import tracekit
from tracekit.diff.changes import TABLES


def test_saved_reports_compare_as_their_traces_do(runs, saved):
    direct = tracekit.compare(runs / "base", sorted((runs / "sharded").iterdir()))
    for other in (
        tracekit.compare(saved("base"), saved("sharded")),
        tracekit.compare(saved("base"), runs / "sharded"),
    ):
        assert (other.verdict, other.notes, other.after) == (direct.verdict, direct.notes, direct.after)
        for name in TABLES:
            pd.testing.assert_frame_equal(other.table(name), direct.table(name), check_exact=True)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda saved: saved.pop("breakdown"), "no `breakdown`"),
        (lambda saved: saved.update(schema_version=2), "schema_version"),
        (lambda saved: saved["breakdown"].update(steps=0), "damaged"),
        (lambda saved: saved["breakdown"]["parts"].pop(0), "damaged"),
        (lambda saved: saved["breakdown"]["parts"][0].__setitem__(3, math.nan), "damaged"),
    ],
)
def test_a_damaged_report_is_refused(saved, tmp_path, damage, message):
    content = json.loads(saved("base").read_text())
    damage(content)
    (tmp_path / "bad.json").write_text(json.dumps(content))
    with pytest.raises(tracekit.TracekitError, match=f"bad.json.*{message}"):
        tracekit.compare(tmp_path / "bad.json", saved("base"))


def test_a_report_may_be_rewritten_but_not_cut(saved, tmp_path):
    text = saved("base").read_text()
    (tmp_path / "sorted.json").write_text(json.dumps(json.loads(text), sort_keys=True), encoding="utf-16")
    assert "unchanged" in tracekit.compare(tmp_path / "sorted.json", saved("base")).verdict
    (tmp_path / "cut.json").write_text(text[:3000])
    with pytest.raises(tracekit.TracekitError, match="not valid JSON"):
        tracekit.compare(tmp_path / "cut.json", saved("base"))
