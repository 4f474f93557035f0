"""Small training jobs on real architectures, with the settings that change their memory."""

import ctypes
import gc
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.distributed as dist
import transformers

_M_MMAP_THRESHOLD, _PAGE = -3, 4096
_VOCABULARY = 4096


@dataclass(frozen=True)
class Job:
    model: str
    batch: int
    recompute: bool = False
    autocast: bool = False
    ranks: int = 1
    parallel: str = ""  # ddp, zero, fsdp2, fsdp2_unsharded, or deepspeed and its stage
    accumulation: int = 1

    @property
    def label(self):
        return "-".join(str(value) for value in vars(self).values())


def _tokens(length):
    def batch(size):
        tokens = torch.randint(_VOCABULARY, (size, length))
        return {"input_ids": tokens, "labels": tokens}

    return batch


def _images(size):
    return {"pixel_values": torch.randn(size, 3, 96, 96), "labels": torch.randint(10, (size,))}


def _llama(width, layers):
    config = transformers.LlamaConfig(
        vocab_size=_VOCABULARY,
        hidden_size=width,
        intermediate_size=width * 11 // 4,
        num_hidden_layers=layers,
        num_attention_heads=4,
        use_cache=False,
    )
    return transformers.LlamaForCausalLM(config)


def build(name):
    """The model, and the function that makes a batch of a size."""
    small = {"hidden_size": 192, "num_hidden_layers": 4, "num_attention_heads": 4, "intermediate_size": 768}
    if name == "gpt2":
        config = transformers.GPT2Config(
            vocab_size=_VOCABULARY, n_embd=192, n_layer=4, n_head=4, use_cache=False
        )
        return transformers.GPT2LMHeadModel(config), _tokens(160)
    if name == "llama":
        return _llama(192, 6), _tokens(160)
    if name == "wide_llama":  # Its parameters outweigh its activations.
        return _llama(384, 6), _tokens(80)
    if name == "bert":
        return transformers.BertForMaskedLM(
            transformers.BertConfig(vocab_size=_VOCABULARY, **small)
        ), _tokens(160)
    if name == "t5":
        config = transformers.T5Config(
            vocab_size=_VOCABULARY, d_model=192, d_kv=48, d_ff=768, num_layers=3, num_heads=4
        )
        config.decoder_start_token_id, config.use_cache = 0, False
        return transformers.T5ForConditionalGeneration(config), _tokens(112)
    if name == "lora":
        import peft

        return peft.get_peft_model(_llama(192, 6), peft.LoraConfig(target_modules="all-linear")), _tokens(160)
    if name == "vit":
        config = transformers.ViTConfig(image_size=96, patch_size=8, num_labels=10, **small)
        return transformers.ViTForImageClassification(config), _images
    config = transformers.ResNetConfig(
        embedding_size=32, hidden_sizes=[128, 256, 512], depths=[2, 2, 2], num_labels=10
    )
    return transformers.ResNetForImageClassification(config), _images


def _distributed(job, model):
    """The model to call, and its optimizer."""
    if job.parallel.startswith("fsdp2"):
        from torch.distributed.fsdp import fully_shard

        lists = (one for one in model.modules() if isinstance(one, torch.nn.ModuleList) and len(one) > 2)
        for layer in next(lists):
            fully_shard(layer, reshard_after_forward=job.parallel == "fsdp2")
        fully_shard(model)
    elif job.parallel in ("ddp", "zero"):
        model = torch.nn.parallel.DistributedDataParallel(model)
    trained = [one for one in model.parameters() if one.requires_grad]
    if job.parallel == "zero":
        from torch.distributed.optim import ZeroRedundancyOptimizer

        return model, ZeroRedundancyOptimizer(trained, torch.optim.AdamW)
    return model, torch.optim.AdamW(trained)


def _deepspeed_step(job, model, batch):
    import deepspeed

    sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None  # Use gloo alone, and compile nothing.
    sizes = {
        "reduce_bucket_size": 10**6,
        "allgather_bucket_size": 10**6,
        "stage3_param_persistence_threshold": 0,
    }
    config = {
        "train_micro_batch_size_per_gpu": job.batch,
        "zero_optimization": {"stage": int(job.parallel[-1]), **sizes},
    }
    engine, *_ = deepspeed.initialize(
        model=model, optimizer=torch.optim.AdamW(model.parameters()), config=config
    )

    def step():
        engine.backward(engine(**batch(job.batch)).loss)
        engine.step()

    return step


def step_of(job):
    """A function that trains for one step, and alone holds the job's tensors."""
    torch.manual_seed(0)
    model, batch = build(job.model)
    if job.recompute:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    model.train()
    if job.parallel.startswith("deepspeed"):
        return _deepspeed_step(job, model, batch)
    model, optimizer = _distributed(job, model)

    def step():
        optimizer.zero_grad()
        for _ in range(job.accumulation):
            with torch.autocast("cpu", torch.bfloat16, enabled=job.autocast):
                loss = model(**batch(job.batch)).loss
            loss.backward()
        optimizer.step()

    return step


def join(job, rank, store):
    torch.set_num_threads(1)
    if job.parallel:
        size = str(job.ranks)
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=size, LOCAL_WORLD_SIZE=size)
        dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=job.ranks)


def resident_peak(job):
    """A step's peak as Linux sees it: the most resident memory, less what remains once the job is gone.

    Every tensor of a page or more gets a mapping of its own, which goes back to Linux when it is freed.
    """
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, _PAGE)
    libc.malloc_trim(0)
    step = step_of(job)
    for _ in range(2):  # These make the optimizer's state and DDP's final buckets.
        step()
    gc.collect()
    libc.malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # This resets the process's own high-water mark.
    step()
    peak = _status_bytes("VmHWM")
    del step
    gc.collect()
    libc.malloc_trim(0)
    return peak - _status_bytes("VmRSS")


def _status_bytes(name):
    words = Path("/proc/self/status").read_text().split()
    return 1024 * int(words[words.index(f"{name}:") + 1])
