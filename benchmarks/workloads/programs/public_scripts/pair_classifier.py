import os
import random

import torch
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from tokenizers.pre_tokenizers import Whitespace
from transformers import BertConfig, BertForSequenceClassification, PreTrainedTokenizerFast

torch.set_num_threads(1)
torch.manual_seed(0)
STEPS = int(os.environ.get("STEPS", 30))
FIXED = os.environ.get("FIXED") == "1"

vocab = {f"w{i}": i for i in range(1000)}
backend = Tokenizer(WordLevel(vocab, unk_token="w1"))
backend.pre_tokenizer = Whitespace()
tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="w0", model_max_length=128)
model = BertForSequenceClassification(
    BertConfig(
        vocab_size=1000,
        hidden_size=128,
        intermediate_size=512,
        num_hidden_layers=2,
        num_attention_heads=4,
        max_position_embeddings=128,
        num_labels=3,
    )
)
opt = torch.optim.AdamW(model.parameters(), lr=2e-4)
random.seed(0)
texts = [
    " ".join(f"w{random.randrange(2, 1000)}" for _ in range(random.randint(10, 36))) for _ in range(2000)
]

for step in range(STEPS):
    chosen = random.sample(texts, 8)
    padding = "longest" if FIXED else "max_length"  # cause
    batch = tokenizer(chosen, padding=padding, truncation=True, return_tensors="pt")  # cause
    loss = model(**batch, labels=batch["input_ids"][:, 0] % 3).loss
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 10 == 0:
        print(f"step {step} loss {loss.item():.4f}")
