"""The training thread's Python stack over time, from whichever record of it a trace has."""

from dataclasses import dataclass

from tracekit.model.columns import Array
from tracekit.model.intervals import Intervals

Stack = tuple[int, ...]  # frames, the outermost first


class StackIntervals(Intervals):
    stack: Array  # indexes `Stacks.stacks`
    called_by_backward: Array  # whether autograd called the code: a hook, a custom function, a recomputation


@dataclass
class Stacks:
    intervals: StackIntervals
    stacks: list[Stack]  # their frames index `frames`
    frames: Array  # of Sites: lines outside torch, and calls of modules
    in_library: Array  # for each frame, whether it is a line of an installed library
    permanent: int  # how many of the outermost frames stay the same throughout the steps
    module_calls: Array  # when each call of a module began; samples do not tell


def shared_frames(stacks: list[Stack]) -> Stack:
    """The outer frames that all the stacks have in common."""
    first, last = min(stacks, default=()), max(stacks, default=())
    depth = next((depth for depth, frame in enumerate(first) if frame != last[depth]), len(first))
    return first[:depth]
