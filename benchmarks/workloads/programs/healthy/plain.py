"""Models written with torch.nn alone."""

import collections
import copy
import random

import common
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn


def conv(inputs, outputs, stride=1):
    layer = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.ReLU())


def convnet():
    layers = [conv(3, 32), conv(32, 64, 2), conv(64, 64), nn.AdaptiveAvgPool2d(1)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(64, 10))


def mlp(inputs, width, outputs):
    hidden = [nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()]
    return nn.Sequential(*hidden, nn.Linear(width, outputs))


def ema_batchnorm(run):
    """Keeps an average of the weights and BatchNorm statistics that is read only after training."""
    model = convnet()
    average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.99), use_buffers=True)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    for _ in range(run.steps):
        loss = F.cross_entropy(model(torch.randn(24, 3, 32, 32)), torch.randint(10, (24,)))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        average.update_parameters(model)
        run.record(loss.item())
    with torch.no_grad():
        confidence = average.eval()(torch.randn(8, 3, 32, 32)).softmax(-1).amax(-1).mean()
    print(f"confidence of the averaged model {confidence:.3f}")


def wgan_five_critics(run):
    """WGAN with a gradient penalty; the generator steps in every fifth iteration."""
    generator, critic = mlp(64, 512, 256), mlp(256, 512, 1)
    g_optimizer = torch.optim.Adam(generator.parameters(), lr=1e-4, betas=(0.0, 0.9))
    d_optimizer = torch.optim.Adam(critic.parameters(), lr=1e-4, betas=(0.0, 0.9))
    for step in range(run.steps):
        real = torch.randn(384, 256).tanh()
        with torch.no_grad():
            fake = generator(torch.randn(384, 64))
        mixed = torch.lerp(real, fake, torch.rand(384, 1)).requires_grad_()
        (slope,) = torch.autograd.grad(critic(mixed).sum(), mixed, create_graph=True)
        loss = critic(fake).mean() - critic(real).mean() + 10 * (slope.norm(dim=1) - 1).square().mean()
        d_optimizer.zero_grad()
        loss.backward(inputs=list(critic.parameters()))
        d_optimizer.step()
        if step % 5 == 4:
            critic.requires_grad_(False)
            g_optimizer.zero_grad()
            (-critic(generator(torch.randn(384, 64))).mean()).backward()
            g_optimizer.step()
            critic.requires_grad_(True)
        run.record(loss.item())


def deferred_metrics(run):
    """Keeps metrics as tensors in a list, and sends a held-out batch's predictions to NumPy."""
    model = mlp(256, 768, 50)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    held_out, held_out_labels = torch.randn(512, 256), np.random.default_rng(0).integers(50, size=512)
    top5, entropies, accuracies = [], [], []
    for _ in range(run.steps):
        features, labels = torch.randn(512, 256), torch.randint(50, (512,))
        logits = model(features)
        loss = F.cross_entropy(logits, labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        with torch.no_grad():
            top5.append((logits.topk(5).indices == labels[:, None]).any(1).float().mean())
            entropies.append(torch.special.entr(logits.softmax(-1)).sum(-1).mean())
            accuracies.append(np.mean(model(held_out).numpy().argmax(1) == held_out_labels))
        run.record(loss.item())
    print(f"top-5 {torch.stack(top5).mean():.3f}, entropy {torch.stack(entropies).mean():.3f}")
    print(f"best held-out accuracy {max(accuracies):.3f}")


def double_dqn(run):
    """Double DQN with a target network and a replay buffer whose samples overlap between steps."""
    rng = random.Random(0)
    online = mlp(64, 640, 6)
    target = copy.deepcopy(online).requires_grad_(False)
    optimizer = torch.optim.Adam(online.parameters(), lr=1e-4)
    moves, states = 0.3 * torch.randn(6, 64), torch.randn(64, 64)
    replay = collections.deque(maxlen=1024)

    def act(states, epsilon):
        with torch.no_grad():
            greedy = online(states).argmax(1)
        actions = torch.where(torch.rand(64) < epsilon, torch.randint(6, (64,)), greedy)
        following = 0.9 * states + moves[actions] + 0.1 * torch.randn(64, 64)
        rewards = -following.square().mean(1)
        replay.extend(zip(states, actions, rewards, following, strict=True))
        return following

    for _ in range(12):
        states = act(states, epsilon=1.0)
    for step in range(run.steps):
        states = act(states, epsilon=0.1)
        before, actions, rewards, after = map(torch.stack, zip(*rng.sample(replay, 512), strict=True))
        with torch.no_grad():
            best = online(after).argmax(1, keepdim=True)
            goal = rewards + 0.99 * target(after).gather(1, best).squeeze(1)
        loss = F.smooth_l1_loss(online(before).gather(1, actions[:, None]).squeeze(1), goal)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 4 == 3:
            target.load_state_dict(online.state_dict())
        run.record(loss.item())


class CausalBlock(nn.Module):
    def __init__(self, width, length):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
        self.register_buffer("future", torch.ones(length, length, dtype=torch.bool).triu(1))

    def forward(self, x):
        q, k, v = self.qkv(self.norm1(x)).unflatten(-1, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        scores = (q @ k.mT / q.shape[-1] ** 0.5).masked_fill(self.future, float("-inf"))
        x = x + self.out((scores.softmax(-1) @ v).transpose(1, 2).flatten(2))
        return x + self.mlp(self.norm2(x))


def causal_mask(run):
    """A byte-level model whose causal mask rules out half of the attention scores, and no position."""
    blocks = [CausalBlock(128, 96) for _ in range(3)]
    model = nn.Sequential(nn.Embedding(256, 128), *blocks, nn.LayerNorm(128), nn.Linear(128, 256))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    for _ in range(run.steps):
        text = torch.randint(256, (6, 97))
        loss = F.cross_entropy(model(text[:, :-1]).flatten(0, 1), text[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        run.record(loss.item())


def compiled(run):
    """A classifier under torch.compile."""
    model = torch.compile(mlp(256, 768, 10), backend="aot_eager")
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    for _ in range(run.steps):
        loss = F.cross_entropy(model(torch.randn(768, 256)), torch.randint(10, (768,)))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        run.record(loss.item())


if __name__ == "__main__":
    common.main(ema_batchnorm, wgan_five_critics, deferred_metrics, double_dqn, causal_mask, compiled)
