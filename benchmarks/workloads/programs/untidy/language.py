"""Language-model jobs with several faults each."""

import difflib
import random
import re
import string
import tempfile

import common
import tiny
import torch
import torch.nn.functional as F
from peft import LoraConfig, get_peft_model
from transformers import GPT2LMHeadModel, LlamaForCausalLM, Trainer

FAULTS = {"sft": ("padding", "accuracy", "blocklist"), "rlhf": ("cache", "reference", "reward")}


class Conversations(torch.utils.data.Dataset):
    def __init__(self, count, fast_filter):
        rng = random.Random(0)
        words = ["".join(rng.choices(string.ascii_lowercase, k=7)) for _ in range(tiny.VOCAB + 900)]
        self.vocabulary = {word: i for i, word in enumerate(words[: tiny.VOCAB])}
        self.blocked = set(words[tiny.VOCAB - 20 :])
        self.patterns = [re.compile(rf"\b{word}\b") for word in sorted(self.blocked)]
        known = words[3 : tiny.VOCAB]
        self.texts = [" ".join(rng.choices(known, k=rng.randint(30, 48))) for _ in range(count)]
        self.fast_filter = fast_filter

    def __len__(self):
        return len(self.texts)

    def __getitem__(self, index):
        text = self.texts[index]
        if self.fast_filter:
            text = " ".join(word for word in text.split() if word not in self.blocked)
        else:
            for pattern in self.patterns:  # cause: sft.blocklist
                text = pattern.sub("", text)  # cause: sft.blocklist
        return torch.tensor([self.vocabulary[word] for word in text.split()])


class SftTrainer(Trainer):
    def __init__(self, *args, reuse_logits, **kwargs):
        super().__init__(*args, **kwargs)
        self.reuse_logits = reuse_logits
        self.accuracies = []

    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        outputs = model(**inputs)  # cause: sft.padding
        with torch.no_grad():
            scored = outputs if self.reuse_logits else model(**inputs)  # cause: sft.accuracy
            targets = inputs["labels"][:, 1:]
            hits = scored.logits[:, :-1].argmax(-1) == targets
            self.accuracies.append(hits[targets != -100].float().mean().item())
        return (outputs.loss, outputs) if return_outputs else outputs.loss


def sft(run):
    """Supervised fine-tuning of Llama with LoRA, through the Trainer."""

    def collate(rows):
        width = max(map(len, rows)) if run.fix("padding") else 112  # cause: sft.padding
        ids = torch.stack([F.pad(row, (0, width - len(row))) for row in rows])  # cause: sft.padding
        labels = ids.masked_fill(ids == 0, -100)
        return {"input_ids": ids, "attention_mask": (ids != 0).long(), "labels": labels}

    adapters = LoraConfig(r=8, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM")
    with tempfile.TemporaryDirectory() as folder:
        trainer = SftTrainer(
            model=get_peft_model(LlamaForCausalLM(tiny.llama()), adapters),
            reuse_logits=run.fix("accuracy"),
            args=tiny.training_arguments(folder, run.steps, 6),
            train_dataset=Conversations(6 * (run.steps + 1), fast_filter=run.fix("blocklist")),
            data_collator=collate,
            callbacks=[tiny.RecordLoss(run)],
        )
        trainer.train()
    print(f"token accuracy {sum(trainer.accuracies) / len(trainer.accuracies):.4f}")


@torch.no_grad()
def sample(model, ids, new_tokens, use_cache):
    cache = None
    for _ in range(new_tokens):
        new = ids if cache is None else ids[:, -1:]  # cause: rlhf.cache
        out = model(new, cache, use_cache=use_cache, logits_to_keep=1)  # cause: rlhf.cache
        cache = out.past_key_values
        ids = torch.cat([ids, torch.multinomial(out.logits[:, -1].softmax(-1), 1)], dim=1)
    return ids


def reply_log_probs(model, ids, count):
    logits = model(ids[:, :-1], use_cache=False, logits_to_keep=count).logits  # cause: rlhf.reference
    return logits.log_softmax(-1).gather(2, ids[:, -count:, None]).squeeze(2)


def overlap(matcher, reply):
    matcher.set_seq1(reply)
    return matcher.find_longest_match().size / len(reply)


def rlhf(run):
    """Policy gradient with a KL penalty towards a larger model; replies are rewarded for quoting a corpus."""
    policy = GPT2LMHeadModel(tiny.gpt2())
    reference = GPT2LMHeadModel(tiny.gpt2(layers=4)).eval()  # cause: rlhf.reference
    if run.fix("reference"):
        reference.requires_grad_(False)
    optimizer = torch.optim.AdamW(policy.parameters(), lr=1e-4)
    corpus = torch.randint(3, tiny.VOCAB, (30_000,)).tolist()
    matcher = difflib.SequenceMatcher(b=corpus)
    new_tokens = 6
    for _ in range(run.steps):
        prompts = torch.randint(3, tiny.VOCAB, (4, 56))
        ids = sample(policy, prompts, new_tokens, use_cache=run.fix("cache"))  # cause: rlhf.cache
        rewards = []
        for reply in ids[:, -new_tokens:].tolist():
            if not run.fix("reward"):
                matcher = difflib.SequenceMatcher(b=corpus)  # cause: rlhf.reward
            rewards.append(overlap(matcher, reply))
        log_probs = reply_log_probs(policy, ids, new_tokens)
        log_ratio = reply_log_probs(reference, ids, new_tokens) - log_probs  # cause: rlhf.reference
        penalty = (log_ratio.exp() - log_ratio - 1).mean()
        loss = -((torch.tensor(rewards) - 0.2) * log_probs.mean(1)).mean() + 0.1 * penalty
        optimizer.zero_grad()
        loss.backward()  # cause: rlhf.reference
        optimizer.step()
        run.record(loss.item())


if __name__ == "__main__":
    common.main(sft, rlhf, faults=FAULTS)
