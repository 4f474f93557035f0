"""What sampling the Python stack costs a profiled step.

    python benchmarks/sampler_overhead.py

The model is dispatch-bound, which is the worst case: the training thread wants the GIL all the time. One
process profiles short turns with the sampler on and off in turn, so that both see the same load. The figure
is the median ratio over the rounds. Exits 1 above 2%. Run it on an idle machine: on a busy one, a thread
that waits for the GIL also loses its core.
"""

import sys
import time
from types import SimpleNamespace

import numpy as np
import torch

from tracekit_collectors.protocol.options import Options
from tracekit_collectors.recording.sampler import StackSampler

ROUNDS = 30
STEPS_PER_TURN = 3
LIMIT = 0.02


def dispatch_bound_step():
    """Six small transformer layers, whose calls nest as deeply as a real model's."""
    layer = torch.nn.TransformerEncoderLayer(32, 2, 64, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 6)
    optimizer = torch.optim.AdamW(model.parameters())
    batch = torch.ones(2, 4, 32)

    def step():
        model(batch).mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def timed_turn(step, lines):
    """Per step: the seconds, the CPU seconds of all threads, and the samples."""
    sampler = StackSampler(SimpleNamespace(options=Options(lines=lines)))
    began = np.array([time.perf_counter(), time.process_time()])
    for _ in range(STEPS_PER_TURN):
        step()
    seconds = np.array([time.perf_counter(), time.process_time()]) - began
    samples = len(sampler.stop().get("samples", {}).get("stack", ()))
    return np.append(seconds, samples) / STEPS_PER_TURN


def one_round(step):
    """The means with and without the sampler. The order cancels any drift, such as the profiler's growth."""
    with torch.profiler.profile(record_shapes=True):
        step()
        turns = [timed_turn(step, lines) for lines in (True, False, False, True)]
    return (turns[0] + turns[3]) / 2, (turns[1] + turns[2]) / 2


def main():
    torch.set_num_threads(1)
    step = dispatch_bound_step()
    timed_turn(step, lines=True)
    sampled, plain = np.array([one_round(step) for _ in range(ROUNDS)]).transpose(1, 2, 0)
    low, cost, high = np.percentile(sampled[0] / plain[0] - 1, [25, 50, 75])
    cpu_us = 1e6 * np.median((sampled[1] - plain[1]) / sampled[2])
    print(f"profiled step: {1000 * np.median(plain[0]):.1f} ms, with {np.median(sampled[2]):.1f} samples")
    print(f"added by the sampler: {cost:+.1%} (quartiles of {ROUNDS} rounds: {low:+.1%} and {high:+.1%})")
    print(f"CPU time per sample, of all threads: {cpu_us:.0f} us")
    sys.exit(bool(cost > LIMIT))


if __name__ == "__main__":
    main()
