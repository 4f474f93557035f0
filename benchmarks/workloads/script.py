"""A training script as settings. With the defaults it is a well-kept one; each mistake changes a few."""

import importlib
import os
from dataclasses import dataclass


@dataclass(frozen=True)
class Script:
    loop: str = "ddp"  # or `fsdp2`, or `trainer` for Hugging Face's Trainer over DDP
    ranks: int = 2
    model: str = "bert"  # or `llama`, or `resnet`; all are Hugging Face's, built from a config
    width: int = 192
    layers: int = 2
    batch: int = 8
    tokens: int = 64  # per sample; for `resnet`, the pixels of a side
    microbatches: int = 1

    # Data.
    raw_data: bool = False  # samples are tokenized or augmented on the way
    prepare_in_loop: bool = False  # and that is done by the loop, not by the dataset
    loader_workers: int = 0
    lengths: str = "equal"  # `by_rank`: rank 1 has the long samples; `by_step`: they move from rank to rank

    # The model and its optimizer.
    attention: str = "sdpa"  # or `eager`
    checkpoint_activations: str = ""  # `reentrant` or `non_reentrant`
    fused_optimizer: bool = True
    compiled_loss: str = ""  # a compiled loss that takes its smoothing as a `tensor`, or as a `number`

    # Communication.
    sync_every_microbatch: bool = False
    reshard_every_microbatch: bool = False
    bucket_mb: float = 25
    shard_each_linear: bool = False
    gather_predictions: bool = False
    gradient_norms: str = ""  # logged with one all-reduce for `each` parameter, or one for `all`

    # What else the loop does in every step.
    collect_garbage: bool = False
    save: bool = False
    evaluate_on_rank_0: bool = False
    histograms_on: str = ""  # `rank_0` or `all` ranks describe every weight as JSON
    accuracy: str = ""  # computed in a Python `loop` over the tokens, or with `tensors`

    # The process.
    threads: int = 1
    busy_neighbours: int = 0
    detect_anomaly: bool = False
    find_unused_parameters: bool = False
    distributed_debug: bool = False

    def loaded(self):
        # The Trainer is imported late: once it is there, tracekit may take any job for one of its own.
        program = "finetuning_trainer" if self.loop == "trainer" else "finetuning"
        return importlib.import_module(f"benchmarks.workloads.{program}").train

    def set_up(self, rank, scratch):
        """What `torchrun` and the first lines of the script would do."""
        import torch
        import torch.distributed as dist

        take_place(rank, self.ranks, self.threads)
        if self.distributed_debug:
            os.environ["TORCH_DISTRIBUTED_DEBUG"] = "DETAIL"
            dist.set_debug_level_from_env()
        torch.set_num_threads(self.threads)
        torch.autograd.set_detect_anomaly(self.detect_anomaly)
        dist.init_process_group("gloo", f"file://{scratch}/rendezvous", rank=rank, world_size=self.ranks)


def take_place(rank, ranks, threads):
    """Sets the variables that `torchrun` would."""
    place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks}
    os.environ.update({name: str(value) for name, value in place.items()})
    os.environ.update(MASTER_ADDR="127.0.0.1", OMP_NUM_THREADS=str(threads))
