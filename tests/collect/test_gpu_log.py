"""The GPUs' health, with no GPU: the real `pynvml` over a mock of its C library, and a mock of `amdsmi`."""

import sys
import types

import numpy as np
import pynvml
import pytest

import tracekit
from tests.collect.watching import running
from tests.support import simulator as sim
from tests.support.processes import wait_for
from tests.support.sampled_job import BACKWARD, FORWARD, write_job
from tracekit.collect import gpu_readers
from tracekit.collect.gpu_log import MOST_READINGS, GpuLog
from tracekit.read.live import GpuReading, gpu_readings

NOT_SUPPORTED, NOT_FOUND = 3, 6  # as in nvml.h
THERMAL_SLOWDOWN, POWER_CAP, IDLE = 0x20, 0x4, 0x1


@pytest.fixture(autouse=True)
def restarted():
    yield
    gpu_readers._started.cache_clear()


def mock_nvml(monkeypatch, reasons, milliwatts=412_000):
    def giving(value):
        def function(*arguments):
            arguments[-1]._obj.value = value or 0
            return NOT_SUPPORTED if value is None else 0

        return function

    library = types.SimpleNamespace(
        nvmlInitWithFlags=lambda flags: 0,
        nvmlDeviceGetHandleByUUID=lambda uuid, _: 0 if uuid.value == b"GPU-card-2" else NOT_FOUND,
        nvmlDeviceGetClockInfo=giving(1110),
        nvmlDeviceGetTemperature=giving(88),
        nvmlDeviceGetPowerUsage=giving(milliwatts),
        nvmlDeviceGetCurrentClocksEventReasons=giving(reasons),
    )
    monkeypatch.setattr(pynvml, "nvmlLib", library)
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})


@pytest.mark.parametrize(
    ("mask", "reasons"), [(THERMAL_SLOWDOWN | POWER_CAP, ["power", "heat"]), (IDLE, []), (None, None)]
)
def test_nvml(monkeypatch, mask, reasons):
    mock_nvml(monkeypatch, mask)
    assert gpu_readers.read_gpu("nvidia", "GPU-card-2", 5) == GpuReading(5, 1110, 88, 412, reasons)


@pytest.mark.parametrize(
    ("violations", "reasons"),
    [({"active_ppt_pwr": False, "active_hbm_thrm": True}, ["heat"]), ({"active_ppt_pwr": "N/A"}, ["other"])],
)
def test_amd_smi(monkeypatch, violations, reasons):
    """The names and keys are those of amdsmi 7.0.2, which cannot be imported without ROCm."""
    metrics = {"current_gfxclk": 1500, "temperature_hotspot": 99, "throttle_status": True}
    metrics |= {"current_socket_power": "N/A", "average_socket_power": 480}
    smi = types.SimpleNamespace(
        AmdSmiException=LookupError,
        amdsmi_init=lambda: None,
        amdsmi_get_processor_handle_from_bdf={"0000:c1:00.0": "handle"}.get,
        amdsmi_get_gpu_metrics_info={"handle": metrics}.get,
        amdsmi_get_violation_status={"handle": violations}.get,
    )
    monkeypatch.setitem(sys.modules, "amdsmi", smi)
    assert gpu_readers.read_gpu("amd", "0000:c1:00.0", 5) == GpuReading(5, 1500, 99, 480, reasons)


def test_the_parent_logs_the_gpu_that_a_rank_trains_on(job, monkeypatch, tmp_path):
    mock_nvml(monkeypatch, POWER_CAP)
    with running(job, tmp_path, {"inspect": False}, size=1, work="on_mock_gpu") as live:
        wait_for(lambda: gpu_readings(live.output / "live/rank0"))
    assert tracekit.load(live.output).device_health()["throttled_by"][0] == ["power"]


def test_a_gpu_that_cannot_be_read_costs_one_warning(monkeypatch, tmp_path):
    mock_nvml(monkeypatch, 0)
    monkeypatch.setitem(pynvml.NVMLError._errcode_to_string, NOT_FOUND, "Not Found")
    told = []
    log = GpuLog({"vendor": "nvidia", "id": "MIG-1"}, told.append)
    wait_for(lambda: log.check(tmp_path, 1) or told)
    assert len(told) == 1 and not gpu_readings(tmp_path)


def log_clocks(folder, rank, clock_by_step, reasons):
    log = GpuLog({}, print)
    for step, clock in clock_by_step.items():
        log.add(folder / f"live/rank{rank}", GpuReading(step, clock, 85, 700, reasons))


def test_the_log_is_bounded(tmp_path):
    (tmp_path / "live/rank0").mkdir(parents=True)
    log_clocks(tmp_path, 0, dict.fromkeys(range(3 * MOST_READINGS), 1980), [])
    assert MOST_READINGS / 2 <= len(gpu_readings(tmp_path / "live/rank0")) < MOST_READINGS


@pytest.mark.parametrize(
    ("clock", "reasons", "says"),
    [
        (1600, ["heat"], "was throttled by its temperature: 1,600 MHz against 1,980 MHz on its peers"),
        (1980, ["power"], "was at a limit, but its clock was no lower"),
        (1980, [], "was not throttled"),
        (1980, None, "does not report whether"),
    ],
)
def test_the_finding_on_a_slow_gpu_says_whether_it_was_throttled(tmp_path, clock, reasons, says):
    write_job(tmp_path, *[{FORWARD: np.full(12, 40)}] * 4, samples=1, state={"accelerator": True})
    sim.simulate(sim.Job(sim.DDP(), faults=[sim.SlowGpu(1.2, ranks=[1])]), tmp_path / "iteration_6")
    for rank in range(4):
        log_clocks(tmp_path, rank, {3: clock if rank == 1 else 1980}, reasons if rank == 1 else ["power"])
    top = tracekit.load(tmp_path).findings().iloc[0]
    assert top["kind"] == "straggler" and f"Rank 1's GPU {says}" in top["evidence"]
    assert ("cooling" in top["advice"]) == (clock < 1980)


def test_a_slowdown_is_put_down_to_the_gpu_whose_clock_fell(tmp_path):
    steps = {FORWARD: np.repeat([40, 90], 100), BACKWARD: 60}
    write_job(tmp_path, steps, steps, samples=1, state={"accelerator": True})
    log_clocks(tmp_path, 0, {50: 1980, 150: 1980}, ["power"])
    log_clocks(tmp_path, 1, {50: 1980, 150: 1300}, ["heat"])
    (finding,) = tracekit.load(tmp_path).findings().to_dict("records")
    assert (finding["kind"], finding["cause"], finding["ranks"]) == ("slowdown", "throttled", [1])
