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

def add_gains(
    edge: NDArray[Any], label: NDArray[Any], time: NDArray[Any], gain: NDArray[Any], weight: NDArray[Any], /
) -> None:
    """For each part, `weight[edge] += round(max(time, 0) * gain[label])`.

    The arrays are contiguous: int32, int32, int64, float64 and int64.
    """

def edge_order(source: NDArray[Any], target: NDArray[Any], node_count: int, out: NDArray[Any], /) -> int:
    """Writes edge numbers to `out`, each after all edges into its source. With a cycle, it counts too few.

    The arrays are contiguous int32, and equally long.
    """

def count_points(points: NDArray[Any], times: NDArray[Any], inclusive: bool, out: NDArray[Any], /) -> None:
    """`np.searchsorted` on contiguous int64 arrays. It is quick where the times are nearly in order."""

def span_parents(end: NDArray[Any], out: NDArray[Any], /) -> None:
    """`nesting.parents`, from contiguous int64 to int32."""

def nearest_wanted(parent: NDArray[Any], wanted: NDArray[Any], out: NDArray[Any], /) -> None:
    """`nesting.nearest_wanted`, from contiguous int32 and bool to int32."""

def number_rows(
    digits: tuple[tuple[NDArray[Any], int, int], ...],
    possible: int,
    codes: NDArray[Any],
    first: NDArray[Any],
    /,
) -> int:
    """`arrays.group`. A digit is a key, its least value and its place value. Gives the number of codes.

    The arrays are contiguous and equally long. Keys are bool, int8, int32 or int64, and the others int64.
    """

def number_paths(
    parent: NDArray[Any],
    name: NDArray[Any],
    deepest: int,
    path: NDArray[Any],
    first: NDArray[Any],
    depth: NDArray[Any],
    /,
) -> int:
    """The numbering of `paths.build_paths`, in order of appearance. Gives the number of paths.

    The arrays are contiguous and equally long: int32, int32, int64, int64 and int32.
    """

def pick_rows(values: NDArray[Any], index: NDArray[Any], missing: NDArray[Any], out: NDArray[Any], /) -> None:
    """`arrays.pick`, for contiguous bool, int8, int32 or int64 values, and an int32 or int64 index."""

def keep_freed_memory() -> None:
    """Has glibc keep up to 256 MB of freed memory for reuse. With another C library it does nothing."""
