"""A trace file as plain JSON, read without tracekit."""

import gzip
import json


class RawTrace:
    def __init__(self, path):
        self.path = path
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
            self.document = json.load(file)
        self.metadata = self.document.get("tracekit")
        self.events = sorted(
            (e for e in self.document["traceEvents"] if e["ph"] == "X"), key=lambda e: e["ts"]
        )

    def spans(self, prefix, inside=None):
        """The host's spans with such a name, optionally only those that start inside another."""
        start, end = (inside["ts"], inside["ts"] + inside["dur"]) if inside else (0, float("inf"))
        named = (e for e in self.events if e["name"].startswith(prefix) and e["cat"] != "gpu_user_annotation")
        return [event for event in named if start <= event["ts"] <= end]

    def names(self, prefix, inside=None):
        return [span["name"] for span in self.spans(prefix, inside)]

    def iterations_by_step(self):
        return {
            int(step["name"].split("#")[1]): [int(name.split()[1]) for name in self.names("iteration ", step)]
            for step in self.spans("ProfilerStep#")
        }
