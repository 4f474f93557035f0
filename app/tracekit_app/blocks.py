"""What pages are made of. All text that may come from a trace is escaped here."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Concatenate, ParamSpec

import pandas as pd
import streamlit as st

from tracekit.errors import TracekitError
from tracekit.loaded import TABLES, Loaded
from tracekit.model.table import Table
from tracekit.report.cells import column_title, is_numeric, is_share, readable_cell
from tracekit.report.empty_tables import why_empty
from tracekit.report.figures.style import Chart
from tracekit.report.markdown_text import prose
from tracekit.report.table_files import ENCODERS
from tracekit_app.control_names import as_on_page
from tracekit_app.loading import kept

Arguments = ParamSpec("Arguments")

_MOST_ROWS = 5000  # sent to the browser; downloads hold all
_NO_TOOLS = {"displayModeBar": False}
_PLOTLY = {"displaylogo": False, "modeBarButtons": [["zoom2d", "pan2d", "resetScale2d", "toImage"]]}


def markdown(text: str) -> str:
    """One of our sentences, ready for a page."""
    return prose(as_on_page(text))


def title(text: str) -> None:
    st.subheader(markdown(text), anchor=False)


def note(text: str) -> None:
    st.info(markdown(text))


def error(problem: TracekitError) -> None:
    st.error("\n\n".join(map(markdown, str(problem).split("\n"))))


def draw(chart: Chart | None, **options: Any) -> bool:
    if chart is not None:
        st.markdown(f"**{prose(chart.title)}**")
        st.plotly_chart(chart.figure, **{"config": _PLOTLY, "key": f"chart {chart.title}", **options})
        st.caption(markdown(chart.guide))
    return chart is not None


def draggable(chart: Chart | None, key: str, on_drag: Callable[[float, float], None]) -> bool:
    """`on_drag` gets the range of x. A new key forgets the box that was dragged."""

    def selected() -> None:
        for box in st.session_state[key]["selection"]["box"][-1:]:
            on_drag(min(box["x"]), max(box["x"]))

    return draw(chart, key=key, on_select=selected, selection_mode="box", config=_NO_TOOLS)


def clickable(chart: Chart | None, key: str, on_click: Callable[[str], None]) -> bool:
    """`on_click` gets a bar's `customdata`. Streamlit reports no clicks on a chart that can be dragged."""

    def selected() -> None:
        for point in st.session_state[key]["selection"]["points"][-1:]:
            on_click(point.get("customdata", ""))

    return draw(chart, key=key, on_select=selected, selection_mode="points", config=_NO_TOOLS)


def chart(
    function: Callable[Concatenate[Loaded, Arguments], Chart | None],
    run: Loaded,
    *arguments: Arguments.args,
    **options: Arguments.kwargs,
) -> bool:
    """Whether there was anything to draw."""
    return draw(kept(function, run, *arguments, **options))


def table(run: Loaded, name: str, caption: str | None = None) -> None:
    """One of the run's tables, or why it is empty."""
    rows = kept(Loaded.table, run, name)
    grid(rows, TABLES[name] if len(rows) else replace(TABLES[name], needs=why_empty(run, name)), caption)


def grid(rows: pd.DataFrame, about: Table, caption: str | None = None) -> None:
    st.markdown(f"**{prose(caption or about.name.replace('_', ' ').capitalize())}**")
    if not len(rows):
        st.caption(prose(about.needs or "There is nothing to list."))
        return
    shown = rows.head(_MOST_ROWS).infer_objects()
    columns = {name: _column(name, shown[name], about.columns.get(name)) for name in shown.columns}
    columns = {name: column for name, column in columns.items() if column[0].notna().any()}
    st.dataframe(
        pd.DataFrame({name: values for name, (values, _) in columns.items()}),
        column_config={name: config for name, (_, config) in columns.items()},
        hide_index=True,
        row_height=28,
        placeholder="",
        height=min(len(shown), 12) * 28 + 38,
    )
    with st.container(horizontal=True, vertical_alignment="center"):
        description = about.description
        if len(rows) > _MOST_ROWS:
            description += f" The first {_MOST_ROWS:,} of {len(rows):,} rows; the download holds all."
        st.caption(prose(description))
        for kind, label in (("csv", "CSV"), ("parquet", "Parquet")):
            data, key = partial(ENCODERS[kind], rows), f"{kind} {about.name} {caption}"
            st.download_button(
                label,
                data,
                f"{about.name}.{kind}",
                key=key,
                on_click="ignore",
                type="tertiary",
                icon=":material/download:",
            )


def _column(name: str, values: "pd.Series[Any]", meaning: str | None) -> tuple["pd.Series[Any]", Any]:
    """A column's values and their format. Numbers stay numbers, so that they sort, in a fitting unit."""
    label, hint = column_title(name), meaning and markdown(meaning)
    if not is_numeric(values):
        texts = values.astype(object).map(lambda value: readable_cell(name, value))
        texts = texts.where(values.notna()).replace("", None)
        letters = max([len(label), *map(len, texts.dropna())])
        return texts, st.column_config.TextColumn(label, help=hint, width=min(24 + 7 * letters, 320))
    numbers, form = values.astype(float), "%.2f"
    magnitudes = numbers.abs()[numbers != 0]
    if name.endswith("_us") and not len(magnitudes):
        numbers = numbers.where(numbers != 0)  # times that are all 0 are not shown
    elif name.endswith("_us"):
        unit, scale, form = ("ms", 1000, "%.3f") if magnitudes.max() >= 50 else ("us", 1, "%.1f")
        numbers, label = numbers / scale, f"{label} ({unit})"
    elif name.endswith("_bytes"):
        unit, scale = _size_unit(magnitudes)  # The browser's own units are decimal, unlike the charts'.
        numbers, label, form = numbers / scale, f"{label} ({unit})", "%.2f" if scale > 1 else "%,.0f"
    elif is_share(name):
        numbers, form = 100 * numbers, "%.1f%%"
    elif (numbers.dropna().round(6) % 1 == 0).all():  # A mean of equal counts may be off in its last bit.
        form = "%.0f"
    elif magnitudes.max() < 0.1:
        form = "%.2g"  # Two decimals would make them all 0.
    return numbers, st.column_config.NumberColumn(label, help=hint, format=form)


def _size_unit(sizes: "pd.Series[float]") -> tuple[str, int]:
    """The largest unit that the largest size reaches, and in which the smallest is not printed as 0."""
    units = (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10))
    fitting = (unit for unit in units if sizes.max() >= unit[1] and sizes.min() >= unit[1] / 100)
    return next(fitting, ("B", 1))
