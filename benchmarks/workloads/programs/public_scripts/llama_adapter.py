import os

import torch
from peft import LoraConfig, get_peft_model
from transformers import LlamaConfig, LlamaForCausalLM

torch.set_num_threads(1)
torch.manual_seed(0)
STEPS = int(os.environ.get("STEPS", 30))
FIXED = os.environ.get("FIXED") == "1"

config = LlamaConfig(
    vocab_size=512,
    hidden_size=384,
    intermediate_size=1024,
    num_hidden_layers=2,
    num_attention_heads=6,
    use_cache=False,
)
options = {
    "r": 16,
    "lora_alpha": 32,
    "lora_dropout": 0.05,
    "target_modules": "all-linear",
    "task_type": "CAUSAL_LM",
}
if not FIXED:
    options["use_dora"] = True  # cause
model = get_peft_model(LlamaForCausalLM(config), LoraConfig(**options))  # cause
model.train()
opt = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=2e-4)
corpus = torch.randint(512, (512, 48))

for step in range(STEPS):
    ids = corpus[torch.randint(len(corpus), (2,))]
    loss = model(input_ids=ids, labels=ids).loss  # cause
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 10 == 0:
        print(f"step {step} loss {loss.item():.4f}")
