# ruff: noqa: E402
import time

started = time.perf_counter()

import contextlib
import json
import os
import tempfile

import torch
import torch.nn.functional as F
from torch import nn

timers = dict.fromkeys(
    ["imports", "loading", "training_steps", "evaluation", "generation", "checkpoints"], 0.0
)
timers["imports"] = time.perf_counter() - started
torch.set_num_threads(1)
torch.manual_seed(0)
STEPS = int(os.environ.get("STEPS", 320))


@contextlib.contextmanager
def timed(name):
    start = time.perf_counter()
    yield
    timers[name] += time.perf_counter() - start


class Arena:
    def __init__(self, count):
        self.state = torch.randn(count, 16)
        self.moves = 0.3 * torch.randn(6, 16)

    def step(self, action):
        self.state = 0.95 * self.state + self.moves[action] + 0.05 * torch.randn_like(self.state)
        return -self.state.square().mean(1)


@torch.no_grad()
def play(arena, length, greedy=False):
    rows = []
    for _ in range(length):
        state = arena.state
        out = policy(state)
        dist = torch.distributions.Categorical(logits=out[:, :6])
        action = out[:, :6].argmax(1) if greedy else dist.sample()
        rows.append((state, action, dist.log_prob(action), out[:, 6], arena.step(action)))
    return [torch.stack(column) for column in zip(*rows, strict=False)]


with timed("loading"):
    policy = nn.Sequential(nn.Linear(16, 384), nn.Tanh(), nn.Linear(384, 384), nn.Tanh(), nn.Linear(384, 7))
    opt = torch.optim.Adam(policy.parameters(), lr=3e-4)
    arena = Arena(16)

with tempfile.TemporaryDirectory() as root:
    for iteration in range(max(1, STEPS // 8)):
        with timed("generation"):
            states, actions, old_logp, values, returns = play(arena, 128)
            for t in reversed(range(127)):
                returns[t] += 0.9 * returns[t + 1]
            states, actions, old_logp, values, returns = (
                x.flatten(0, 1) for x in (states, actions, old_logp, values, returns)
            )
            advantage = returns - values
            advantage = (advantage - advantage.mean()) / advantage.std()
        with timed("training_steps"):
            for rows in torch.cat([torch.randperm(2048), torch.randperm(2048)]).split(512):
                out = policy(states[rows])
                ratio = (-F.cross_entropy(out[:, :6], actions[rows], reduction="none") - old_logp[rows]).exp()
                gain = torch.min(ratio * advantage[rows], ratio.clamp(0.8, 1.2) * advantage[rows]).mean()
                loss = 0.5 * F.mse_loss(out[:, 6], returns[rows]) - gain
                opt.zero_grad()
                loss.backward()
                opt.step()
        if iteration % 10 == 9:
            with timed("evaluation"):
                print("reward", play(Arena(16), 500, greedy=True)[-1].mean().item())
            with timed("checkpoints"):
                torch.save(
                    {"policy": policy.state_dict(), "opt": opt.state_dict()},
                    os.path.join(root, f"{iteration}.pt"),
                )

timers["total"] = time.perf_counter() - started
print("TIMERS " + json.dumps({name: round(value, 3) for name, value in timers.items()}))
