import json
import math

import pytest

from tests.support.command import output_of
from tests.support.handmade import load
from tests.support.training import training


def test_shares_of_the_gpus_capacity(training_run):
    (found,) = training_run.utilisation().to_dict("records")
    expected = {
        "flops_utilisation": 4 / 312,
        "covered_share": 1,
        "tensor_core_share": 80 / 120,
        "occupancy": 0.5,
    }
    assert {key: found[key] for key in expected} == pytest.approx(expected)


def test_an_unknown_gpu_gets_no_guess(tmp_path):
    run = load(tmp_path, training("NVIDIA A100-SXM4-40GB MIG 1g.5gb"))
    assert run.flops()[["peak_tflop_per_s", "roof_share", "lost_us"]].isna().all(axis=None)
    assert run.utilisation()["flops_utilisation"].isna().all()
    told = output_of("analyze", tmp_path, "--show", "utilisation", "--peaks", "bf16=40", "--json")
    assert json.loads(told)[0]["flops_utilisation"] == pytest.approx(4 / 40)


def test_no_utilisation_is_given_when_many_flops_are_unknown(tmp_path):
    run = load(tmp_path, training().kernel(600, 610, 770, "flash_fwd_kernel"))
    (found,) = run.utilisation().to_dict("records")
    assert found["covered_share"] == pytest.approx(0.5) and math.isnan(found["flops_utilisation"])
