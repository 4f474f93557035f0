from typing import Any

from numpy.typing import NDArray

def new_scanner(categories: list[tuple[bytes, int, int]], kept_args: list[bytes], /) -> object: ...
def scan(
    scanner: object, text: bytes, offset: int, /
) -> tuple[int, list[bytes], list[bytes], list[bytes], bytes, bytes, bytes, bytes, bytes]:
    """The bytes consumed; the names, threads and arguments first seen; and each table's rows."""

def longest_paths(
    source: NDArray[Any], target: NDArray[Any], weight: NDArray[Any], time: NDArray[Any], /
) -> None:
    """For each edge in order, `time[target] = max(time[target], time[source] + weight)`.

    The arrays are contiguous: int32, int32, int64 and int64.
    """

def topological_order(source: NDArray[Any], target: NDArray[Any], out: NDArray[Any], /) -> int:
    """Writes node ids to `out`, first in, first out, and gives their count: too few if there is a cycle.

    The arrays are contiguous int32, and the edges are sorted by source.
    """
