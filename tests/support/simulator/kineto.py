"""Writes one simulated rank in the form of torch.profiler's Chrome trace."""

import gzip
from itertools import pairwise

import msgspec

from .faults import LostKernels
from .job import Pipeline

BASE_TIME_NS = 1_760_000_000_000_000_000
START_NS = 5_000_000_000_000  # of the job, after the base time


def write(host, folder):
    job, layout = host.job, host.job.layout
    ours = {"simulated": True, "host": f"simulated-{host.rank // job.recording.gpus_per_host}"}
    if isinstance(layout, Pipeline) and layout.annotated:
        ours["pipeline"] = {
            "schedule": f"Schedule{layout.schedule}",
            "stages": layout.stages,
            "microbatches": layout.microbatches,
        }
    events = Events(host)
    trace = {
        "schemaVersion": 1,
        "deviceProperties": [{"id": events.device, "name": "Simulated GPU", "numSms": 132}],
        "distributedInfo": _distributed_info(host),
        "tracekit": ours,
        "record_shapes": 1,
        "displayTimeUnit": "ms",
        "baseTimeNanoseconds": BASE_TIME_NS,
        "traceEvents": list(events),
        "traceName": f"rank{host.rank}.pt.trace.json",
    }
    text = msgspec.json.encode(trace).replace(b',{"ph":', b',\n{"ph":').replace(b'":', b'": ')
    path = folder / (trace["traceName"] + (".gz" if job.recording.gzip else ""))
    path.write_bytes(gzip.compress(text, compresslevel=3, mtime=0) if job.recording.gzip else text)
    return path


def _distributed_info(host):
    info = {"backend": "nccl", "rank": host.rank, "world_size": host.job.layout.ranks}
    if host.job.recording.collective_args == "none":
        return info
    groups = [
        {
            "pg_name": group.name,
            "pg_desc": group.description,
            "backend_config": "cuda:nccl",
            "pg_size": len(group.ranks),
            "ranks": list(group.ranks),
        }
        for group in host.groups.values()
    ]
    return info | {"pg_count": len(groups), "pg_config": groups, "nccl_version": "2.27.5"}


