"""What a change of the job asks of its memory."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Demand:
    """The defaults change nothing."""

    batch_scale: float = 1.0
    activation_scale: Mapping[int, float] = field(default_factory=dict)  # by rank, in place of the batch's
    recompute: bool | None = None
    keep_gathered: bool = False
    state_scale: float = 1.0  # a rank's share of the optimizer state, over today's
    model_scale: float = 1.0  # likewise of the parameters and gradients
    begins_to_gather: bool = False  # whether FSDP is new to the job
    foreach: bool = False  # whether the optimizer begins to update all parameters at once
    extra_bytes: float = 0.0  # at any time
