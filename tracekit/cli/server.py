"""Runs Streamlit on loopback, in this process, so that nothing outlives the command."""

import getpass
import os
import secrets
import signal
import socket
import stat
import sys
from contextlib import suppress
from importlib.resources import files
from typing import Any

import click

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


def listen(wanted_port: int | None) -> socket.socket:
    """The port is ours from here on, so the printed token never leads to another user's server."""
    reason = None
    for port in [wanted_port] if wanted_port else _USUAL_PORTS:
        try:
            return socket.create_server((_ADDRESS, port))
        except OSError as error:
            reason = os.strerror(error.errno or 0)
    raise TracekitError(
        f"Cannot listen on port {wanted_port or _USUAL_PORTS[0]}: {reason}. Choose another with --port."
    )


def serve(listener: socket.socket, settings: str) -> None:
    import uvicorn
    from streamlit import App, net_util
    from streamlit.web import bootstrap

    from tracekit.cli.token_guard import PARAMETER, TokenGuard

    # To judge a foreign origin, Streamlit would ask an outside service for this machine's address.
    # No setting turns that off.
    vars(net_util).update(get_external_ip=lambda: None, get_internal_ip=lambda: None)
    port, script = listener.getsockname()[1], str(files("tracekit_app") / "main.py")
    chosen = _STREAMLIT | {"server.port": port}
    bootstrap.load_config_options({name.replace(".", "_"): value for name, value in chosen.items()})
    sys.argv = [script, settings]
    token = secrets.token_hex(24)
    config = uvicorn.Config(
        TokenGuard(App(script), token),
        access_log=False,  # which would hold the token
        log_level="warning",
        timeout_graceful_shutdown=1,
        ws_per_message_deflate=False,
        ws_ping_timeout=None,  # A long analysis may keep the server from answering.
    )
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, _exit_at_once)  # Uvicorn shuts down, and then passes the signal on.
    _make_output_private()
    _announce(f"http://{_ADDRESS}:{port}/?{PARAMETER}={token}", port)
    uvicorn.Server(config).run([listener])


def _make_output_private() -> None:
    """The token is about to be printed, and a log file is usually readable by everyone."""
    output = sys.stdout.fileno()
    mode = os.fstat(output).st_mode
    if os.name != "posix" or not stat.S_ISREG(mode) or not mode & (stat.S_IRGRP | stat.S_IROTH):
        return
    try:
        os.fchmod(output, stat.S_IMODE(mode) & stat.S_IRWXU)
    except OSError as error:
        raise TracekitError(
            "The output goes to a file in which other users could read the dashboard's token, and that "
            f"cannot be changed: {error.strerror}. Send it to a file of your own, or to a terminal."
        ) from None
    click.echo("The output file is now readable only by you, since it holds the token.", err=True)


def _announce(url: str, port: int) -> None:
    login = socket.gethostname()
    with suppress(KeyError, OSError):
        login = f"{getpass.getuser()}@{login}"
    click.echo(
        f"Dashboard: {url}\n"
        "Whoever has this address can read your traces. Links copied from the browser lack the token.\n"
        "From another machine, first forward the port:\n"
        f"  ssh -N -L {port}:{_ADDRESS}:{port} {printable(login)}\n"
        "Ctrl-C stops it."
    )


def _exit_at_once(*_: object) -> None:
    """A page may still be reading gigabytes, and the interpreter would wait for its thread."""
    os._exit(0)
