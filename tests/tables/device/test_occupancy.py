import math

from tests.support.handmade import rows
from tests.support.training import GEMM


def test_occupancy_and_tensor_cores_of_each_kernel(training_run):
    assert rows(training_run.occupancy(), "name", "tensor_cores", "occupancy") == [
        (GEMM, "yes", 0.25),
        ("relu_kernel", "no", 1),
    ]
    assert math.isnan(training_run.occupancy()["blocks_per_sm"][1])  # known for a quarter of its time
