"""Logs the health of one rank's GPU. A full log keeps every other reading, and halves its rate."""

import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from tracekit.collect.gpu_readers import read_gpu
from tracekit.read.live import GpuReading
from tracekit_collectors.protocol.live import GPU_LOG

FIRST_INTERVAL_SECONDS = 2.0
MOST_READINGS = 2048  # some 200 kB


class GpuLog:
    """A sick GPU can block its driver's calls for ever, so each reading is taken on a thread of its own."""

    def __init__(self, gpu: Mapping[str, str], warn: Callable[[str], None]) -> None:
        self._gpu, self._warn = gpu, warn
        self._readings: list[GpuReading] = []
        self._interval, self._due_at = FIRST_INTERVAL_SECONDS, 0.0
        self._reader: threading.Thread | None = None
        self._arrived: GpuReading | None = None

    def check(self, folder: Path, step: int) -> None:
        """Writes the reading that has arrived, and asks for the next one if it is due."""
        if self._reader is not None and self._reader.is_alive():
            return
        reading, self._arrived = self._arrived, None
        if reading is not None:
            with suppress(OSError):
                self.add(folder, reading)
        if time.monotonic() >= self._due_at:
            self._due_at = time.monotonic() + self._interval
            self._reader = threading.Thread(target=self._read, args=(step,), name="tracekit-gpu", daemon=True)
            self._reader.start()

    def _read(self, step: int) -> None:
        try:
            self._arrived = read_gpu(self._gpu["vendor"], self._gpu["id"], step)
        except Exception as error:  # The packages raise all kinds where their library is missing.
            if not self._readings:
                self._due_at = float("inf")
                if not isinstance(error, ImportError):
                    self._warn(f"the GPUs' clocks and temperatures cannot be read ({error!r:.200})")

    def add(self, folder: Path, reading: GpuReading) -> None:
        self._readings.append(reading)
        is_full = len(self._readings) >= MOST_READINGS
        if is_full:
            self._readings, self._interval = self._readings[::2], 2 * self._interval
        with (folder / GPU_LOG).open("wb" if is_full else "ab") as file:
            file.write(msgspec.json.Encoder().encode_lines(self._readings if is_full else [reading]))
