import pytest

from tests.collect.support import ForkServer


@pytest.fixture(scope="session")
def job(tmp_path_factory):
    """Runs a scenario of jobs/ with the collector."""
    server = ForkServer(tmp_path_factory, hooked=True)
    yield server
    server.close()


@pytest.fixture(scope="session")
def bare_job(tmp_path_factory):
    """Runs a scenario in a process that the collector has never touched."""
    server = ForkServer(tmp_path_factory, hooked=False)
    yield server
    server.close()


@pytest.fixture
def inspecting(monkeypatch):
    """Scenarios inspect two steps after their window, as under `tracekit collect`."""
    monkeypatch.setattr(ForkServer, "inspects", True)
