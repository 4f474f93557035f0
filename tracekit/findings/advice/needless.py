"""Fixes for work that need not be done."""

from tracekit.findings.remedy import Remedy
from tracekit.model.vocabulary.trainers import Framework

DROP_RESULT = Remedy(
    "Do not compute it, or only in the steps that read it, such as those that log. A Hugging Face model "
    "computes logits even if only its hidden states are used: call its base model instead. "
    "`nn.MultiheadAttention` takes `need_weights=False`."
)
KEEP_FEWER_ROWS = Remedy(
    "Select the positions before this layer, not after it. A Hugging Face causal model takes "
    "`logits_to_keep=N` for the last N positions, or a tensor of their indices."
)
FREEZE = Remedy(
    "Call `requires_grad_(False)` on these parameters, before any DDP wrapper is built. For a teacher or a "
    "reference model, also run its forward pass under `torch.no_grad()`.",
    {
        Framework.LIGHTNING: "Call `requires_grad_(False)` on these parameters in the LightningModule's "
        "`__init__`. For a teacher or a reference model, also run its forward pass under `torch.no_grad()`."
    },
    caution="If they were meant to be trained, add them to the optimizer instead: now they are not.",
)
DETACH = Remedy(
    "Pass the earlier part's output on with `.detach()`, or compute it under `torch.no_grad()` if no other "
    "backward pass needs it."
)
LIMIT_BACKWARD = Remedy(
    "Name the parameters that this pass is for, as in `loss.backward(inputs=list(generator.parameters()))`, "
    "or call `requires_grad_(False)` on the others for as long as it runs.",
    {
        Framework.LIGHTNING: "Put the pass between `self.toggle_optimizer(opt)` and "
        "`self.untoggle_optimizer(opt)`."
    },
)
NO_INPUT_GRADIENT = Remedy(
    "Drop the `requires_grad_()` of that input, or the model's `enable_input_require_grads()`.",
    caution="Reentrant activation checkpointing needs it, but these steps used none.",
)
REUSE_RESULT = Remedy(
    "Compute it once and pass the result on. For a metric, use the output of the training pass, with "
    "`.detach()`. Build a mask or a table of positions before the layers, or keep it with `register_buffer`."
)
KEEP_RESULT = Remedy(
    "Compute it once before the loop, or keep it with `register_buffer(..., persistent=False)`.",
    caution="Compute it again whenever its inputs change, as after loading weights or updating a target "
    "network.",
)
USE_CACHE = Remedy(
    "Keep each layer's keys and values, and give the model only the newest token. For a Hugging Face model, "
    "pass `use_cache=True` to `generate`, in `eval()` mode if gradient checkpointing is on; in a loop of "
    "your "
    "own, pass `past_key_values` on.",
    caution="This needs a causal model, and memory for the cache.",
)
_SHAPES_VARY = "Shapes then vary, so with `torch.compile` or CUDA graphs, pad to a few fixed lengths."
PAD_TO_LONGEST = Remedy(
    'Pad each batch only to its longest row, in the collate function (`padding="longest"` for a '
    "tokenizer, or "
    "`torch.nn.utils.rnn.pad_sequence`).",
    {
        Framework.HF_TRAINER: "Tokenize without padding, and let the collator pad each batch to its longest "
        "row: `DataCollatorWithPadding`, or `DataCollatorForSeq2Seq` where there are labels per token."
    },
    caution=_SHAPES_VARY,
)
PACK_ROWS = Remedy(
    "Put rows of similar length in a batch, or pack several into one row with attention kept within each.",
    {
        Framework.HF_TRAINER: 'Group the rows with `train_sampling_strategy="group_by_length"` (in '
        "transformers 4, `group_by_length=True`), or pack them with `DataCollatorWithFlattening`."
    },
    caution="Either changes which rows share a step.",
)
SPLIT_THE_DATA = Remedy(
    "Give the DataLoader `sampler=DistributedSampler(dataset)` and call its `set_epoch` in each epoch. An "
    "`IterableDataset` has to split itself by rank.",
    {
        Framework.LIGHTNING: "Leave `use_distributed_sampler=True`. An `IterableDataset` has to split "
        "itself by rank.",
        Framework.ACCELERATE: "Pass the DataLoader through `accelerator.prepare`, and iterate over what "
        "it returns.",
    },
)
SEED_BY_RANK = Remedy(
    "Choose each rank's data with a seed of its own, such as `seed + rank`, or give each rank its own slice."
)
