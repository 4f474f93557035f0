import pytest

from tests.analysis.training import training
from tests.support.handmade import load


@pytest.fixture(scope="session")
def training_run(tmp_path_factory):
    return load(tmp_path_factory.mktemp("training"), training())
