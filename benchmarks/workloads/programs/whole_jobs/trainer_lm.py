# ruff: noqa: E402
import time

started = time.perf_counter()

import contextlib
import json
import os
import tempfile

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainerCallback, TrainingArguments

timers = dict.fromkeys(
    ["imports", "loading", "training_steps", "evaluation", "generation", "checkpoints"], 0.0
)
timers["imports"] = time.perf_counter() - started
torch.set_num_threads(1)
torch.manual_seed(0)
STEPS = int(os.environ.get("STEPS", 80))


@contextlib.contextmanager
def timed(name):
    start = time.perf_counter()
    yield
    timers[name] += time.perf_counter() - start


class Progress(TrainerCallback):
    def on_step_begin(self, args, state, control, **kwargs):
        self.start = time.perf_counter()

    def on_step_end(self, args, state, control, **kwargs):
        timers["training_steps"] += time.perf_counter() - self.start


class LMTrainer(Trainer):
    def evaluate(self, *args, **kwargs):
        with timed("evaluation"):
            metrics = super().evaluate(*args, **kwargs)
        with timed("generation"):
            self.model.generate(
                prompts, attention_mask=torch.ones_like(prompts), max_new_tokens=64, use_cache=True
            )
        return metrics

    def _save_checkpoint(self, *args, **kwargs):
        with timed("checkpoints"):
            super()._save_checkpoint(*args, **kwargs)


with tempfile.TemporaryDirectory() as root:
    with timed("loading"):
        config = LlamaConfig(
            vocab_size=2000,
            hidden_size=128,
            intermediate_size=384,
            num_hidden_layers=2,
            num_attention_heads=4,
            pad_token_id=0,
            eos_token_id=None,
        )
        LlamaForCausalLM(config).save_pretrained(os.path.join(root, "base"))
        model = LlamaForCausalLM.from_pretrained(os.path.join(root, "base"))
        rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(3, 2000, (4000, 64)).tolist()]
        prompts = torch.randint(3, 2000, (4, 16))
        args = TrainingArguments(
            root,
            max_steps=STEPS,
            per_device_train_batch_size=6,
            per_device_eval_batch_size=16,
            eval_strategy="steps",
            eval_steps=20,
            save_steps=20,
            logging_steps=20,
            report_to=[],
            use_cpu=True,
            disable_tqdm=True,
            seed=0,
        )
        trainer = LMTrainer(
            model=model, args=args, train_dataset=rows[160:], eval_dataset=rows[:160], callbacks=[Progress()]
        )
    trainer.train()

timers["total"] = time.perf_counter() - started
print("TIMERS " + json.dumps({name: round(value, 3) for name, value in timers.items()}))
