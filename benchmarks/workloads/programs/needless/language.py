"""Language models in hand-written training loops."""

import common
import tiny
import torch
import torch.nn.functional as F
from peft import LoraConfig, get_peft_model
from torch import nn
from transformers import (
    BertModel,
    GPT2LMHeadModel,
    LlamaForCausalLM,
    LlamaModel,
    T5Config,
    T5ForConditionalGeneration,
    ViTModel,
)


def lora_middle_layer(run):
    """Tunes LoRA adapters for a classifier that reads the backbone's second layer."""
    tap = 2
    backbone = LlamaModel(tiny.llama(layers=10))
    adapters = LoraConfig(r=8, target_modules=r"layers\.[01]\.self_attn\.[qv]_proj")
    model = get_peft_model(backbone, adapters)
    if run.fixed:
        backbone.layers = backbone.layers[:tap]
        backbone.norm = nn.Identity()
    head = nn.Linear(128, 4)
    trainable = [p for p in model.parameters() if p.requires_grad]
    optimizer = torch.optim.AdamW([*trainable, *head.parameters()], lr=1e-3)
    for _ in range(run.steps):
        ids, labels = torch.randint(3, tiny.VOCAB, (8, 48)), torch.randint(4, (8,))
        states = model(input_ids=ids, output_hidden_states=True).hidden_states  # cause: lora_middle_layer
        loss = F.cross_entropy(head(states[tap].mean(1)), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        run.record(loss.item())


def last_token_logits(run):
    """Teaches a language model to answer a question with one token."""
    model = LlamaForCausalLM(tiny.llama(vocab=8000))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    keep = 1 if run.fixed else 0
    for _ in range(run.steps):
        questions, answers = torch.randint(3, 8000, (8, 48)), torch.randint(3, 8, (8,))
        logits = model(input_ids=questions, logits_to_keep=keep).logits  # cause: last_token_logits
        loss = F.cross_entropy(logits[:, -1], answers)  # cause: last_token_logits
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        run.record(loss.item())


def constant_prompts(run):
    """Aligns an image encoder with a frozen text encoder's view of the class names."""
    text_encoder = BertModel(tiny.bert(layers=4)).eval().requires_grad_(False)
    image_encoder = ViTModel(tiny.vit(), add_pooling_layer=False)
    prompts = torch.randint(3, tiny.VOCAB, (64, 12))
    optimizer = torch.optim.AdamW(image_encoder.parameters(), lr=1e-4)
    classes = None
    for _ in range(run.steps):
        images, labels = torch.randn(24, 3, 32, 32), torch.randint(64, (24,))
        if classes is None or not run.fixed:
            with torch.no_grad():
                text = text_encoder(input_ids=prompts).last_hidden_state  # cause: constant_prompts
                classes = F.normalize(text.mean(1), dim=-1)  # cause: constant_prompts
        features = F.normalize(image_encoder(images).last_hidden_state[:, 0], dim=-1)
        loss = F.cross_entropy(10 * features @ classes.T, labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        run.record(loss.item())


@torch.no_grad()
def sample(model, ids, new_tokens, use_cache):
    cache = None
    for _ in range(new_tokens):
        new = ids if cache is None else ids[:, -1:]  # cause: rollout_no_cache
        out = model(new, cache, use_cache=use_cache, logits_to_keep=1)  # cause: rollout_no_cache
        cache = out.past_key_values
        ids = torch.cat([ids, torch.multinomial(out.logits[:, -1].softmax(-1), 1)], dim=1)
    return ids


def rollout_no_cache(run):
    """REINFORCE on a GPT-2 policy that is rewarded for even tokens."""
    policy = GPT2LMHeadModel(tiny.gpt2())
    optimizer = torch.optim.AdamW(policy.parameters(), lr=1e-4)
    new_tokens = 10
    for _ in range(run.steps):
        prompts = torch.randint(3, tiny.VOCAB, (4, 48))
        ids = sample(policy, prompts, new_tokens, use_cache=run.fixed)  # cause: rollout_no_cache
        reply = ids[:, -new_tokens:]
        reward = (reply % 2 == 0).float().mean(1)
        logits = policy(ids[:, :-1], use_cache=False, logits_to_keep=new_tokens).logits
        surprise = F.cross_entropy(logits.transpose(1, 2), reply, reduction="none").mean(1)
        loss = ((reward - 0.4) * surprise).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        run.record(loss.item())


def t5_padded_targets(run):
    """Trains T5 to write short titles."""
    shape = {"d_model": 128, "d_kv": 32, "d_ff": 512, "num_layers": 2, "num_heads": 4}
    config = T5Config(vocab_size=tiny.VOCAB, dropout_rate=0.0, decoder_start_token_id=0, **shape)
    model = T5ForConditionalGeneration(config)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    for _ in range(run.steps):
        articles = torch.randint(3, tiny.VOCAB, (6, 32))
        titles = [torch.randint(3, tiny.VOCAB, (n,)) for n in torch.randint(8, 17, (6,)).tolist()]
        width = max(map(len, titles)) if run.fixed else 96  # cause: t5_padded_targets
        rows = [F.pad(t, (0, width - len(t)), value=-100) for t in titles]  # cause: t5_padded_targets
        labels = torch.stack(rows)
        loss = model(input_ids=articles, labels=labels, use_cache=False).loss  # cause: t5_padded_targets
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        run.record(loss.item())


if __name__ == "__main__":
    common.main(lora_middle_layer, last_token_logits, constant_prompts, rollout_no_cache, t5_padded_targets)
