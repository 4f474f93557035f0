"""Single events in the Chrome trace format."""

import json
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Place:
    """Where a slice was put, for a flow to attach to."""

    pid: int
    tid: int
    start: int
    end: int


def microseconds(ns: int) -> str:
    return f"{'-' if ns < 0 else ''}{abs(ns) // 1000}.{abs(ns) % 1000:03}"


def process(pid: int, name: str) -> Iterator[str]:
    yield json.dumps({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}})
    yield json.dumps({"ph": "M", "name": "process_sort_index", "pid": pid, "args": {"sort_index": pid}})


def thread(pid: int, tid: int, name: str) -> str:
    return json.dumps({"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": name}})


def slice_(place: Place, category: str, name: str, args: str = "{}") -> str:
    """`name` and `args` are JSON already."""
    return (
        f'{{"ph":"X","cat":"{category}","name":{name},"pid":{place.pid},"tid":{place.tid},'
        f'"ts":{microseconds(place.start)},"dur":{microseconds(place.end - place.start)},"args":{args}}}'
    )


def flow(category: str, number: int, source: Place, target: Place, at: int | None = None) -> Iterator[str]:
    """An arrow from the start of one slice to a time in another; by default, to its start."""
    for phase, place, time in (
        ("s", source, source.start),
        ("f", target, target.start if at is None else at),
    ):
        yield (
            f'{{"ph":"{phase}","bp":"e","cat":"{category}","name":"{category}","id":{number},'
            f'"pid":{place.pid},"tid":{place.tid},"ts":{microseconds(time)}}}'
        )
