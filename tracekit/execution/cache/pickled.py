"""Any value as one file: a line with a checksum and sizes, the value's pickle, and then its large arrays."""

import os
import pickle
from typing import Any

import numpy as np
from isal.isal_zlib import crc32

from tracekit.execution.cache.store import Open

_FILE = "value"
_LARGE_BYTES = 2**16  # A larger array is stored apart, to save a copy. A smaller one is not worth a read.


def save(value: object, create: Open) -> None:
    buffers: list[pickle.PickleBuffer] = []

    def stays_in_the_pickle(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < _LARGE_BYTES:
            return True
        buffers.append(buffer)
        return False

    body = pickle.dumps(value, protocol=5, buffer_callback=stays_in_the_pickle)
    parts = [memoryview(body), *(buffer.raw() for buffer in buffers)]
    checksum = 0
    for part in parts:
        checksum = crc32(part, checksum)
    with create(_FILE) as file:
        file.write(" ".join(map(str, [checksum, *map(len, parts)])).encode() + b"\n")
        file.writelines(parts)


def load(open_file: Open) -> Any:
    with open_file(_FILE) as file:
        expected, *sizes = map(int, file.readline().split())
        if file.tell() + sum(sizes) != os.fstat(file.fileno()).st_size:
            raise ValueError("wrong size")
        parts = [np.empty(size, np.uint8).data for size in sizes]  # A bytearray would be zeroed first.
        checksum = 0
        for part in parts:
            file.readinto(part)  # type: ignore[attr-defined]
            checksum = crc32(part, checksum)
    if checksum != expected:
        raise ValueError("wrong checksum")
    return pickle.loads(parts[0], buffers=parts[1:])
