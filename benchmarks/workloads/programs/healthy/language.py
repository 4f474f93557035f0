"""Jobs on transformers' models."""

import tempfile

import common
import tiny
import torch
import torch.nn.functional as F
from peft import LoraConfig, get_peft_model
from transformers import BertForMaskedLM, BertModel, GPT2LMHeadModel, LlamaForCausalLM, Trainer


def trainer_accumulation(run):
    """The Trainer accumulates four micro-batches on unchanged weights before each update."""
    blocks = torch.randint(3, tiny.VOCAB, (8 * run.steps, 64))
    with tempfile.TemporaryDirectory() as folder:
        trainer = Trainer(
            model=GPT2LMHeadModel(tiny.gpt2()),
            args=tiny.training_arguments(folder, run.steps, 2, gradient_accumulation_steps=4),
            train_dataset=[{"input_ids": block, "labels": block} for block in blocks],
            callbacks=[tiny.RecordLoss(run)],
        )
        trainer.train()


def checkpointing(run):
    """Activation checkpointing runs each layer again during backward, to save memory."""
    model = LlamaForCausalLM(tiny.llama(layers=3))
    model.gradient_checkpointing_enable(gradient_checkpointing_kwargs={"use_reentrant": False})
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    for _ in range(run.steps):
        ids = torch.randint(3, tiny.VOCAB, (4, 96))
        loss = model(input_ids=ids, labels=ids).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        run.record(loss.item())


def dropout_twice(run):
    """SimCSE: two passes over the same sentences differ only in their dropout."""
    model = BertModel(tiny.bert(dropout=0.1), add_pooling_layer=False)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    for _ in range(run.steps):
        ids = torch.randint(3, tiny.VOCAB, (12, 32))
        first = F.normalize(model(input_ids=ids).last_hidden_state.mean(1), dim=-1)
        second = F.normalize(model(input_ids=ids).last_hidden_state.mean(1), dim=-1)
        loss = F.cross_entropy(first @ second.T / 0.05, torch.arange(12))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        run.record(loss.item())


def masked_lm(run):
    """85% of the labels are -100, but every position is context for the others."""
    model = BertForMaskedLM(tiny.bert(layers=3, vocab=260))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    for _ in range(run.steps):
        ids = torch.randint(4, 260, (10, 64))
        hidden = torch.rand(ids.shape) < 0.15
        inputs, labels = ids.masked_fill(hidden, 3), ids.masked_fill(~hidden, -100)
        loss = model(input_ids=inputs, attention_mask=torch.ones_like(ids), labels=labels).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        run.record(loss.item())


def lora_prompt_masked(run):
    """LoRA on a frozen base; the prompts carry no loss, but the replies attend to them."""
    adapters = LoraConfig(r=8, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM")
    model = get_peft_model(LlamaForCausalLM(tiny.llama(layers=4, vocab=260)), adapters)
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-3)
    for _ in range(run.steps):
        ids = torch.randint(3, 260, (8, 64))
        labels = ids.masked_fill(torch.arange(64) < torch.randint(32, 52, (8, 1)), -100)
        loss = model(input_ids=ids, attention_mask=torch.ones_like(ids), labels=labels).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        run.record(loss.item())


def packed_documents(run):
    """Rows are filled with documents; a block-diagonal mask keeps the documents apart."""
    model = LlamaForCausalLM(tiny.llama())
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    index = torch.arange(160)
    causal = index[:, None] >= index[None, :]
    for _ in range(run.steps):
        ids = torch.randint(3, tiny.VOCAB, (4, 160))
        starts = torch.rand(ids.shape) < 1 / 30
        document = starts.cumsum(1)
        positions = index - (index * starts).cummax(1).values
        mask = ((document[:, :, None] == document[:, None, :]) & causal)[:, None]
        labels = ids.masked_fill(starts, -100)
        loss = model(input_ids=ids, attention_mask=mask, position_ids=positions, labels=labels).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        run.record(loss.item())


if __name__ == "__main__":
    common.main(
        trainer_accumulation, checkpointing, dropout_twice, masked_lm, lora_prompt_masked, packed_documents
    )
