import gc
import signal
import sys
from unittest.mock import patch

import pytest
from hypothesis import HealthCheck, settings

from tracekit.model import compiled

pytest_plugins = ["tests.support.collected", "tests.support.readers"]

settings.register_profile(
    "steady", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("steady")


def pytest_collection_finish():
    """With torch imported, a full collection takes a third of a second."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """No test reads or fills the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRACEKIT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module", autouse=True)
def own_main_module():
    """Streamlit's AppTest leaves its script as `__main__`, which a later spawned process would run."""
    main = sys.modules["__main__"]
    yield
    sys.modules["__main__"] = main


@pytest.fixture(scope="session", autouse=True)
def interruptible():
    """A shell's background job ignores SIGINT, and so would the processes that tests send it to."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(params=[True, False], ids=["in C", "without C"], scope="module")
def in_c_or_not(request):
    """Runs a test with the loops of the C extension, and with their equals in numpy or Python."""
    if request.param and not compiled.BUILT:
        pytest.skip("the C extension is not built")
    with patch.object(compiled, "BUILT", request.param):
        yield
