"""A fixture for each file of jobs/. Its fork servers import the framework once."""

import pytest

pytest.register_assert_rewrite("tests.frameworks.support")

from tests.frameworks.support import Jobs  # noqa: E402


def _jobs(name):
    @pytest.fixture(scope="session", name=name)
    def fixture(tmp_path_factory):
        jobs = Jobs(tmp_path_factory, f"{name}_jobs.py")
        yield jobs
        jobs.close()

    return fixture


deepspeed, huggingface, lightning, megatron, torchtitan = map(
    _jobs, ("deepspeed", "huggingface", "lightning", "megatron", "torchtitan")
)
