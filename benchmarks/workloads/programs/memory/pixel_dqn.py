import collections
import copy
import os
import random
import resource

import torch
import torch.nn.functional as F
from torch import nn

with open("/proc/self/status") as status:
    in_use = next(int(row.split()[1]) for row in status if row.startswith("VmData")) * 1024
budget = in_use + 500 * 2**20
resource.setrlimit(resource.RLIMIT_DATA, (budget, budget))

torch.set_num_threads(1)
torch.manual_seed(0)
STEPS = int(os.environ.get("STEPS", 300))

net = nn.Sequential(nn.Conv2d(4, 8, 8, 8), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 100, 4))
target_net = copy.deepcopy(net)
opt = torch.optim.Adam(net.parameters(), lr=1e-4)
replay = collections.deque(maxlen=1200)
random.seed(0)
state = torch.rand(4, 84, 84)

for step in range(STEPS):
    for _ in range(8):
        action, following = random.randrange(4), torch.rand(4, 84, 84)
        replay.append((state, torch.tensor(action), state[action].mean(), following))
        state = following
    s, a, r, s2 = map(torch.stack, zip(*random.sample(replay, 8)))
    with torch.no_grad():
        goal = r + 0.9 * target_net(s2).amax(1)
    loss = F.smooth_l1_loss(net(s).gather(1, a[:, None]).squeeze(1), goal)
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 50 == 0:
        target_net.load_state_dict(net.state_dict())
    if step % 20 == 0:
        print(f"step {step} loss {loss.item():.4f}", flush=True)
