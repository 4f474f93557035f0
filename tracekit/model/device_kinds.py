"""All that the findings take to differ between a GPU and a CPU that stands for the device.

CPU ranks share cores with each other and with gloo, so chance explains more there. The figures were set on
the runs of benchmarks/healthy.py, faults.py and mistakes.py. Shares are of the step.
"""

from dataclasses import dataclass

from tracekit.model.terms import HOST_CAUSES, Cause

TIME_SLICE_NS = 4_000_000  # about how long Linux lets another thread keep a contested core


@dataclass(frozen=True)
class DeviceKind:
    thread_causes: tuple[Cause, ...]  # those that the training thread runs itself
    waits_for_host: str  # opens a title that goes on with a time

    # Which peer a rank is compared with. The quickest is so partly by chance.
    baseline_quantile: float  # its place from the quickest (0) to the slowest (1)
    hidden_host_weight: float  # orders peers of equal speed, so that its host is not one that barely keeps up

    # What a difference between ranks must reach to be more than chance.
    steady_share: float  # in most steps
    steady_margin: float  # in standard errors of the differences between ranks
    single_step_share: float  # where only one step counts, so that the variation is unknown
    large_share: float  # where it occurs in only some steps
    compute_weight: float  # for how much slower compute counts; on the CPU it varies with the caches
    short_ns: int  # the least stall that returns at one place
    jitter_ns: int  # the least excess that has no place, or occurs in only some steps
    gap_share: float  # between a quick few and all the rest; it is wide, since it puts the blame on so many
    gap_host_weight: float  # for how much host time counts towards that gap
    uneven_spread: float  # of the busiest rank's compute over its peers' mean, in most steps
    link_slowdown: float  # of a group's transfers over its sibling groups'

    # What healthy jobs have, and what is therefore no finding.
    ordinary_dispatch: float
    ordinary_in_library: float  # in one framework's own Python
    cost_of_moving: float  # what work that is moved to gloo's threads or to loader workers takes back
    tiny_call_ns: int  # compute in shorter calls is the cost of calling; a model's take ten times as long


GPU = DeviceKind(
    thread_causes=HOST_CAUSES,
    waits_for_host="The GPU waits for the CPU for",
    baseline_quantile=0.25,
    hidden_host_weight=0.1,
    steady_share=0.025,
    steady_margin=1.5,
    single_step_share=0.025,
    large_share=0.1,
    compute_weight=1,
    short_ns=0,
    jitter_ns=0,
    gap_share=0.05,
    gap_host_weight=0.5,
    uneven_spread=0.03,
    link_slowdown=1.5,
    ordinary_dispatch=0,
    ordinary_in_library=0,
    cost_of_moving=0,
    tiny_call_ns=0,
)
CPU = DeviceKind(
    thread_causes=(*HOST_CAUSES, Cause.COMPUTE),
    waits_for_host="Work outside compute takes",
    baseline_quantile=0.5,
    hidden_host_weight=0,
    steady_share=0.06,
    steady_margin=5,
    single_step_share=0.25,
    large_share=0.2,
    compute_weight=0.4,
    short_ns=TIME_SLICE_NS,
    jitter_ns=5 * TIME_SLICE_NS,
    gap_share=0.1,
    gap_host_weight=1,
    uneven_spread=0.5,
    link_slowdown=3,
    ordinary_dispatch=0.3,
    ordinary_in_library=0.12,
    cost_of_moving=0.07,
    tiny_call_ns=40_000,
)
