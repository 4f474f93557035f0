"""Train a small transformer on the CPU. It is slow for three reasons, and a switch fixes each.

python examples/tutorial.py

That starts two ranks; torchrun works too. Sleeps stand in for a remote store and a metrics server, so that it
behaves alike on any machine.
"""

import argparse
import gc
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset, DistributedSampler

VOCABULARY, LENGTH, WIDTH, BATCH = 256, 32, 64, 8


class RemoteText(Dataset):
    def __len__(self):
        return 100_000

    def __getitem__(self, index):
        time.sleep(0.012)  # one request per document
        return (torch.arange(LENGTH + 1) + index) % VOCABULARY


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        layer = nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, dropout=0, batch_first=True)
        self.layers = nn.TransformerEncoder(layer, 2)
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, tokens):
        mask = nn.Transformer.generate_square_subsequent_mask(LENGTH)
        return self.head(self.layers(self.embedding(tokens), mask, is_causal=True))


def send_metrics(step, loss):
    time.sleep(0.06)  # one request to the metrics server
    if step % 10 == 0:
        print(f"step {step}: loss {loss:.3f}")


def parse_args():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--workers", type=int, default=0, help="processes that load batches ahead")
    parser.add_argument("--async-log", action="store_true", help="send metrics from other threads")
    parser.add_argument("--freeze-gc", action="store_true", help="exempt start-up's objects from collection")
    return parser.parse_args()


def train(rank, ranks, rendezvous, args):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    dist.init_process_group("gloo", rendezvous, rank=rank, world_size=ranks)
    data = RemoteText()
    loader = DataLoader(data, BATCH, sampler=DistributedSampler(data), num_workers=args.workers)
    model = DistributedDataParallel(LanguageModel())
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    if args.freeze_gc:
        gc.freeze()

    with ThreadPoolExecutor(8) as senders:
        for step, tokens in zip(range(args.steps), loader, strict=False):
            loss = nn.functional.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            gc.collect()  # once added to avoid running out of memory, and never removed
            if rank == 0:
                if args.async_log:
                    senders.submit(send_metrics, step, loss.item())
                else:
                    send_metrics(step, loss.item())
    del model  # gloo can deadlock if DDP outlives its process group
    dist.destroy_process_group()


if __name__ == "__main__":
    if "RANK" in os.environ:
        train(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), "env://", parse_args())
    else:
        with tempfile.TemporaryDirectory() as scratch:
            arguments = (2, f"file://{scratch}/rendezvous", parse_args())
            mp.start_processes(train, arguments, nprocs=2, start_method="fork")
