"""Predictions as text."""

from typing import Any

import pandas as pd

from tracekit.loaded import Loaded, job_of
from tracekit.report.cells import bottleneck_text
from tracekit.report.plain_text import table_text, wrap
from tracekit.text import duration, shorten, size

_LAST_HEADING = "next bottleneck"
_NOTHING = 0.0005  # of the step; a smaller change would be printed as 0.0%


def whatif_text(run: Loaded, predictions: pd.DataFrame, width: int) -> str:
    first = predictions.iloc[0]
    blocks = [wrap(_recorded(first, simulated=job_of(run).simulated), width)]
    if len(predictions) > 1:
        blocks.append(_table(predictions, width))
        blocks.append(wrap("Give a change as an option to see its range and its assumptions.", width))
    else:
        blocks.append("\n".join(wrap(sentence, width) for sentence in _prediction(first)))
        if first["assumptions"]:
            listed = (wrap(sentence, width - 2).replace("\n", "\n  ") for sentence in first["assumptions"])
            blocks.append("\n- ".join(["The prediction assumes:", *listed]))
    notes = dict.fromkeys(note for note in predictions["note"] if note)
    return "\n\n".join(blocks + [wrap(note, width) for note in notes])


def _recorded(row: "pd.Series[Any]", *, simulated: bool) -> str:
    text = (
        f"The mean {'simulated ' if simulated else ''}step took {duration(row['measured_step_us'])}. "
        f"Replayed without a change, it takes {duration(row['replayed_step_us'])}"
    )
    if row["unexplained_us"] < _NOTHING * row["replayed_step_us"]:
        return f"{text}."
    return f"{text}, of which the trace does not explain {duration(row['unexplained_us'])}."


def _table(predictions: pd.DataFrame, width: int) -> str:
    table = {
        "change": predictions["change"],
        "step_us": predictions["predicted_step_us"],
        "saves_us": predictions["saving_us"],
        "share": predictions["saving_us"] / predictions["replayed_step_us"].clip(lower=1e-3),
    }
    if predictions["extra_memory_bytes"].gt(0).any() and predictions["predicted_peak_bytes"].notna().any():
        table["peak"] = predictions.apply(_peak, axis=1)
    # A change is there to be copied, so only the last column is cut to fit.
    room = width - max(map(len, table_text(pd.DataFrame(table)).splitlines())) - len("  ")
    if room >= len(_LAST_HEADING):
        table[_LAST_HEADING] = predictions["next_bottleneck"].map(
            lambda text: shorten(bottleneck_text(text), room)
        )
    return table_text(pd.DataFrame(table))


def _peak(row: "pd.Series[Any]") -> str:
    if pd.isna(row["predicted_peak_bytes"]):
        return "-"
    return size(row["predicted_peak_bytes"]) + (" (too much)" if row["fits"] is False else "")


def _prediction(row: "pd.Series[Any]") -> list[str]:
    share = row["saving_us"] / max(row["replayed_step_us"], 1e-3)
    verb = "costs" if share < 0 else "saves"
    gain = f"{verb} {duration(abs(row['saving_us']))} ({abs(share):.1%}) per step"
    opening = (
        f"With {row['change']}, the step takes {duration(row['predicted_step_us'])} (between "
        f"{duration(row['predicted_low_us'])} and {duration(row['predicted_high_us'])}). "
        f"That {gain if abs(share) >= _NOTHING else 'saves nothing'}."
    )
    return [opening, *consequences(row)]


def consequences(row: "pd.Series[Any]") -> list[str]:
    """What a prediction says beyond the step time, as sentences."""
    sentences = []
    if pd.notna(row["scaling_efficiency"]):
        sentences.append(
            f"Throughput is {row['throughput_ratio']:,.2f} times today's, which is a scaling efficiency of "
            f"{row['scaling_efficiency']:.0%}."
        )
    elif "--batch-scale" in row["change"]:
        sentences.append(f"Throughput is {row['throughput_ratio']:,.2f} times today's.")
    sentences.append(f"Next bottleneck: {bottleneck_text(row['next_bottleneck'])}.")
    return sentences + ([f"Memory: {row['memory']}"] if row["memory"] else [])
