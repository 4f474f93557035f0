import csv
import io

import pandas as pd

from tracekit.report.table_files import csv_bytes


def test_no_name_becomes_a_formula():
    names = ["=1+1", "+a", "-a", "@a", "  =a", "\t=a", "a\n=b", "a;=b", "a-b"]
    text = csv_bytes(pd.DataFrame({"name": names, "change_us": -1.5})).decode()
    rows = list(csv.reader(io.StringIO(text)))[1:]
    assert [row[0] for row in rows] == ["'=1+1", "'+a", "'-a", "'@a", "'  =a", "?=a", "a?=b", "a;'=b", "a-b"]
    assert {row[1] for row in rows} == {"-1.5"}
