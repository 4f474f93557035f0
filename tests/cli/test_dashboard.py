"""`tracekit dashboard` as a process."""

import os
import signal
import socket
import urllib.request

import psutil
import pytest

from tests.support.browser import serving
from tests.support.command import cli
from tests.support.places import SAMPLES
from tracekit.cli.dashboard import offered_runs


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_it_listens_on_loopback_only_and_leaves_nothing_behind(tmp_path, stop):
    (tmp_path / ".streamlit").mkdir()
    (tmp_path / ".streamlit/config.toml").write_text('[server]\naddress = "127.0.0.2"\nbaseUrlPath = "x"\n')
    at_home = os.environ | {"HOME": str(tmp_path)}
    with serving(SAMPLES / "ddp", cwd=tmp_path, env=at_home) as (process, url, printed):
        port, server = int(url.rpartition(":")[2]), psutil.Process(process.pid)
        assert url in printed
        assert f"ssh -N -L {port}:127.0.0.1:{port} " in printed
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"{url}/_stcore/health") as reply:
            assert reply.read() == b"ok"
        listening = [one.laddr for one in server.net_connections() if one.status == "LISTEN"]
        assert listening == [("127.0.0.1", port)]
        assert server.children() == []
        process.send_signal(stop)
        assert process.wait(60) == 0


def test_bad_input_fails_before_serving(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        cases = {
            (): "Found no run",
            ("nowhere",): "does not exist",
            (SAMPLES / "ddp", "--port", taken.getsockname()[1]): "Choose another with --port",
        }
        for arguments, message in cases.items():
            status, _, err = cli("dashboard", *arguments)
            assert status == 2 and message in err


def test_which_runs_are_offered(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a/iteration_3/rank0.json", "a/iteration_6/rank0.json", "b/rank0.json", "b/rank1.json"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert offered_runs([]) == offered_runs(["."]) == {"a": ["a"], "b": ["b"]}
    assert offered_runs(["a"]) == {"a": ["a"]}
    assert list(offered_runs(["b", "a"]).values()) == [["b"], ["a"], ["b", "a"]]
    files = ["b/rank0.json", "b/rank1.json"]
    assert list(offered_runs(files).values()) == [files, files[:1], files[1:]]
