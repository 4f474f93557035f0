"""Real profiles, made in this process on the CPU."""

import torch

import tracekit


def profiled(folder, step, **options):
    step()
    with torch.profiler.profile(record_shapes=True, **options) as profile:
        step()
    profile.export_chrome_trace(str(folder / "trace.json"))
    return tracekit.load(folder)
