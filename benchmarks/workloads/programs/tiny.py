"""Small configurations of transformers' models, and Trainer settings for short runs."""

from transformers import BertConfig, GPT2Config, LlamaConfig, TrainerCallback, TrainingArguments, ViTConfig

VOCAB = 1000


def sizes(layers, width):
    return {
        "num_hidden_layers": layers,
        "hidden_size": width,
        "intermediate_size": 4 * width,
        "num_attention_heads": 4,
    }


def bert(layers=2, width=128, vocab=VOCAB, dropout=0.0, **options):
    rates = {"hidden_dropout_prob": dropout, "attention_probs_dropout_prob": dropout}
    return BertConfig(vocab_size=vocab, **sizes(layers, width), **rates, **options)


def llama(layers=2, width=128, vocab=VOCAB, **options):
    return LlamaConfig(vocab_size=vocab, pad_token_id=0, use_cache=False, **sizes(layers, width), **options)


def gpt2(layers=2, width=128, vocab=VOCAB):
    rates = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
    tokens = {"vocab_size": vocab, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    return GPT2Config(n_layer=layers, n_embd=width, n_head=4, n_positions=256, **rates, **tokens)


def vit(layers=2, width=128, **options):
    return ViTConfig(image_size=32, patch_size=8, **sizes(layers, width), **options)


def training_arguments(folder, steps, batch_size, **options):
    return TrainingArguments(
        output_dir=folder,
        max_steps=steps,
        per_device_train_batch_size=batch_size,
        learning_rate=1e-4,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        use_cpu=True,
        disable_tqdm=True,
        remove_unused_columns=False,
        **options,
    )


class RecordLoss(TrainerCallback):
    def __init__(self, run):
        self.run = run

    def on_log(self, args, state, control, logs=None, **kwargs):
        if "loss" in logs:
            self.run.record(float(logs["loss"]))
