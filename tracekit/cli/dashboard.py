"""`tracekit dashboard`. Streamlit runs in this process, so that nothing outlives the command."""

import getpass
import json
import os
import socket
import sys
import threading
import time
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any

import typer

from tracekit.cli import options
from tracekit.errors import TracekitError
from tracekit.text import printable

_ADDRESS = "127.0.0.1"
_USUAL_PORTS = range(8501, 8601)
# These overrule any config.toml and environment variable of the user's.
_STREAMLIT: dict[str, Any] = {
    "server.address": _ADDRESS,
    "server.allowedHosts": [_ADDRESS, "localhost"],  # no web page can reach it by rebinding its own name
    "server.baseUrlPath": "",
    "server.enableAgentApi": False,
    "server.enableCORS": True,
    "server.enableStaticServing": False,
    "server.fileWatcherType": "none",
    "server.headless": True,
    "server.showEmailPrompt": False,
    "browser.gatherUsageStats": False,
    "client.showErrorLinks": False,
    "client.toolbarMode": "viewer",
    "global.developmentMode": False,
    "logger.hideWelcomeMessage": True,
    "logger.level": "warning",
    "runner.magicEnabled": False,
    "runner.postScriptGC": False,
    "theme.light.primaryColor": "#0072B2",
    "theme.dark.primaryColor": "#3D9BD6",
}


def dashboard(
    paths: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[PATH]...", help="Trace files, folders or globs. Default: the runs under this folder."
        ),
    ] = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, metavar="N", help="Default: the first free one from 8501.")
    ] = None,
    step_marker: options.StepMarker = None,
    rules: options.Rules = None,
    no_cache: options.NoCache = False,
    jobs: options.Jobs = None,
    dask: options.Dask = None,
) -> None:
    """Explore runs in a browser. It is served on this machine's loopback address only."""
    from tracekit.read.rule_file import read_rules

    if rules:
        read_rules(rules)
    loading = {"step_marker": step_marker, "rules": rules and str(rules), "cache": not no_cache}
    settings = {"runs": offered_runs(paths or []), "loading": loading | {"jobs": jobs, "dask": dask}}
    _serve(_free_port(port), json.dumps(settings))


def offered_runs(paths: list[str]) -> dict[str, list[str]]:
    """The paths of each run, by its title. The first is opened at once."""
    from tracekit.read.discover import discover, find_runs

    if not paths:
        if found := find_runs("."):
            return {str(run): [str(run)] for run in found}
        raise TracekitError(
            "Found no run under this folder. Give its path, or record one with `tracekit collect`."
        )
    discover(paths)
    title = paths[0] if len(paths) == 1 else f"all {len(paths):,} paths as one run"
    if not all(map(os.path.isdir, paths)):
        return {title: paths} | ({path: [path] for path in paths} if len(paths) == 2 else {})
    apart = {run: [run] for path in paths for run in map(str, find_runs(path) or [Path(path)])}
    return {title: paths} if len(apart) == 1 else apart | ({title: paths} if len(paths) > 1 else {})


def _free_port(wanted: int | None) -> int:
    reason = None
    for port in [wanted] if wanted else _USUAL_PORTS:
        with socket.socket() as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
            try:
                probe.bind((_ADDRESS, port))
            except OSError as error:
                reason = error.strerror
                continue
        return port
    raise TracekitError(
        f"Cannot listen on port {wanted or _USUAL_PORTS[0]}: {reason}. Choose another with --port."
    )


def _announce(port: int) -> None:
    while True:
        with suppress(OSError), socket.create_connection((_ADDRESS, port), 1):
            break
        time.sleep(0.05)
    login = socket.gethostname()
    with suppress(KeyError, OSError):
        login = f"{getpass.getuser()}@{login}"
    typer.echo(
        f"Dashboard: http://{_ADDRESS}:{port}\n"
        "From another machine, first forward the port:\n"
        f"  ssh -N -L {port}:{_ADDRESS}:{port} {printable(login)}\n"
        "Ctrl-C stops it."
    )


def _serve(port: int, settings: str) -> None:
    from streamlit import config, net_util
    from streamlit.web import bootstrap

    # To judge a foreign origin, Streamlit would ask an outside service for this machine's address.
    vars(net_util).update(get_external_ip=lambda: None, get_internal_ip=lambda: None)
    known = config._config_options_template  # older releases lack some options
    chosen = _STREAMLIT | {"server.port": port}
    flags = {name.replace(".", "_"): value for name, value in chosen.items() if name in known}
    bootstrap.load_config_options(flags)
    threading.Thread(target=_announce, args=(port,), daemon=True).start()
    bootstrap.run(str(files("tracekit_app") / "main.py"), False, [settings], flags)
    # A page may still be reading gigabytes, and the interpreter would wait for its thread.
    sys.stdout.flush()
    os._exit(0)
