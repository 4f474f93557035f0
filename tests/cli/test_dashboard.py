"""`tracekit dashboard` as a process."""

import http.client
import os
import signal
import socket
import subprocess
import time
from contextlib import closing

import psutil
import pytest

from tests.support.browser import printed_url, serving
from tests.support.command import TRACEKIT, cli
from tests.support.places import SAMPLES
from tests.support.processes import free_port
from tracekit.cli.dashboard import offered_runs

WEBSOCKET = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Key": "A" * 22 + "==",
    "Sec-WebSocket-Version": "13",
}


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_it_listens_on_loopback_only_and_leaves_nothing_behind(tmp_path, stop):
    (tmp_path / ".streamlit").mkdir()
    (tmp_path / ".streamlit/config.toml").write_text('[server]\naddress = "127.0.0.2"\nbaseUrlPath = "x"\n')
    at_home = os.environ | {"HOME": str(tmp_path)}
    with serving(SAMPLES / "ddp", cwd=tmp_path, env=at_home) as (process, url, printed):
        port, server = int(url.rpartition(":")[2]), psutil.Process(process.pid)
        assert url in printed
        assert f"ssh -N -L {port}:127.0.0.1:{port} " in printed
        assert status_of(url, "/_stcore/health") == 200
        listening = [one.laddr for one in server.net_connections() if one.status == "LISTEN"]
        assert listening == [("127.0.0.1", port)]
        assert server.children() == []
        process.send_signal(stop)
        assert process.wait(60) == 0


def status_of(address, path, **headers):
    with closing(http.client.HTTPConnection(address.removeprefix("http://"), timeout=60)) as connection:
        connection.request("GET", path, headers=headers)
        return connection.getresponse().status


def test_every_route_needs_the_token():
    with serving(SAMPLES / "ddp") as (process, address, printed):
        token = printed_url(printed).partition("token=")[2]
        name = f"tracekit-token-{address.rpartition(':')[2]}"
        for path in ("/", "/timeline", "/media/a.csv", "/_stcore/metrics", "/_stcore/health/../metrics"):
            assert status_of(address, path) == 403
        for wrong in ("", token[:-1], "%C3%A9"):
            assert status_of(address, f"/?token={wrong}") == 403
            assert status_of(address, "/", Cookie=f"{name}={wrong}") == 403
        assert status_of(address, f"/?token={token}") == 200

        stream, cookie = "/_stcore/stream", f"{name}={token}"
        assert status_of(address, stream, **WEBSOCKET, Origin=address) == 403
        assert status_of(address, stream, **WEBSOCKET, Origin=address, Cookie=cookie) == 101
        assert status_of(address, stream, **WEBSOCKET, Origin="http://127.0.0.1:9", Cookie=cookie) == 403

        server = psutil.Process(process.pid)
        assert token not in repr([server.cmdline(), server.environ()])


def test_a_log_file_that_gets_the_token_is_made_private(tmp_path):
    log = tmp_path / "dashboard.log"
    log.touch()
    log.chmod(0o644)
    command = [*TRACEKIT, "dashboard", SAMPLES / "ddp", "--port", str(free_port())]
    with log.open("w") as output, subprocess.Popen(command, stdout=output) as process:
        try:
            while "token=" not in log.read_text():
                assert process.poll() is None
                time.sleep(0.1)
            assert log.stat().st_mode & 0o777 == 0o600
        finally:
            process.kill()


def test_bad_input_fails_before_serving(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        cases = {
            ("nowhere.json",): "does not exist",
            (SAMPLES / "ddp", "--port", taken.getsockname()[1]): "Choose another with --port",
        }
        for arguments, message in cases.items():
            status, _, err = cli("dashboard", *arguments)
            assert status == 2 and message in err


def test_which_runs_are_offered(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert offered_runs([]) == [["profilers"]]  # where a job that has yet to start will write
    for name in ("a/iteration_3/rank0.json", "a/iteration_6/rank0.json", "b/rank0.json", "b/rank1.json"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert offered_runs([]) == offered_runs(["."]) == [["a"], ["b"]]
    assert offered_runs(["a"]) == [["a"]]
    assert offered_runs(["b", "a"]) == [["b"], ["a"], ["b", "a"]]
    assert offered_runs(["a", "later"]) == [["a"], ["later"]]
    files = ["b/rank0.json", "b/rank1.json"]
    assert offered_runs(files) == [files, files[:1], files[1:]]
