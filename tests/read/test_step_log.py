"""A step log that a spreadsheet has saved again."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import tracekit
from tracekit.read.step_log import read_step_log
from tracekit_collectors.protocol.step_log import Row

STORED = next((Path(__file__).parents[1] / "released").glob("*/run/live")).parent
HEADER = ",".join(Row._fields)
ROWS = [
    Row(step, 1, 1798211905000 + 2 * step, 2000, 1, 2, 3, 4, 0, 0, 0, 2000, 2000, step)
    for step in (9, 10, 11)
]
LINES = [",".join(map(str, row)) for row in ROWS]
CLEAN = "\n".join([HEADER, *LINES, ""])


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "steps.csv").write_bytes(text.encode(encoding))
    return list(read_step_log(tmp_path / "steps.csv").itertuples(index=False, name=None))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8"),
        (CLEAN.rstrip(), "utf-8"),
        (CLEAN.replace(",", ";").replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN.replace(",", "\t"), "utf-16"),
        (CLEAN.replace("\n", "\r"), "utf-8"),
        ("sep=;\nMy run;;\n\n" + CLEAN.replace(",", ";").replace("2000", "2000,00") + ";;;\n", "utf-8"),
        ("".join('"' + line.replace(",", '","') + '"\n' for line in (HEADER, *LINES)), "utf-8"),
        ("\n".join([f"note,{HEADER.upper()}", *(f"slow,{line}" for line in LINES[::-1])]), "utf-8"),
    ],
    ids=["clean", "no last newline", "semicolons", "tabs", "CR", "title", "quoted", "sorted, with notes"],
)
def test_it_gives_the_same_rows(tmp_path, text, encoding):
    assert read(tmp_path, text, encoding) == ROWS


def test_a_last_line_that_is_cut_anywhere_is_left_out(tmp_path):
    for cut in range(1, len(LINES[-1]) + 2):
        assert read(tmp_path, CLEAN[: -1 - cut]) == ROWS[:2]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace(",2000,1,", ",2.000,1,"), "line 2 has `2.000` under `duration_us`"),
        (CLEAN.replace(",2000,1,", ",-5,1,"), "line 2 has `-5`"),
        (CLEAN.replace("\n9,", "\n,"), "line 2 has nothing under `step`"),
        (CLEAN + "Total,3\n", "line 5 has `Total` under `step`"),
        (CLEAN + LINES[0] + "\n", "step 9 has two rows"),
        (CLEAN.replace("data_us", "loading"), "no column `data_us`"),
        ("\n".join(LINES), "no line names its columns"),
    ],
)
def test_what_is_ambiguous_is_named(tmp_path, text, cause):
    with pytest.raises(tracekit.TracekitError, match=cause):
        read(tmp_path, text)


@pytest.mark.parametrize(("separator", "rounded"), [(",", "1.79821E+12"), (";", "1,79821E+12")])
def test_rounded_start_times_are_made_up_from_the_durations(tmp_path, separator, rounded):
    run = shutil.copytree(STORED, tmp_path / "run")
    before = tracekit.load(run).step_history()
    path = run / "live" / "rank0" / "steps.csv"
    pd.read_csv(path).assign(start_ms=rounded).to_csv(path, sep=separator, index=False)
    after = tracekit.load(run).step_history()
    assert after.drop(columns="elapsed_us").equals(before.drop(columns="elapsed_us"))
    exact, made_up = (rows.query("rank == 0")["elapsed_us"] for rows in (before, after))
    assert made_up.tolist() == pytest.approx(
        (exact - exact.iloc[0]).tolist(), abs=1000
    )  # The log has whole ms.
