"""What the jobs of test_advice.py share. Each trains once for each set of settings in `settings.json`."""

import json
import os
import traceback
from pathlib import Path

import torch
import torch.distributed as dist

UPDATES = 4


class Settings(dict):
    """A job takes out what it uses, so that a setting which nothing reads is noticed."""

    def section(self, prefix, **names):
        """The arguments of one class. `names` are for values that are Python code."""
        found = {key.partition(".")[2]: self.pop(key) for key in list(self) if key.startswith(f"{prefix}.")}
        is_code = {key for key, value in found.items() if isinstance(value, dict) and "python" in value}
        return found | {key: eval(found[key]["python"], names) for key in is_code}


def _collectives_so_far():
    groups = dist.distributed_c10d._world.pg_map if dist.is_initialized() else ()
    return sum(group._get_sequence_number_for_group() for group in groups)


class Tally:
    def __init__(self):
        self.samples, self.first_collective = 0, None

    def microbatch(self, size):
        self.samples += size
        if self.first_collective is None:
            self.first_collective = _collectives_so_far()

    def result(self, **more):
        """Call it once all ranks have made `UPDATES` updates."""
        collectives, samples = _collectives_so_far() - self.first_collective, torch.tensor(self.samples)
        dist.all_reduce(samples)
        return {"global_batch": samples.item() / UPDATES, "collectives": collectives, **more}


def try_each(train):
    torch.set_num_threads(1)
    results = []
    for settings in map(Settings, json.loads(Path("settings.json").read_text())):
        try:
            result = train(settings)
            assert not settings, f"Nothing reads {settings}."
        except Exception:
            result = {"error": traceback.format_exc()}
        results.append(result)
    if os.environ.get("RANK", "0") == "0":
        Path("results.json").write_text(json.dumps(results))


def nested(flat):
    """`{"a": {"b": 1}}` for `{"a.b": 1}`."""
    result = {}
    for key, value in flat.items():
        *sections, last = key.split(".")
        inner = result
        for section in sections:
            inner = inner.setdefault(section, {})
        inner[last] = value
    return result


def note_compilation():
    """Returns the list of `torch.compile`'s calls. They compile nothing, which would take minutes."""
    calls = []

    def compile_nothing(model=None, **options):
        calls.append(options.get("mode") or "default")
        return model if model is not None else lambda function: function

    torch.compile = compile_nothing
    return calls
