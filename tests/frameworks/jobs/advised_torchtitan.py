"""torchtitan's configuration classes with advised settings. Its trainer needs a later torch."""

import torch.distributed.pipelining

# Its loader imports these two names of that torch, and only its MoE uses them.
for name in ("analyze_pipeline_activation_liveness", "PipelineStageInfo"):
    vars(torch.distributed.pipelining).setdefault(name, None)

from advised import try_each  # noqa: E402
from torchtitan.components.checkpointer import CheckpointManager  # noqa: E402
from torchtitan.components.data.loader import GrainDataLoader  # noqa: E402
from torchtitan.components.optim.optim import Optim  # noqa: E402
from torchtitan.config import DebugConfig, ParallelismConfig, TrainingConfig  # noqa: E402
from torchtitan.tools.garbage_collector import GarbageCollector  # noqa: E402

WORLD_SIZE = 8


def configure(settings):
    CheckpointManager.Config(**settings.section("checkpointer"))
    GrainDataLoader.Config(dataset=None, **settings.section("dataloader"))
    GarbageCollector.Config(**settings.section("garbage_collector"))
    DebugConfig(**settings.section("debug"))
    Optim.Config(**settings.section("optim"))
    training = TrainingConfig(**settings.section("training"))
    parallelism = ParallelismConfig(**settings.section("parallelism"))
    ranks = WORLD_SIZE // (parallelism.tensor_parallel_degree * parallelism.pipeline_parallel_degree)
    microbatches = parallelism.num_pp_microbatches
    # This is the trainer's default for `num_tokens_per_train_step`.
    tokens = training.num_tokens_per_microbatch_per_dp_rank * microbatches * ranks
    return {"global_batch": tokens, "microbatches": microbatches}


try_each(configure)
