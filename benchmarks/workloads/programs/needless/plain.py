"""Models written with torch.nn alone."""

import common
import torch
import torch.nn.functional as F
from torch import nn


def conv(inputs, outputs, stride=1):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.LeakyReLU(0.2))


def gan_no_detach(run):
    """A convolutional GAN on 32 x 32 images."""
    generator = nn.Sequential(
        nn.Linear(64, 64 * 8 * 8),
        nn.Unflatten(1, (64, 8, 8)),
        nn.Upsample(scale_factor=2),
        conv(64, 96),
        conv(96, 96),
        nn.ConvTranspose2d(96, 3, 4, 2, 1),
        nn.Tanh(),
    )
    critic = nn.Sequential(conv(3, 16, 2), conv(16, 32, 2), nn.Flatten(), nn.Linear(32 * 8 * 8, 1))
    g_optimizer = torch.optim.Adam(generator.parameters(), lr=1e-4, betas=(0.5, 0.999))
    d_optimizer = torch.optim.Adam(critic.parameters(), lr=1e-4, betas=(0.5, 0.999))
    for _ in range(run.steps):
        real = torch.rand(12, 3, 32, 32) * 2 - 1
        fake = generator(torch.randn(12, 64))  # cause: gan_no_detach
        fake_score = critic(fake.detach() if run.fixed else fake)  # cause: gan_no_detach
        d_loss = F.softplus(-critic(real)).mean() + F.softplus(fake_score).mean()
        d_optimizer.zero_grad()
        d_loss.backward(retain_graph=not run.fixed)  # cause: gan_no_detach
        d_optimizer.step()

        g_loss = F.softplus(-critic(fake)).mean()
        g_optimizer.zero_grad()
        g_loss.backward(inputs=list(generator.parameters()))
        g_optimizer.step()
        run.record(d_loss.item() + g_loss.item())


class SceneNet(nn.Module):
    def __init__(self, with_masks):
        super().__init__()
        self.with_masks = with_masks
        self.trunk = nn.Sequential(conv(3, 32), conv(32, 64, 2), conv(64, 64))
        self.classifier = nn.Linear(64, 10)
        self.decoder = nn.Sequential(nn.Upsample(scale_factor=2), conv(64, 64), nn.Conv2d(64, 21, 1))

    def forward(self, images):
        features = self.trunk(images)
        outputs = {"logits": self.classifier(features.mean((2, 3)))}
        if self.with_masks:
            outputs["masks"] = self.decoder(features).softmax(1)  # cause: unread_head
        return outputs


def unread_head(run):
    """Trains a two-headed scene model on a data set that has class labels only."""
    model = SceneNet(with_masks=not run.fixed)  # cause: unread_head
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    for _ in range(run.steps):
        images, labels = torch.randn(20, 3, 32, 32), torch.randint(10, (20,))
        loss = F.cross_entropy(model(images)["logits"], labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        run.record(loss.item())


def distance_bias(heads, length):
    """A causal attention bias that falls with the logarithm of the distance."""
    positions = torch.arange(length)
    distance = positions[:, None] - positions[None, :]  # cause: bias_per_layer
    slopes = torch.linspace(0.25, 2.0, heads)[:, None, None]
    bias = -torch.log1p(slopes * distance.abs())  # cause: bias_per_layer
    return bias.masked_fill(distance < 0, float("-inf"))[None]  # cause: bias_per_layer


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))

    def forward(self, x, bias=None):
        if bias is None:
            bias = distance_bias(self.heads, x.shape[1])  # cause: bias_per_layer
        q, k, v = self.qkv(self.norm1(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, attn_mask=bias)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(self.norm2(x))


def bias_per_layer(run):
    """A byte-level language model with a distance bias in place of position embeddings."""
    length, width, heads = 448, 64, 4
    embedding, head = nn.Embedding(256, width), nn.Linear(width, 256)
    blocks = nn.ModuleList(Block(width, heads) for _ in range(4))
    optimizer = torch.optim.AdamW(nn.ModuleList([embedding, blocks, head]).parameters(), lr=1e-3)
    bias = distance_bias(heads, length) if run.fixed else None
    for _ in range(run.steps):
        text = torch.randint(256, (1, length + 1))
        x = embedding(text[:, :-1])
        for block in blocks:
            x = block(x, bias)
        loss = F.cross_entropy(head(x).flatten(0, 1), text[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        run.record(loss.item())


class Agent(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk = nn.Sequential(conv(4, 32, 2), conv(32, 64, 2), conv(64, 64), nn.Flatten())
        self.actor, self.critic = nn.Linear(64 * 6 * 6, 4), nn.Linear(64 * 6 * 6, 1)

    def policy(self, frames):
        return self.actor(self.trunk(frames))  # cause: trunk_twice

    def value(self, frames):
        return self.critic(self.trunk(frames)).squeeze(-1)  # cause: trunk_twice

    def forward(self, frames):
        features = self.trunk(frames)
        return self.actor(features), self.critic(features).squeeze(-1)


def trunk_twice(run):
    """Actor-critic on a game of one move: pick the brightest of four frames."""
    agent = Agent()
    optimizer = torch.optim.SGD(agent.parameters(), lr=0.01)
    for _ in range(run.steps):
        frames = torch.rand(96, 4, 24, 24) * torch.rand(96, 4, 1, 1)
        if run.fixed:
            logits, values = agent(frames)
        else:
            logits = agent.policy(frames)  # cause: trunk_twice
            values = agent.value(frames)  # cause: trunk_twice
        policy = torch.distributions.Categorical(logits=logits)
        actions = policy.sample()
        rewards = (actions == frames.mean((2, 3)).argmax(1)).float()
        advantage = rewards - values.detach()
        loss = -(advantage * policy.log_prob(actions)).mean() + 0.5 * F.mse_loss(values, rewards)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        run.record(loss.item())


def corpus_wide_padding(run):
    """An LSTM tagger on a corpus with one very long sentence."""
    batch_size, longest = 24, 120
    lengths = torch.randint(20, 41, (batch_size * run.steps,)).tolist()
    corpus = [torch.randint(1, 2000, (n,)) for n in [*lengths, longest]]
    words = nn.utils.rnn.pad_sequence(corpus, batch_first=True)  # cause: corpus_wide_padding
    tags = torch.where(words == 0, -100, words % 12)
    embedding = nn.Embedding(2000, 96, padding_idx=0)
    lstm, head = nn.LSTM(96, 160, num_layers=2, batch_first=True), nn.Linear(160, 12)
    optimizer = torch.optim.Adam(nn.ModuleList([embedding, lstm, head]).parameters(), lr=1e-3)
    for step in range(run.steps):
        rows = slice(step * batch_size, (step + 1) * batch_size)
        width = max(lengths[rows]) if run.fixed else longest  # cause: corpus_wide_padding
        x, y = words[rows, :width], tags[rows, :width]  # cause: corpus_wide_padding
        states, _ = lstm(embedding(x))  # cause: corpus_wide_padding
        loss = F.cross_entropy(head(states).flatten(0, 1), y.flatten(), ignore_index=-100)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        run.record(loss.item())


if __name__ == "__main__":
    common.main(gan_no_detach, unread_head, bias_per_layer, trunk_twice, corpus_wide_padding)
