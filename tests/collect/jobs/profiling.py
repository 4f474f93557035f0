"""Scripts that run a profiler of their own, torch's or ours."""

import os
import signal

import torch
from loops import iterations, network, sgd, update
from torch.profiler import profile, record_function, schedule


def own_schedule(wait, repeat=1, name="rank0_trace.json"):
    def save(profiler):
        folder = f"profilers/iteration_{profiler.step_num}"
        os.makedirs(folder, exist_ok=True)
        profiler.export_chrome_trace(f"{folder}/{name}")
        print(sorted(event.key for event in profiler.key_averages()))

    os.mkdir("profilers")
    model = network()
    optimizer = sgd(model)
    with profile(
        schedule=schedule(wait=wait, warmup=1, active=2, repeat=repeat), on_trace_ready=save
    ) as profiler:
        for _ in iterations(12):
            update(model, optimizer)
            profiler.step()


def own_block(at, exports):
    model = network()
    optimizer = sgd(model)
    for number in iterations(9):
        if number != at:
            update(model, optimizer)
            continue
        with record_function("outlives our window"), profile() as profiler, record_function("theirs"):
            update(model, optimizer)
    assert any(event.key == "theirs" for event in profiler.key_averages())
    if exports:
        profiler.export_chrome_trace("own.json")


def own_inference():
    with profile(), torch.no_grad(), record_function("theirs"):
        network()(torch.randn(4, 8))


def long_annotation():
    model = network()
    optimizer = sgd(model)
    span = None
    for number in iterations(12):
        if number == 3:
            span = record_function("epoch").__enter__()
        if number == 7:
            span.__exit__(None, None, None)
        update(model, optimizer)


def in_script(by_hand=False, ends=None, **options):
    import tracekit

    model = network()
    optimizer = sgd(model)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2)
    with tracekit.profile("inside", **options) as run:
        for number in iterations(8):
            if ends == "terminate" and number == 5:
                os.kill(os.getpid(), signal.SIGTERM)
            if ends == "raise" and number == 5:
                raise ValueError("the script's own")
            update(model, optimizer)
            scheduler.step()
            if by_hand:
                update(model, optimizer)
                run.step()
    print(*(path.name for path in run.files))


def device_choice(device):
    """Pretends that the job has used a device, as far as choosing the profiler's arguments goes."""
    from tracekit_collectors.protocol.options import Options
    from tracekit_collectors.recording.window import profiler_arguments

    kinds = torch.profiler.ProfilerActivity
    torch.profiler.supported_activities = lambda: {kinds.CPU, kinds.CUDA, kinds.XPU}
    if device:
        getattr(torch, device).is_initialized = lambda: True
    arguments = profiler_arguments(Options())
    print(*(kind.name for kind in arguments["activities"]), "experimental_config" in arguments)
