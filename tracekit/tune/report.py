"""A tuning as text and as JSON."""

import shlex
from dataclasses import asdict
from typing import Any

from tracekit import __version__
from tracekit.bench.intervals import Ratio
from tracekit.bench.results import MARGIN
from tracekit.bench.sameness import CLOSE, SAME, UNKNOWN
from tracekit.findings.remedy import sentences
from tracekit.findings.setting import SETTINGS
from tracekit.report.json_values import SCHEMA_VERSION, plain
from tracekit.report.plain_text import grid, wrap
from tracekit.text import duration, plural, printable, shorten
from tracekit.tune.trials import Edit, Measured, Outcome, Trial, Tuning

_OTHER_DRAWS = (
    "The dataset draws random numbers, and will draw others, as with another seed. For the comparison, both "
    "sides were given the same ones."
)
_PREDICTED = {"replay": "", "bound": "up to ", "estimate": "about "}
_FINDINGS_LEFT = 3
_NO_RATIO = (None, None, None)


def verdict(tuning: Tuning) -> str:
    if tuning.problem:
        return f"The job could not be recorded, so nothing was tried. {tuning.problem}"
    if not tuning.kept:
        if tuning.interrupted:
            return "No setting had proved a gain yet."
        if tuning.trials:
            return f"Nothing was kept: of {plural(len(tuning.trials), 'setting')} tried, none proved a gain."
        return (
            "Nothing was tried, and so nothing was kept."
            if tuning.notes
            else "No finding names a setting, so there is nothing to tune."
        )
    count = len({trial.proposal.setting for trial in tuning.kept})
    settings, ratio = f"{plural(count, 'setting')} {'makes' if count == 1 else 'make'}", tuning.ratio
    if tuning.overall is None:
        assert ratio is not None
        return (
            f"{settings} the step about {1 - ratio.value:.0%} shorter. That is the product of their ratios: "
            "they were not measured together."
        )
    before, after = tuning.overall.before, tuning.overall.after
    if ratio is None:
        return sentences(
            "Each kept setting won on its own, but together they did not prove a gain. Make the edits one "
            "at a time, and check each with `tracekit bench`.",
            _on_measurement(tuning.overall),
        )
    assert before.step_us and after.step_us and ratio.low and ratio.high
    return (
        f"{settings} the step {1 - ratio.value:.0%} shorter ({1 - ratio.high:.0%} to {1 - ratio.low:.0%}), "
        f"from {duration(before.step_us)} to {duration(after.step_us)}. "
        f"Training is {'the same' if tuning.overall.training == SAME else tuning.overall.training}."
    )


def _on_measurement(measured: Measured) -> str:
    """What the table's row does not show."""
    after = measured.after
    if problem := after.problem or measured.before.problem:
        return problem
    peak = after.peak
    grew = peak is not None and peak.low is not None and peak.low > 1 + MARGIN
    return sentences(
        "" if after.training == SAME else after.training_note,
        _OTHER_DRAWS if measured.other_draws and measured.training == CLOSE else "",
        f"Peak {after.memory_of} memory grows by {peak.value - 1:.0%}." if peak and grew else "",
    )


def note_on(trial: Trial) -> str:
    if trial.measured is None:
        return trial.note
    is_unclear = trial.outcome == Outcome.UNCLEAR
    return sentences(
        "Its gain, if any, is within the scatter of the launches." if is_unclear else "",
        _on_measurement(trial.measured),
        SETTINGS[trial.proposal.setting].risk if trial.outcome == Outcome.KEPT else "",
    )


def _gain(ratio: Ratio | None) -> str:
    if ratio is None:
        return "-"
    interval = f" ({1 - ratio.high:.0%} to {1 - ratio.low:.0%})" if ratio.low and ratio.high else ""
    return f"{1 - ratio.value:.0%}{interval}"


def _row(trial: Trial) -> list[str]:
    share, measured = trial.proposal.predicted_share, trial.measured
    return [
        str(trial),
        "-" if share is None else f"{_PREDICTED[trial.proposal.finding['saving_basis']]}{share:.0%}",
        _gain(measured.after.step if measured else None),
        measured.training if measured else "-",
        trial.outcome.words,
    ]


