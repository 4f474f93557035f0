"""A framework's job that saves into `out` after every N steps, keeps only the last save, and logs there."""

import os
import sys

import torch
from torch import nn

framework, every = sys.argv[1], int(sys.argv[2])
torch.set_num_threads(1)
torch.manual_seed(0)
rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(50, (400, 8))]


def small_model():
    return nn.Sequential(nn.Embedding(50, 16), nn.Linear(16, 1))


def trainer():
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

    model = GPT2LMHeadModel(GPT2Config(vocab_size=50, n_positions=8, n_embd=16, n_layer=1, n_head=2))
    arguments = TrainingArguments(
        "out",
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2,
        save_steps=every,
        save_total_limit=1,
        logging_steps=1,
        report_to="tensorboard",
        use_cpu=True,
    )
    Trainer(model, arguments, train_dataset=rows).train()


def lightning():
    import lightning as L

    class Module(L.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = small_model()

        def training_step(self, batch):
            loss = self.model(batch["input_ids"]).square().mean()
            self.log("loss", loss)
            return loss

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    saver = L.pytorch.callbacks.ModelCheckpoint("out", every_n_train_steps=every, save_last=True)
    loggers = [
        L.pytorch.loggers.TensorBoardLogger("out"),
        L.pytorch.loggers.CSVLogger("out", "csv", None, "", 1),
    ]
    fitter = L.Trainer(callbacks=[saver], logger=loggers, log_every_n_steps=1, accumulate_grad_batches=2)
    fitter.fit(Module(), torch.utils.data.DataLoader(rows, 4, num_workers=1))


def deepspeed():
    os.environ["DS_ACCELERATOR"] = "cpu"
    import deepspeed

    sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None  # Use gloo alone, and compile nothing.
    deepspeed.init_distributed("gloo")
    model = small_model()
    config = {
        "train_micro_batch_size_per_gpu": 2,
        "gradient_accumulation_steps": 2,
        "zero_optimization": {"stage": 3},
    }
    engine, *_ = deepspeed.initialize(
        model=model, optimizer=torch.optim.AdamW(model.parameters()), config=config
    )
    for count, batch in enumerate(torch.utils.data.DataLoader(rows[engine.global_rank :: 2], 2), 1):
        engine.backward(engine(batch["input_ids"]).square().mean())
        engine.step()
        if count % (2 * every) == 0:
            engine.save_checkpoint("out")


def safetensors():
    from safetensors.torch import save_file

    model = small_model()
    optimizer = torch.optim.AdamW(model.parameters())
    for step, batch in enumerate(torch.utils.data.DataLoader(rows, 8), 1):
        model(batch["input_ids"]).square().mean().backward()
        optimizer.step()
        if step % every == 0:
            save_file(model.state_dict(), "out/model.safetensors")


{job.__name__: job for job in (trainer, lightning, deepspeed, safetensors)}[framework]()
