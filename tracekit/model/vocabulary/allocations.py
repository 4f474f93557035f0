"""What an allocation's stack says about it: the category, the line and the operator."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from tracekit.model.allocations import Category, Origin
from tracekit.model.sites import NO_SITE, Site, SiteKind
from tracekit.model.vocabulary.frames import is_library, is_users, without_install_folder
from tracekit.text import printable

# Patterns over `file:function`. The first that any frame of a stack matches decides.
_CATEGORIES = [
    (category, re.compile(pattern))
    for category, pattern in (
        (Category.OPTIMIZER_STATE, r"torch/optim/\w+\.py:(_init_group|load_state_dict)$"),
        (Category.GATHERED, r"/_fsdp_param\.py:(init|alloc)_all_gather_outputs$"),
        (Category.GATHERED, r"/_?flat_param\.py:_alloc_padded_unsharded_flat_param$"),
        (Category.PARAMETERS, r"/_?flat_param\.py:shard$"),
        (Category.COMMUNICATION, r"/_fsdp_collectives\.py:foreach_all_gather$|c10d::Reducer::initialize_b"),
        (Category.COMMUNICATION, r"/parallel/distributed\.py:_ddp_init_helper$"),
        (Category.PARAMETERS, r"torch/nn/modules/(module\.py:_apply|\w+\.py:__init__)$"),
        (Category.PARAMETERS, r"/_fsdp_param\.py:_init_sharded_param$"),
        (Category.BACKWARD, r"/_fsdp_collectives\.py:foreach_reduce$"),
        (Category.ACTIVATIONS, r"torch/nn/(modules/module\.py:_call_impl$|functional\.py:)|\.py:forward$"),
        (Category.BACKWARD, r"torch::autograd::Engine::|\.py:backward$"),
        (Category.ACTIVATIONS, r"\.py:\w*loss(_fn)?$"),
        (Category.TEMPORARIES, r"torch/optim/\w+\.py:"),
    )
]
_OPERATOR = re.compile(
    r"at::_ops::(\w+?)(?:_[A-Z]\w*|_memory_format|_dtype|_dtype_layout|_device|_low)?::call\b"
)
_BACKWARD_NODE = re.compile(r"torch::autograd::generated::(\w+)::apply\b")
_PYTHON_FILE = re.compile(r"\.py$|^<ipython-input")


class Frame(NamedTuple):
    """What one frame tells."""

    rule: int  # the first of the categories' patterns that it matches, or their number
    operator: str
    site: Site = NO_SITE  # for a line outside torch and Python's own library
    is_users: bool = False
    is_python: bool = False
    calls_module: bool = False


@lru_cache(maxsize=2**16)
def frame_of(file: str, line: int, function: str) -> Frame:
    """The frame may be of Python or of C++."""
    file, function = printable(file).replace("\\", "/"), printable(function)
    matches = (at for at, (_, pattern) in enumerate(_CATEGORIES) if pattern.search(f"{file}:{function}"))
    rule = next(matches, len(_CATEGORIES))
    if not _PYTHON_FILE.search(file):
        operator, node = _OPERATOR.match(function), _BACKWARD_NODE.match(function)
        return Frame(rule, f"aten::{operator[1]}" if operator else node[1] if node else "")
    site = Site(SiteKind.FRAME, function, file, line)
    is_a_programs = is_users(site) or is_library(site)
    return Frame(
        rule,
        operator=function if file.endswith("torch/nn/functional.py") else "",
        site=replace(site, file=without_install_folder(file)) if is_a_programs else NO_SITE,
        is_users=is_users(site),
        is_python=True,
        calls_module=function == "_call_impl",
    )


def origin_of(stack: Sequence[Frame]) -> Origin:
    """The innermost frame comes first."""
    if not stack:
        return Origin()
    rule = min(frame.rule for frame in stack)
    category = _CATEGORIES[rule][0] if rule < len(_CATEGORIES) else Category.OTHER
    return Origin(category, _line(stack), _operator(stack))


def _line(stack: Sequence[Frame]) -> Site:
    """The user's innermost line. Where that only calls a library's model, the line in the model."""
    in_library = NO_SITE
    for frame in stack:
        if frame.is_users:
            return frame.site
        if frame.calls_module and in_library != NO_SITE:
            break
        if in_library == NO_SITE:
            in_library = frame.site
    return in_library


def _operator(stack: Sequence[Frame]) -> str:
    """The outermost one within the innermost frame of Python."""
    operator = ""
    for frame in stack:
        if frame.is_python:
            return operator or frame.operator
        operator = frame.operator or operator
    return operator
