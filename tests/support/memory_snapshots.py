"""Small memory snapshots in the form of `torch.cuda.memory._snapshot`."""

import base64
import json
import pickle

MIB = 2**20
TORCH = "/env/lib/python3.12/site-packages/torch"


def stack(*frames):
    """Each frame is a file, a line and a function; the innermost comes first."""
    return [{"filename": file, "line": line, "name": name} for file, line, name in frames]


MAIN = ("/job/train.py", 90, "<module>")
MODULE_CALL = (f"{TORCH}/nn/modules/module.py", 1787, "_call_impl")
WEIGHTS = stack((f"{TORCH}/nn/modules/module.py", 900, "_apply"), ("/job/train.py", 10, "build"), MAIN)
MOMENTS = stack((f"{TORCH}/optim/adam.py", 180, "_init_group"), ("/job/train.py", 30, "step"), MAIN)
FORWARD = stack(
    ("??", 0, "at::_ops::mm::call(at::Tensor const&)"),
    ("??", 0, "at::_ops::linear::call(at::Tensor const&)"),
    (f"{TORCH}/nn/modules/linear.py", 134, "forward"),
    MODULE_CALL,
    ("/job/model.py", 7, "forward"),
    MODULE_CALL,
    MAIN,
)
LOSS = stack((f"{TORCH}/nn/functional.py", 3504, "cross_entropy"), ("/job/train.py", 21, "step"), MAIN)


class Allocator:
    """Gives each block a segment of its own, and never reuses one. Sizes are in MiB."""

    def __init__(self):
        self.segments, self.trace = [], []

    def _log(self, action, size, frames=(), **more):
        entry = {"action": action, "size": size, "frames": list(frames), "time_us": 1000 * len(self.trace)}
        self.trace.append(entry | more)

    def allocate(self, mib, frames=()):
        size, address = mib * MIB, 2**40 * (len(self.segments) + 1)
        block = {"size": size, "requested_size": size, "state": "active_allocated", "frames": list(frames)}
        self.segments.append({"device": 0, "address": address, "total_size": size, "blocks": [block]})
        self._log("segment_alloc", size, addr=address)
        self._log("alloc", size, frames, addr=address)
        return self.segments[-1]

    def free(self, segment):
        segment["blocks"][0] |= {"state": "inactive", "frames": []}
        for action in ("free_requested", "free_completed"):
            self._log(action, segment["total_size"], addr=segment["address"])

    def fail(self, mib, frames, free_mib):
        self._log("oom", mib * MIB, frames, device_free=free_mib * MIB)

    def pickled(self, **settings):
        snapshot = {"segments": self.segments, "device_traces": [self.trace, []]}
        return pickle.dumps(snapshot | {"allocator_settings": settings})

    def write(self, path, **settings):
        path.write_bytes(self.pickled(**settings))
        return path


def training(activations_mib=400):
    """100 MiB of weights, 200 of optimizer state, and the activations."""
    allocator = Allocator()
    for mib, frames in ((100, WEIGHTS), (200, MOMENTS), (activations_mib, FORWARD)):
        allocator.allocate(mib, frames)
    return allocator


def page_of(pickled):
    files = json.dumps([{"name": "snapshot.pickle", "base64": base64.b64encode(pickled + b"\0").decode()}])
    return f'\n<!DOCTYPE html>\n<script>import "viz/MemoryViz.js"\nconst local_files = {files}\n</script>'
