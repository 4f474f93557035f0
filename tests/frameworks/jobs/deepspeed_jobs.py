"""DeepSpeed on gloo."""

import os
import sys

os.environ["DS_ACCELERATOR"] = "cpu"

import deepspeed
import torch
from deepspeed.pipe import PipelineModule
from forkserver import serve
from torch import nn
from training import EVALUATES_AFTER, SAVES_AFTER, UPDATES, Record, layers, on_ranks, samples

sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None  # Use gloo alone, and compile nothing.
# DeepSpeed refuses fp16 on a CPU that would be slow at it.
deepspeed.get_accelerator().is_fp16_supported = lambda: True
deepspeed.get_accelerator().supported_dtypes = lambda: [torch.float, torch.bfloat16, torch.half]


def zero(stage, accumulation=1, overflows=(), config=None):
    """`config` replaces keys of the configuration. `overflows` lists the updates that fp16 has to skip."""
    config = {
        "train_micro_batch_size_per_gpu": 4,
        "gradient_accumulation_steps": accumulation,
        "zero_optimization": {"stage": stage},
        **({"fp16": {"enabled": True, "initial_scale_power": 4}} if overflows else {}),
        **(config or {}),
    }
    if stage == 3:  # Otherwise parameters as small as ours are never sharded.
        config["zero_optimization"].setdefault("stage3_param_persistence_threshold", 0)

    def work():
        model, record = nn.Sequential(*layers()), Record()
        groups = [{"params": model[:2].parameters()}, {"params": model[2:].parameters()}]
        engine, *_ = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(groups), config=config)
        data = samples().to(torch.half if overflows else torch.float).roll(100 * engine.global_rank, 0)
        batches = iter(torch.utils.data.DataLoader(data, engine.train_micro_batch_size_per_gpu()))
        while (updates := engine.global_steps) < UPDATES:
            batch = next(batches)
            record.microbatch(updates, len(batch))
            loss = record.loss(engine(batch).float().square().mean())
            engine.backward(loss * (1e30 if updates in overflows else 1))
            engine.step()
            if updates < engine.global_steps == EVALUATES_AFTER:
                engine.eval()
                with torch.no_grad():
                    engine(batch)
                engine.train()
            if updates < engine.global_steps == SAVES_AFTER:
                engine.save_checkpoint("saved")
        record.report(engine.global_steps, skipped=engine.skipped_steps)

    on_ranks(work)


def pipeline(accumulation):
    def work():
        deepspeed.init_distributed("gloo")
        record = Record()
        model = PipelineModule(layers(), num_stages=2, loss_fn=nn.functional.mse_loss)
        config = {"train_micro_batch_size_per_gpu": 4, "gradient_accumulation_steps": accumulation}
        optimizer = torch.optim.AdamW(model.parameters())
        engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
        first_layer = model.forward_funcs[0]
        first_layer.register_forward_pre_hook(lambda _, x: record.microbatch(engine.global_steps, len(x[0])))
        batches = iter(torch.utils.data.DataLoader([(sample, sample) for sample in samples()], 4))
        for _ in range(UPDATES):
            record.loss(engine.train_batch(batches))
        record.report(engine.global_steps)

    on_ranks(work)


serve(globals())
