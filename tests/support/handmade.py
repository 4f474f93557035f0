"""Traces small enough to check by eye. Times are microseconds."""

import json

import tracekit

GEMM = "sm90_xmma_gemm_bf16"
ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)"
HOSTILE = "=1`<img src=x onerror=window.hacked=1>![d](e)`</script><a href=http://127.0.0.1:9>b</a>"
MAIN, AUTOGRAD = 1, 2
_EPOCH = 1_000_000


class Handmade:
    def __init__(self, rank=0, world_size=1, backend="nccl", **top):
        self.top = {"distributedInfo": {"rank": rank, "world_size": world_size, "backend": backend}, **top}
        self.rank, self.events, self._correlation, self._zero = rank, [], 0, _EPOCH

    def _add(self, category, name, start, end, pid, tid, args):
        event = {"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid, "args": args}
        self.events.append(event | {"ts": self._zero + start, "dur": end - start})
        return self

    def span(self, name, start, end, tid=MAIN, category="user_annotation", **args):
        return self._add(category, name, start, end, 100 + self.rank, tid, args)

    def op(self, name, start, end, tid=MAIN, **args):
        return self.span(name, start, end, tid, "cpu_op", **args)

    def frame(self, name, start, end):
        return self.span(name, start, end, category="python_function")

    def backward(self, name, start, end, number, maker=1):
        """The autograd node of the operator with this sequence number, on the `maker`-th thread."""
        args = {"Sequence number": number, "Fwd thread id": maker}
        return self.op(f"autograd::engine::evaluate_function: {name}", start, end, AUTOGRAD, **args)

    def allocate(self, at, address, size, total, tid=MAIN, reserved=9000):
        args = {"Device Type": 1, "Device Id": 0, "Addr": address, "Bytes": size}
        args |= {"Total Allocated": total, "Total Reserved": reserved}
        event = {"ph": "i", "cat": "cpu_instant_event", "name": "[memory]", "pid": 100 + self.rank}
        self.events.append(event | {"tid": tid, "ts": self._zero + at, "args": args})
        return self

    def call(self, name, start, end, tid=MAIN):
        self._correlation += 1
        return self.span(name, start, end, tid, "cuda_runtime", correlation=self._correlation)

    def steps(self, *edges, first=1):
        for number, start in enumerate(edges[:-1]):
            self.span(f"ProfilerStep#{first + number}", start, edges[number + 1])
        return self

    def step(self, number):
        """Opens a step of 1,000 us. Later times count from its start."""
        self._zero = _EPOCH + 1000 * number
        return self.span(f"ProfilerStep#{number}", 0, 1000)

    def kernel(self, launch, start, end, name=GEMM, stream=7, tid=MAIN, category="kernel", args=None):
        """Its launch call takes 5 us. With `launch=None` it has none."""
        if launch is None:
            self._correlation += 1
        else:
            self.call(
                "cudaLaunchKernel" if category == "kernel" else "cudaMemcpyAsync", launch, launch + 5, tid
            )
        linked = {"stream": stream, "device": 0, "correlation": self._correlation, **(args or {})}
        return self._add(category, name, start, end, 0, stream, linked)

    def all_reduce(self, launch, start, end, ranks=(0, 1), group="0", elements=1024, stream=20):
        args = {
            "Collective name": "allreduce",
            "Process Group Name": group,
            "Process Group Ranks": str(list(ranks)),
            "Group size": len(ranks),
            "In msg nelems": elements,
            "Out msg nelems": elements,
            "dtype": "Float",
        }
        return self.kernel(launch, start, end, ALL_REDUCE, stream, args=args)

    def write(self, folder):
        path = folder / f"rank{self.rank}_trace.json"
        path.write_text(json.dumps(self.top | {"traceEvents": self.events}))
        return path


def load(folder, *traces, **options):
    return tracekit.load([trace.write(folder) for trace in traces], cache=False, **options)


def rows(frame, *columns):
    return [tuple(row) for row in frame[list(columns)].to_numpy().tolist()]


def ledger_of(run, rank=0):
    """The causes that occur in a rank's mean step."""
    row = run.ledger().set_index("rank").loc[rank].drop("step_us")
    return {name.removesuffix("_us"): round(value, 3) for name, value in row.items() if value}


def late_rank(folder, name="gemm", skew=0):
    """Two ranks, two steps of 1,000 us. Rank 1's kernel runs 300 us longer, and rank 0 waits for it.

    Rank 1's clock is ahead by `skew`.
    """
    for rank in (0, 1):
        trace, zero = Handmade(rank, 2, host_name=f"{name}{rank}"), skew * rank
        trace.steps(zero, zero + 1000, zero + 2000)
        for at in (zero, zero + 1000):
            computed = at + 400 + 300 * rank
            trace.span(f"{name} block", at, at + 95).op(name, at + 10, at + 90).kernel(
                at + 50, at + 100, computed, name
            )
            trace.all_reduce(at + 200, computed, at + 900)
            copy = {"category": "gpu_memcpy", "args": {"bytes": 500_000}}
            trace.kernel(at + 300, at + 900, at + 950, "Memcpy DtoH (Device -> Pinned)", **copy)
            trace.call("cudaDeviceSynchronize", at + 310, at + 955)
        trace.write(folder)
    return folder
