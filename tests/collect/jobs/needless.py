"""Loops with needless work, and loops that only look so. A comment `cause:` marks what must be found.

Each case is a generator that builds its model, and then yields a loss for every step. They share one job.
"""

import itertools
import random
import zlib

import numpy as np
import torch
import torch.distributed as dist
import torch.distributed.nn.functional
import torch.nn.functional as F
from parallel import ranks
from torch import nn
from torch.utils.checkpoint import checkpoint

WIDTH = 12
trained = []


def layer(*, train=True, out=WIDTH):
    linear = nn.Linear(WIDTH, out)
    trained.extend(linear.parameters() if train else linear.requires_grad_(False).parameters())
    return linear


def batch():
    return torch.randn(5, WIDTH)


def cases(names):
    running = [globals()[name]() for name in names]
    for case in running:
        next(case)
    optimizer = torch.optim.SGD(trained, lr=0.001)
    anchor = layer()
    optimizer.add_param_group({"params": anchor.parameters()})
    for _ in range(8):
        sum((next(case) for case in running), anchor(batch()).mean()).backward()
        optimizer.step()
        optimizer.zero_grad()


# Needless work.


def teacher_with_gradients():
    student, teacher = layer(), nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH))
    while True:
        x = batch()
        target = teacher(x)  # cause: STRAY_GRADIENTS
        yield F.mse_loss(student(x), target)


def unread_head():
    body, head = layer(), layer()
    while True:
        hidden = body(batch())
        _extra = head(hidden).relu_().mean()  # cause: UNREAD_RESULT
        yield hidden.square().mean()


def input_gradient():
    frozen, head = layer(train=False), layer()
    while True:
        hidden = frozen(batch().requires_grad_())  # cause: INPUT_GRADIENT
        yield (hidden + head.bias).square().mean()


def last_position():
    head = layer(out=20)
    while True:
        logits = head(torch.randn(3, 16, WIDTH)).float()  # cause: UNREAD_ROWS
        yield logits[:, -1].square().mean()


def masked_positions():
    head = layer(out=20)
    while True:
        scores = head(torch.randn(3, 16, WIDTH)).log_softmax(-1)  # cause: UNREAD_ROWS
        yield scores[(torch.arange(48) < 9).view(3, 16)].mean()


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.scale = layer(), layer(), 0.5

    def forward(self, x):
        return self.second(self.first(x) * self.scale + 1e-9)


def second_pass_for_a_metric():
    model = Scaled()
    while True:
        x = batch()
        with torch.no_grad():
            before = model(x)  # cause: SAME_IN_STEP
        before.max().item()
        yield model(x).mean()


class Masked(Scaled):
    def forward(self, x):
        return self.second(x * (2.0 if x.isfinite().all() else 3.0))


def prefetched_batch():
    """The batch is made a step ahead, a loop in plain Python runs first, and the model tests a value."""
    model, x = Masked(), batch()
    while True:
        total = 0
        for number in range(3000):
            total += number
        loss = model(x).mean()
        with torch.no_grad():
            model(x).max().item()  # cause: SAME_IN_STEP
        x = batch()
        yield loss


def shared_trunk():
    trunk = layer()
    while True:
        x = batch()
        first = trunk(x)
        second = trunk(x)  # cause: SAME_IN_STEP
        yield first.mean() + second.square().mean()


def constant_input():
    encoder, head, prompts = layer(train=False), layer(), batch()
    while True:
        features = encoder(prompts * 2.0)  # cause: SAME_EVERY_STEP
        yield head(features).mean()


def generation():
    words, head = nn.Embedding(WIDTH, WIDTH).requires_grad_(False), layer()
    model = nn.Sequential(words, head)
    while True:
        tokens = torch.randint(WIDTH, (2, 7))
        for _ in range(4):
            scores = model(tokens)  # cause: NO_CACHE
            tokens = torch.cat([tokens, scores.mean(1).argmax(-1, keepdim=True)], 1)
        yield scores.mean()


def whole_pass_twice():
    def train():
        model = nn.Linear(WIDTH, WIDTH)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for _ in range(8):
            x = batch()
            output = model(x)
            with torch.no_grad():
                model(x)[0, 0].item()  # cause: SAME_IN_STEP
            output.backward(x)
            optimizer.step()
            optimizer.zero_grad()

    train()


def missing_detach(set_to_none):
    generator, critic = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)), nn.Linear(WIDTH, 1)
    for_critic, for_generator = (torch.optim.SGD(one.parameters(), lr=0.01) for one in (critic, generator))
    for _ in range(8):
        fake = generator(batch())
        loss = critic(fake).mean() - critic(batch()).mean()  # cause: DISCARDED_BACKWARD
        for_critic.zero_grad()
        loss.backward(retain_graph=True)
        for_critic.step()
        for_generator.zero_grad(set_to_none=set_to_none)
        critic(fake).mean().backward()  # cause: DISCARDED_GRADIENTS
        for_generator.step()


