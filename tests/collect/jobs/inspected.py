"""Jobs that would notice if their inspected steps, 6 and 7, were any different."""

import cProfile
import hashlib
import os
import sys
import time
import weakref

import gpus
import torch
from loops import network, sgd, update
from parallel import ranks
from torch import nn

PASSWORD = "hunter2-secret"


def exact():
    """Prints all that could differ. In `eval`, the encoder has a fast path that any mode would switch off."""
    encoder = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    model = nn.Sequential(nn.Linear(16, 16), nn.BatchNorm1d(6), nn.Dropout(0.3), nn.Linear(16, 5))
    words, optimizer = nn.Embedding(9, 16, padding_idx=0), torch.optim.AdamW(model.parameters())
    for _ in range(10):
        with torch.no_grad():
            tokens = torch.randint(9, (4, 6))
            x = encoder(words(tokens), src_key_padding_mask=torch.arange(6).expand(4, 6) > 3)
        with torch.autocast("cpu", torch.bfloat16), torch.profiler.record_function(PASSWORD):
            loss = nn.functional.cross_entropy(model(x).flatten(0, 1), tokens.flatten() % 5) * 0.123456
        loss.backward()
        optimizer.step()
        state = [torch.get_rng_state(), *model.state_dict().values()]
        print(loss.item().hex(), hashlib.md5(b"".join(one.numpy().tobytes() for one in state)).hexdigest())


def lifetimes():
    """Prints whether each tensor is gone as soon as the script lets go of it."""
    model, words = network(), nn.Embedding(9, 8)
    optimizer = sgd(model)
    for _ in range(10):
        tokens = torch.randint(9, (4, 6))
        x = words(tokens)
        out = model(x)
        references = [
            weakref.ref(tokens),
            weakref.ref(x),
            weakref.ref(out),
            weakref.ref(out.untyped_storage()),
        ]
        out.sum().backward()
        optimizer.step()
        del tokens, x, out
        print([reference() is None for reference in references])


def compiled(backend):
    model = network()
    fast, optimizer = torch.compile(model, backend=backend), sgd(model)
    for _ in range(10):
        print(update(fast, optimizer).item().hex(), torch._dynamo.utils.counters["frames"]["total"])


def sharded():
    def work():
        from torch.distributed.fsdp import fully_shard

        model = network()
        for part in (model[0], model):
            fully_shard(part)
        optimizer = torch.optim.AdamW(model.parameters())
        losses = [update(model, optimizer).item().hex() for _ in range(9)]
        sys.stdout.write(f"{torch.distributed.get_rank()} {losses}\n")
        sys.stdout.flush()

    ranks(2, work)


def disturbed(by):
    model = network()
    optimizer = sgd(model)
    observer, profiler = torch.profiler.ExecutionTraceObserver(), cProfile.Profile()
    if by == "an observer from the start":
        observer.register_callback("own.json")
    for step in range(10):
        if step == 6 and by == "an observer":
            observer.register_callback("own.json")
        if step == 6 and by.startswith("an observer"):
            observer.start()
        if step == 7 and by == "a profiler":
            with torch.profiler.profile() as own:
                torch.ones(3).sum()
            print(sorted({event.name for event in own.events() if event.cpu_parent is None}))
        if step == 6 and by == "cProfile":
            profiler.enable()
        if step == 7 and by == "a capture":
            gpus.mock_graphs()
            gpus.captured_graph(lambda: print(sys.gettrace()))
        if step == 6 and by == "a fork" and not os.fork():
            update(model, optimizer)
            os._exit(0)
        if step == 5 and by in ("a failure", "slowness"):
            _break(by)
        if step == 7 and by == "slowness":
            time.sleep(0.06)
        if step == 7 and by == "the end":
            return
        update(model, optimizer)
    print(sys.gettrace(), sys.getprofile() is (profiler if by == "cProfile" else None))
    profiler.disable()
    observer.unregister_callback()


def _break(by):
    from tracekit_collectors.recording.dataflow import inspector, tracer

    if by == "slowness":
        inspector.LEAST_SECONDS, inspector.MOST_STEPS = 0, -2
    else:
        tracer.Tracer._module_called = lambda *_: 1 / 0
