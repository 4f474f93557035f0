"""Train a small language model on CPU, either healthy or with one ordinary performance mistake.

    torchrun --standalone --nproc-per-node N unseen_mistakes.py CASE [CASE ...] [--steps 12]

PLAIN lists the cases for N=1, DDP and FSDP those for N=2; the first of each is the healthy job.
Cases run one after another and rank 0 prints each one's median step time. A step ends with one
optimizer.step(). A line responsible for a slowdown carries a "blame" comment naming its case.
"""

import argparse
import contextlib
import gc
import json
import random
import statistics
import tempfile
import time
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset

PLAIN = ("plain_healthy", "reparse_shard", "pad_to_max", "anomaly_mode", "mask_loop")
DDP = ("ddp_healthy", "sync_every_microbatch", "rank0_histograms", "collect_garbage")
FSDP = ("fsdp_healthy", "wrap_every_leaf", "checkpoint_every_step", "gathered_ema")

VOCAB, WIDTH, HEADS, LAYERS, MAX_LEN, DOCUMENTS, PAD = 1000, 128, 4, 3, 128, 1024, 0


def write_corpus(path, longest):
    rng = random.Random(0)
    with path.open("w") as file:
        for _ in range(DOCUMENTS):
            length = longest - rng.randrange(8)
            file.write(json.dumps({"tokens": rng.choices(range(1, VOCAB), k=length)}) + "\n")


class Corpus(Dataset):
    def __init__(self, path, case):
        self.path, self.case = path, case
        self.records = self.read()

    def read(self):
        with self.path.open() as file:
            return [json.loads(line) for line in file]  # blame: reparse_shard

    def __len__(self):
        return len(self.records)

    def __getitem__(self, index):
        records = self.records
        if self.case == "reparse_shard":
            records = self.read()  # blame: reparse_shard
        return torch.tensor(records[index]["tokens"])


def make_loader(corpus, batch_size, case, rank, world):
    def collate(rows):
        length = max(len(row) for row in rows)
        if case == "pad_to_max":
            length = MAX_LEN  # blame: pad_to_max
        return torch.stack([F.pad(row, (0, length - len(row)), value=PAD) for row in rows])

    # Sorting by length keeps padding low; each rank then takes its share of the documents.
    order = sorted(range(len(corpus)), key=lambda i: len(corpus.records[i]["tokens"]))
    mine = order[rank::world]
    batches = [mine[i : i + batch_size] for i in range(0, len(mine), batch_size)]
    random.Random(1).shuffle(batches)
    return DataLoader(corpus, batch_sampler=batches, collate_fn=collate)


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x, mask):
        q, k, v = self.qkv(self.norm1(x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(q, k, v, attn_mask=mask)
        x = x + self.proj(attended.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.norm2(x))))


class LanguageModel(nn.Module):
    def __init__(self, case, width=WIDTH):
        super().__init__()
        self.case = case
        self.embed, self.position = nn.Embedding(VOCAB, width), nn.Embedding(MAX_LEN, width)
        self.blocks = nn.ModuleList(Block(width) for _ in range(LAYERS))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, VOCAB)

    def attention_mask(self, tokens):
        batch, length = tokens.shape
        if self.case == "mask_loop":
            mask = torch.zeros(batch, 1, length, length, dtype=torch.bool)
            for i in range(length):  # blame: mask_loop
                for j in range(i + 1):  # blame: mask_loop
                    mask[:, 0, i, j] = tokens[:, j] != PAD  # blame: mask_loop
            return mask
        return torch.ones(length, length, dtype=torch.bool).tril() & (tokens != PAD)[:, None, None, :]

    def forward(self, batch):
        tokens, targets = batch[:, :-1], batch[:, 1:]
        mask = self.attention_mask(tokens)
        x = self.embed(tokens) + self.position(torch.arange(tokens.shape[1]))
        for block in self.blocks:
            x = block(x, mask)
        return F.cross_entropy(self.head(self.norm(x)).flatten(0, 1), targets.flatten(), ignore_index=PAD)


def train_plain(case, loader, log):
    model = LanguageModel(case)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    with torch.autograd.set_detect_anomaly(case == "anomaly_mode"):  # blame: anomaly_mode
        for batch in loader:
            optimizer.zero_grad()
            loss = model(batch)
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            print(json.dumps({"loss": loss.item()}), file=log)
            optimizer.step()
            yield


