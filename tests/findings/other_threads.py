"""A small real loop beside other threads, profiled into FOLDER/NAME.

python other_threads.py FOLDER
"""

import hashlib
import json
import sys
import threading
import time
from pathlib import Path

import torch

import tracekit

HISTORY = [{"step": step, "loss": step / 7} for step in range(40_000)]


def write_logs(done):
    while not done.is_set():
        json.dumps(HISTORY)  # holds the GIL
        time.sleep(0.001)


def hash_files(done):
    content = bytes(1 << 25)
    while not done.is_set():
        hashlib.sha256(content)  # releases the GIL


def idle(done):
    done.wait()


def train(name, *targets, pieces):
    """The training thread itself both holds the GIL and sleeps, which is no other thread's fault."""
    done = threading.Event()
    threads = [threading.Thread(target=target, args=[done], name=target.__name__) for target in targets]
    model = torch.nn.Linear(8, 8)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    with tracekit.profile(Path(sys.argv[1], name), wait=0, active=4, inspect=False):
        for step in range(6):
            for _ in range(pieces):
                sum(range(200_000))
                time.sleep(0.004)
            model(torch.ones(4, 8)).mean().backward()
            optimizer.step()
            for thread in threads if step == 0 else ():
                thread.start()
        done.set()
    for thread in threads:
        thread.join()


if __name__ == "__main__":
    torch.set_num_threads(1)
    train("holding", idle, write_logs, pieces=4)
    # A pause of the whole machine can pass for a wait of some milliseconds. In long steps that is no finding.
    train("harmless", idle, hash_files, pieces=40)
