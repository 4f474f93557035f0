"""The Trainer of transformers, and a loop of Accelerate, with advised settings."""

import contextlib
import os

os.environ["HF_HUB_OFFLINE"] = "1"

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.state import AcceleratorState, GradientState
from accelerate.utils import DataLoaderConfiguration
from advised import UPDATES, Tally, nested, note_compilation, try_each
from torch import nn
from training import layers, on_ranks, samples
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

compilations = note_compilation()


def _ddp_settings(model):
    names = ("bucket_bytes_cap", "find_unused_parameters", "gradient_as_bucket_view")
    return {name: getattr(model, name) for name in names}


def trainer(settings):
    tally, sizes = Tally(), {"vocab_size": 16, "hidden_size": 16, "intermediate_size": 16}
    attention = settings.pop("attn_implementation")
    config = LlamaConfig(**sizes, num_hidden_layers=1, num_attention_heads=2, attn_implementation=attention)
    model = LlamaForCausalLM(config)

    class CountingTrainer(Trainer):
        def training_step(self, model, inputs, *others):
            tally.microbatch(len(inputs["input_ids"]))
            return super().training_step(model, inputs, *others)

    fixed = {"use_cpu": True, "ddp_backend": "gloo", "report_to": "none", "disable_tqdm": True}
    chosen = nested(settings.section("TrainingArguments") | settings)  # The advice may leave the class out.
    settings.clear()
    arguments = TrainingArguments("saved", max_steps=UPDATES, **fixed, **chosen)
    texts = [{"input_ids": row, "labels": row} for row in torch.arange(1024).reshape(256, 4) % 16]
    fitter = CountingTrainer(model, arguments, train_dataset=texts)
    fitter.train()
    return tally.result(
        **_ddp_settings(fitter.model_wrapped),
        workers=fitter.get_train_dataloader().num_workers,
        compiled=list(compilations),
        fused=bool(fitter.optimizer.param_groups[0]["fused"]),
        precision=fitter.accelerator.mixed_precision,
        recomputes=model.is_activation_checkpointing,
    )


def accelerate(settings):
    accelerator = Accelerator(
        cpu=True,
        kwargs_handlers=[DistributedDataParallelKwargs(**settings.section("DistributedDataParallelKwargs"))],
        dataloader_config=DataLoaderConfiguration(**settings.section("DataLoaderConfiguration")),
        **settings.section("Accelerator"),
    )
    accumulates = settings.pop("accelerator.accumulate(model)")
    tally, model, steps = Tally(), nn.Sequential(*layers()), accelerator.gradient_accumulation_steps
    loader = torch.utils.data.DataLoader(samples(), **settings.section("DataLoader"))
    model, optimizer, loader = accelerator.prepare(model, torch.optim.AdamW(model.parameters()), loader)
    for number, batch in zip(range(1, UPDATES * steps + 1), loader, strict=False):
        with accelerator.accumulate(model) if accumulates else contextlib.nullcontext():
            tally.microbatch(len(batch))
            accelerator.backward(model(batch).square().mean())
            if number % steps == 0:
                optimizer.step()
                optimizer.zero_grad()
    return tally.result(**_ddp_settings(model), precision=accelerator.mixed_precision)


def train(settings):
    compilations.clear()
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()
    environment = dict(os.environ)  # Both libraries pass settings on through it.
    try:
        return (trainer if "attn_implementation" in settings else accelerate)(settings)
    finally:
        os.environ.clear()
        os.environ.update(environment)


on_ranks(lambda: try_each(train))
