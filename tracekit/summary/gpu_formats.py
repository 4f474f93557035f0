"""The number formats that a GPU's tensor cores (AMD's matrix cores) multiply."""

import re
from collections.abc import Iterable
from typing import Any

from tracekit.model.arguments import number_in
from tracekit.model.trace import GpuProperty

FP16, BF16, TF32 = "gpu_fp16", "gpu_bf16", "gpu_tf32"

_VOLTA = frozenset({FP16})  # and Turing
_AMPERE = frozenset({FP16, BF16, TF32})  # and all later ones

_AMD = re.compile(r"AMD|Instinct|Radeon")
_AMD_WITHOUT_MATRIX_CORES = re.compile(r"MI(25|50|60)\b|Vega|Radeon VII")
_MI300 = (9, 4)  # the one AMD architecture that has TF32
_RDNA_1_AND_2 = 10

_AMPERE_KERNEL = re.compile(r"^(ampere|nvjet|sm(8|9|1\d)\d)_|cutlass_(8|9)\d_")
_VOLTA_KERNEL = re.compile(r"^(volta|turing|sm7\d)_|cutlass_7\d_")


def gpu_formats(devices: Iterable[dict[str, Any]], names: list[str]) -> frozenset[str]:
    """What all of a file's GPUs have. Where it does not describe them, its newest kernels tell."""
    described = [_of_device(one) for one in devices if number_in(GpuProperty.MAJOR_VERSION)(one) > 0]
    if described:
        return frozenset.intersection(*described)
    if any(map(_AMPERE_KERNEL.search, names)):
        return _AMPERE
    return _VOLTA if any(map(_VOLTA_KERNEL.search, names)) else frozenset()


def _of_device(device: dict[str, Any]) -> frozenset[str]:
    name = str(device.get("name", ""))
    major = number_in(GpuProperty.MAJOR_VERSION)(device)
    minor = number_in(GpuProperty.MINOR_VERSION)(device)
    if not _AMD.search(name):
        return _AMPERE if major >= 8 else _VOLTA if major == 7 else frozenset()
    if major == _RDNA_1_AND_2 or _AMD_WITHOUT_MATRIX_CORES.search(name):
        return frozenset()
    return frozenset({FP16, BF16, TF32} if (major, minor) == _MI300 else {FP16, BF16})
