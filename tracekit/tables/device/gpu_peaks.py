"""What GPUs can do at best: dense TFLOP/s for each precision, and memory bandwidth in GB/s.

docs/peers.md lists the sources. A figure that they do not give is left out, and so is any other GPU.
"""

import math
import re
from collections.abc import Mapping
from numbers import Real
from typing import Any

from tracekit.errors import TracekitError

Peaks = Mapping[str, float]
KEYS = ("fp64", "fp32", "tf32", "fp16", "bf16", "fp8", "int8", "memory")

_A100 = (19.5, 19.5, 156, 312, 312, None, 624)
_H100 = (67, 67, 494.5, 989, 989, 1979, 1979)
_H20 = (1, 44, 74, 148, 148, None, 296)
# By the name that the driver reports. A slice of a GPU ("... MIG 1g.10gb") matches none.
_GPUS: dict[str, tuple[float | None, ...]] = {
    r"V100-SXM2-\d+GB": (None, 15.7, None, 125, None, None, None, 900),
    r"V100-PCIE-\d+GB": (7, 14, None, 112, None, None, None, 900),
    r"A100-SXM4-40GB": (*_A100, 1555),
    r"A100-SXM4-80GB": (*_A100, 2039),
    r"A800-SXM4-80GB|A[18]00[- ](PCIE-40GB|80GB PCIe)": (*_A100, None),
    r"L40S": (None, 91.6, 183, 362, 362, 733, 733, 860),
    r"H100 PCIe": (None, 51, 378, 756, 756, 1513, 1513, 2000),
    r"H100 80GB HBM3": (*_H100, 3350),
    r"H100 NVL": (None, None, None, 835, 835, None, None, 3900),
    r"H800": (None, None, None, 989, 989, 1979, 1979, 3350),
    r"H20": (*_H20, 4000),
    r"H20-3e": (*_H20, 4800),
    r"H200": (*_H100, 4800),
    r"H200 NVL": (None, 60, 417.5, 835, 835, 1670, 1670, 4800),
    r"GH200 (120|480)GB": (None, *_H100[1:], 4000),  # named after the CPU's memory; the GPU has 96 GB of HBM3
    r"GH200 144GB? HBM3e": (None, *_H100[1:], 4900),
    r"B200": (None, None, 1125, 2250, 2250, 4500, 4500, 8000),
    r"B300( SXM6( AC)?)?": (None, 80, 1125, 2250, 2250, 4500, None, 8000),
    r"GB200": (None, None, 1250, 2500, 2500, 5000, 5000, None),
    r"MI210": (45.3, 45.3, None, 181, 181, None, 181, 1600),
    r"MI300A": (122.6, 122.6, 490.3, 980.6, 980.6, 1961.2, 1961.2, 5300),
    r"MI300X": (163.4, 163.4, 653.7, 1307.4, 1307.4, 2614.9, 2614.9, 5300),
    r"MI350X": (72.1, 144.2, None, 2309.6, 2309.6, 4614, 4614, 8000),
}
_MAKER = r"(?:NVIDIA |Tesla |AMD |Instinct )*"


def peaks_of(device: str, override: Peaks | None = None) -> dict[str, float]:
    """The built-in figures of a GPU, with the user's in their place."""
    found = (row for name, row in _GPUS.items() if re.fullmatch(f"{_MAKER}(?:{name})", device))
    built_in = dict(zip(KEYS, next(found, ()), strict=False))
    return {key: float(peak) for key, peak in (built_in | checked(override)).items() if peak}


def checked(override: Peaks | None) -> dict[str, float]:
    for key, value in (override or {}).items():
        if key not in KEYS or not isinstance(value, Real) or not 0 < value < math.inf:
            raise TracekitError(
                f"The peak `{key}={value}` is not valid. Give TFLOP/s for {', '.join(KEYS[:-1])}, "
                "or GB/s for memory, as in bf16=989,memory=3350."
            )
    return dict(override or {})


def parse_peaks(text: str) -> dict[str, float]:
    """`bf16=989,memory=3350` as a mapping."""
    found: dict[str, Any] = {}
    for key, _, value in (piece.partition("=") for piece in text.split(",")):
        try:
            found[key.strip().lower()] = float(value)
        except ValueError:
            found[key] = value
    return checked(found)
