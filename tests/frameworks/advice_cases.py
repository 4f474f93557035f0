"""For each framework's wording of each `Remedy`: the job that gets it, and what must come of it."""

from dataclasses import dataclass, field

from tracekit.model.vocabulary.trainers import Framework

FEWER, MORE = "fewer", "more"


@dataclass
class Case:
    settings: dict = field(default_factory=dict)  # where the job differs from the framework's usual one
    effects: dict = field(default_factory=dict)  # of what the job reports: the new value, FEWER or MORE


@dataclass
class NotRun:
    why: str


def gives(settings=None, **effects):
    return Case(settings or {}, effects)


RUNS = Case()
NO_SETTING = NotRun("The text names no setting of the framework.")
OWN_CODE = NotRun("It is a change to the script's own model, loop or collator.")
NEEDS_GPU = NotRun("The framework refuses it without a GPU.")
MEGATRON_LM = NotRun("Only Megatron-LM's training script has this flag, and it needs a GPU.")
MEBIBYTE = 1 << 20

_DDP = {
    "BUCKET_SIZE": gives(bucket_bytes_cap=3 * MEBIBYTE),
    "LARGER_BUCKETS": gives(bucket_bytes_cap=MORE),
    "SMALLER_BUCKETS": gives(bucket_bytes_cap=FEWER),
    "NO_SEARCH": gives(find_unused_parameters=False),
    "FEWER_MICROBATCHES": RUNS,
    "PINNED_BATCHES": RUNS,
}
_ZERO_3 = {"zero_optimization.stage": 3, "zero_optimization.stage3_param_persistence_threshold": 40}

USUAL = {
    Framework.DEEPSPEED: {
        "DataLoader.batch_size": 4,
        "train_micro_batch_size_per_gpu": 4,
        "gradient_accumulation_steps": 2,
        "zero_optimization.stage": 2,
        "zero_optimization.reduce_bucket_size": 10_000,
        "engine.compile()": False,
        ".bfloat16()": False,
    },
    Framework.HF_TRAINER: {
        "attn_implementation": "eager",
        "TrainingArguments.per_device_train_batch_size": 2,
        "TrainingArguments.gradient_accumulation_steps": 2,
        "TrainingArguments.ddp_bucket_cap_mb": 10,
        "TrainingArguments.ddp_find_unused_parameters": True,
        "TrainingArguments.dataloader_pin_memory": False,
        "TrainingArguments.logging_steps": 1,
        "TrainingArguments.optim": "adamw_torch",
    },
    Framework.ACCELERATE: {
        "DataLoader.batch_size": 4,
        "Accelerator.gradient_accumulation_steps": 2,
        "DistributedDataParallelKwargs.bucket_cap_mb": 10,
        "DistributedDataParallelKwargs.find_unused_parameters": True,
        "accelerator.accumulate(model)": True,
    },
    Framework.LIGHTNING: {
        "DataLoader.batch_size": 4,
        "Trainer.accumulate_grad_batches": 2,
        "Trainer.log_every_n_steps": 1,
        "Trainer.gradient_clip_val": 1.0,
        "DDPStrategy.bucket_cap_mb": 10,
        "DDPStrategy.find_unused_parameters": True,
        "ModelCheckpoint.every_n_train_steps": 2,
        "self.log.on_step": True,
        "self.log.on_epoch": False,
    },
    Framework.MEGATRON: {
        "--global-batch-size": 32,
        "--micro-batch-size": 2,
        "--tensor-model-parallel-size": 2,
        "--pipeline-model-parallel-size": 2,
        "--ddp-bucket-size": 40_000_000,
    },
    Framework.TORCHTITAN: {
        "training.num_tokens_per_microbatch_per_dp_rank": 16384,
        "parallelism.tensor_parallel_degree": 2,
        "parallelism.pipeline_parallel_degree": 2,
        "parallelism.num_pp_microbatches": 4,
        "parallelism.pipeline_parallel_first_stage_less_layers": 1,
        "parallelism.pipeline_parallel_last_stage_less_layers": 1,
        "checkpointer.interval": 500,
        "dataloader.num_prefetch_microbatches": 2,
        "garbage_collector.gc_freq": 50,
    },
}

