"""What `tracekit collect` writes about the Python stack and the CPU, for handmade traces."""

import zlib

_EPOCH_NS = 1_000_000_000  # a handmade trace's time 0


def sampled(*samples, source=None, files=None):
    """The `samples` section. Each sample is a time in us and a stack, as `at` gives.

    `source` gives the text of each line number, and `files` the digest of each file.
    """
    lines, stacks = {}, {}
    codes = [stacks.setdefault(tuple(frames), len(stacks)) for _, frames in samples]
    stacks = [[lines.setdefault(frame, len(lines)) for frame in stack] for stack in stacks]
    return {
        "lines": [[*frame, zlib.crc32((source or {}).get(frame[1], "").encode())] for frame in lines],
        "kinds": [_kind(file) for file, _, _ in lines],
        "files": files or {},
        "stacks": stacks,
        "start_ns": _EPOCH_NS,
        "time_us": [time for time, _ in samples],
        "stack": codes,
    }


def _kind(file):
    return "module" if not file else "library" if file.startswith("transformers/") else "user"


def module(path):
    """The call of a module, as a part of a stack."""
    return [("", 0, path)]


def at(*lines, file="train.py", function="train"):
    """A stack of frames in one file, the outermost first."""
    return [(file, line, function) for line in lines]


def places(finding):
    return [(site["line"], site["time_us"]) for site in finding["sites"]]
