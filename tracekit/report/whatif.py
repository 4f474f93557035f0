"""Predictions as text."""

import pandas as pd

from tracekit.report.plain_text import table_text, wrap
from tracekit.run import Run, job_of
from tracekit.text import duration


def whatif_text(run: Run, predictions: pd.DataFrame, width: int) -> str:
    first = predictions.iloc[0]
    lines = [
        wrap(
            f"Mean step{' (simulated)' * job_of(run).simulated}: measured "
            f"{duration(first['measured_step_us'])}, replayed "
            f"{duration(first['replayed_step_us'])} ({duration(first['unexplained_us'])} of it unexplained).",
            width,
        )
    ]
    saves = "saves at most" if first["bound"] else "saves"
    shares = predictions["saving_us"] / max(first["replayed_step_us"], 1e-3)
    if len(predictions) > 1:
        columns = {"change": "change", "predicted_step_us": "step_us", "saving_us": f"{saves}_us"}
        table = predictions[list(columns)].rename(columns=columns).assign(share=shares)
        lines.append(
            "\n" + table_text(table.assign(**{"next bottleneck": predictions["next_bottleneck"]}), width)
        )
    else:
        verb = saves if shares[0] > 0 else "costs"
        gain = f"{verb} {duration(abs(first['saving_us']))} ({abs(shares[0]):.1%})"
        predicted = f"Predicted {duration(first['predicted_step_us'])} with {first['change']}"
        lines.append(wrap(f"{predicted}: {gain if abs(shares[0]) >= 0.0005 else 'saves nothing'}.", width))
        lines.append(wrap(f"Next bottleneck: {first['next_bottleneck']}.", width))
    return "\n".join(lines + ["\n" + wrap(first["note"], width)] * bool(first["note"]))
