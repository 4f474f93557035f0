"""A real autograd device thread, and a mock of torch.cuda: what a GPU changes for the collector."""

import contextlib
import sys
import threading
import time
import types

import loops
import torch
from loops import iterations, loss_of, network, sgd, update


class _ToDevice(torch.autograd.Function):
    """The engine picks a node's thread by the device of its gradient, so this runs on the device thread."""

    threads = set()  # noqa: RUF012

    @staticmethod
    def forward(ctx, loss):
        return torch._C._acc.create_empty_tensor((1,), torch.float32)

    @staticmethod
    def backward(ctx, _):
        _ToDevice.threads.add(threading.get_ident())
        with torch.enable_grad():  # as activation recomputation does
            torch.autograd.backward(torch.ones(2, requires_grad=True).sum())
        return torch.ones(())


class _FromDevice(torch.autograd.Function):
    @staticmethod
    def forward(ctx, _):
        return torch.zeros(())

    @staticmethod
    def backward(ctx, _):
        return torch._C._acc.create_empty_tensor((1,), torch.float32)


def on_device_thread(loop, **arguments):
    """Runs a loop of loops.py with a nested backward pass, on a device thread, in each of its passes."""
    set_up = getattr(torch.utils.backend_registration, "_setup_privateuseone_for_python_backend", None)
    if set_up is None:
        print("no Python backends")
        return
    set_up("pretend")
    torch.pretend.get_amp_supported_dtype = lambda: [torch.bfloat16]  # torch's recomputation asks.

    def loss_through_device(model):
        loss = loss_of(model)
        return loss + _FromDevice.apply(_ToDevice.apply(loss))

    loops.loss_of = loss_through_device
    getattr(loops, loop)(**arguments)
    assert loop == "inference" or _ToDevice.threads - {threading.get_ident()}


def mock_graphs():
    """torch's own CUDAGraph class, over methods that do nothing. Returns the graphs that get reset."""
    was_reset = []

    class Native:
        def __new__(cls, *_):
            return object.__new__(cls)

        def capture_begin(self, *args, **kwargs):
            pass

        capture_end = capture_begin

        def replay(self):
            time.sleep(0.0001)

        def reset(self):
            was_reset.append(self)

    if torch.backends.cuda.is_built():
        print("cannot mock")
        sys.exit(0)
    torch.cuda.CUDAGraph.__bases__ = (Native,)
    return was_reset


def captured_graph(work):
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    work()
    graph.capture_end()
    return graph


def graphed(captured):
    mock_graphs()
    model = network()
    if captured == "layers":
        return _graphed_layers(model)
    optimizer = sgd(model)
    for number in iterations(8):
        if number == 0:
            update(model, optimizer)
            continue
        if number == 1 and captured == "passes":
            graph = captured_graph(lambda: loss_of(model).backward())
        elif number == 1:
            graph = captured_graph(lambda: update(model, optimizer))
        graph.replay()
        if captured == "passes":
            optimizer.step()
    return None


def _graphed_layers(model):
    """Graphs are made before the optimizer, by a library that runs many passes to do so."""
    with open("graph.py", "w") as file:
        file.write("def make_graphed_callables(work):\n    for _ in range(20):\n        work()\n")
    library = type(sys)("transformer_engine.pytorch")
    library.__path__ = ["."]
    sys.modules["transformer_engine"] = sys.modules[library.__name__] = library
    from transformer_engine.pytorch.graph import make_graphed_callables

    make_graphed_callables(lambda: torch.autograd.grad(loss_of(model), list(model.parameters())))
    optimizer = sgd(model)
    for _ in iterations(8):
        update(model, optimizer)


class MockCuda:
    """Four GPUs, of which the job uses the third, while the current device stays 0. Logs each touch."""

    def __init__(self, step_ms):
        self.log = []
        self.queued_ms = 0.0
        self.current = 0
        self._step_ms = step_ms
        cuda = torch.cuda
        cuda.is_initialized = lambda: True
        cuda.is_current_stream_capturing = lambda: False
        cuda.device_count = lambda: 4
        cuda.memory_reserved = lambda gpu: 1
        cuda.max_memory_allocated = lambda gpu=None: 1000 * self._touch("memory", gpu)
        cuda.get_device_properties = lambda gpu=None: types.SimpleNamespace(
            total_memory=8000, uuid=f"card-{gpu}"
        )
        torch._C._cuda_hasPrimaryContext = lambda gpu: gpu == 2
        cuda.synchronize = lambda gpu=None: self._touch("synchronize", gpu)
        cuda.current_stream = lambda gpu=None: _MockStream(self, self._touch("stream", gpu))
        cuda.Event = lambda enable_timing: _MockEvent(self)
        cuda.device = self._on_device
        prepare = torch.autograd.profiler.profile._prepare_trace

        def prepare_as_for_cuda(profiler):
            prepare(profiler)
            profiler.use_device = "cuda"

        torch.autograd.profiler.profile._prepare_trace = prepare_as_for_cuda

    def queue_step(self):
        self.queued_ms += self._step_ms

    def _touch(self, what, gpu=None):
        gpu = self.current if gpu is None else gpu
        self.log.append(f"{what}:{gpu}")
        return gpu

    @contextlib.contextmanager
    def _on_device(self, gpu):
        before, self.current = self.current, gpu
        yield
        self.current = before


class _MockStream:
    def __init__(self, cuda, gpu):
        self._cuda, self.gpu = cuda, gpu

    def query(self):
        self._cuda._touch("query", self.gpu)
        return True


class _MockEvent:
    def __init__(self, cuda):
        self._cuda = cuda

    def record(self, stream):
        self._cuda._touch("record", stream.gpu)
        self.at_ms = self._cuda.queued_ms

    def query(self):
        self._cuda._touch("query")
        return True

    def elapsed_time(self, end):
        return end.at_ms - self.at_ms


def _no_figures(gpu):
    raise RuntimeError("CUDAPluggableAllocator does not yet support getDeviceStats")


def without_set_device(steps, step_ms, pluggable_allocator=False):
    from tracekit_collectors import hooks

    model = network()
    optimizer = sgd(model)
    cuda = MockCuda(step_ms)
    if pluggable_allocator:
        torch.cuda.memory_reserved = torch.cuda.max_memory_allocated = _no_figures
    for _ in iterations(steps):
        cuda.queue_step()
        update(model, optimizer)
    hooks.stop(failed=True)
    print(*cuda.log)


def recompiling(at):
    """The steps in `at` compile, and are slow."""
    model = network()
    optimizer = sgd(model)
    double = torch.compile(lambda tensor: tensor * 2, backend="eager", dynamic=False)
    for number in iterations(12):
        if number in at:
            double(torch.ones(number + 2))
            time.sleep(0.2)
        update(model, optimizer)
