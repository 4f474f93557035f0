"""Files that people take for traces, and that tracekit cannot read: what each is, and what to do."""

import re
from dataclasses import dataclass

from tracekit.read.files import as_utf8

_USE_PYTORCH = "Record with `tracekit collect` or torch.profiler."


@dataclass(frozen=True)
class Kind:
    what: str
    remedy: str = _USE_PYTORCH
    head: bytes = rb"(?!)"  # a pattern that the start of its contents matches
    name: str = r"(?!)"  # a pattern for the end of its name, where the contents do not tell


ZIP_HEAD = rb"PK(?:\x03\x04|\x05\x06)(?!.{26}[^/]*/data\.pkl)"  # but no checkpoint, which is a zip too
TAR_HEAD = rb"(?=[^\0]{1,155}\0).{257}ustar"
_PICKLE = rb"\x80[\x02-\x05]"
JSON_LINES = Kind(
    "JSON lines, with one value per line",
    "If these are trace events, join them into one list with `jq -s .`.",
    name=r"\.(?:jsonl|ndjson)",
)
_BY_ITSELF = "Give its path to `tracekit analyze`: without traces, and not in an archive or through a pipe."
MEMORY_SNAPSHOT = Kind(
    "a PyTorch memory snapshot, which holds allocations and no timings",
    _BY_ITSELF,
    _PICKLE + rb".{0,100}(?:segments|device_traces)",
)
MEMORY_PAGE = Kind(
    "a memory_viz page, which holds allocations and no timings", _BY_ITSELF, rb"\s*<.*MemoryViz\.js"
)
_KINDS = (
    MEMORY_SNAPSHOT,
    MEMORY_PAGE,
    Kind(
        "a Git LFS pointer, not the file itself", "Fetch it with `git lfs pull`.", rb"version https://git-lfs"
    ),
    Kind("a web page or XML, perhaps from a failed download", "Download the raw file again.", rb"\s*<"),
    Kind(
        "a PyTorch checkpoint", "Give the trace that the profiler wrote.", rb"PK\x03\x04.{26}[^/]*/data\.pkl"
    ),
    Kind(
        "a zip or tar archive",
        "Give its own path, ending in .zip or .tar; an archive inside another must be unpacked first.",
        ZIP_HEAD + b"|" + TAR_HEAD,
    ),
    Kind("a 7z, RAR or LZ4 archive", "Unpack it first.", rb"7z\xbc\xaf|Rar!|\x04\x22\x4d\x18"),
    Kind("a Python pickle, which tracekit does not open as a trace", head=_PICKLE),
    Kind("a PyTorch execution trace, which holds no device times", head=rb'\s*\{.{0,200}"schema":.*"nodes"'),
    Kind("the output of AMD's rocprofv3", head=rb'\s*\{\s*"rocprofiler-sdk-tool"'),
    Kind("a database of AMD's rocprof", head=rb"SQLite format 3.*rocpd_", name=r"\.rpd|_results\.db"),
    Kind("a flame graph for speedscope, as py-spy writes", head=rb"\s*\{.{0,200}speedscope\.app"),
    Kind(
        "a Perfetto trace in protobuf form",
        "Give the JSON that torch.profiler wrote, or convert it with `traceconv json`.",
        name=r"\.(?:pftrace|perfetto[-_]trace|perfetto\.pb)",
    ),
    Kind("a profile of JAX, XLA or TensorFlow", name=r"\.xplane\.pb"),
    Kind("a report of Nsight Compute, which measures single kernels", name=r"\.ncu-rep"),
    Kind(
        "an unfinished recording of Nsight Systems",
        "Finish it with `QdstrmImporter`, and give the .nsys-rep file.",
        name=r"\.qdstrm",
    ),
    Kind("a profile of Python's cProfile", name=r"\.(?:prof|pstats)"),
    Kind("TensorBoard's log of scalars", name=r"events\.out\.tfevents\..*"),
    JSON_LINES,
)


def kind_of(name: str, head: bytes) -> Kind | None:
    head = b"".join(as_utf8(iter([head])))
    for kind in _KINDS:
        named_so = re.search(rf"(?:{kind.name})(?:\.(?:gz|bz2|xz|zst))?\Z", name, re.IGNORECASE)
        if named_so or re.match(kind.head, head, re.DOTALL):
            return kind
    return None