def log_histograms(model, log):
    for name, parameter in model.named_parameters():
        for kind, tensor in (("weight", parameter.detach()), ("grad", parameter.grad)):
            counts, _ = torch.histogram(tensor, bins=64)  # blame: rank0_histograms
            median = tensor.median().item()  # blame: rank0_histograms
            print(json.dumps({f"{kind}/{name}": counts.tolist(), "median": median}), file=log)


def train_ddp(case, loader, log):
    model = DistributedDataParallel(LanguageModel(case))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    for batch in loader:
        optimizer.zero_grad()
        microbatches = batch.split(1)
        for i, microbatch in enumerate(microbatches, start=1):
            sync = i == len(microbatches)
            if case == "sync_every_microbatch":
                sync = True  # blame: sync_every_microbatch
            with contextlib.nullcontext() if sync else model.no_sync():
                loss = model(microbatch) / len(microbatches)
                loss.backward()  # blame: sync_every_microbatch
        if dist.get_rank() == 0:
            print(json.dumps({"loss": loss.item()}), file=log)
            if case == "rank0_histograms":
                log_histograms(model, log)  # blame: rank0_histograms
        if case == "collect_garbage":
            gc.collect()  # blame: collect_garbage
        optimizer.step()
        yield


@torch.no_grad()
def update_ema(ema, model, case):
    for name, parameter in model.named_parameters():
        if case == "gathered_ema":  # noqa: SIM108
            value = parameter.full_tensor()  # blame: gathered_ema
        else:
            value = parameter.to_local()
        if name not in ema:
            ema[name] = value.clone()
        ema[name].lerp_(value, 0.01)


def save_checkpoint(model, optimizer, path):
    options = StateDictOptions(full_state_dict=True, cpu_offload=True)
    state = get_state_dict(model, optimizer, options=options)  # blame: checkpoint_every_step
    if dist.get_rank() == 0:
        torch.save(state, path)  # blame: checkpoint_every_step


def train_fsdp(case, loader, log):
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    model = LanguageModel(case)
    if case == "wrap_every_leaf":
        for module in list(model.modules()):
            if isinstance(module, (nn.Linear, nn.LayerNorm, nn.Embedding)):
                fully_shard(module, mesh=mesh)  # blame: wrap_every_leaf
    for block in model.blocks:
        fully_shard(block, mesh=mesh)
    fully_shard(model, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, foreach=True)
    ema = {}
    checkpoint = Path(log.name).with_name("last.pt")
    save_every = 1 if case == "checkpoint_every_step" else 1000  # blame: checkpoint_every_step
    for step, batch in enumerate(loader):
        if step > 0 and step % save_every == 0:
            save_checkpoint(model, optimizer, checkpoint)  # blame: checkpoint_every_step
        update_ema(ema, model, case)  # blame: gathered_ema
        optimizer.zero_grad()
        loss = model(batch)
        loss.backward()
        print(json.dumps({"loss": loss.item()}), file=log)
        optimizer.step()
        yield


def run(case, steps, folder):
    """Run one case and return its median step time in seconds."""
    if case in PLAIN:
        train, batch_size, longest = train_plain, 8, 64
    elif case in DDP:
        train, batch_size, longest = train_ddp, 4, 40
    else:
        train, batch_size, longest = train_fsdp, 4, 64
    rank, world = (0, 1) if case in PLAIN else (dist.get_rank(), dist.get_world_size())
    torch.manual_seed(0)
    write_corpus(folder / "corpus.jsonl", longest)
    loader = make_loader(Corpus(folder / "corpus.jsonl", case), batch_size, case, rank, world)
    times = []
    with (folder / "log.jsonl").open("w") as log, contextlib.closing(train(case, cycle(loader), log)) as job:
        for _ in range(steps):
            start = time.perf_counter()
            next(job)
            times.append(time.perf_counter() - start)
    return statistics.median(times[2:] or times)


def cycle(loader):
    while True:
        yield from loader


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="+", choices=PLAIN + DDP + FSDP, metavar="CASE")
    parser.add_argument("--steps", type=int, default=12)
    args = parser.parse_args()
    distributed = any(case not in PLAIN for case in args.cases)
    torch.set_num_threads(1)
    if distributed:
        dist.init_process_group("gloo")
    for case in args.cases:
        with tempfile.TemporaryDirectory() as folder:
            seconds = run(case, args.steps, Path(folder))
        if not distributed or dist.get_rank() == 0:
            print(f"{case}: median step {seconds * 1000:.1f} ms", flush=True)
    if distributed:
        dist.barrier()
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
