"""torchtitan's mesh, Grain loader, optimizers and checkpoints with FSDP2, in a loop like its trainer's."""

from dataclasses import dataclass

import torch
import torch.distributed.pipelining

# torchtitan is written for a later torch. Its loader imports these two names, and only its MoE uses them.
for name in ("analyze_pipeline_activation_liveness", "PipelineStageInfo"):
    vars(torch.distributed.pipelining).setdefault(name, None)

import grain.python as grain  # noqa: E402
from forkserver import serve  # noqa: E402
from torch import nn  # noqa: E402
from torch.distributed.fsdp import fully_shard  # noqa: E402
from torchtitan.components.checkpointer import CheckpointManager  # noqa: E402
from torchtitan.components.data.collators import Collator  # noqa: E402
from torchtitan.components.data.loader import GrainDataLoader  # noqa: E402
from torchtitan.components.optim import AdamW, LRSchedulersContainer, OptimizersContainer  # noqa: E402
from torchtitan.distributed import parallelism_context  # noqa: E402
from training import EVALUATES_AFTER, SAVES_AFTER, UPDATES, Record, layers, on_ranks, samples  # noqa: E402

parallelism_context.device_type = "cpu"  # It takes CUDA where it finds no accelerator.


class Rows:
    def build(self, *, context, dataset_iteration_policy):
        return grain.MapDataset.source(list(samples()))[dataset_iteration_policy.dp_rank :: 2]


class Stack(Collator):
    @dataclass(kw_only=True, slots=True)
    class Config(Collator.Config):
        pass

    def __init__(self, config, *, context):
        pass

    def __call__(self, rows):
        return torch.stack(rows)

    def num_rows_per_microbatch(self):
        return 4


def _loader():
    config = GrainDataLoader.Config(
        dataset=Rows(), collator=Stack.Config(), read_options=grain.ReadOptions(1, 1)
    )
    sizes = {"max_context_length": 1, "num_tokens_per_microbatch": 4}
    return config.build(dp_world_size=2, dp_rank=torch.distributed.get_rank(), tokenizer=None, **sizes)


def train(accumulation=1):
    def work():
        degrees = {"dp_replicate": 1, "dp_shard": 2, "cp": 1, "tp": 1, "pp": 1, "ep": 1}
        context = parallelism_context.ParallelismContext(
            **degrees, world_size=2, enable_sequence_parallel=False
        )
        model, record, loader = nn.Sequential(*layers()), Record(), _loader()
        for module in (*model, model):
            fully_shard(module, mesh=context.get_mesh("dp_shard"))
        adam = AdamW.Config(pattern=".*", lr=1e-3, fused=False)
        optimizers = OptimizersContainer.Config(optimizers=[adam]).build(model_parts=[model])
        schedulers = LRSchedulersContainer.Config(warmup_steps=1).build(
            optimizers=optimizers, training_steps=UPDATES
        )
        checkpointer = CheckpointManager.Config(interval=SAVES_AFTER).build(
            model_parts=[model],
            optimizers=optimizers,
            lr_schedulers=schedulers,
            ema=None,
            extra_states={},
            sd_adapter=None,
        )
        batches = iter(loader)
        for completed in range(UPDATES):
            optimizers.zero_grad()
            for batch in [next(batches) for _ in range(accumulation)]:
                record.microbatch(completed, len(batch))
                record.loss(model(batch).square().mean()).backward()
            optimizers.step()
            schedulers.step()
            checkpointer.save(completed + 1)
            if completed + 1 == EVALUATES_AFTER:
                model.eval()
                with torch.no_grad():
                    model(batch)
                model.train()
        loader.close()
        checkpointer.close()
        record.report(UPDATES)

    on_ranks(work)


serve(globals())
