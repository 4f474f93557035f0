"""The public surface as a flat list of strings. `python -m tests.released.surface` prints today's."""

import inspect
import tempfile

import typer.main

import tracekit
from tests.support.simulator import Job, Pipeline, SlowGpu, simulate
from tracekit.cli.main import app
from tracekit.diff.changes import TABLES as DIFF_TABLES
from tracekit.report.json_report import report
from tracekit.run import TABLES


def _callable(name, function):
    """Positional parameters are pinned with their place, keyword-only ones by name."""
    yield f"python {name}"
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        mark = "=" if parameter.kind is parameter.KEYWORD_ONLY else f"@{place}"
        if parameter.name != "self":
            yield f"python {name}({parameter.name}{mark})"


def _keys(value, path):
    if isinstance(value, dict):
        for key, inner in value.items():
            yield f"{path}.{key}"
            yield from _keys(inner, f"{path}.{key}")
    elif isinstance(value, list):
        for inner in value:
            yield from _keys(inner, path)


def surface():
    found = set()
    for name in tracekit.__all__:
        public = getattr(tracekit, name)
        if not inspect.isclass(public) or name == "profile":
            found.update(_callable(name, public))
        for member, value in vars(public).items() if inspect.isclass(public) else ():
            if not member.startswith("_"):
                own = f"{name}.{member}"
                found.update(_callable(own, value) if callable(value) else [f"python {own}"])
        found.add(f"python {name}")
    for prefix, tables in (("table", TABLES), ("diff table", DIFF_TABLES)):
        found.update(
            f"{prefix} {name}.{column}" for name, table in tables.items() for column in table.columns
        )
    for name, command in typer.main.get_command(app).commands.items():
        found.update(f"option {name} {flag}" for one in command.params for flag in one.opts if flag[0] == "-")
    with tempfile.TemporaryDirectory() as folder:
        simulate(Job(Pipeline(2, 2, dp=2), faults=[SlowGpu(2, ranks=[1])], steps=2), folder)
        found.update(_keys(report(tracekit.load(folder, cache=False, jobs=1)), "json "))
    return sorted(found)


if __name__ == "__main__":
    print("\n".join(surface()))
