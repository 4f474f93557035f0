"""DeepSpeed with advised settings. All that is left after the job's own is DeepSpeed's configuration."""

import os
import sys

os.environ["DS_ACCELERATOR"] = "cpu"

import deepspeed
import torch
from advised import UPDATES, Tally, nested, note_compilation, try_each
from deepspeed.pipe import PipelineModule
from torch import nn
from training import layers, on_ranks, samples

sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None  # Use gloo alone, and compile nothing.
deepspeed.get_accelerator().is_fp16_supported = lambda: True  # Slow kernels will do.
compilations = note_compilation()


def train(settings):
    tally, model = Tally(), nn.Sequential(*layers())
    compilations.clear()
    deepspeed.utils.groups.mpu = None  # A pipeline leaves its own behind.
    pipelined = "PipelineModule.partition_method" in settings
    if pipelined:
        model = PipelineModule(
            layers(), 2, loss_fn=nn.functional.mse_loss, **settings.section("PipelineModule")
        )
    optimizer = torch.optim.AdamW(model.parameters(), **settings.section("AdamW"))
    loader_arguments, engine_loader = settings.section("DataLoader"), settings.section("deepspeed_io")
    compiles, casts = settings.pop("engine.compile()"), settings.pop(".bfloat16()")
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=nested(settings))
    settings.clear()
    if compiles:
        engine.compile(backend="eager")
    data = samples().bfloat16() if casts else samples()
    loader = torch.utils.data.DataLoader(data, **loader_arguments)
    if engine_loader:
        next(iter(engine.deepspeed_io(data, **engine_loader)))

    def counted():
        for batch in loader:
            tally.microbatch(len(batch))
            yield batch

    batches = counted()
    while engine.global_steps < UPDATES:
        if pipelined:
            engine.train_batch((batch, batch) for batch in batches)
        else:
            engine.backward(engine(next(batches)).float().square().mean())
            engine.step()
    return tally.result(
        stated_batch=engine.train_batch_size(),
        workers=loader.num_workers,
        compiled=list(compilations),
        dtype=str(next(model.parameters()).dtype),
        sent_as=str(engine.communication_data_type),
        overlaps=bool(getattr(engine.optimizer, "overlap_comm", False)),
        prefetches=engine.zero_prefetch_bucket_size(),
    )


on_ranks(lambda: try_each(train))
