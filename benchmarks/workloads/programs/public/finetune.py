"""A reported bug in a fine-tuning script, in miniature. cases.json links the report."""

import gc

import common
import tiny
import torch
from peft import LoraConfig, get_peft_model
from transformers import LlamaForCausalLM


def gc_every_step(run):
    """LoRA fine-tuning that tidies up its memory after each step."""
    adapters = LoraConfig(r=8, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM")
    model = get_peft_model(LlamaForCausalLM(tiny.llama(layers=3)), adapters)
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-3)
    for _ in range(run.steps):
        ids = torch.randint(3, tiny.VOCAB, (8, 64))
        loss = model(input_ids=ids, labels=ids).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if not run.fixed:
            gc.collect()  # cause: gc_every_step
        run.record(loss.item())


if __name__ == "__main__":
    common.main(gc_every_step)
