"""Megatron Core's configuration classes with advised settings. Megatron-LM fills them from its flags."""

from dataclasses import fields

from advised import try_each
from megatron.core.distributed import DistributedDataParallelConfig
from megatron.core.num_microbatches_calculator import ConstantNumMicroBatchesCalculator
from megatron.core.transformer import TransformerConfig
from torch import float32

WORLD_SIZE = 8


def configure(settings):
    values = {flag.removeprefix("--").replace("-", "_"): settings.pop(flag) for flag in list(settings)}
    values["bucket_size"] = values.pop("ddp_bucket_size")
    values["barrier_with_L1_time"] = not values.pop("no_barrier_with_level_1_timing", False)
    values["virtual_pipeline_model_parallel_size"] = values.pop("num_virtual_stages_per_pipeline_rank", None)

    def build(kind, **fixed):
        return kind(**fixed, **{one.name: values.pop(one.name) for one in fields(kind) if one.name in values})

    build(DistributedDataParallelConfig, use_distributed_optimizer=True)
    model = build(
        TransformerConfig, num_layers=8, hidden_size=64, num_attention_heads=4, pipeline_dtype=float32
    )
    ranks = WORLD_SIZE // (model.tensor_model_parallel_size * model.pipeline_model_parallel_size)
    size = values.pop("micro_batch_size")
    microbatches = ConstantNumMicroBatchesCalculator(
        values.pop("global_batch_size"), size, ranks, False, 0
    ).get()
    settings.update(values)
    return {"global_batch": microbatches * size * ranks, "microbatches": microbatches}


try_each(configure)
