import os

import torch
from transformers import LlamaConfig, LlamaForCausalLM

torch.set_num_threads(1)
torch.manual_seed(0)
STEPS = int(os.environ.get("STEPS", 30))
FIXED = os.environ.get("FIXED") == "1"

model = LlamaForCausalLM(
    LlamaConfig(
        vocab_size=256,
        hidden_size=96,
        intermediate_size=256,
        num_hidden_layers=2,
        num_attention_heads=4,
        pad_token_id=0,
        eos_token_id=None,
    )
)
model.generation_config.use_cache = FIXED  # cause
opt = torch.optim.AdamW(model.parameters(), lr=1e-4)
PROMPT, NEW = 64, 12

for step in range(STEPS):
    prompts = torch.randint(3, 256, (1, PROMPT)).repeat(4, 1)
    model.eval()
    options = {"attention_mask": torch.ones_like(prompts), "max_new_tokens": NEW, "do_sample": True}
    sequences = model.generate(prompts, **options)  # cause
    model.train()
    answers = sequences[:, PROMPT:]
    reward = (answers % 2 == 0).float().mean(1)
    logits = model(sequences, use_cache=False).logits[:, PROMPT - 1 : -1]
    logp = logits.log_softmax(-1).gather(2, answers[..., None]).squeeze(2).mean(1)
    loss = -((reward - reward.mean()) * logp).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 10 == 0:
        print(f"step {step} loss {loss.item():.4f}")
