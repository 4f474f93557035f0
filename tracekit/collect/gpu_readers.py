"""One reading of a GPU, through its vendor's own package. Neither creates a context on the device."""

import importlib
from collections.abc import Callable
from functools import cache
from typing import Any

from tracekit.read.live import GpuReading

_NVML_REASONS = {
    "power": ("SwPowerCap", "HwPowerBrakeSlowdown"),
    "heat": ("SwThermalSlowdown", "HwThermalSlowdown"),
    "hardware": ("HwSlowdown",),
    "setting": ("ApplicationsClocksSetting", "SyncBoost"),
}
_AMD_REASONS = {
    "power": ("active_ppt_pwr",),
    "heat": ("active_prochot_thrm", "active_socket_thrm", "active_vr_thrm", "active_hbm_thrm"),
}


def read_gpu(vendor: str, name: str, step: int) -> GpuReading:
    """Raises ImportError, or the package's own error, if this GPU cannot be read at all."""
    return _read_amd(name, step) if vendor == "amd" else _read_nvidia(name, step)


@cache
def _started(package: str, start: str) -> Any:
    module = importlib.import_module(package)
    getattr(module, start)()
    return module


def _if_supported(error: type[Exception], read: Callable[..., Any], *args: Any) -> Any:
    try:
        return read(*args)
    except error:
        return None


def _read_nvidia(uuid: str, step: int) -> GpuReading:
    nvml = _started("pynvml", "nvmlInit")
    gpu, error = nvml.nvmlDeviceGetHandleByUUID(uuid), nvml.NVMLError
    milliwatts = _if_supported(error, nvml.nvmlDeviceGetPowerUsage, gpu)
    mask = _if_supported(error, nvml.nvmlDeviceGetCurrentClocksEventReasons, gpu)
    reasons = [
        reason
        for reason, bits in _NVML_REASONS.items()
        if any((mask or 0) & getattr(nvml, f"nvmlClocksEventReason{bit}") for bit in bits)
    ]
    return GpuReading(
        step,
        clock_mhz=_if_supported(error, nvml.nvmlDeviceGetClockInfo, gpu, nvml.NVML_CLOCK_SM),
        temperature_c=_if_supported(error, nvml.nvmlDeviceGetTemperature, gpu, nvml.NVML_TEMPERATURE_GPU),
        power_w=None if milliwatts is None else milliwatts / 1000,
        throttled_by=None if mask is None else reasons,
    )


def _read_amd(pci_address: str, step: int) -> GpuReading:
    """AMD SMI gives "N/A" for what a device lacks. MI300 names its limits; older ones have one flag."""
    smi = _started("amdsmi", "amdsmi_init")
    gpu = smi.amdsmi_get_processor_handle_from_bdf(pci_address)
    violations = _if_supported(smi.AmdSmiException, smi.amdsmi_get_violation_status, gpu) or {}
    known = {
        key: value
        for key, value in (smi.amdsmi_get_gpu_metrics_info(gpu) | violations).items()
        if value != "N/A"
    }
    reasons = None
    if any(key in known for keys in _AMD_REASONS.values() for key in keys):
        reasons = [reason for reason, keys in _AMD_REASONS.items() if any(map(known.get, keys))]
    elif "throttle_status" in known:
        reasons = ["other"] if known["throttle_status"] else []
    return GpuReading(
        step,
        clock_mhz=known.get("current_gfxclk"),
        temperature_c=known.get("temperature_hotspot"),
        power_w=known.get("current_socket_power", known.get("average_socket_power")),
        throttled_by=reasons,
    )
