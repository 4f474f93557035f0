"""The real dashboard, and Chromium to drive it."""

import os
import re
import shutil
import subprocess
from contextlib import contextmanager
from itertools import takewhile

from playwright.sync_api import sync_playwright

from tests.support.command import TRACEKIT
from tests.support.processes import free_port

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
_QUIET = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)
_ONLY_THIS_MACHINE = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


@contextmanager
def serving(*arguments, **options):
    """Yields the process, its address without the token, and what it has printed."""
    port = free_port()
    command = [*TRACEKIT, "dashboard", *map(os.fspath, arguments), "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            printed = "".join(takewhile(lambda line: "Ctrl-C" not in line, process.stdout))
            assert "Dashboard" in printed
            yield process, f"http://127.0.0.1:{port}", printed
        finally:
            process.kill()


def printed_url(printed):
    """The address with the token."""
    return re.search(r"Dashboard: (\S+)", printed)[1]


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=[*_QUIET.split(), _ONLY_THIS_MACHINE])