class Encoder(nn.Module):
    def __init__(self, padding_idx):
        super().__init__()
        self.words, self.mix = nn.Embedding(50, 64, padding_idx=padding_idx), nn.Linear(64, 50)
        self.bias = nn.Embedding(40, 1)

    def forward(self, tokens, attention_mask=None):
        words, index = self.words(tokens), torch.arange(40)
        bias = self.bias((index[:, None] - index).clamp(min=0))  # Relative positions are no padded rows.
        return self.mix(words + bias.mean())


def padded(ruled_out_by):
    """Rows of 2, 4, 6 and 8 tokens, in 40 positions. With a `prompt`, the rows are full."""
    model = Encoder(padding_idx=0 if ruled_out_by == "padding_idx" else None)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    lengths = [40] * 4 if ruled_out_by == "prompt" else [2, 4, 6, 8]
    for _ in range(8):
        rows = [torch.randperm(49)[:length] + 1 for length in lengths]
        tokens = torch.stack([F.pad(row, (0, 40 - len(row))) for row in rows])  # cause: PADDING
        real = torch.arange(40) < torch.tensor(lengths)[:, None]
        scores = model(tokens, real if ruled_out_by == "mask" else None)
        ignored = {"ignore_index": ~real, "prompt": torch.arange(40) < 30}.get(ruled_out_by)
        labels = tokens if ignored is None else tokens.masked_fill(ignored, -100)
        F.cross_entropy(scores.flatten(0, 1), labels.flatten()).backward()
        optimizer.step()


def frozen_under_ddp(bucket_view):
    def work():
        tower, head = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        model = nn.Sequential(tower, nn.ReLU(), head)
        model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=bucket_view)
        optimizer = torch.optim.SGD(head.parameters(), lr=0.01)
        for _ in range(8):
            model(batch()).mean().backward()  # cause: STRAY_GRADIENTS
            optimizer.step()
            optimizer.zero_grad()

    ranks(2, work)


def data_parallel(data):
    def work():
        if data == "split layers":
            model = SplitLayer()
        else:
            model = nn.parallel.DistributedDataParallel(OwnHalf() if data == "halved inside" else layer())
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        rows = torch.randn(48, WIDTH, generator=torch.Generator().manual_seed(0))
        rows = torch.ones(48, WIDTH) if data == "made up" else rows
        sampler = torch.utils.data.DistributedSampler(rows) if data == "split" else None
        loader = torch.utils.data.DataLoader(rows, 2, sampler=sampler)  # cause: duplicate_data
        for x in itertools.islice(loader, 8):
            model(x).mean().backward()
            optimizer.step()

    ranks(2, work)


class SplitLayer(nn.Module):
    """Tensor parallelism by hand, with one all-reduce in each direction."""

    def __init__(self):
        super().__init__()
        self.up = layer(out=16384)

    def forward(self, x):
        return torch.distributed.nn.functional.all_reduce(self.up(x))


