"""How to switch torch's debugging aids off."""

from tracekit.findings.remedy import Remedy
from tracekit.model.vocabulary.trainers import Framework

NO_ANOMALY_DETECTION = Remedy(
    "Remove `torch.autograd.set_detect_anomaly(True)`, or the `detect_anomaly()` block.",
    {
        Framework.LIGHTNING: "Set `Trainer(detect_anomaly=False)`, and remove any "
        "`set_detect_anomaly(True)`.",
        Framework.TORCHTITAN: "Set `debug.detect_anomaly=False`.",
    },
    caution="A NaN then no longer stops the job where it arises.",
    sets={"detect_anomaly": False},
)
NO_SEARCH = Remedy(
    "Pass `find_unused_parameters=False` to `DistributedDataParallel`.",
    {
        Framework.HF_TRAINER: "Set `TrainingArguments(ddp_find_unused_parameters=False)`.",
        Framework.LIGHTNING: "Use the strategy `DDPStrategy(find_unused_parameters=False)`.",
        Framework.ACCELERATE: "Set `DistributedDataParallelKwargs(find_unused_parameters=False)`.",
    },
    caution="If a later step does leave a parameter unused, DDP then raises an error.",
    sets={"find_unused_parameters": False},
)
