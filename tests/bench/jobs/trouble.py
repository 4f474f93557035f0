"""Goes wrong in its third step, as its argument says. It leaves a helper that would outlive it."""

import os
import signal
import subprocess
import sys
import time

import torch

helper = subprocess.Popen(["sleep", "600"], start_new_session=True)
with open("pids.txt", "a") as file:
    print(os.getpid(), helper.pid, file=file)
TROUBLES = {
    "none": lambda: None,
    "crash": lambda: {}["batch"],
    "hang": lambda: time.sleep(600),
    "memory": lambda: torch.empty(2**60, dtype=torch.uint8),
    "killed": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "short": sys.exit,
}
model = torch.nn.Linear(4, 2)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in range(100):
    if step == 2:
        TROUBLES[sys.argv[1]]()
    model(torch.ones(3, 4)).sum().backward()
    optimizer.step()
