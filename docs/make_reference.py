"""Writes reference.md from the descriptions in the code. Run it with `make docs`."""

import inspect
from pathlib import Path

from tracekit.api import Run
from tracekit.cli.main import COMMANDS, command_named
from tracekit.loaded import TABLES
from tracekit.report.json_report import KEYS

PAGE = Path(__file__).with_name("reference.md")
OPENING = """# JSON and table reference

This page is generated from the code by `make docs`.

A name ends in its unit: `_us` is microseconds, and a share lies between 0 and 1. What the traces cannot
tell is null in JSON and NaN or NA in a DataFrame.
[Reading the report](report.md) defines the terms.

## `analyze --json`
"""
WHATIF = """
## `whatif --json`

The columns of the [`whatif`](#whatif) table for the change given, or for the best of the standard ones;
beside them `schema_version`, `changes` (all rows of that table) and `warnings`.

## Tables

Each is a method of `Run`, and a name for `analyze --show`.
"""


def rows(heading, described):
    lines = [f"| `{name}` | {text.replace('|', '&#124;')} |" for name, text in described.items()]
    return "\n".join([f"| {heading} | meaning |", "|---|---|", *lines])


def reference():
    blocks = [
        OPENING,
        rows("key", KEYS),
        WHATIF,
        ", ".join(f"[`{name}`](#{name})" for name in sorted(TABLES)),
    ]
    for name, table in sorted(TABLES.items()):
        options = list(inspect.signature(getattr(Run, name)).parameters)[1:]
        text = table.description
        text += f" Options in Python: {', '.join(f'`{option}`' for option in options)}." * bool(options)
        text += f" If it is empty: {table.needs}" * bool(table.needs)
        blocks += [f"\n### {name}\n\n{text}\n", rows("column", table.columns)]
    blocks.append("\n## Options of the commands")
    for name in COMMANDS:
        command = command_named(name)
        flags = {" ".join(one.opts): one.help for one in command.params if one.opts[0].startswith("-")}
        blocks += [f"\n### tracekit {name}\n", rows("option", flags)]
    return "\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference())
