"""What a GPU's own readings say of why it was slow."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import median
from typing import NamedTuple

import pandas as pd

from tracekit.model.table import Table
from tracekit.read.live import GpuReading
from tracekit.text import plural, printable, shorten

Readings = Mapping[int, Sequence[GpuReading]]  # by rank

# Every GPU under load touches its power limit. That matters only if its clock is then this much lower.
_LOWER_CLOCK = 0.95
_MOST_OF_READINGS = 0.5
_REASON_WORDS = {
    "power": "its power limit",
    "heat": "its temperature",
    "hardware": "a slowdown by the hardware",
    "setting": "a clock that was set",
    "other": "a limit that the driver does not name",
}

DEVICE_HEALTH = Table(
    "device_health",
    "Each GPU's clock, temperature and power, which `collect` reads every few seconds.",
    {
        "rank": "The rank that trains on it.",
        "step": "The step that the rank last reported.",
        "clock_mhz": "The clock of its compute units.",
        "temperature_c": "Its temperature; on AMD, that of its hottest spot.",
        "power_w": "The power that it draws.",
        "throttled_by": "What holds its clock down: `power`, `heat`, `hardware`, `setting` or `other`.",
    },
    "No GPU was read. `tracekit collect` reads them through NVML, or AMD SMI if `amdsmi` is installed.",
)


class Health(NamedTuple):
    was_throttled: bool
    text: str  # a whole sentence


def device_health(readings: Readings) -> pd.DataFrame:
    return DEVICE_HEALTH.frame(
        [{"rank": rank, **vars(reading)} for rank, own in readings.items() for reading in own]
    )


def against_peers(readings: Readings, rank: int, first_step: int, last_step: int) -> Health | None:
    """From the readings nearest to those steps."""
    near = {number: _around(own, first_step, last_step) for number, own in readings.items() if own}
    peers = [reading for number, own in near.items() if number != rank for reading in own]
    return _health(rank, near[rank], peers, "on its peers") if rank in near else None


def against_earlier(readings: Readings, first_step: int, last_step: int) -> dict[int, Health]:
    """Of the ranks whose GPUs were throttled in those steps, and ran faster before them."""
    found = {}
    for rank, own in readings.items():
        during = [reading for reading in own if first_step <= reading.step <= last_step]
        earlier = [reading for reading in own if 0 < reading.step < first_step]
        if during and earlier and (health := _health(rank, during, earlier, "before")).was_throttled:
            found[rank] = health
    return found


def _around(readings: Sequence[GpuReading], first_step: int, last_step: int) -> list[GpuReading]:
    """A few steps are often over between two readings."""
    distance = [max(first_step - reading.step, reading.step - last_step, 0) for reading in readings]
    nearest = sorted(distance)[:3][-1]
    return [reading for reading, far in zip(readings, distance, strict=True) if far <= nearest]


def _health(rank: int, own: Sequence[GpuReading], others: Sequence[GpuReading], of_others: str) -> Health:
    clock, other_clock = (_median([one.clock_mhz for one in some]) for some in (own, others))
    temperature, power = _median([one.temperature_c for one in own]), _median([one.power_w for one in own])
    figures = [
        f"{clock:,.0f} MHz" + (f" against {other_clock:,.0f} MHz {of_others}" if other_clock else "")
        if clock
        else "",
        f"{temperature:.0f} C" if temperature else "",
        f"{power:,.0f} W" if power else "",
    ]
    evidence = f"{', '.join(filter(None, figures))}, in {plural(len(own), 'reading')}".removeprefix(", ")
    known = [one.throttled_by for one in own if one.throttled_by is not None]
    reasons = Counter(reason for reasons in known for reason in reasons)
    is_limited = sum(map(bool, known)) >= _MOST_OF_READINGS * len(known) > 0
    is_lower = clock < _LOWER_CLOCK * other_clock if clock and other_clock else None
    gpu = f"Rank {rank}'s GPU"
    if is_limited and is_lower is not False:
        words = " and ".join(_REASON_WORDS.get(name, shorten(name, 20)) for name, _ in reasons.most_common(2))
        return Health(bool(is_lower), printable(f"{gpu} was throttled by {words}: {evidence}."))
    if is_limited:
        return Health(False, f"{gpu} was at a limit, but its clock was no lower for it: {evidence}.")
    if not known:
        return Health(False, f"{gpu} does not report whether it was throttled: {evidence}.")
    return Health(False, f"{gpu} was not throttled: {evidence}.")


def _median(values: Sequence[float | None]) -> float:
    """0 if the device reports none."""
    return median([value for value in values if value is not None] or [0.0])