def _edit_text(number: int, edit: Edit, width: int) -> str:
    text = f"{edit.text[0].upper()}{edit.text[1:]}."
    if edit.file is None:
        return wrap(text, width, f"{number}. ")
    place = f"{number}. {edit.file}:{edit.line}   "
    heading = printable(place + shorten(edit.source, max(width - len(place), 20))).rstrip()
    return f"{heading}\n{wrap(text, width, '   ')}"


def _notes(tuning: Tuning) -> list[str]:
    made = f"{tuning.launches} {'launch' if tuning.launches == 1 else 'launches'} in {tuning.seconds:.0f} s."
    return [*tuning.notes, f"Interrupted after {made}" if tuning.interrupted else made]


def tune_text(tuning: Tuning, width: int) -> str:
    blocks = [wrap(verdict(tuning), width)]
    if tuning.trials:
        headings = ["setting", "predicted gain", "measured gain", "training", "outcome"]
        blocks.append(grid(headings, list(map(_row, tuning.trials)), [False] * len(headings), None))
        notes = [(trial, note) for trial in tuning.trials if (note := note_on(trial))]
        blocks.append("\n".join(wrap(f"{trial}: {note}", width, rest="  ") for trial, note in notes))
    if tuning.edits:
        edits = (_edit_text(number, edit, width) for number, edit in enumerate(tuning.edits, 1))
        blocks.append("\n".join(["Make these edits (no file was changed):", *edits]))
    if left := tuning.findings_left[:_FINDINGS_LEFT]:
        titles = (wrap(f"{finding['title']} ({finding['kind']}).", width, "- ") for finding in left)
        blocks.append("\n".join(["Still slow; `tracekit collect` gives the advice:", *titles]))
    blocks.append("\n".join(wrap(note, width) for note in _notes(tuning)))
    return "\n\n".join(filter(None, blocks))


def _ratio_json(ratio: Ratio | None) -> dict[str, Any]:
    return dict(zip(("ratio", "ratio_low", "ratio_high"), plain(ratio or _NO_RATIO), strict=True))


def _measured_json(measured: Measured | None) -> dict[str, Any]:
    return {
        "before_step_us": measured and plain(measured.before.step_us),
        "step_us": measured and plain(measured.after.step_us),
        "peak_ratio": plain(measured.after.peak.value) if measured and measured.after.peak else None,
    }


def _trial_json(trial: Trial) -> dict[str, Any]:
    proposal, measured = trial.proposal, trial.measured
    share = proposal.predicted_share
    return {
        "setting": proposal.setting,
        "value": trial.value,
        "finding": proposal.finding["id"],
        "predicted_saving_us": proposal.finding["saving_us"],
        "predicted_ratio": None if share is None else plain(1.0 - share),
        "saving_basis": proposal.finding["saving_basis"],
        **_ratio_json(measured.after.step if measured else None),
        **_measured_json(measured),
        "training": measured.training if measured else UNKNOWN,
        "outcome": trial.outcome.value,
        "kept": trial.outcome == Outcome.KEPT,
        "note": note_on(trial),
        "edits": list(map(asdict, trial.edits)),
    }


def tune_json(tuning: Tuning) -> dict[str, Any]:
    words = {trial.measured.training for trial in tuning.kept if trial.measured}
    of_parts = UNKNOWN if tuning.problem else CLOSE if CLOSE in words else SAME
    return {
        "format": "tracekit-tune",
        "schema_version": SCHEMA_VERSION,
        "tracekit_version": __version__,
        "command": shlex.join(tuning.command),
        "verdict": verdict(tuning),
        **_ratio_json(tuning.ratio),
        **_measured_json(tuning.overall),
        "training": tuning.overall.training if tuning.overall else of_parts,
        "trials": list(map(_trial_json, tuning.trials)),
        "edits": list(map(asdict, tuning.edits)),
        "findings": [
            {key: one[key] for key in ("id", "title", "advice", "fix")} for one in tuning.findings_left
        ],
        "problem": tuning.problem,
        "launches": tuning.launches,
        "duration_s": plain(tuning.seconds),
        "interrupted": tuning.interrupted,
        "notes": tuning.notes,
    }
