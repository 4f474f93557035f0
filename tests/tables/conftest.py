import pytest

from tests.support.handmade import load
from tests.support.training import training


@pytest.fixture(scope="session")
def training_run(tmp_path_factory):
    return load(tmp_path_factory.mktemp("training"), training())
