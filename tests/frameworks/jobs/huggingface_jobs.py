"""The Trainer of transformers, and a loop of Accelerate with PEFT's LoRA, on gloo."""

import os
import sys

os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["DS_ACCELERATOR"] = "cpu"

import deepspeed  # noqa: F401 (Accelerate imports it in every job, where it is installed.)
import torch
from accelerate import Accelerator, PartialState
from forkserver import serve
from peft import LoraConfig, get_peft_model
from training import EVALUATES_AFTER, SAVES_AFTER, UPDATES, Record, on_ranks
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None  # Use gloo alone, and compile nothing.


def _model(lora):
    sizes = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 64}
    model = LlamaForCausalLM(LlamaConfig(**sizes, num_hidden_layers=2, num_attention_heads=2))
    return get_peft_model(model, LoraConfig(r=4, target_modules=["q_proj", "v_proj"])) if lora else model


def _texts(count):
    tokens = torch.randint(64, (count, 8), generator=torch.Generator().manual_seed(1))
    return [{"input_ids": row, "labels": row} for row in tokens]


def trainer(accumulation=1, lora=False, arguments=None):
    """`arguments` replaces some of the `TrainingArguments`."""
    record = Record()

    class RecordingTrainer(Trainer):
        def training_step(self, model, inputs, *others):
            record.microbatch(self.state.global_step, len(inputs["input_ids"]))
            return record.loss(super().training_step(model, inputs, *others))

    def work():
        defaults = {
            "per_device_train_batch_size": 4,
            "gradient_accumulation_steps": accumulation,
            "max_steps": UPDATES,
            "eval_strategy": "steps",
            "eval_steps": EVALUATES_AFTER,
            "save_steps": SAVES_AFTER,
            "ddp_find_unused_parameters": False,
        }
        fixed = {"ddp_backend": "gloo", "report_to": "none", "disable_tqdm": True}
        if "deepspeed" in (arguments or {}):  # `use_cpu` would turn it off, so we choose gloo another way.
            choose = PartialState._prepare_backend
            PartialState._prepare_backend = lambda state, _cpu, *others: choose(state, True, *others)
        else:
            fixed["use_cpu"] = True
        settings = TrainingArguments("saved", **fixed, **(defaults | (arguments or {})))
        fitter = RecordingTrainer(_model(lora), settings, train_dataset=_texts(512), eval_dataset=_texts(8))
        fitter.train()
        record.report(fitter.state.global_step)

    on_ranks(work)


def accelerate(accumulation=1, lora=False, batch_size=4):
    def work():
        accelerator = Accelerator(cpu=True, gradient_accumulation_steps=accumulation)
        model, record, updates = _model(lora), Record(), 0
        loader = torch.utils.data.DataLoader(_texts(512), batch_size)
        model, optimizer, loader = accelerator.prepare(model, torch.optim.AdamW(model.parameters()), loader)
        for batch in loader:
            with accelerator.accumulate(model):
                record.microbatch(updates, len(batch["input_ids"]))
                accelerator.backward(record.loss(model(**batch).loss))
                optimizer.step()
                optimizer.zero_grad()
            if not accelerator.sync_gradients:
                continue
            updates += 1
            if updates == EVALUATES_AFTER:
                model.eval()
                with torch.no_grad():
                    accelerator.gather_for_metrics(model(**batch).loss)
                model.train()
            if updates == SAVES_AFTER:
                accelerator.save_state("saved")
            if updates == UPDATES:
                break
        record.report(updates)

    on_ranks(work)


serve(globals())
