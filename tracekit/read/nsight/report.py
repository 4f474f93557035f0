"""Nsight's own binary report, which only `nsys export` can read."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

from tracekit.model.trace import Trace
from tracekit.read.files import TraceFile
from tracekit.read.formats import Scratch
from tracekit.read.limits import Refused
from tracekit.read.nsight.reader import read_export, unpacked_copy
from tracekit.read.unpack import Unpacker

_WITH_PAYLOADS = "--include-blobs"  # NCCL's sizes and communicators; older versions lack the option
_ERROR_CHARACTERS = 300


def read(file: TraceFile, unpacker: Unpacker, scratch: Scratch) -> list[Trace]:
    nsys = shutil.which("nsys")
    if nsys is None:
        report = os.path.join(".", file.name) if file.name.startswith("-") else file.name
        export = Path(report).with_suffix(".sqlite")
        command = [
            "nsys",
            "export",
            "--type",
            "sqlite",
            f"{_WITH_PAYLOADS}=true",
            "--output",
            str(export),
            report,
        ]
        raise Refused(
            "it is a report of Nsight Systems, which only `nsys` can open, and that is not on PATH. "
            f"Run `{shlex.join(command)}` where it is installed, and give the .sqlite file."
        )
    with scratch() as folder:
        # `nsys` goes by the suffix, and must find nothing of the user's to write beside.
        report_path, export = Path(folder, "report.nsys-rep"), Path(folder, "report.sqlite")
        if unpacker.compressed:
            unpacked_copy(unpacker, report_path)
        else:
            report_path.symlink_to(file.path.absolute())
        has_payloads = _WITH_PAYLOADS in _run([nsys, "export", "--help"], folder).stdout
        payloads = [f"{_WITH_PAYLOADS}=true"] if has_payloads else []
        options = ["--type", "sqlite", *payloads, "--output", str(export)]
        done = _run([nsys, "export", *options, str(report_path)], folder)
        if done.returncode or not export.exists():
            said = " ".join(done.stdout.split())[-_ERROR_CHARACTERS:]
            raise Refused(
                f"`nsys export` failed ({said or f'exit status {done.returncode}'}). "
                "It must be at least as new as the `nsys` that recorded the report."
            )
        return read_export(file.name, export)


def _run(command: list[str], folder: str) -> "subprocess.CompletedProcess[str]":
    return subprocess.run(
        command,
        cwd=folder,
        env=os.environ | {"TMPDIR": folder},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