class OwnHalf(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = layer()

    def forward(self, x):
        return self.inner(x[dist.get_rank()])


# Work that is needed.


def read_by_python():
    heads = [layer(train=False) for _ in range(5)]
    while True:
        x = batch()
        heads[0](x).sum().item()
        heads[1](x).tolist()
        np.asarray(heads[2](x))
        bool(heads[3](x).any())
        heads[4](x).data_ptr()
        yield 0


def read_by_an_extension():
    """pybind11 functions look like this one."""
    from msgspec import to_builtins

    head, other = layer(train=False), layer(train=False)
    while True:
        named = head(batch())
        to_builtins([named, other(batch()) * 2], builtin_types=[torch.Tensor])
        yield 0


def kept_for_later():
    head, history = layer(train=False), []
    while True:
        history.append(head(batch())[0])
        yield 0


def read_in_the_next_step():
    head, previous = layer(train=False), torch.zeros(5, WIDTH)
    model = layer()
    while True:
        loss = model(previous).mean()
        previous = head(batch())
        yield loss


def chosen_by_a_value():
    encoder, constant = layer(train=False), batch()
    while True:
        for _ in range(2):
            coin = torch.rand(())
            encoder(constant * (2.0 if coin > 0.5 else 3.0)).sum().item()
        yield 0


def running_statistics():
    head, norm = layer(train=False), nn.BatchNorm1d(WIDTH)
    other, mean = layer(train=False), torch.zeros(WIDTH)
    last, total, constant = layer(train=False), torch.zeros(WIDTH), batch()
    norm.requires_grad_(False)
    while True:
        norm(head(batch()))
        mean = 0.9 * mean + 0.1 * other(batch()).mean(0)
        total[:3] += last(constant + total).sum(0)[:3]
        yield 0


def partial_writes():
    first, second, model = layer(train=False), layer(train=False), layer()
    while True:
        both = torch.empty(10, WIDTH)
        both[:5] = first(batch())
        both[5:].copy_(second(batch()))
        both[0].zero_()
        yield model(both).mean()


def rare_optimizer():
    model = nn.Linear(WIDTH, WIDTH)
    _for_later = torch.optim.SGD(model.parameters(), lr=0.1)
    constant = batch()
    while True:
        with torch.no_grad():
            model(constant).sum().item()
        yield model(batch()).mean()


def updated_by_hand():
    model = nn.Linear(WIDTH, WIDTH)
    while True:
        yield model(batch()).mean()
        if model.weight.grad is not None:
            model.weight.data -= 0.1 * model.weight.grad
            model.bias.data -= 0.1 * model.bias.grad
            model.zero_grad()


def changing_numbers():
    encoder, constant = layer(train=False), batch()
    for step in itertools.count():
        values = [
            encoder(constant * step),
            encoder(constant * random.random()),
            encoder(constant.add(1, alpha=step * 1e-7)),
            encoder(constant * (torch.rand(()).item() + 1)),
            encoder(constant + torch.tensor(float(zlib.crc32(bytes(step))))),
            *(encoder(constant * scale) for scale in (step + 0.25, step + 0.5)),
            encoder(F.dropout(constant)),
            encoder(F.dropout(constant)),
        ]
        torch.stack(values).sum().item()
        yield 0


def changed_outside_torch():
    encoder, array = layer(train=False), np.zeros((5, WIDTH), np.float32)
    shared, hidden = torch.from_numpy(array), batch()
    while True:
        array += 1
        hidden.data.add_(1)
        (encoder(shared) + encoder(hidden) + encoder(torch.from_numpy(array + 1))).sum().item()
        yield 0


def batches_from_workers():
    encoder = layer(train=False)
    for x in torch.utils.data.DataLoader(torch.randn(100, WIDTH), 5, num_workers=1):
        encoder(x).sum().item()
        del x
        yield 0


def recomputed():
    model = nn.Sequential(layer(), nn.ReLU(), layer())
    while True:
        losses = [checkpoint(model, batch().requires_grad_(), use_reentrant=one) for one in (False, True)]
        yield sum(losses).square().mean()


def all_rows_in_parts():
    head, values = layer(out=24), layer()
    while True:
        scores = head(torch.randn(3, 16, WIDTH))
        chosen = values(batch())[torch.arange(5), torch.zeros(5, dtype=torch.long)]
        yield scores[:, :8].square().mean() + scores[:, 8:].exp().mean() + chosen.mean()


def gradient_penalty():
    critic = nn.Sequential(layer(), nn.Tanh(), layer())
    while True:
        x = batch().requires_grad_()
        (slope,) = torch.autograd.grad(critic(x).sum(), x, create_graph=True)
        yield slope.square().mean()


def sparse_and_vmapped():
    first, second = layer(train=False), layer(train=False)
    while True:
        torch.sparse.sum(first(batch()).to_sparse()).item()
        torch.vmap(second)(batch()).sum().item()
        yield 0


def nested():
    head = layer(train=False)
    while True:
        torch.nested.as_nested_tensor([head(batch()), head(batch())[:2]]).relu().to_padded_tensor(0).tolist()
        yield 0


def one_large_head(wasteful):
    """Both layers run from one line, so only their order tells them apart in the trace."""
    layers = [nn.Linear(256, 1024), nn.Linear(256, 8)]
    optimizer = torch.optim.SGD(layers[1].parameters(), lr=0.01)
    for _ in range(8):
        x = torch.randn(512, 256)
        outputs = [one(x) for one in layers[not wasteful :]]  # cause: UNREAD_RESULT
        outputs[-1].mean().backward()
        optimizer.step()


def checked_for_nan():
    torch.autograd.set_detect_anomaly(True)  # cause: the switch
    model = nn.Sequential(*(layer() for _ in range(20)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(8):
        model(batch()).sum().backward()
        optimizer.step()


def beside_a_compiled_graph():
    """Stands in for Inductor's graph by its file and function, since a real one takes long to compile."""
    scope = {"torch": torch}
    file = torch.__path__[0] + "/_inductor/output_code.py"
    exec(compile("def __call__(inputs): return inputs[0] + torch.rand(1)", file, "exec"), scope)
    given, unread, anchor = layer(train=False), layer(), batch()
    while True:
        x = given(batch())
        unread(batch())  # cause: UNREAD_RESULT
        scope["__call__"]([anchor, x, *[None] * 5000])
        yield 0