class Events:
    def __init__(self, host):
        self.host, self.recording = host, host.job.recording
        self.pid = 40_000 + host.rank
        self.device = host.rank % self.recording.gpus_per_host
        self.threads = {"main": self.pid, "autograd": self.pid + 20_000}
        self.start, self.end = host.markers[host.job.warmup].start, host.spans[-1].end
        self.offset = round(self.recording.clock_offset_us.get(host.rank, 0) * 1000)
        self.drift = self.recording.clock_drift_ppm.get(host.rank, 0) / 1e6

    def __iter__(self):
        yield from self._host()
        yield from self._device()
        if self.recording.sync_events:
            yield from self._syncs()
        yield from self._metadata()

    def _clock(self, ns):
        return START_NS + self.offset + ns + round(ns * self.drift)

    def _complete(self, category, name, pid, tid, start, end, args):
        start, end = self._clock(start), self._clock(end)
        where = {"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid}
        return where | {"ts": start / 1000, "dur": (end - start) / 1000, "args": args}

    def _flow(self, end, work, pid, tid, ns):
        flow = {"ph": end, "id": work.call.args["correlation"], "pid": pid, "tid": tid}
        flow |= {"ts": self._clock(ns) / 1000, "cat": "ac2g", "name": "ac2g"}
        return flow | {"bp": "e"} if end == "f" else flow

    def _host(self):
        for span in self.host.spans:
            if span.start >= self.start:
                thread = self.threads[span.thread]
                yield self._complete(
                    span.category, span.name, self.pid, thread, span.start, span.end, span.args
                )
        for span in self.host.queue_stalls:
            if self.start <= span.start < span.end:
                yield self._complete(span.category, span.name, -1, 0, span.start, span.end, {})

    def _device(self):
        losses = self.host.faults(LostKernels)
        marked = {}
        for work in self.host.launched:
            position = (work.start - self.start) / (self.end - self.start)
            if position < 0 or any(loss.start <= position < loss.end for loss in losses):
                continue
            launch_seen = work.call.start >= self.start
            args = dict(work.call.args) if launch_seen else {"correlation": work.call.args["correlation"]}
            args |= {"device": self.device, "context": 1, "stream": work.stream}
            if work.kind == "kernel":
                args |= {"grid": [24 if work.meeting else 1056, 1, 1], "block": [256, 1, 1]}
            has_operator = launch_seen and work.call.name != "cudaGraphLaunch"
            if has_operator or not work.meeting:  # a collective's arguments come from its operator
                args |= work.args
            row = (self.device, work.stream)
            if work.meeting and work.kind == "gpu_memcpy":
                yield from self._copies(work, row, args)
                continue
            yield self._complete(work.kind, work.name, *row, work.start, work.end, args)
            if not (self.recording.decorations and has_operator):
                continue
            yield self._flow("s", work, self.pid, self.threads[work.call.thread], work.call.start)
            yield self._flow("f", work, *row, work.start)
            if work.annotation:
                yield self._complete("gpu_user_annotation", work.annotation, *row, work.start, work.end, {})
            elif work.call.thread == "main":
                marked.setdefault((work.call.step, row), [work.start, 0])[1] = work.end
        for (step, row), (start, end) in marked.items():
            yield self._complete("gpu_user_annotation", f"ProfilerStep#{step}", *row, start, end, {})

    def _copies(self, work, row, args):
        """A collective on the copy engines: its wait leaves no record, and each peer's part is one copy."""
        began, peers = work.start + work.waited, work.members - 1
        edges = [began + (work.end - began) * index // peers for index in range(peers + 1)]
        for start, end in pairwise(edges):
            yield self._complete(work.kind, work.name, *row, start, end, args)

    def _syncs(self):
        syncs = [
            (call, stream, "Stream Sync" if stream else "Context Sync", {})
            for call, stream in self.host.syncs
        ]
        used = {work.stream for work in self.host.launched}
        for work in self.host.work:
            if work.kind == "wait" and work.stream in used and work.call.name != "cudaGraphLaunch":
                record = work.event.call.args["correlation"]
                event = {
                    "wait_on_stream": work.event.stream if self.recording.names_awaited_stream else -1,
                    "wait_on_cuda_event_record_corr_id": record,
                    "wait_on_cuda_event_id": record,
                }
                syncs.append((work.call, work.stream, "Stream Wait Event", event))
        for call, stream, kind, event in syncs:
            if call.start >= self.start:
                args = call.args | {"cuda_sync_kind": kind, **event}
                args |= {"stream": stream or -1, "device": self.device, "context": 1}
                yield self._complete("cuda_sync", kind, self.device, stream or -1, call.start, call.end, args)

    def _metadata(self):
        rows = [
            ("process_name", self.pid, 0, {"name": "python"}),
            ("process_labels", self.pid, 0, {"labels": "CPU"}),
            ("process_name", self.device, 0, {"name": "python"}),
            ("process_labels", self.device, 0, {"labels": f"GPU {self.device}"}),
        ]
        for thread, name in [("main", "python"), ("autograd", f"pt_autograd_{self.device}")]:
            tid = self.threads[thread]
            rows.append(("thread_name", self.pid, tid, {"name": f"thread {tid} ({name})"}))
        for stream in self.host.streams.values():
            rows.append(("thread_name", self.device, stream, {"name": f"stream {stream} "}))
        for name, pid, tid, args in rows:
            ts = self._clock(self.start) / 1000
            yield {"ph": "M", "name": name, "ts": ts, "pid": pid, "tid": tid, "args": args}
        yield self._complete(
            "Trace",
            "PyTorch Profiler (0)",
            "Spans",
            "PyTorch Profiler",
            self.start,
            self.end,
            {"Op count": 0},
        )