CASES = {
    Framework.DEEPSPEED: {
        "COMPILE": gives(compiled=["default"]),
        "FEWER_MICROBATCHES": gives(collectives=FEWER),
        "GRAPH_THE_REST": NO_SETTING,
        "KEEP_SMALL_PARAMETERS": gives(
            _ZERO_3
            | {
                "zero_optimization.stage3_param_persistence_threshold": 3000,
                "zero_optimization.stage3_max_reuse_distance": 0,
                "zero_optimization.stage3_prefetch_bucket_size": 0,
                "gradient_accumulation_steps": 4,
            },
            collectives=FEWER,
        ),
        "SHARD_SMALL_PARAMETERS": gives(
            _ZERO_3 | {"zero_optimization.stage3_param_persistence_threshold": 100}, collectives=FEWER
        ),
        "KEEP_UNSHARDED": gives(
            _ZERO_3
            | {
                "zero_optimization.stage3_max_reuse_distance": 15_000,
                "zero_optimization.stage3_max_live_parameters": 15_000,
                "zero_optimization.stage3_prefetch_bucket_size": 0,
            },
            collectives=FEWER,
        ),
        "LARGER_BUCKETS": gives(collectives=FEWER),
        "MORE_MICROBATCHES": gives(
            {"PipelineModule.partition_method": "uniform", "zero_optimization.stage": 0}
        ),
        "MOVE_LAYERS": NotRun("Which method suits depends on the model."),
        "NARROWER_GRADIENTS": gives(sent_as="torch.bfloat16"),
        "OFFLOAD_LESS": NotRun("Without a GPU there is nothing to offload from."),
        "OVERLAP_GRADIENTS": gives(overlaps=True),
        "OVERLAP_UPDATED_PARAMETERS": NO_SETTING,
        "PREFETCH": gives(_ZERO_3 | {"zero_optimization.stage3_prefetch_bucket_size": 4000}, prefetches=MORE),
        "SHARD_TO_OVERLAP": gives({"zero_optimization.stage": 0}, overlaps=True),
        "SMALLER_BUCKETS": gives(collectives=MORE),
        "START_LOADER_WORKERS": gives(workers=4),
        "USE_BFLOAT16": gives(dtype="torch.bfloat16"),
        "USE_FLOAT16": gives(dtype="torch.float16"),
    },
    Framework.HF_TRAINER: _DDP
    | {
        "BALANCE_BATCHES": RUNS,
        "CHECKPOINT_LESS": gives({"TrainingArguments.activation_checkpointing": True}, recomputes=False),
        "COMPILE": gives(compiled=["default"]),
        "CUDA_GRAPHS": gives(compiled=["reduce-overhead"]),
        "FEWER_SYNCS": gives(collectives=FEWER),
        "FEWER_WORKERS": gives({"TrainingArguments.dataloader_num_workers": 2}, workers=1),
        "FUSED_ADAMW": gives(fused=True),
        "FUSE_ATTENTION": RUNS,
        "GRADIENTS_IN_BUCKETS": gives(bucket_bytes_cap=MORE),
        "GRAPH_THE_REST": NO_SETTING,
        "MORE_LOADER_WORKERS": gives({"TrainingArguments.dataloader_num_workers": 1}, workers=2),
        "PACK_ROWS": RUNS,
        "PAD_TO_LONGEST": OWN_CODE,
        "PIN_UPLOADS": RUNS,
        "SAVE_LESS_OFTEN": gives({"TrainingArguments.save_steps": 2}),
        "SEND_TOGETHER": gives({"TrainingArguments.include_num_input_tokens_seen": "all"}, collectives=FEWER),
        "SKIP_LOSS_CHECK": RUNS,
        "STABLE_GRAPHS": OWN_CODE,
        "START_LOADER_WORKERS": gives(workers=4),
        "SYNC_ONCE": gives(
            {"TrainingArguments.accelerator_config.gradient_accumulation_kwargs.sync_each_batch": True},
            collectives=FEWER,
        ),
        "USE_BFLOAT16": gives(precision="bf16"),
        "USE_FLOAT16": gives(precision="fp16"),
        "USE_TF32": NEEDS_GPU,
    },
    Framework.ACCELERATE: _DDP
    | {
        "COMPRESS_BUCKETS": NEEDS_GPU,
        "DROP_BARRIER": OWN_CODE,
        "SPLIT_THE_DATA": OWN_CODE,
        "GRADIENTS_IN_BUCKETS": gives(gradient_as_bucket_view=True),
        "SYNC_ONCE": gives({"accelerator.accumulate(model)": False}, collectives=FEWER),
        "USE_BFLOAT16": gives(precision="bf16"),
        "USE_FLOAT16": gives(precision="fp16"),
    },
    Framework.LIGHTNING: _DDP
    | {
        "COMPRESS_BUCKETS": RUNS,  # Lightning takes the hook, and registers it only on a GPU.
        "DROP_BARRIER": gives(collectives=FEWER),
        "FEWER_SYNCS": RUNS,
        "FUSED_OPTIMIZER": gives(fused=True),
        "GRADIENTS_IN_BUCKETS": gives(gradient_as_bucket_view=True),
        "GRAPH_THE_REST": NO_SETTING,
        "NO_ANOMALY_DETECTION": gives({"Trainer.detect_anomaly": True}, detects_anomalies=False),
        "SAVE_IN_BACKGROUND": gives(saves_with="AsyncCheckpointIO"),
        "SAVE_LESS_OFTEN": RUNS,
        "SEND_TOGETHER": gives(collectives=FEWER),
        "START_LOADER_WORKERS": gives(workers=4),
        "SPLIT_THE_DATA": gives({"Trainer.use_distributed_sampler": False}),
        "FREEZE": OWN_CODE,
        "LIMIT_BACKWARD": OWN_CODE,
        "UNFUSE_TO_CLIP": gives({"AdamW.fused": True}, fused=False),
        "USE_BFLOAT16": gives(precision="bf16-mixed"),
        "USE_FLOAT16": RUNS,  # On the CPU, Lightning takes bfloat16 for it.
    },
    Framework.MEGATRON: {
        "BALANCE_EXPERTS": gives({"--moe-aux-loss-coeff": 0.01}),
        "CHECKPOINT_LESS": gives(
            {"--recompute-granularity": "full", "--recompute-method": "uniform", "--recompute-num-layers": 1}
        ),
        "CUDA_GRAPHS": RUNS,
        "DROP_BARRIER": RUNS,
        "FEWER_MICROBATCHES": gives(microbatches=FEWER),
        "FUSE_ATTENTION": RUNS,
        "INTERLEAVE": RUNS,
        "LARGER_BUCKETS": RUNS,
        "LESS_TENSOR_PARALLEL": RUNS,
        "MORE_MICROBATCHES": gives(microbatches=MORE),
        "OVERLAP_GRADIENTS": RUNS,
        "OVERLAP_TENSOR_PARALLEL": RUNS,
        "OVERLAP_UPDATED_PARAMETERS": RUNS,
        "SMALLER_BUCKETS": RUNS,
        "USE_BFLOAT16": RUNS,
        "USE_FLOAT16": RUNS,
        **dict.fromkeys(("FUSED_OPTIMIZER", "GRAPH_THE_REST"), NO_SETTING),
        **dict.fromkeys(("COLLECT_LESS_OFTEN", "COLLECT_TOGETHER", "MOVE_LAYERS"), MEGATRON_LM),
        **dict.fromkeys(("FEWER_WORKERS", "MORE_LOADER_WORKERS", "START_LOADER_WORKERS"), MEGATRON_LM),
        **dict.fromkeys(("NARROWER_GRADIENTS", "SAVE_IN_BACKGROUND", "SAVE_LESS_OFTEN"), MEGATRON_LM),
    },
    Framework.TORCHTITAN: {
        "MORE_MICROBATCHES": gives(microbatches=MORE),
        "USE_FLOAT16": NO_SETTING,
        **dict.fromkeys(("COLLECT_LESS_OFTEN", "COLLECT_TOGETHER", "CUDA_GRAPHS", "GRAPH_THE_REST"), RUNS),
        **dict.fromkeys(("DEFER_REDUCTION", "KEEP_UNSHARDED", "NARROWER_GRADIENTS", "OFFLOAD_LESS"), RUNS),
        **dict.fromkeys(("INTERLEAVE", "SPLIT_BACKWARD", "MOVE_LAYERS", "LESS_TENSOR_PARALLEL"), RUNS),
        **dict.fromkeys(("SAVE_IN_BACKGROUND", "SAVE_LESS_OFTEN", "PREFETCH_MORE"), RUNS),
        **dict.fromkeys(("NO_ANOMALY_DETECTION", "USE_BFLOAT16"), RUNS),
        **dict.fromkeys(
            ("CHECKPOINT_LESS", "OVERLAP_TENSOR_PARALLEL"),
            NotRun("Its trainer and models need a later torch."),
        ),
    },
    Framework.COLOSSALAI: dict.fromkeys(
        (
            "OVERLAP_GRADIENTS",
            "OVERLAP_UPDATED_PARAMETERS",
            "NARROWER_GRADIENTS",
            "SMALLER_BUCKETS",
            "LARGER_BUCKETS",
        ),
        NEEDS_GPU,
    ),
}
